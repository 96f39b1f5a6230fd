"""Holds the parts of `benchmarks/why.py`: the edits that it plants, the process that measures them, and workloads."""
