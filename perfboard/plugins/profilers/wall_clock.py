"""Profiles the wall-clock time of a call in this process: its sampled stacks, and its exact call counts."""

import contextlib
import functools
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from perfboard.plugins.profilers import native_code
from perfboard.plugins.profilers.builder import ProfileBuilder
from perfboard.plugins.profilers.call_counts import count_calls
from perfboard.plugins.profilers.dispatches import add_dispatches, showing_dispatches
from perfboard.plugins.profilers.sampling import RawStack, StackSampler, Stopwatch, repeat, wall_time
from perfboard.plugins.profilers.waiting import TaskWatcher, ThreadWatcher, is_waiting
from perfboard.results.profile import Cost, Profile

SECONDS = 1.0  # for sampling one benchmark on one side
BATCH = 0.004  # seconds of calls in a row, with the sampler or without it
LONG_CALL = 1.0  # seconds. A longer call is not repeated just to name its native code
LEAST_WAIT = 0.02  # the share of the time spent in waiting, from which other threads are sampled
_HARNESS = str(Path(__file__).parent), str(Path(__file__).parents[1] / "pytest")
_LOOP = re.compile(r"[/\\](asyncio[/\\](base_events|events|runners)|selectors)\.py$")

Call = Callable[[], object]
CallFactory = Callable[[], contextlib.AbstractContextManager[Call]]  # sets up one call, and tears it down


def profile_time(call: Call, top: Path | None = None, seconds: float = SECONDS) -> Profile:
    """Profiles a call that can be repeated, for about `seconds`. `top` is the top of the project's repository."""
    call()  # a first call may fill caches, or compile
    return profile_rounds(lambda: contextlib.nullcontext(call), top, seconds, is_repeatable=True)


def profile_rounds(
    make_call: CallFactory, top: Path | None = None, seconds: float = SECONDS, is_repeatable: bool = False
) -> Profile:
    """Profiles a call that has been made before. Unless it `is_repeatable`, it is set up anew each time."""
    builder, sampler = ProfileBuilder(top), StackSampler(TaskWatcher())
    repeat_while = functools.partial(_repeat_while, make_call)
    with untraced(), showing_dispatches() as dispatches:
        if dispatches:
            with make_call() as call:
                call()  # a compiled program sets up its frames in its first call
        with make_call() as call:
            counts = count_calls(call)
        per_call, sampled_calls = _sample(sampler, make_call, seconds, is_repeatable)
        costs = _sampled_costs(sampler, per_call * sampled_calls)
        # Programs may be alive that this call does not use.
        runs_compiled = dispatches and any(callee.file in dispatches.dispatches for _, callee in counts)
        if not runs_compiled and per_call < LONG_CALL:
            costs = native_code.with_operators(costs, per_call, repeat_while, seconds / 10)
            costs = native_code.with_native_frames(costs, repeat_while, 0.6 * seconds)
        if sum(cost for stack, cost in costs.items() if is_waiting(stack)) > LEAST_WAIT * sum(costs.values()):
            threads, end = ThreadWatcher(), wall_time() + seconds / 2
            with threads.watching():
                repeat_while(lambda: wall_time() < end)
            costs = threads.with_threads(costs)
    if dispatches:
        per_call += add_dispatches(builder, dispatches, counts, sampled_calls)
    for stack, cost in costs.items():
        builder.add_stack(_without_harness(stack), cost)
    for (caller, callee), count in counts.items():
        if not callee.file.startswith(_HARNESS):
            builder.add_calls(caller, native_code.as_operator(callee), count)
    return builder.build(Cost.TIME, per_call, sampler.samples)


def profile_once(call: Call, top: Path | None = None) -> Profile:
    """Profiles a call that can be made only once. It has no call counts, and its total includes some overhead."""
    builder, sampler = ProfileBuilder(top), StackSampler(TaskWatcher())
    with untraced():
        sampler.run(call, 1)
        costs = _sampled_costs(sampler, None)
    for stack, cost in costs.items():
        builder.add_stack(_without_harness(stack), cost)
    return builder.build(Cost.TIME, samples=sampler.samples)


def _sampled_costs(sampler: StackSampler, seconds: float | None) -> dict[RawStack, float]:
    costs = defaultdict[RawStack, float](float)
    for stack, cost in sampler.true_costs(seconds).items():
        costs[(*stack[:-1], *map(native_code.as_operator, stack[-1:]))] += cost
    return costs


def _without_harness(stack: RawStack) -> RawStack:
    """Drops the outer frames through which perfboard makes the call, with those of the event loop that it runs."""
    if not (stack and stack[0].file.startswith(_HARNESS)):
        return stack
    return tuple(itertools.dropwhile(lambda frame: frame.file.startswith(_HARNESS) or _LOOP.search(frame.file), stack))


def _repeat_while(make_call: CallFactory, condition: Callable[[], bool]) -> int:
    """Makes one call, and more for as long as the condition holds. Returns how many."""
    calls = 0
    while not calls or condition():
        with make_call() as call:
            repeat(call, 1)
        calls += 1
    return calls


def _sample(sampler: StackSampler, make_call: CallFactory, seconds: float, is_repeatable: bool) -> tuple[float, int]:
    """Samples calls for `seconds`. Returns the seconds of a call without the sampler, and how many were sampled.

    Every fifth batch of calls runs without the sampler, so that both kinds see the machine at the same speed.
    """
    end, times, batch = wall_time() + seconds, 1, 0
    plain_seconds, plain_calls, sampled_calls = 0.0, 0, 0
    while wall_time() < end or not sampled_calls:
        with make_call() as call:
            if batch % 5:
                sampler.run(call, times)
                sampled_calls += times
            else:
                watch = Stopwatch()
                repeat(call, times)
                plain_seconds += watch.seconds(wall_time())
                plain_calls += times
                if is_repeatable:
                    times = max(min(int(BATCH * plain_calls / (plain_seconds or BATCH)), times * 100), 1)
        batch += 1
    return plain_seconds / plain_calls, sampled_calls


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Pauses coverage and other profilers."""
    tracer, profiler = sys.gettrace(), sys.getprofile()
    sys.settrace(None)
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
        sys.setprofile(profiler)
