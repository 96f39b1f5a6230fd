"""Holds the CPU back end, which writes explicit vector code and compiles it with LLVM.

`schedule/` chooses how each loop nest is vectorized, tiled and divided among threads. `emit/` writes the result as LLVM
IR, and `jit.py` compiles and loads that. `code.py` takes one kernel through these steps.
"""
