"""Writes the dashboard's pages as files: a comparison as one file, or a whole site."""
