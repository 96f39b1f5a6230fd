"""Keeps runs, alert numbers, triage and who has been notified on a git branch or in a folder."""
