"""Measures cold compiles, from a torch function to a program that can be called. Needs a new process and cache."""

import importlib
import time

from perfboard.compiler import compile
from speed import timing
from speed.large_graphs import GRAPHS
from speed.workload_times import read_workloads, with_dtype


def import_seconds() -> float:
    """Times importing the parts of torch that tracing needs, which the first `compile` would otherwise pay for."""
    start = time.perf_counter()
    importlib.import_module("perfboard.compiler.frontend.function_source")
    return time.perf_counter() - start


def workload_seconds(file: str, odd: bool, dtype: str) -> dict[str, float]:
    """Times compiling each workload in turn. The first includes the compiler's one-time setup."""
    seconds = {}
    for name, (function, make_inputs) in read_workloads(file, odd).items():
        seconds[name] = timing.seconds_per_call(compile, (function, with_dtype(make_inputs(), dtype)), 1)
    return seconds


def graph_seconds(name: str, ops: int) -> float:
    # Without the cache, or a larger graph would find the kernels of a smaller one.
    return timing.seconds_per_call(lambda *given: compile(*given, options={"cache": False}), GRAPHS[name](ops), 1)
