"""Chooses the profiler for a benchmark's call. A side's session enters the profilers here, from runner/boot."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from perfboard.plugins.import_time.timer import ImportTimer
from perfboard.plugins.profilers import imports, memory, wall_clock
from perfboard.plugins.profilers.wall_clock import Call, CallFactory
from perfboard.results.profile import Cost, Profile


@dataclass(frozen=True)
class ProfiledCall:
    """Describes the call that a benchmark times. The test is running, so its fixtures and mocks hold."""

    function: Callable[..., object]  # what the test has passed to the fixture
    make_call: CallFactory
    seconds: float  # how long a profiler may repeat it
    is_repeatable: bool = False  # one set-up serves any number of calls
    is_single: bool = False  # it has not been made yet, and the test makes it only once
    is_native: bool = True  # a profile of its memory includes native allocations, if memray is installed


def _time(subject: ProfiledCall) -> Profile:
    timer: Any = getattr(subject.function, "__self__", None)
    if type(timer).__name__ == ImportTimer.__name__:  # by name, since the side may have another perfboard
        return imports.profile_import(timer, None, subject.seconds)
    if subject.is_single:
        with subject.make_call() as call:
            return wall_clock.profile_once(call)
    return wall_clock.profile_rounds(subject.make_call, None, subject.seconds, subject.is_repeatable)


def _memory(subject: ProfiledCall) -> Profile:
    if subject.is_single:  # the collector has measured a second call
        with subject.make_call() as call:
            call()
    return memory.profile_memory(subject.make_call, None, subject.is_native)


# `cost_behind` in results/profile.py says which of these a metric that got worse calls for.
PROFILERS: dict[Cost, Callable[[ProfiledCall], Profile]] = {Cost.TIME: _time, Cost.MEMORY: _memory}


def take_profile(cost: str, subject: ProfiledCall) -> Profile:
    """Returns a profile of this cost. If the profiler or the call fails, the profile is empty and says why."""
    try:
        return PROFILERS[Cost(cost)](subject)
    except Exception as error:
        return Profile.empty(Cost(cost), f"profiling it raised {type(error).__name__}: {error}")


def keep_result(call: Call, results: list[object]) -> None:
    """Makes a call whose result the test needs. Profiles leave this frame out, as they do all of perfboard's own."""
    results.append(call())
