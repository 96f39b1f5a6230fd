"""Traces a torch function to an FX graph of aten operators.

`tracer.py` runs the trace. The other modules decide which operators end up in it. Their rewrites are written in torch
and run on fake tensors, whereas a lowering builds graph ops afterwards.
"""
