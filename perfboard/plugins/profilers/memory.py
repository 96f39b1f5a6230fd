"""Finds what a call has allocated at the moment of its peak, and on which lines.

memray sees native allocations, and records the peak itself. Without it, tracemalloc sees those of Python and NumPy, and
the call is repeated to find the moment of the peak and then to stop there.
"""

import importlib.util
import inspect
import sys
import tempfile
import threading
import tracemalloc
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from perfboard.plugins.collectors import CollectorError, no_garbage_collection
from perfboard.plugins.profilers.builder import ProfileBuilder, RawFrame
from perfboard.plugins.profilers.sampling import RawStack, repeat, stack_of
from perfboard.plugins.profilers.wall_clock import Call, CallFactory, untraced
from perfboard.results.profile import Cost, Profile

MAX_DEPTH = 40  # frames that tracemalloc keeps for a block; each one slows every allocation
NEARLY = 0.99  # a repeated call need not reach the very same peak
SLACK = 2000  # bytes, for the frames that tracing itself makes
ATTEMPTS = 3  # at reaching the peak again

Allocations = list[tuple[RawStack, int]]  # bytes by the stack that allocated them


def has_memray() -> bool:
    return importlib.util.find_spec("memray") is not None


def profile_memory(make_call: CallFactory, top: Path | None = None, is_native: bool = True) -> Profile:
    """Profiles the peak of a call that has been made before. With `is_native`, it uses memray if that is installed."""
    builder, problem = ProfileBuilder(top), ""
    with untraced():
        if is_native and has_memray():
            with make_call() as call:
                allocations = native_peak(call)
        else:
            allocations = _python_peak(make_call)
            problem = "" if allocations else "the peak of memory is another in each call"
    for stack, size in allocations:
        builder.add_stack(stack, size)
    return builder.build(Cost.MEMORY, problem=problem)


def native_peak(call: Call) -> Allocations:
    """Returns what all threads have allocated at the call's peak, by memray. Raises CollectorError if that is busy."""
    try:
        import memray
    except ImportError as error:
        raise CollectorError(f"memray cannot be imported: {error}") from None

    if pool := sys.modules.get("perfboard.compiler.runtime.pool"):  # a compiled program reuses its last call's memory
        pool.release_kept_memory()
    with tempfile.TemporaryDirectory(prefix="perfboard-") as folder, no_garbage_collection():
        file, compact = Path(folder, "allocations"), memray.FileFormat.AGGREGATED_ALLOCATIONS
        has_started = False
        try:  # Python's allocator takes a megabyte at a time, or nothing if it has room, so each object is followed
            with memray.Tracker(file, trace_python_allocators=True, file_format=compact):
                has_started = True
                repeat(call, 1)
        except RuntimeError as error:
            if has_started:
                raise
            raise CollectorError(f"memray cannot start: {error}") from None
        with memray.FileReader(file) as reader:
            found = [
                (
                    _inside_call(RawFrame(path, name, line) for name, path, line in record.stack_trace()[::-1]),
                    record.size,
                )
                for record in reader.get_high_watermark_allocation_records(merge_threads=True)
            ]
    return [(stack, size) for stack, size in found if size and not _is_ours(stack)]


def _python_peak(make_call: CallFactory) -> Allocations:
    """Returns what is allocated at the peak, by tracemalloc, or nothing if no repeated call reaches that peak."""
    if tracemalloc.is_tracing():
        raise CollectorError("tracemalloc is in use already")
    for _ in range(ATTEMPTS):
        finder = _PeakFinder()
        _trace(make_call, finder.on_event, 1)
        catcher = _PeakCatcher(finder.place, finder.peak * NEARLY - SLACK)
        _trace(make_call, catcher.on_call, MAX_DEPTH)
        if allocations := catcher.allocations():
            return allocations
    return []


def _trace(make_call: CallFactory, tracer: Callable[[FrameType, str, Any], Any], depth: int) -> None:
    """Makes one call under tracemalloc, with a trace function in this thread and in those that it starts."""
    of_threads = threading.gettrace()
    with make_call() as call, no_garbage_collection():
        threading.settrace(tracer)
        tracemalloc.start(depth)
        sys.settrace(tracer)
        try:
            repeat(call, 1)
        finally:
            sys.settrace(None)
            tracemalloc.stop()
            threading.settrace(of_threads)


class _PeakFinder:
    """Follows every line of a call, to find its `peak` and the `place`, a function and a line, that reaches it."""

    def __init__(self) -> None:
        self.peak = -1
        self.place = self._running = repeat.__code__, 0

    def on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        now, peak = tracemalloc.get_traced_memory()
        # As a function returns, tracing adds a few bytes to the peak. Its caller finds the memory freed.
        is_from_tracing = peak - self.peak < SLACK < peak - now
        if peak > self.peak and not is_from_tracing:
            self.place = self._running
        self.peak = peak
        running = frame.f_back if event == "return" and frame.f_back else frame
        self._running = running.f_code, running.f_lineno
        return self.on_event


class _PeakCatcher:
    """Follows one line instruction by instruction, and takes a snapshot as soon as the peak has reached `goal`."""

    def __init__(self, place: tuple[CodeType, int], goal: float) -> None:
        (self._code, self._line), self._goal = place, goal
        self._snapshot: tracemalloc.Snapshot | None = None
        self._temporary: tuple[RawStack, int] = (), 0  # what one instruction has allocated and freed again

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code is not self._code:
            return None
        frame.f_trace_opcodes = frame.f_lineno == self._line  # a generator resumes in the middle of a line
        return self._on_step

    def _on_step(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._snapshot or not tracemalloc.is_tracing():
            return None
        was_at_line, frame.f_trace_opcodes = frame.f_trace_opcodes, frame.f_lineno == self._line
        now, peak = tracemalloc.get_traced_memory()
        if was_at_line and peak >= self._goal:
            self._snapshot = tracemalloc.take_snapshot()
            tracemalloc.stop()
            stack = stack_of(frame)
            self._temporary = (*stack[:-1], *(last._replace(line=self._line) for last in stack[-1:])), peak - now
        return self._on_step

    def allocations(self) -> Allocations:
        if self._snapshot is None:
            return []
        found = [
            (_inside_call(RawFrame(frame.filename, "", frame.lineno) for frame in blocks.traceback), blocks.size)
            for blocks in self._snapshot.statistics("traceback")
        ]
        return [*((stack, size) for stack, size in found if not _is_ours(stack)), self._temporary]


def _inside_call(frames: Iterable[RawFrame]) -> RawStack:
    """Returns a stack without `repeat` and its callers. Its outermost frame comes first."""
    stack, bottom = tuple(frames), inspect.getfile(repeat)
    return stack[max((depth + 1 for depth, frame in enumerate(stack) if frame.file == bottom), default=0) :]


def _is_ours(stack: RawStack) -> bool:
    return any(frame.file == __file__ for frame in stack)
