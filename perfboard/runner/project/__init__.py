"""Holds the runner's project modules."""
