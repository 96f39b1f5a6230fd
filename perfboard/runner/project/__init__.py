"""Reads a project's suites, settings and dependencies from its files, without running any of them."""
