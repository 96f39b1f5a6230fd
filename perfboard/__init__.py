"""perfboard tells a team which commit made things slower, and why."""

__version__ = "0.1.0.dev0"
