"""What a metric collector is given, and the built-in ones."""

import contextlib
import gc
import sys
import tracemalloc
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

from perfboard.results import Better, Metric

__all__ = ["Benchmark"]

_CALL_EVENTS = "call", "c_call"
_OURS = "perfboard.plugins.pytest"  # the package of the wrapper around the timed function


class CollectorError(Exception):
    """A collector cannot measure this benchmark, through no fault of its own. The message says why."""


@dataclass(frozen=True)
class Benchmark:
    """A test that is running, or has just passed. Its fixtures are still there."""

    name: str
    params: Mapping[str, Any]
    metrics: Mapping[str, Metric]
    artifacts: Mapping[str, str]
    call: Callable[[], object] | None  # what was timed, with its arguments; None if there is nothing to repeat


def python_calls(benchmark: Benchmark) -> Iterator[Metric]:
    """Of Python and built-in functions, in this thread. It cannot share the thread with another profiler."""
    if benchmark.call is None:
        return
    if sys.getprofile() is not None:
        raise CollectorError("another profiler is running")
    count, here = 0, sys._getframe()

    def on_event(frame: FrameType, event: str, argument: object) -> None:
        nonlocal count
        is_ours = frame is here or (frame.f_back is here and frame.f_globals.get("__package__") == _OURS)
        count += event in _CALL_EVENTS and not is_ours

    with _no_collection():
        sys.setprofile(on_event)
        try:
            benchmark.call()
        finally:
            sys.setprofile(None)
    yield Metric("python_calls", float(count), "count", Better.LOWER, exact=True)


def peak_memory(benchmark: Benchmark) -> Iterator[Metric]:
    """What tracemalloc sees, which takes in NumPy's arrays but not torch's tensors. It varies a little."""
    if benchmark.call is None:
        return
    if tracemalloc.is_tracing():
        raise CollectorError("tracemalloc is in use already")
    with _no_collection():
        tracemalloc.start()
        try:
            benchmark.call()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    yield Metric.sampled("peak_memory", [peak], "B", Better.LOWER)


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """When the garbage collector runs, and whose finalisers it calls, depends on all that went before."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
