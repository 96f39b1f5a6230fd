"""Measuring many commits: which ones, resuming, and following up what they show."""
