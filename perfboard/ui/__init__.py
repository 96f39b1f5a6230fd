"""The dashboard: a Dash app, and the same pages as static files."""
