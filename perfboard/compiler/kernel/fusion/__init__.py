"""Fuses the ops of a graph into loop nests, and groups those into kernels. Start at `fuse.py`, which has an example."""
