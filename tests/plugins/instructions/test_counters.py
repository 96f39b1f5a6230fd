"""The counting itself: the kernel's counters, tried with page faults, and the calls that make one count."""

import contextlib
import mmap
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from perfboard.plugins.collectors import Benchmark
from perfboard.plugins.instructions import collector, perf_events
from perfboard.plugins.instructions.perf_events import PerfEvent, PerfEventCounter

PAGE_FAULTS = PerfEvent(1, 2)  # the kernel counts these itself, so every machine has them
PAGES = 2000


def touch_pages():
    with mmap.mmap(-1, PAGES * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(PAGES):
            memory[page * mmap.PAGESIZE] = 1


def in_a_new_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(touch_pages).result()


def test_the_kernel_counts_old_and_new_threads_and_no_child_process():
    counter = PerfEventCounter(PAGE_FAULTS)
    if counter.problem() not in ("", "they count nothing"):
        pytest.skip(f"perf_event_open cannot be used: {counter.problem()}")
    child = [sys.executable, "-Sc", f"b'x' * {PAGES * mmap.PAGESIZE}"]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        descriptors = len(os.listdir("/proc/self/fd"))
        with counter.running():
            calls = (
                touch_pages,
                lambda: pool.submit(touch_pages).result(),
                in_a_new_thread,
                lambda: subprocess.run(child),
            )
            assert [round(counter.count(call) / PAGES) for call in calls] == [1, 1, 1, 0]
        assert len(os.listdir("/proc/self/fd")) == descriptors


def test_an_event_that_the_machine_lacks_has_a_problem():
    assert PerfEventCounter(PerfEvent(1, 9999)).problem()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_a_hybrid_cpu_counts_on_its_performance_cores(tmp_path, monkeypatch):
    allowed = os.sched_getaffinity(0)
    (tmp_path / "cpus").write_text(f"9000-9003,{min(allowed)}\n")
    monkeypatch.setattr(perf_events, "_PERFORMANCE_CORES", tmp_path / "cpus")
    with perf_events._on_performance_cores(0):
        assert os.sched_getaffinity(0) == {min(allowed)}
    assert os.sched_getaffinity(0) == allowed


class FakeCounter:
    """Counts what the calls add to `executed`, and 50 instructions of its own."""

    executed = 0
    running = contextlib.nullcontext

    def count(self, call):
        before = self.executed
        call()
        return self.executed - before + 50


@pytest.mark.parametrize(("costs", "count"), [([900] * 9 + [500, 400, 700], 400), ([10**9], 10**9)])
def test_a_short_call_is_warmed_up_and_a_long_one_is_counted_once(costs, count):
    counter, left, steps = FakeCounter(), list(costs), []

    def call():
        steps.append("call")
        counter.executed += left.pop(0)

    benchmark = Benchmark("bench", {}, {}, {}, call, lambda: steps.append("set up"))
    (metric,) = collector.count_instructions(counter, "name", benchmark)
    assert (metric.value, metric.exact) == (count, True)
    assert steps == ["call"] + ["set up", "call"] * (len(costs) - 1)


def test_the_name_differs_with_the_source_the_cpu_and_python(monkeypatch):
    names = [collector.metric_name(*source) for source in (["cpu"], ["valgrind", "3.19"], ["valgrind", "3.22"])]
    assert collector.metric_name("cpu") == names[0]
    monkeypatch.setattr(sys, "version", "3.14.0")
    names.append(collector.metric_name("cpu"))
    monkeypatch.setattr("perfboard.runner.machine._read_cpu_name", lambda: "another CPU")
    assert len({*names, collector.metric_name("cpu")}) == 5
