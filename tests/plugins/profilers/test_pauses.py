"""Tests profiling a call that is paused, by the garbage collector or by the machine."""

import gc
from collections import namedtuple

import pytest

from perfboard.plugins.profilers import sampling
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


def test_a_delay_that_only_one_of_many_calls_has_is_left_out(monkeypatch):
    now, stalls = [0.0], iter([100.0])
    monkeypatch.setattr(sampling, "wall_time", lambda: now[0])
    monkeypatch.setattr(sampling, "_voluntary_waits", lambda: None)
    monkeypatch.setattr(sampling, "_hook_installer", lambda: sampling._python_hook)
    monkeypatch.setattr(sampling, "_loop_slowdown", lambda: 1.0)

    def stall():
        now[0] += next(stalls, 0.0)

    def work():
        now[0] += 1.0

    sampler = StackSampler()
    sampler.run(lambda: (stall(), work()), 10)
    assert sum(sampler.true_costs(10.0).values()) == pytest.approx(10, abs=0.1)
