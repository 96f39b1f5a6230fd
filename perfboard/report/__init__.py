"""Writes comparisons, checks, alerts and bisections for people and programs to read.

Each output format has one module: `terminal`, `markdown`, `json`, `junit` and `csv`. `formats` lists those that a
comparison can be saved in. `speedscope` writes profiles. `text`, `comparison_text`, `alert_text`, `blame_text` and
`explanations` hold the wording that all formats and the dashboard share. `delivery` sends a finished check to its files
and to `github`.
"""
