"""Results for people and programs to read.

A folder has one subject: its `words` are the same everywhere, and each other module is a format. The modules here
are what the subjects share, or a subject that needs only one.
"""
