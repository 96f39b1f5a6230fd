"""Writes scheduled and lowered parts as LLVM IR. `module` is the entry."""
