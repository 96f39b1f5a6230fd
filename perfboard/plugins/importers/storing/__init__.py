"""Turns what the importers have read into runs, and stores each of them once."""
