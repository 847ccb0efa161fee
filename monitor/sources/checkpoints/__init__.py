"""Recognise checkpoints and judge them by structure alone. Nothing is ever unpickled."""
