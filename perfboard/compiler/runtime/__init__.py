"""Runs compiled code, and manages the memory of a call.

A runner carries out a plan, which is the list of a program's buffers and kernels. `native.py` runs one that has only
generated CPU kernels, `stepwise.py` one on the CPU that also calls torch or Triton's interpreter, and `gpu.py` one on a
GPU. Each runner has `bind_sizes`, which returns a function from input tensors to outputs. No runner checks its inputs,
since the program has done so.
"""
