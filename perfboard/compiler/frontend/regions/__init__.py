"""Splits a graph from torch.compile into regions that are compiled, and operators that stay in eager torch."""
