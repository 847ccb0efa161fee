"""Turns the detectors' verdicts into alerts, incidents and advice."""
