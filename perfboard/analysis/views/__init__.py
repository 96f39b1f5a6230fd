"""Prepares what the dashboard and the reports draw: the histories of series, the state of suites, and lists of runs."""
