"""Holds the parts of `make bench`. docs/performance.md describes the method."""
