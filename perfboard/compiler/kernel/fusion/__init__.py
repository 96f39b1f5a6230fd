"""Fusion: from a graph to the loop nests of each dispatch."""
