"""Makes each dispatch of a compiled program visible to a profiler, as a Python frame of its own.

An ordinary call runs all its kernels in one native call, in which a profiler can tell nothing apart. While a program is
profiled, its runner instead passes each launch through `DispatchFrames.wrap`. Ordinary calls never reach this module.
"""

import contextlib
import statistics
import types
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch

from perfboard.results.programs.description import DescribedDispatch

Launch = Callable[..., Any]
WrapLaunch = Callable[[int, Launch], Launch]  # takes the number of a dispatch in its plan, and what launches it


class DispatchFrames:
    """Wraps launches in functions whose code has a made-up file name, by which a profiler finds their dispatch.

    A launch on a GPU returns before its work is done, so it is also timed with CUDA events.
    """

    def __init__(self) -> None:
        self.dispatches: dict[str, DescribedDispatch] = {}  # by the file name of their frames
        self._events = defaultdict[str, list[tuple[Any, Any]]](list)

    def wrap(self, dispatch: DescribedDispatch, launch: Launch, on_gpu: bool = False) -> Launch:
        """Returns a function that calls `launch` from the dispatch's own frame."""
        file = f"<dispatch {len(self.dispatches)}>"
        self.dispatches[file] = dispatch
        inner = self._with_events(file, launch) if on_gpu else launch

        def run(*arguments: Any, **keywords: Any) -> Any:
            return inner(*arguments, **keywords)

        code = run.__code__.replace(co_filename=file, co_name=dispatch.name, co_qualname=dispatch.name)
        return types.FunctionType(code, globals(), run.__name__, closure=run.__closure__)

    def _with_events(self, file: str, launch: Launch) -> Launch:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            result = launch(*arguments, **keywords)
            end.record()
            self._events[file].append((start, end))
            return result

        return timed

    def gpu_seconds(self) -> dict[str, float]:
        """Waits for the GPU, and returns the median seconds of a launch of each dispatch, by its frame's file name."""
        for pairs in self._events.values():
            for _, end in pairs:
                end.synchronize()
        return {
            file: statistics.median(start.elapsed_time(end) for start, end in pairs) / 1000
            for file, pairs in self._events.items()
        }


class DispatchRunner(Protocol):
    """Launches dispatches, and can do that through `DispatchFrames` for a while."""

    def using_frames(self, frames: DispatchFrames) -> contextlib.AbstractContextManager[None]: ...


_runners = weakref.WeakSet[DispatchRunner]()


def register(runner: DispatchRunner) -> None:
    """Lets `showing_dispatches` find a runner for as long as it lives."""
    _runners.add(runner)


def has_runners() -> bool:
    return bool(_runners)


@contextlib.contextmanager
def showing_dispatches() -> Iterator[DispatchFrames]:
    """Gives each dispatch a frame of its own inside the block, in every program that has been called before it."""
    frames = DispatchFrames()
    with contextlib.ExitStack() as stack:
        for runner in list(_runners):
            stack.enter_context(runner.using_frames(frames))
        yield frames
