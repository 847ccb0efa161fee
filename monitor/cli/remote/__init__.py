"""The commands that talk to a running daemon through its API."""
