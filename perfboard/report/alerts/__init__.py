"""Alerts: in words, in a terminal and as JSON."""
