"""Trouble that shows in the time that steps take."""
