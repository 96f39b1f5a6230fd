"""Holds the loop-nest IR, which lies between the graph and the back ends.

`fusion/` turns a graph into a plan (`plan.py`), which lists the kernels to run. A kernel is made of loop nests
(`nest.py`), each around a body of scalar statements (`body.py`). A back end or a user then rearranges the loops with
the steps in `schedule.py`, and `lower.py` makes accumulators and copies explicit. `verify.py` checks the IR after each
of these stages.
"""
