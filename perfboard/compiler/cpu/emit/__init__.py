"""Writes scheduled and lowered loop nests as LLVM IR. Start reading at `module.py`."""
