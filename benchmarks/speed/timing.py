"""Times several calls side by side, so that a machine's changing pace touches them all alike."""

import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

Call = Callable[[], object]

TURN_SECONDS = 0.02
LONG_CALL_SECONDS = 0.07  # so long that sleeping threads and cold caches do not tell
# OpenMP's threads spin for up to 10 ms after their last job, on cores that the next subject needs.
REST_SECONDS = 0.015


def seconds_per_call(function: Callable[..., object], inputs: Sequence[object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function(*inputs)
    return (time.perf_counter() - start) / calls


def run_for(call: Call, seconds: float) -> float:
    """Makes at least one call. Gives the seconds that each took."""
    start, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < seconds or not calls:
        call()
        calls += 1
    return spent / calls


def take_turns(calls: Mapping[str, Call], turns: int) -> dict[str, float]:
    """Returns the seconds that each call takes in its median turn. Short calls are first warmed up."""
    samples: dict[str, list[float]] = {label: [] for label in calls}
    order = random.Random(0)
    for _ in range(turns):
        for label in order.sample(list(calls), len(calls)):
            time.sleep(REST_SECONDS)
            seconds = run_for(calls[label], TURN_SECONDS / 4)
            if seconds < LONG_CALL_SECONDS:
                seconds = seconds_per_call(calls[label], (), max(1, round(TURN_SECONDS / seconds)))
            samples[label].append(seconds)
    return {label: statistics.median(times) for label, times in samples.items()}
