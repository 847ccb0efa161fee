"""Turn a path and a cursor into the next bytes of a log."""
