"""Holds the loop-nest IR, which lies between the graph and the back ends.

`fusion` turns a graph into a `plan` of kernels, each made of `nest`s with a `body` of scalar statements. A back end or
a user then rearranges the loops with the steps of `schedule`, and `lower` makes accumulators and copies explicit.
`verify` checks the IR after each of these stages.
"""
