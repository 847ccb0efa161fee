"""Trouble with memory, disk space and saves."""
