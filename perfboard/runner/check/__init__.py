"""Runs the pull-request check; start at `driver.py`. Nightlies and bisections share its `paired_timing.py`."""
