"""Decides which files are one run, from their paths and from what they print."""
