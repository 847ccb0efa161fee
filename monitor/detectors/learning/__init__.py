"""Trouble that shows in losses, gradients and rewards."""
