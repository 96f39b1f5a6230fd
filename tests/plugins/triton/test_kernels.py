"""`perf.triton`: a user's own kernels."""

from pathlib import Path

import pytest
import torch

from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.compiler import CompileError
from perfboard.plugins.pytest.fixture import Perf
from perfboard.results.programs.artifacts import read_description
from tests.plugins.pytest.simulated_gpu import OnGpu, SimulatedGpu

triton = pytest.importorskip("triton")
tl = triton.language
pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")

X = torch.empty(4096, device="meta")


def copying(x, out, n, stride, bias, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets * stride, offsets < n)
    if bias is not None:
        values += tl.load(bias)
    tl.static_assert(BLOCK < 4096, "too large a block")
    tl.store(out + offsets, values, offsets < n)


copy = triton.jit(copying)


@triton.jit
def read(pointers):
    return tl.load(pointers)


@triton.jit
def fetch(pointer, offsets):
    return read(pointer + offsets)


@triton.jit
def mixed(wide, narrow, walked, out, steps):
    offsets = tl.arange(0, 1024)
    total, pointers = fetch(wide, offsets) + fetch(narrow, offsets * 3), walked + offsets
    for _ in range(steps):
        total += tl.load(pointers)
        pointers += 1024
    renamed = out
    tl.store(renamed + offsets, tl.extra.libdevice.sin(total) + tl.load(pointers))


@triton.jit
def either(first, second, out, flag):
    offsets = tl.arange(0, 1024)
    if flag > 2:
        source, step = first + offsets, tl.load(out).to(tl.int32)
    else:
        source, step = second + offsets, flag
    tl.store(out + offsets, tl.load(source) + step)


def blocks_of(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def tuned(*sizes, **settings):
    return triton.autotune([triton.Config({"BLOCK": size}) for size in sizes], key=["n"], **settings)(copy)


@pytest.mark.parametrize(
    ("kernel", "arguments", "settings", "factors", "reason"),
    [
        (copy, (torch.ones(4096), X, 4096, 1, None), {}, (4, 4), "the full 16 bytes"),
        (copy, (X, X, 4096, 1, X[1:]), {}, (4, 4), "the same element in every lane"),
        (copy, (X[1:], X, 4080, 1, None), {}, (1, 4), "multiple of 16: x"),
        (copy, (X, X, 4095, 1, None), {}, (1, 1), "multiple of 16: n"),
        (copy, (X, X, 2048, 2, None), {}, (1, 4), "multiple of 16: stride"),
        (triton.jit(copying, do_not_specialize=["n"]), (X, X, 4096, 1, None), {}, (1, 1), "multiple of 16: n"),
        (copy, (X, X, 4096, 1, None), {"num_warps": 16}, (2, 2), "512 threads share a block of 1024"),
        (copy, (X.bfloat16(), X.double(), 4096, 1, None), {}, (8, 2), "the full 16 bytes"),
    ],
)
def test_it_is_specialised_as_a_launch_would(perf, kernel, arguments, settings, factors, reason):
    compiled = perf.triton(kernel, blocks_of, *arguments, BLOCK=1024, **settings)
    assert (compiled.metrics["vector_factor[x]"], compiled.metrics["vector_factor[out]"]) == factors
    assert perf.metrics["vector_factor"].value == min(factors)
    assert reason in perf.artifacts["explain"]
    assert (perf.compiler, perf.target, perf.note) == ("triton", "sm_90", "not timed: the inputs are meta tensors")


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "gfx942"])
def test_each_access_is_found_through_calls_and_loops(perf, target):
    metrics = perf.triton(mixed, [1], X, X, X, X, 3, target=target).metrics
    factors = {name: metrics[f"vector_factor[{name}]"] for name in ("wide", "narrow", "walked", "out")}
    assert factors == {"wide": 4, "narrow": 1, "walked": 4, "out": 4}
    assert (metrics["store_width"], metrics["spills"]) == (16, 0)
    assert "def fetch" in perf.artifacts["triton"]
    assert "load walked[pointers]" in perf.artifacts["explain"]
    assert not any(str(Path(__file__).parent) in text for text in perf.artifacts.values())
    (dispatch,) = read_description(perf.artifacts).dispatches
    assert {access.location.file for access in dispatch.accesses} == {"tests/plugins/triton/test_kernels.py"}
    assert all(f"tl.{access.kind}(" in access.location.code for access in dispatch.accesses)


def test_an_access_belongs_to_each_tensor_that_a_branch_may_choose(perf):
    perf.triton(either, [1], X, X, X, 3)
    perf.expect({f"vector_factor[{name}]": 4 for name in ("first", "second", "out")})


def test_tuples_heuristics_and_the_target_reach_the_kernel(perf):
    @triton.heuristics({"BLOCK": lambda arguments: triton.next_power_of_2(arguments["sizes"][0])})
    @triton.jit
    def add(pair, out, sizes, BLOCK: tl.constexpr):
        tl.static_assert(tl.target_info.is_hip())
        offsets = tl.arange(0, BLOCK) * sizes[1]
        tl.store(out + offsets, tl.load(pair[0] + offsets) + tl.load(pair[1] + offsets))

    perf.triton(add, (1, 2), (X, X[1:]), X, (1000, 1), target="gfx942")
    wanted = {"pair[0]: *fp32, a multiple of 16, offsets of 32 bits", "pair[1]: *fp32, offsets of 32 bits"}
    wanted |= {"sizes[0]: i32", "sizes[1] = 1", "BLOCK = 1024", "grid = (1, 2)"}
    assert wanted <= set(perf.artifacts["launch"].splitlines())
    assert {"vector_factor[pair[0]]", "vector_factor[pair[1]]"} <= perf.metrics.keys()
    assert triton.runtime.driver._active is None or torch.cuda.is_available()


