"""Timing on a GPU, against a simulated one whose true times are known."""

import importlib.util

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture

from perfboard.plugins import gpu_timing
from perfboard.plugins.pytest.fixture import Perf
from tests.plugins.pytest.simulated_gpu import OnGpu, SimulatedGpu

pytestmark = pytest.mark.benchmark(max_time=0.2)


@pytest.fixture
def gpu(monkeypatch):
    return SimulatedGpu(monkeypatch)


@pytest.fixture
def timing(benchmark, request):
    benchmark.disabled = False  # as it is under xdist
    yield Perf(benchmark)
    request.config._benchmarksession.benchmarks.clear()
    benchmark.skipped = True


def tensor(*shape):
    return torch.ones(shape).as_subclass(OnGpu)


@pytest.mark.parametrize(("kernel", "launch"), [(8e-6, 5e-6), (8e-6, 3e-3), (0.05, 5e-6)])
def test_the_time_is_the_kernels_alone_on_a_cold_cache(gpu, timing, benchmark, kernel, launch):
    def function(x, scale):
        gpu.kernel(kernel, launch)
        return x + scale

    assert timing(function, tensor(1000), scale=tensor(1).expand(1000)).tolist() == [2] * 1000
    assert (benchmark.stats.stats.min, benchmark.stats.stats.max) == pytest.approx((kernel, kernel))
    assert timing.metrics["launch_time"].value == pytest.approx(launch)
    assert timing.metrics["bandwidth"].value == pytest.approx(8004 / kernel / 1e9)
    assert (timing.metrics["bandwidth"].unit, timing.note) == ("GB/s", "")
    assert gpu.host < 2  # a second of compiling, and not the rounds that so short a time would call for


def test_a_call_that_waits_for_the_gpu_says_so(gpu, timing, benchmark):
    timing(lambda x: (gpu.kernel(1e-4, 3e-5), gpu.synchronize()), tensor(4))
    assert 1e-4 <= benchmark.stats.stats.median < 2e-4
    assert "launch_time" not in timing.metrics
    assert "waits for the GPU" in timing.note


def test_a_closure_is_timed_on_request_with_the_bytes_that_the_test_records(gpu, timing, monkeypatch):
    monkeypatch.setattr(gpu_timing, "current_device", lambda: "cuda:0")
    timing.record("bytes_moved", 3e6, unit="B", exact=True)
    timing.gpu(lambda: gpu.kernel(1e-6, 1e-5))
    assert timing.metrics["bandwidth"].value == pytest.approx(3000)


def test_without_a_gpu_it_skips(timing, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(pytest.skip.Exception, match="no GPU"):
        timing.gpu(print)


def test_with_timing_off_it_only_calls(gpu, timing, benchmark):
    benchmark.disabled = True
    timing(lambda x: gpu.kernel(1, 1), tensor(4))
    assert (gpu.calls, timing.metrics) == (1, {})


def test_the_turns_of_a_paired_check_use_the_events_too(gpu, timing, benchmark, monkeypatch):
    for name in "_raw", "_raw_pedantic":  # the module replaces them when it is loaded
        monkeypatch.setattr(BenchmarkFixture, name, getattr(BenchmarkFixture, name))
    monkeypatch.setattr(BenchmarkFixture, "is_in_turns", True, raising=False)
    spec = importlib.util.find_spec("perfboard.runner.boot.turns")
    turns = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(turns)
    orders = iter([True, True, True, False])
    turns._TURNS, turns.perf_counter = type("Orders", (), {"wait": orders.__next__}), lambda: gpu.host
    timing(lambda x: gpu.kernel(8e-6, 4e-4), tensor(4))
    assert benchmark.stats.stats.data == pytest.approx([8e-6] * 3)


def test_tensors_are_found_in_modules_and_containers_and_counted_once():
    x, module, cycle = tensor(8), torch.nn.Identity(), []
    module.register_buffer("weight", tensor(2))
    cycle.append(cycle)
    assert gpu_timing.bytes_of([module, (x, {"again": x}), torch.ones(99), cycle]) == 40
    assert gpu_timing.device_of([(torch.ones(1), 3, "text")]) is None
