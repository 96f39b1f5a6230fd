"""The CPU back end: bounds, widths, threads, transposes and the schedules of large kernels."""

import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import TargetUnavailableError, compile, pack, unpack
from perfboard.compiler.cpu import jit
from perfboard.compiler.cpu.emit.partition import leaves, partition
from perfboard.compiler.cpu.schedule.automatic import autoschedule
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.targets import TARGETS
from tests.compiler.support import assert_matches_eager, meta, shaped_like, tensor
from tests.paths import ROOT

CPUS = {"x86-64-v3": 32, "x86-64-v4": 64, "neoverse-n1": 16}


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.slow
def test_no_access_outside_a_buffer():
    command = [sys.executable, "-m", "tests.compiler.fenced", "900000", "150"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, f"seed {done.stdout.split()[-1:]}\n{done.stderr}"
    assert len(done.stdout.split()) == 150


@pytest.mark.parametrize(("target", "register"), CPUS.items())
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.int8], ids=str)
def test_the_main_loop_uses_whole_registers_even_when_misaligned(target, register, dtype):
    metrics = compile(lambda x: F.pad(x[4:-4] + x[3:-5], (1, 2)), [meta(100_003, dtype=dtype)], target).metrics
    assert (metrics["vector_factor"], metrics["load_width"], metrics["store_width"]) == (1, register, register)


@pytest.mark.parametrize("target", CPUS)
def test_maths_needs_no_library_and_no_scalar_code(target):
    def function(x):
        return (x.exp() + x.log() + x.tanh() + x.erf() + x.sigmoid() + x.rsqrt()).bfloat16()

    assembly = compile(function, [meta(4096)], target).listings()["assembly"]
    assert not re.search(r"\b(call|bl)\s+(?!nest|share|GOMP|omp_)", assembly)
    assert not re.search(r"\bv(add|mul|fmadd\d+)ss\b|\bf(add|mul|madd)\s+s\d", assembly)


@pytest.mark.parametrize(("target", "register"), CPUS.items())
def test_a_transpose_happens_in_registers(target, register):
    program = compile(lambda x: x.t().contiguous(), [meta(256, 256)], target)
    assert "transposed in registers" in program.explain()
    assert program.metrics["store_width"] >= register
    assert program.metrics["load_width"] >= 16


@pytest.mark.parametrize("target", CPUS)
@pytest.mark.parametrize("length", [12, 24, 36, 40, 72])
def test_a_kernel_without_a_loop_has_widths_too(target, length):
    metrics = compile(lambda x: x[4:-4] + x[3:-5], [meta(length)], target).metrics
    assert min(metrics["load_width"], metrics["store_width"]) >= 16


def test_strided_loads_are_reported_as_narrow():
    assert compile(lambda x: x[::7] + 1, [meta(70_000)], "x86-64-v3").metrics["load_width"] == 4


LARGE = {
    "fork": (lambda x: x[4:-4] + x[3:-5], [(300_001,)]),
    "transpose": (lambda a, b: (a + b.t()).contiguous(), [(509, 331), (331, 509)]),
    "padded transpose": (lambda x: F.pad(x.t(), (3, 5, 1, 2)).relu(), [(301, 517)]),
    "three orders": (
        lambda a, b, c: a + b.permute(0, 2, 1) + c.permute(2, 1, 0),
        [(40, 50, 60), (40, 60, 50), (60, 50, 40)],
    ),
    "ragged pack": (lambda x: pack(x, [1, 0], [16, 1], [1, 0], 0.0), [(301, 1499)]),
    "truncating unpack": (lambda x: unpack(x, (390, 500), [0, 1], [8, 32]), [(49, 16, 8, 32)]),
    "interleave": (lambda a, b: torch.stack([a, b, a * b], -1), [(100_003,), (100_003,)]),
    "to channels last": (lambda x: x.permute(0, 2, 3, 1).contiguous(), [(2, 3, 131, 257)]),
    "from channels last": (lambda x: x.permute(0, 3, 1, 2).contiguous(), [(2, 131, 257, 3)]),
    "flip": (lambda x: x.flip(0, 1) * 2, [(333, 777)]),
    "many small loops": (lambda x: x.permute(5, 3, 1, 0, 2, 4, 6).contiguous(), [(5, 4, 6, 3, 7, 5, 9)]),
    "borders in five dimensions": (lambda x: F.pad(x, (1, 2) * 5) + F.pad(x, (2, 1) * 5), [(6, 5, 7, 6, 21)]),
    "long cat": (lambda x: torch.cat([x[:, k : k + 5] * k for k in range(60)], 1), [(500, 70)]),
}


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize(
    ("like", "dtype"), [("x86-64-v3", torch.float32), ("x86-64-v4", torch.int32), ("neoverse-n1", torch.int8)], ids=str
)
@pytest.mark.slow
def test_large_kernels(name, like, dtype):
    function, shapes = LARGE[name]
    inputs = [tensor(shape, dtype, seed=seed) for seed, shape in enumerate(shapes)]
    assert_matches_eager(function, inputs, shaped_like(like), exact=True)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("count", [1, 3, 7])
