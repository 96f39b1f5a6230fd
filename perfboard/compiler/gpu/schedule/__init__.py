"""Holds the automatic schedules for a GPU.

They choose the block, or tile of elements, that one Triton program (a group of threads) computes.
"""
