"""Finds what happened over the tracked branch's history to each series, each benchmark and each suite.

A *suite* is all the noisy series of one machine and variant. A *finding* is one event: a sudden step, a gradual drift,
a shift of a whole suite, a failure or a disappearance. A *track* holds the findings about one thing under a key such as
`series/12`, with a *summary* from which the next analysis can carry on. exact.py, noisy.py, presence.py and
missing_metrics.py each update one kind of track, and alerts/updating.py calls them.
"""
