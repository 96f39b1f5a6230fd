"""Holds the runner's sessions modules."""
