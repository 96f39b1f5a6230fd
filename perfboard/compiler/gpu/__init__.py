"""Implements the GPU back end: `schedule/` chooses blocks, `emit/` writes Triton source, and the rest compiles and runs
it.
"""
