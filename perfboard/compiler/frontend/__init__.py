"""Turns a torch function, a graph from torch.compile or a ready-made graph into the graph that the pipeline compiles.

Each of the three is a `ProgramSource` (`source.py`). A torch function goes through these steps:

1. `tracing/` runs it on fake tensors, which gives an FX graph of aten operators.
2. `python_state/` watches that run, to learn which Python variables the function reads and changes.
3. `fx_lowering.py` turns each FX node into graph ops, with the functions in `lowerings/`.

`symbolic/` handles sizes that may change from call to call. torch.compile does its own tracing, so its graphs skip the
first two steps, and `regions/` splits them into the parts that can be lowered and those that stay in eager torch.
"""
