"""Finds what happened along the trend line: to each series, to each machine's suite and to each benchmark."""
