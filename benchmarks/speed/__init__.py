"""The measures behind `python -m benchmarks`, one module for each set-up."""
