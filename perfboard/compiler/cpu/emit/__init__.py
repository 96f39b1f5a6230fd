"""Writes scheduled nests as LLVM IR."""
