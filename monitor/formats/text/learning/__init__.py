"""Learns from a loop's own lines which of them is the training curve."""
