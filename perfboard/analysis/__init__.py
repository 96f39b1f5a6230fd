"""Reads the store and applies the detectors: the one place that decides what a regression is."""
