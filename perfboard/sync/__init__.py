"""Shares runs and alerts between stores, through a *history*: a set of files on a git branch or in a folder.

The history holds the runs, the alerts' numbers and triage, and who has been notified. Files are only ever added to it,
so CI jobs that start with an empty store can share it without a server.
"""
