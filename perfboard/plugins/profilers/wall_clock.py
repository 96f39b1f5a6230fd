"""Profiles the wall-clock time of a call in this process: its sampled stacks, and its exact call counts."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from perfboard.plugins.profilers.builder import ProfileBuilder
from perfboard.plugins.profilers.call_counts import count_calls
from perfboard.plugins.profilers.dispatches import add_dispatches, showing_dispatches
from perfboard.plugins.profilers.sampling import StackSampler, Stopwatch, repeat, wall_time
from perfboard.results.profile import Cost, Profile

SECONDS = 1.0  # for sampling one benchmark on one side
BATCH = 0.004  # seconds of calls in a row, with the sampler or without it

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
    builder, sampler = ProfileBuilder(top), StackSampler()
    with untraced(), showing_dispatches() as dispatches:
        if dispatches:
            with make_call() as call:
                call()  # a compiled program sets up its frames in its first call
        with make_call() as call:
            counts = count_calls(call)
        per_call, sampled_calls = _sample(sampler, make_call, seconds, is_repeatable)
        costs = sampler.true_costs(per_call * sampled_calls)
    if dispatches:
        per_call += add_dispatches(builder, dispatches, counts, sampled_calls)
    for stack, cost in costs.items():
        builder.add_stack(stack, cost)
    for (caller, callee), count in counts.items():
        builder.add_calls(caller, callee, count)
    return builder.build(Cost.TIME, per_call, sampler.samples)


def profile_once(call: Call, top: Path | None = None) -> Profile:
    """Profiles a call that can be made only once. It has no call counts, and its total includes some overhead."""
    builder, sampler = ProfileBuilder(top), StackSampler()
    with untraced():
        sampler.run(call, 1)
        costs = sampler.true_costs(None)
    for stack, cost in costs.items():
        builder.add_stack(stack, cost)
    return builder.build(Cost.TIME, samples=sampler.samples)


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
