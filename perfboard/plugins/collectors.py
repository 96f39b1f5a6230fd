"""Defines what a metric collector is given, and the built-in collectors.

A collector is a plugin's function that adds metrics to every benchmark.
"""

import contextlib
import gc
import inspect
import sys
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

from perfboard.results import Better, Metric
from perfboard.results.model import NATIVE_PEAK_MEMORY, PEAK_MEMORY
from perfboard.runner.plugin_warnings import warn_once

__all__ = ["Benchmark"]

_CALL_EVENTS = "call", "c_call"
_OURS = "perfboard.plugins.pytest"  # the package of the wrapper around the timed function, whose call is not counted


class CollectorError(Exception):
    """Means that a collector cannot measure this benchmark, through no fault of its own. The message says why."""


@dataclass(frozen=True)
class Benchmark:
    """Describes a benchmark to a collector. The test is running or has just passed, so its fixtures still exist."""

    name: str
    params: Mapping[str, Any]
    metrics: Mapping[str, Metric]
    artifacts: Mapping[str, str]
    call: Callable[[], object] | None  # repeats the timed call; None outside the test's `benchmark` call
    # Runs the teardown and the set-up of `pedantic`, if it has them. It belongs between any two uses of `call`.
    set_up_again: Callable[[], None] = lambda: None


def python_calls(benchmark: Benchmark) -> Iterator[Metric]:
    """Counts the calls of Python and built-in functions that the timed call makes in this thread."""
    if benchmark.call is None:
        return
    if sys.getprofile() is not None:
        raise CollectorError("another profiler is running")
    count, here = 0, inspect.currentframe()

    def on_event(frame: FrameType, event: str, argument: object) -> None:
        nonlocal count
        is_ours = frame is here or (frame.f_back is here and frame.f_globals.get("__package__") == _OURS)
        count += event in _CALL_EVENTS and not is_ours

    with no_garbage_collection():
        sys.setprofile(on_event)
        try:
            benchmark.call()
        finally:
            sys.setprofile(None)
    yield Metric("python_calls", float(count), "count", Better.LOWER, exact=True)


def peak_memory(benchmark: Benchmark) -> Iterator[Metric]:
    """Measures the timed call's peak memory with tracemalloc, which sees NumPy's arrays but not torch's tensors.

    Where memray is installed, `peak_memory[memray]` adds native allocations. It comes beside `peak_memory` and not in
    its place, so installing memray neither moves a series nor ends one. Both vary a little, so they are not exact.
    """
    from perfboard.plugins.profilers.memory import has_memray, native_peak  # which imports this module

    if benchmark.call is None:
        return
    if tracemalloc.is_tracing():
        raise CollectorError("tracemalloc is in use already")
    with no_garbage_collection():
        tracemalloc.start()
        try:
            benchmark.call()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    yield Metric.sampled(PEAK_MEMORY, [peak], "B", Better.LOWER)
    if has_memray():
        try:
            benchmark.set_up_again()
            peak = sum(size for _, size in native_peak(benchmark.call))
        except CollectorError as error:
            warn_once({NATIVE_PEAK_MEMORY: f"warning: no {NATIVE_PEAK_MEMORY}, first on {benchmark.name}: {error}"})
        else:
            yield Metric.sampled(NATIVE_PEAK_MEMORY, [peak], "B", Better.LOWER)


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Disables the garbage collector, since when it runs and which finalisers it calls depend on all earlier work."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
