"""Writes kernels as Triton source.

`source` is the entry, and picks a writer for each part. The writers open loops in a `Frame`, have `statements` write
the body there, and collect the lines in a `Script`.
"""
