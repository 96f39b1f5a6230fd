"""Holds the runner's git modules."""