@triton.jit
def hungry(x, out, BLOCK: tl.constexpr):
    values = tl.load(x + tl.arange(0, BLOCK))
    tl.store(out + tl.arange(0, BLOCK), values - tl.sum(values))


@pytest.mark.parametrize(
    ("target", "settings"), [("sm_90", {"maxnreg": 32}), ("gfx942", {"waves_per_eu": 8, "num_warps": 1})]
)
def test_spills_are_seen_and_gate(perf, target, settings):
    perf.triton(hungry, (1,), X, X, BLOCK=8192, target=target, **settings)
    assert perf.metrics["spills"].value > 0
    assert 24 <= perf.metrics["registers"].value <= 64
    assert [name for name in ("spills", "registers", "load_width") if perf.metrics[name].gates] == ["spills"]


def test_reports_and_the_why_page_say_which_kernel_spills(perf, benchmark):
    roomy = Perf(benchmark)
    roomy.triton(hungry, (1,), X, X, BLOCK=8192)
    perf.triton(hungry, (1,), X, X, BLOCK=8192, maxnreg=32)
    difference = compare_artifacts(roomy.artifacts, perf.artifacts)
    assert (difference.first_stage, difference.same_code) == ("launch", False)
    subject = f"spills of hungry at {difference.first_change.location}"
    assert difference.decisions[0].startswith(f"{subject} went from 0 to {perf.metrics['spills'].value:.0f}, ")
    (dispatch,) = read_description(perf.artifacts).dispatches
    assert (dispatch.reads, dispatch.writes, dispatch.factor("x")) == ({"x": "*fp32"}, {"out": "*fp32"}, 4)


def test_pruned_configurations_are_left_out_and_expectations_hold_for_each(perf):
    def prune(configs, named, **_):
        return [config for config in configs if config.kwargs["BLOCK"] <= named["n"]]

    kernel = tuned(256, 1024, 2048, prune_configs_by={"early_config_prune": prune})
    kernels = perf.triton(kernel, blocks_of, X, X, 1024, 1, None)
    assert {name.partition(",")[0]: k.metrics["load_width"] for name, k in kernels.items()} == {
        "BLOCK=256": 8,
        "BLOCK=1024": 16,
    }
    perf.expect(spills=0, configurations=2)
    with pytest.raises(pytest.fail.Exception, match=r"with BLOCK=256,.*load_width is 8, expected 16"):
        perf.expect(load_width=16)


def test_pruning_that_needs_a_gpu_leaves_every_configuration(perf):
    def prune(*_, **__):
        raise RuntimeError("no driver")

    perf.triton(tuned(256, 1024, prune_configs_by={"early_config_prune": prune}), blocks_of, X, X, 1024, 1, None)
    assert ["pruning raised RuntimeError: no driver" in part.reason for part in perf._parts] == [True, True]


@pytest.mark.parametrize(
    ("kernel", "grid", "settings", "error", "message"),
    [
        (copying, (1,), {}, TypeError, "takes a @triton.jit kernel"),
        (copy, (1,), {}, TypeError, "copying cannot be launched.*BLOCK"),
        (copy, (1,), {"BLOCK": 8, "warps": 2}, TypeError, "warps was specified but unrecognised"),
        (copy, 4, {"BLOCK": 8}, TypeError, "one to three counts, not 4"),
        (copy, (1,), {"BLOCK": 8, "target": "x86-64-v3"}, ValueError, "needs a GPU as its target"),
        (copy, (1,), {"BLOCK": 8, "target": "h100"}, CompileError, "unknown target"),
        (tuned(8, 16), (1,), {"BLOCK": 8}, TypeError, "BLOCK is set by the kernel's autotuner"),
        (tuned(4096), (1,), {}, CompileError, "no configuration.*too large a block"),
    ],
)
@pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")
def test_wrong_launches_name_their_cause(perf, kernel, grid, settings, error, message):
    with pytest.raises(error, match=message):
        perf.triton(kernel, grid, X, X, 4096, 1, None, **settings)


@pytest.mark.benchmark(max_time=0.1)
def test_on_a_gpu_each_configuration_is_timed_and_so_is_the_autotuners_choice(perf, benchmark, request, monkeypatch):
    gpu, kernel, x = SimulatedGpu(monkeypatch), tuned(256, 1024), torch.ones(1024).as_subclass(OnGpu)
    monkeypatch.setattr("perfboard.plugins.triton.subject.device_for", lambda *_: x.device)
    monkeypatch.setattr(copy, "run", lambda *_, BLOCK, **__: gpu.kernel(1 / BLOCK, 1e-5))
    monkeypatch.setattr(kernel, "run", lambda *_, **__: gpu.kernel(5e-4, 1e-5))
    benchmark.disabled = False  # as it is under xdist
    perf.triton(kernel, blocks_of, x, x, 1024, 1, None, target="sm_90")
    request.config._benchmarksession.benchmarks.clear()
    assert [part.metrics[-1].value for part in perf._parts] == pytest.approx([1 / 256, 1 / 1024])
    assert (benchmark.stats.stats.median, perf.note) == (pytest.approx(5e-4), "")
    assert perf.metrics["bandwidth"].value == pytest.approx(4096 / 5e-4 / 1e9)
