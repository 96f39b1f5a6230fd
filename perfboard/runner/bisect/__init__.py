"""Finds the one commit behind a change; start at `driver.py`."""
