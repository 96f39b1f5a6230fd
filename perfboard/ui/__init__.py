"""Holds the dashboard: a Dash app, and the same pages as static files."""
