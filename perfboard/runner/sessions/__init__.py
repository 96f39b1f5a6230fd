"""Runs pytest in subprocesses, and reads their results.

`measure.py` makes one run of a *side* (one version of the project), using `pytest_session.py` and `journal.py`.
`interleaving.py` times two sides against each other.
"""
