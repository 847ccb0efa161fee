"""Signals and the time in, alerts out. Start at `judge.py`; each kind of trouble has a module."""
