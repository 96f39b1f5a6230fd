"""Turns a graph into the loop nests of each dispatch. `fuse` is the entry, and explains the passes."""
