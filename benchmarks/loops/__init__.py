"""Made-up logs of hand-written training loops, each with its right answers."""