def test_any_number_of_threads_gives_the_same_code_and_values(threads, count):
    def function(x):
        return F.pad(x, (1, 1)) * 2, x[:3] + 1

    x = tensor([501, 1001])
    usual = compile(function, [x]).listings()
    threads(count)
    program = compile(function, [x])
    assert program.listings() == usual
    torch.testing.assert_close(program(x), function(x), rtol=0, atol=0)


def test_only_large_kernels_fork():
    small, large = (compile(torch.neg, [meta(size)]).listings()["assembly"] for size in (1000, 1_000_000))
    assert "GOMP_parallel" in large
    assert "GOMP_parallel" not in small
    assert sys.platform != "linux" or "GOMP_parallel" in jit.openmp()


def test_a_torch_without_openmp_runs_on_one_thread(monkeypatch):
    monkeypatch.setattr(jit, "openmp", dict)
    assert_matches_eager(torch.neg, [tensor([1_000_000])])


def test_a_large_output_is_an_ordinary_tensor():
    x = torch.ones(1)
    result = compile(lambda x: x.expand(9 << 20) + 1, [x])(x)
    assert result.min() == result.max() == 2
    assert result.resize_(10 << 20)[0] == 2


def test_offsets_past_32_bits():
    x = torch.empty((1 << 31) + 4096, dtype=torch.uint8)[:: 1 << 27]  # only the pages that are touched exist
    x.copy_(torch.arange(len(x)))
    assert_matches_eager(lambda x: F.pad(x, (1, 1)) + 1, [x])


def test_code_for_another_cpu_says_that_it_cannot_run():
    other = next(name for name in CPUS if not TARGETS[name].runs_here)
    with pytest.raises(TargetUnavailableError, match=f"cannot run code for {other}"):
        compile(torch.neg, [tensor([8])], other)(tensor([8]))


@pytest.mark.parametrize("target", ["host", shaped_like("x86-64-v4")], ids=["host", "wider"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_masked_load_of_several_registers_with_an_idle_half(target, dtype):
    def function(x):
        return pack(pack(x, [2], [1], [1, 0, 2]), [3, 2], [4, 3], [1, 3, 2, 0], padding_value=7).to(dtype)

    assert_matches_eager(function, [tensor([5, 2, 16])], target, exact=True)


@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: x.softmax(1), lambda x: x @ x.t()])
def test_with_symbolic_sizes_the_interior_has_no_masks_and_no_idle_steps(function):
    (dispatch,) = compile(function, [meta(40, 50)], "x86-64-v3", dynamic={"x": [0, 1]})._compilation.dispatches
    tree = partition(autoschedule(dispatch.kernel.parts[0], dispatch.target)[0])
    assert max(leaves(tree), key=lambda leaf: leaf.trips).nest.guards() == {ALWAYS}
    assert any(leaf.nest.guards() != {ALWAYS} for leaf in leaves(tree))
    # A test with nothing to do otherwise would be a loop that runs on past its end.
    assert "outside=Block(scratch=(), parts=())" not in repr(tree)
