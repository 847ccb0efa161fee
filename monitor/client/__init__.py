"""Talks to running daemons, for the commands and for `import trainmon`."""
