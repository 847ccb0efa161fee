"""Turns alert changes into messages and actions."""
