"""Holds the CPU back end, which writes explicit vector code and compiles it with LLVM.

`schedule` chooses each nest's lanes, tiles and tasks, `emit` writes the result as LLVM IR, and `jit` compiles and loads
that. `code` takes one kernel through these steps.
"""
