"""Folds the events of a job's files into one run: grouping, attempts, steps and copies."""
