"""Turns the events of a job's files into one run: its attempts, steps and endings.

An attempt is one launch of the job. `tracker.py` takes each event and hands it on:

- rows go to `counters`, `dicts`, `stepless` or `bars`, by what their lines print. These get steps
  from `steps`, ask `attempts` which launch they belong to, and give them to `recorder`;
- errors and finishes go to `endings`, by way of `undated_errors` if their file has no steps.

All of them change `state`, which is saved, and write what changed into an `Update`.
"""
