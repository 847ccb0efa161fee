"""All reading: find files, tail them, inspect checkpoints, ask whether a job lives."""
