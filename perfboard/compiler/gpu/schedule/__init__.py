"""Holds the automatic schedules for a GPU, which choose the block that one Triton program computes."""
