"""A memory profile names the lines whose blocks are allocated at the peak, with memray and without it."""

import contextlib
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from perfboard.plugins.collectors import Benchmark, peak_memory
from perfboard.plugins.profilers.memory import profile_memory
from perfboard.results.profile import Cost
from perfboard.runner import plugin_warnings

MB = 1_000_000
both_ways = pytest.mark.parametrize("is_native", [False, True], ids=["tracemalloc", "memray"])


def megabytes_by_line(call, is_native):
    """Returns the rounded megabytes of each innermost line of this file, by its text."""
    if is_native:
        pytest.importorskip("memray")
    call()
    here = Path(__file__)
    profile = profile_memory(lambda: contextlib.nullcontext(call), here.parent, is_native)
    assert (profile.cost, profile.problem) == (Cost.MEMORY, "")
    lines, sizes = here.read_text().splitlines(), Counter()
    for stack in profile.stacks:
        frames = zip(stack.functions, stack.lines, strict=True)
        own = [line for k, line in frames if profile.functions[k].file == here.name]
        sizes[lines[own[-1] - 1].strip() if own else ""] += stack.cost
    return {line: round(size / MB) for line, size in sizes.items() if size > MB / 2}


def early_peak():
    small = [bytes(367) for _ in range(2500)]
    data = bytes(2 * MB)
    data = data + b"more"
    del small, data
    return bytes(3 * MB)


EARLY_PEAK = {"small = [bytes(367) for _ in range(2500)]": 1, "data = bytes(2 * MB)": 2, 'data = data + b"more"': 2}


@both_ways
def test_it_names_what_is_allocated_at_the_peak_and_not_at_the_end(is_native):
    assert megabytes_by_line(early_peak, is_native) == EARLY_PEAK


@both_ways
def test_a_block_that_lives_only_inside_a_built_in_function_counts(is_native):
    zeros = [0] * (MB // 8)

    def call():
        kept = bytes(MB)
        zeros.sort(key=abs)
        return kept

    assert megabytes_by_line(call, is_native) == {"kept = bytes(MB)": 1, "zeros.sort(key=abs)": 1}


@both_ways
@pytest.mark.parametrize("depth", range(3))
def test_a_peak_just_before_a_return_is_not_charged_to_the_caller(is_native, depth):
    def call(depth=depth):
        if depth:
            return call(depth - 1) + len(str(depth))
        last = bytes(MB)
        return len(last)

    assert megabytes_by_line(call, is_native) == {"last = bytes(MB)": 1}


@both_ways
def test_a_new_thread_counts(is_native):
    def call():
        thread = threading.Thread(target=early_peak)
        thread.start()
        thread.join()

    assert megabytes_by_line(call, is_native) == EARLY_PEAK


def test_memray_follows_a_thread_that_was_there_before():
    with ThreadPoolExecutor(1) as pool:
        assert megabytes_by_line(lambda: pool.submit(early_peak).result(), True) == EARLY_PEAK


def collect(call, set_up_again=lambda: None):
    call()
    set_up_again()
    return {m.name: round(m.value / MB) for m in peak_memory(Benchmark("bench", {}, {}, {}, call, set_up_again))}


def test_tensors_count_in_a_metric_of_their_own_even_if_a_pool_holds_them():
    pytest.importorskip("memray")
    import torch

    from perfboard.compiler.runtime.pool import ResultPool

    pool = ResultPool(lambda: torch.empty(MB), (MB,), (1,), 4 * MB)
    pool.take(), pool.take()
    found = collect(lambda: (bytes(MB), torch.empty(MB // 2), pool.take()))
    assert found == {"peak_memory": 1, "peak_memory[memray]": 7}


def test_each_measurement_has_its_own_set_up():
    pytest.importorskip("memray")
    sizes = [MB]
    assert collect(lambda: bytes(sizes.pop()), lambda: sizes.append(MB)) == {"peak_memory": 1, "peak_memory[memray]": 1}


def test_without_memray_the_metric_is_the_same(monkeypatch):
    monkeypatch.setitem(sys.modules, "memray", None)
    assert collect(early_peak) == {"peak_memory": 5}


def test_a_busy_memray_costs_only_its_own_metric(tmp_path, monkeypatch):
    memray = pytest.importorskip("memray")
    monkeypatch.setattr(plugin_warnings, "issued", {})
    with memray.Tracker(tmp_path / "theirs"):
        assert collect(early_peak) == {"peak_memory": 5}
    assert "memray cannot start" in plugin_warnings.issued["peak_memory[memray]"]
