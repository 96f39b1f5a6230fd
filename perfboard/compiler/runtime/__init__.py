"""Runs compiled code on a CPU or a GPU, and looks after the memory of a call."""
