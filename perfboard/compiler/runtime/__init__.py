"""Runs compiled code, and manages the memory of a call.

There are three runners: `native.py` for a plan of CPU kernels alone, `stepwise.py` for one on the CPU that also calls
torch or an interpreter, and `gpu.py`. Each has `bind_sizes`, which returns a function from input tensors to outputs. No
runner checks its inputs, since the program has done so.
"""
