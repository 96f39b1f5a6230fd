"""Explains why something changed, by comparing the artifacts and the environments before and after."""
