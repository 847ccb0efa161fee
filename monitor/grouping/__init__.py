"""Decides which files are one run.

A job is what a run is recognised by: its folder, the names of its console logs, its first losses.
Anything else that it writes, such as a config, a checkpoint or an event file, is an artifact.

- `owners` gives a new file to a job, by what `layout` and `file_names` make of its path.
- `merges` finds two runs that later prove to be one launch, and `resumes` one that goes on from
  another.
"""
