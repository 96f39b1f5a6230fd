"""The CPU's ways with large tensors and with bf16: streaming stores, prefetches, staged transposes, paired lanes."""

import math
import re

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import Symbol, compile
from perfboard.compiler.cpu.emit import memory
from perfboard.compiler.cpu.schedule import cache_hints, transposes
from perfboard.compiler.runtime.stepwise import StepwiseRunner
from tests.compiler.fenced import between_fences
from tests.compiler.support import shaped_like

SHAPES = pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "neoverse-n1"])


def numbers(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assembly(function, *shapes, target="x86-64-v3"):
    return compile(function, [torch.empty(shape, device="meta") for shape in shapes], target).listings()["assembly"]


@pytest.fixture
def all_is_large(monkeypatch):
    for module, name in (cache_hints, "STREAMED_FROM"), (cache_hints, "PREFETCHED_FROM"), (transposes, "STREAMED_FROM"):
        monkeypatch.setattr(module, name, 1024)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_only_a_result_beyond_the_caches_is_streamed(target):
    large, small = (assembly(torch.neg, [length], target=target) for length in (1 << 24, 1 << 20))
    assert "vmovnt" in large and "prefetch" in large and "sfence" in large
    assert "vmovnt" not in small and "prefetch" not in small


def test_rows_that_start_anywhere_are_not_streamed():
    assert "vmovnt" not in assembly(torch.add, [4001, 4003], [4003])


def test_a_prefetch_is_no_load():
    metrics = compile(torch.neg, [torch.empty(1 << 24, device="meta")], "x86-64-v3").metrics
    assert (metrics["load_width"], metrics["store_width"]) == (32, 32)


LARGE = {
    "fork": (lambda x: x[4:-4] + x[3:-5], [(4099,)], "stores past the caches"),
    "half-aligned rows": (lambda x: F.pad(x, (2, 2)), [(9, 256)], "stores past the caches"),
    "pack": (lambda x: x.view(70, 9, 16).transpose(0, 1).contiguous(), [(70, 144)], "prefetching"),
    "rows": (lambda x: x.softmax(1), [(67, 320)], "prefetching"),
    "transpose": (lambda x, y: x + y.t(), [(411, 301), (301, 411)], "through scratch"),
    "padded transpose": (lambda x: F.pad(x.t(), (3, 2, 1, 4), value=7.0), [(131, 70)], "through scratch"),
    "two transposes": (lambda x, y: (x * y).mT.contiguous(), [(3, 65, 40), (65, 40)], "through scratch"),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", LARGE)
def test_large_kernels_give_eager_s_results(all_is_large, name, dtype):
    function, shapes, choice = LARGE[name]
    inputs = [numbers(*shape, dtype=dtype) for shape in shapes]
    program = compile(function, inputs, shaped_like("x86-64-v3"), options={"cache": False})
    assert choice in program.explain() or dtype is torch.bfloat16
    torch.testing.assert_close(program(*inputs), function(*inputs))


SHIFTED = {
    "fork": (lambda x: x[4:-4] + x[3:-5], (1032,)),
    "to the last element": (lambda x: x[1:] - x[:-1], (1025,)),
    "stencil": (lambda x: F.pad(x, (1, 1))[:, 2:] + F.pad(x, (1, 1))[:, :-2], (5, 256)),
    "flip": (lambda x: x.flip(0) + 1, (1021,)),
    "sum": (lambda x: x[:, 15:].amax(1), (3, 528)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize("name", SHIFTED)
def test_loads_by_whole_lines_are_right_and_stay_inside_the_tensor(monkeypatch, name, offset, dtype):
    monkeypatch.setattr(memory, "BY_LINES_FROM", 0)
    function, shape = SHIFTED[name]
    x = numbers(math.prod(shape) + offset, dtype=dtype)[offset:].view(shape)
    compilation = compile(function, [x], shaped_like("x86-64-v4"), options={"cache": False})._compilation
    for at_end in False, True:
        run = StepwiseRunner(compilation, [between_fences(dispatch, at_end) for dispatch in compilation.dispatches])
        torch.testing.assert_close(list(run([x])), [function(x)], rtol=0, atol=0)


@pytest.mark.parametrize(("length", "straddles"), [(1 << 12, True), (1 << 20, False)])
def test_a_large_fork_straddles_no_lines_with_avx512(length, straddles):
    code = assembly(lambda x: x[4:-4] + x[3:-5], [length + 8], target="x86-64-v4")
    offsets = [int(offset) for offset in re.findall(r"zmmword ptr \[(?!rip)[^]]* (\d+)\]", code)]
    assert offsets
    assert any(offset % 64 for offset in offsets) == straddles


def test_a_transpose_of_symbolic_height_is_staged_right(all_is_large):
    def transposed(x):
        return x.t().contiguous()

    program = compile(transposed, [numbers(512, 70)], dynamic={"x": {1: Symbol("n")}}, options={"cache": False})
    assert "through scratch" in program.explain()
    for height in 2, 70, 257, 700:
        assert torch.equal(program(numbers(512, height)), numbers(512, height).t())


@pytest.mark.parametrize(("width", "is_staged"), [(1024, True), (1001, False)])
def test_a_transpose_is_staged_where_its_rows_clash_in_the_cache(width, is_staged):
    inputs = [torch.empty(shape, device="meta") for shape in ((512, width), (width, 512))]
    assert ("through scratch" in compile(lambda x, y: x + y.t(), inputs, "x86-64-v3").explain()) == is_staged


@SHAPES
def test_every_bf16_number_is_rounded_as_torch_does(target):
    def changed(x, y):
        return x * y, x.neg().relu(), (x.float() * 1.3).exp().bfloat16().isnan()

    x = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16).view(torch.bfloat16)
    y = numbers(1 << 16, dtype=torch.bfloat16)
    for k in range(3):  # each alone, so that its lanes are paired if they can be
        got = compile(lambda x, y, k=k: changed(x, y)[k], [x, y], shaped_like(target))(x, y)
        torch.testing.assert_close(got, changed(x, y)[k], rtol=0, atol=0, equal_nan=True)


def test_a_nan_with_a_full_payload_stays_one_in_bf16():
    x = torch.full([64], -1, dtype=torch.int32).view(torch.float32)
    assert compile(lambda x: (x + 1).bfloat16(), [x])(x).isnan().all()
