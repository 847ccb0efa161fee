"""Turns the events of a job's files into one run: its attempts, steps and endings.

Start reading at `tracker.py`.
"""
