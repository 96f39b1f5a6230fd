"""Samples this thread's stack by the wall clock, and takes the sampler's own overhead out of the samples.

Samples are taken at calls and returns, by pyinstrument's hook. A timer signal or a second thread would cost less, but
Python attends to those only at a few instructions, so the time of `return x in items` would land in another function.

The hook slows down Python code, most of all where calls are dense, and does not slow down native code or waiting. So
each sample notes which of these it fell into, and `true_costs` shrinks only those that were slowed.

This is the one module that uses pyinstrument's low-level names.
"""

import dis
import functools
import gc
import io
import random
import sys
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from enum import Enum, auto
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType
from typing import Any

from perfboard.plugins.profilers.builder import RawFrame
from perfboard.results.profile import GARBAGE_COLLECTION

if sys.platform == "linux":
    import resource

INTERVAL = 1e-4  # the mean seconds from one sample to the next
USUAL_FACTOR = 0.4  # what is left of dense calls without the hook, where that cannot be measured
DENSE = 2e-6  # a sample that is less late than this fell among closely spaced calls
STALL = 2e-3  # a sample that is later than this is dropped if its stack is never so late again
LEAST_CALLS = 4  # with fewer, work that takes that long in each call could not be told from a stall

RawStack = tuple[RawFrame, ...]  # outermost first
Hook = Callable[[FrameType, str, Any], None]
# freezegun replaces every module-level name of a clock, but does not look inside a partial.
wall_time, _cpu_time = functools.partial(time.perf_counter), functools.partial(time.thread_time)


class Activity(Enum):
    """Lists what a sample can fall into, which decides how much the hook has slowed it."""

    CALLS = auto()  # Python code that makes many small calls
    LOOP = auto()  # a Python loop without calls
    NATIVE = auto()  # native code, or waiting


class Stopwatch:
    """Measures wall-clock time, without the time for which other processes kept this thread off its core."""

    def __init__(self) -> None:
        self._read_at = self._queued = 0.0
        self.restart()

    def restart(self) -> None:
        if wall_time() - self._read_at > INTERVAL:  # reading it is too slow for every sample
            self._queued = _queued_seconds()
        self._waits, self._cpu, self.began = _voluntary_waits(), _cpu_time(), wall_time()

    def seconds(self, now: float) -> float:
        """Returns the seconds until `now`. If the thread has never chosen to wait, those are at most its CPU time."""
        wall, self._read_at = now - self.began, now
        if wall > 5 * INTERVAL and self._waits is not None and self._waits == _voluntary_waits():
            self._queued = _queued_seconds()
            return min(wall, _cpu_time() - self._cpu) or wall
        if wall > 5 * INTERVAL:  # after a wait, it may have had to queue for a core
            before, self._queued = self._queued, _queued_seconds()
            return min(max(wall - (self._queued - before), _cpu_time() - self._cpu), wall)
        return wall


