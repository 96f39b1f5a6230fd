"""Implements the GPU back end.

`schedule/` chooses the block of elements that each group of threads computes, and `emit/` writes the kernel as Triton
source. The other modules compile and run that source, starting from `code.py`.
"""
