"""Holds the built-in importers, one module for each tool. `plugins/builtin.py` offers each module's `IMPORTER`."""
