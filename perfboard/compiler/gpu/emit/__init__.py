"""Writes kernels as Triton source.

Start reading at `source.py`, which picks a writer for each of a kernel's loop nests. A writer opens loops in a `Frame`,
has `statements.py` write the body there, and collects the lines in a `Script`.
"""