def _queued_seconds() -> float:
    """Returns for how long this thread has been ready to run without a core, or 0 if the system does not say."""
    try:
        with io.FileIO("/proc/thread-self/schedstat") as file:  # a test may have mocked `open`
            return int(file.read().split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0.0


def _voluntary_waits() -> int | None:
    """Returns how often this thread has waited, or None on a system that does not count that."""
    if sys.platform == "linux" and _counts_waits():
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    return None


@functools.cache
def _counts_waits() -> bool:
    """Tells whether Linux counts waits. A sandbox may always report 0, but so does a new process that never waited."""
    time.sleep(INTERVAL)
    return sys.platform == "linux" and resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw > 0


def repeat(call: Callable[[], object], times: int) -> None:
    """Makes the calls. Its frame marks the bottom of every sampled stack."""
    for _ in range(times):
        call()


def stack_of(frame: FrameType | None) -> RawStack:
    """Returns a frame and its callers, down to `repeat` or to the start of their thread."""
    return _raw_stack(_positions(frame))


def _positions(frame: FrameType | None) -> tuple[tuple[str, str, int], ...]:
    found = []
    while frame and (code := frame.f_code) is not repeat.__code__:
        found.append((code.co_filename, code.co_qualname, frame.f_lineno or code.co_firstlineno))
        frame = frame.f_back
    return tuple(found)


def _raw_stack(positions: tuple[tuple[str, str, int], ...]) -> RawStack:
    return tuple(RawFrame(*position) for position in reversed(positions))


def builtin_name(function: BuiltinFunctionType) -> str:
    """Returns a name such as `len`, `time.sleep` or `list.append`. A method is named by the class that defines it."""
    owner, name = function.__self__, function.__name__
    if owner is None or isinstance(owner, ModuleType) or type(owner).__name__.startswith(("PyCapsule", "pybind11")):
        return name if function.__module__ in (None, "builtins") else f"{function.__module__}.{name}"
    classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
    defining = (c for c in classes if name in vars(c) and not hasattr(vars(c)[name], "__code__"))
    return f"{next(defining, classes[0]).__name__}.{name}"


def _python_hook(target: Hook | None, interval: float = 0) -> None:
    """Does the work of pyinstrument's `setstatprofile` more slowly, in a Python that has no build of it."""
    due = wall_time() + interval
    sys.setprofile(target and (lambda frame, event, argument: wall_time() >= due and target(frame, event, argument)))


def _hook_installer() -> Callable[..., None]:
    try:
        from pyinstrument.low_level.stat_profile import setstatprofile
    except ImportError:
        return _python_hook
    return setstatprofile


class StackSampler:
    """Collects samples over many calls.

    `awaiting` is asked for the stacks of the coroutines that an event loop is waiting for, when a sample finds it so.
    """

    def __init__(self, awaiting: Callable[[], list[RawStack]] = list) -> None:
        self.samples = 0
        self._awaiting, self._install = awaiting, _hook_installer()
        self._seconds = defaultdict[tuple[Any, str, RawStack, Activity], float](float)
        self._random, self._watch = random.Random(0), Stopwatch()
        self._interval, self._is_running = 0.0, False
        self._calls = 0
        self._stalls = defaultdict[tuple[Any, str, RawStack, Activity], list[float]](list)
        self._replaced_hooks = deque[object](maxlen=10_000)

    def run(self, call: Callable[[], object], times: int) -> None:
        self._is_running, self._calls = True, self._calls + times
        gc.callbacks.append(_on_collection)
        self._arm()
        try:
            repeat(call, times)
        finally:
            self._is_running = False
            sys.setprofile(None)
            gc.callbacks.remove(_on_collection)

    def _arm(self) -> None:
        """Asks for the next sample. At a fixed interval, samples would fall into step with a repeated call."""
        self._interval = self._random.expovariate(1 / INTERVAL)
        # Python 3.11 may collect garbage between fetching the hook and calling it, and a finalizer or a callback then
        # leads here. It would crash if the hook that it has fetched were freed.
        self._replaced_hooks.append(sys.getprofile())
        self._watch.restart()
        self._install(self._on_sample, self._interval)
        self._watch.began = wall_time()

    def _on_sample(self, frame: FrameType, event: str, argument: Any) -> None:
        """Charges the code that ran just before this event with one interval, and with the time that it overran."""
        late = max(self._watch.seconds(wall_time()) - self._interval, 0)
        if not self._is_running:
            return
        is_callback = frame.f_code is _on_collection.__code__
        running = frame.f_back if event == "call" or is_callback else frame
        if running and running.f_code is not StackSampler.run.__code__ and running.f_code.co_name != "_arm":
            is_builtin = event in ("c_return", "c_exception") and isinstance(argument, BuiltinFunctionType)
            is_loop = not is_builtin and _has_loop(running.f_code)
            activity = Activity.CALLS if late < DENSE else Activity.LOOP if is_loop else Activity.NATIVE
            positions, builtin = _positions(running), builtin_name(argument) if is_builtin else ""
            if is_callback and frame.f_locals["phase"] == "stop":
                builtin, activity = GARBAGE_COLLECTION, Activity.NATIVE
            is_idle = is_builtin and late > DENSE and running.f_code.co_name in ("select", "_poll")
            awaited = (is_idle and self._awaiting()) or [()]
            for stack in awaited:
                self._seconds[positions, builtin, stack, activity] += (INTERVAL + late) / len(awaited)
                if late > STALL:
                    self._stalls[positions, builtin, stack, activity].append(late / len(awaited))
            self.samples += 1
        self._arm()

    def true_costs(self, seconds: float | None) -> dict[RawStack, float]:
        """Returns each stack's seconds without the hook's overhead. `seconds` is their time with no hook, if known."""
        self._drop_stalls()
        spent = defaultdict[Activity, float](float)
        for key, value in self._seconds.items():
            spent[key[-1]] += value
        factors = {Activity.NATIVE: 1.0, Activity.LOOP: 1 / _loop_slowdown()}
        rest = sum(spent[activity] * factor for activity, factor in factors.items())
        left = spent[Activity.CALLS] * USUAL_FACTOR if seconds is None else seconds - rest
        # The bounds matter where dense calls are so small a part that the noise of the rest would decide their factor.
        least = 0.02 if self._install is _python_hook else 0.15
        factors[Activity.CALLS] = min(max(left / (spent[Activity.CALLS] or 1), least), 1.0)
        costs = defaultdict[RawStack, float](float)
        for (positions, builtin, awaited, activity), value in self._seconds.items():
            leaf = awaited or ((RawFrame("", builtin),) if builtin else ())
            costs[_raw_stack(positions) + leaf] += value * factors[activity]
        return costs

    def _drop_stalls(self) -> None:
        """Takes out the long delays that only one of many calls had, such as a pause of a virtual machine.

        A stack is known by its two innermost frames here, since real work may be reached in many ways.
        """
        counts = Counter((key[0][:2], *key[1:]) for key, delays in self._stalls.items() for _ in delays)
        for key, delays in self._stalls.items():
            if self._calls >= LEAST_CALLS and counts[key[0][:2], *key[1:]] == 1:
                self._seconds[key] -= delays[0]
        self._stalls.clear()


def _on_collection(phase: str, details: dict[str, int]) -> None:
    """Gives the hook an event around each garbage collection, whose time would else fall to whatever allocated last."""


@functools.cache
def _has_loop(code: CodeType) -> bool:
    return any(dis.opname[opcode].count("BACKWARD") for opcode in code.co_code[::2])


@functools.cache
def _loop_slowdown() -> float:
    """Measures how many times slower a loop without calls runs under a hook. From Python 3.12 on, it hardly does."""

    def loop(items: Iterable[int] = range(2000)) -> float:
        began, total = wall_time(), 0
        for item in items:
            total += item * item % 7
        return wall_time() - began

    plain = min(loop() for _ in range(20))
    sys.setprofile(lambda *event: None)
    try:
        return max(min(loop() for _ in range(10)) / plain, 1.0)
    finally:
        sys.setprofile(None)
