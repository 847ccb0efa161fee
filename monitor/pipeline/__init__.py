"""Wires the parts together: files in, one transaction a chunk, for `scan` and `watch` alike."""
