"""A hand-written kernel that its GPU could not launch fails its benchmark."""

import pytest
import torch

from perfboard.compiler import CompileError
from perfboard.results import Status

triton = pytest.importorskip("triton")
tl = triton.language
pytestmark = pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")

X = torch.empty(1 << 20, dtype=torch.float16, device="meta")


@triton.jit
def multiply(a, b, out, depth, SIDE: tl.constexpr):
    places = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for step in range(depth):
        total = tl.dot(tl.load(a + step * SIDE * SIDE + places), tl.load(b + step * SIDE * SIDE + places), total)
    tl.store(out + places, total)


@triton.jit
def copy(x, out):
    tl.store(out + tl.arange(0, 4096), tl.load(x + tl.arange(0, 4096)))


def test_shared_memory_that_one_gpu_has_and_another_lacks(perf, benchmark):
    perf.triton(multiply, (1,), X, X, X, 64, SIDE=64, num_stages=9, target="sm_80")
    assert perf.metrics["shared_memory"].value == 131072
    with pytest.raises(CompileError, match=r"multiply could not be launched.*131072 bytes.*sm_89 allows 101376"):
        type(perf)(benchmark).triton(multiply, (1,), X, X, X, 64, SIDE=64, num_stages=9, target="sm_89")


@pytest.mark.parametrize(
    ("target", "grid", "warps", "message"),
    [
        ("sm_90", (1,), 64, "2048 threads, and sm_90 allows 1024"),
        ("gfx942", (1,), 32, "2048 threads, and gfx942 allows 1024"),
        ("sm_90", (1, 65536), 4, "65536 programs along axis 1, and sm_90 allows 65535"),
        ("gfx942", (1 << 24,), 4, "16777216 programs along axis 0, and gfx942 allows 16777215"),
    ],
)
def test_too_many_threads_or_programs(perf, target, grid, warps, message):
    with pytest.raises(CompileError, match=message):
        perf.triton(copy, grid, X, X, num_warps=warps, target=target)


def test_an_autotuner_passes_over_such_a_configuration_but_needs_one_that_runs(perf, benchmark):
    def tuned(*stages):
        return triton.autotune([triton.Config({"SIDE": 64}, num_stages=n) for n in stages], [])(multiply)

    perf.triton(tuned(2, 9), (1,), X, X, X, 64, target="sm_89")
    assert [(part.status, "could not be launched" in part.reason) for part in perf._parts] == [
        (Status.OK, False),
        (Status.SKIPPED, True),
    ]
    with pytest.raises(CompileError, match="no configuration of the kernel can run on sm_89"):
        type(perf)(benchmark).triton(tuned(9), (1,), X, X, X, 64, target="sm_89")
