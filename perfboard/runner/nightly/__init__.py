"""Measures many commits, and follows up the alerts that they raise; start at `driver.py`."""
