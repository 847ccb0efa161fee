"""Alerts, their changes, and what is sent, silenced or done about them."""
