"""Tests profiling a call during which Python collects garbage."""

import gc
from collections import namedtuple

from perfboard.plugins.profilers.sampling import StackSampler
from perfboard.results.profile import GARBAGE_COLLECTION

Pair = namedtuple("Pair", "left right")


def test_a_collection_has_a_frame_of_its_own_and_does_not_crash_the_sampler():
    def allocate():
        return [Pair(k, []) for k in range(3000)]

    sampler, callbacks, thresholds = StackSampler(), list(gc.callbacks), gc.get_threshold()
    gc.set_threshold(10, 10, 10**6)
    try:
        while sampler.samples < 1000:
            sampler.run(allocate, 1)
    finally:
        gc.set_threshold(*thresholds)
    assert GARBAGE_COLLECTION in {stack[-1].name for stack in sampler.true_costs(1.0) if stack}
    assert gc.callbacks == callbacks
