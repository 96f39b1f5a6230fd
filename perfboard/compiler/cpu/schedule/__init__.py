"""Holds the automatic schedules for a CPU, which choose each nest's lanes, tiles, copies and tasks.

`automatic` is the entry.
"""
