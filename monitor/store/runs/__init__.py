"""Writing runs and their files, and reading them back."""
