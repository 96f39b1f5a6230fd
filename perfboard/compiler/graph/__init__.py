"""Defines the graph IR, the compiler's first representation: typed SSA over a closed set of tensor ops.

`graph` holds the data structure, and `ops` and the `*_ops` modules the ops. `builder` and `parser` make graphs,
`simplify` and `data_tiling` rewrite them, and `interpret` gives their meaning.
"""
