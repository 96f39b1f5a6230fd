"""Compiles torch code into fused kernels: Triton on GPUs, and vectorized LLVM on CPUs.

This module lists the public names. `compile` is in `program/`, which calls `frontend/` for a graph, `pipeline/` for its
kernels, and `runtime/` to run them. Of the rest of perfboard, the compiler imports only `results.programs`.
"""

from perfboard.compiler.errors import (
    CompileError,
    GraphError,
    ScheduleError,
    TargetUnavailableError,
    UnsupportedError,
)
from perfboard.compiler.frontend.packing import pack, unpack
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Graph
from perfboard.compiler.graph.interpret import interpret
from perfboard.compiler.graph.parser import parse, read_graph
from perfboard.compiler.graph.printer import to_text
from perfboard.compiler.graph.steps import Schedule
from perfboard.compiler.index.sizes import Symbol
from perfboard.compiler.options import Options
from perfboard.compiler.program.program import Program, compile
from perfboard.compiler.recorder import recording

__all__ = [
    "Builder",
    "CompileError",
    "Graph",
    "GraphError",
    "Options",
    "Program",
    "Schedule",
    "ScheduleError",
    "Symbol",
    "TargetUnavailableError",
    "UnsupportedError",
    "compile",
    "interpret",
    "pack",
    "parse",
    "read_graph",
    "recording",
    "to_text",
    "unpack",
]
