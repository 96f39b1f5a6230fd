"""Makes alerts of the findings, keeps their numbers from one analysis to the next, and records triage.

A *finding* is one detected change, and an *alert* holds all the findings that got worse at one commit. *Triage* is what
people decide and note about an alert. updating.py runs the other modules, and lists their order.
"""
