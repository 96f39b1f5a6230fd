"""Loop nests: fusing a graph into them, scheduling them and analysing their accesses."""
