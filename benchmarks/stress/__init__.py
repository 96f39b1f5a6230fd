"""Holds the stress test, `make stress`. docs/reference/database.md describes its parts."""
