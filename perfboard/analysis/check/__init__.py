"""Judges runs that were just measured, for a pull-request check or a bisection.

The two *sides* are the base commit and the head. `judging` gives each metric a verdict from one run on each side, and
`trials` from repeated pairs of runs. `coverage` accounts for whole benchmarks, and `conclusion` puts the check
together. `runner/check/` does the measuring, and calls them in that order.
"""
