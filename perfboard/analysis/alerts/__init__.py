"""Makes alerts of the findings, keeps their numbers from one analysis to the next, and records triage.

An *alert* holds everything that got worse at one commit. updating.py runs the other modules, and lists their order.
"""
