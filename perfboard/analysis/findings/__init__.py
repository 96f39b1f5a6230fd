"""Finds what happened along the trend line to each series, to each machine's suite and to each benchmark.

A *finding* is one such event: a step, a drift, a shift of a suite, a failure or a disappearance. A *track* holds the
findings about one thing under a key such as `series/12`, with a *summary* from which the next analysis can carry on.
exact.py, noisy.py, presence.py and missing_metrics.py each update one kind of track, and alerts/updating.py calls them.
"""
