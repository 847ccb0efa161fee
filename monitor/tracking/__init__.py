"""Turns the events of a job's files into one run: its attempts, steps, endings and time.

An attempt is one launch of the job. A file is read live as it grows, or at rest if its bytes were
there already. A dict is the `{'loss': 1.2, 'epoch': 0.1}` that Hugging Face's Trainer prints.

`tracker` takes each event and hands it to one module:

- a row goes to `counters`, `dicts`, `stepless` or `bars`, by what its line prints. These get its
  step from a map of `steps` and its launch from `attempts`, then call `progress` and `records`;
- an error or a finish goes to `endings`, by way of `undated_errors` if its file has no steps.

All are functions of a `Context`. They change the saved `state`, and say so in an `Update`.
"""
