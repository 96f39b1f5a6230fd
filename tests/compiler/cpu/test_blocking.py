"""CPU contractions too large for the caches: slabs, prefetches, shares of threads, and weights that are not copied."""

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import compile, recording
from perfboard.compiler.cpu import code
from perfboard.compiler.runtime.stepwise import StepwiseRunner
from tests.compiler.fenced import between_fences, fenced
from tests.compiler.support import meta, shaped_like

CPUS = ["x86-64-v3", "x86-64-v4", "neoverse-n1"]


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def channels_last(x, w):
    return F.conv2d(x.permute(0, 3, 1, 2), w, padding=1)


# A function, its inputs' shapes and type, and what its schedule has to mention.
CASES = {
    "ragged slabs": (lambda a, b, c: (a @ b + c).relu(), [(43, 701), (701, 83), (83,)], "f32", "slabs", "prefetched"),
    "linear": (F.linear, [(26, 768), (70, 768)], "bf16", "slabs of 384", "prefetched"),
    "several blocks": (torch.matmul, [(2, 271, 660), (2, 660, 32)], "f32", "slabs"),
    "several chunks": (F.linear, [(252, 656), (1100, 656)], "f32", "slabs", "prefetched"),
    "vector": (lambda v, w: v @ w, [(1, 203), (203, 333)], "f32", "in long runs"),
    "few rows": (torch.matmul, [(5, 130), (130, 300)], "bf16", "in long runs"),
    "dot products": (F.linear, [(3, 1101), (61, 1101)], "f32", "3 dot products"),
    "batched dot products": (lambda a, b: a @ b.mT, [(2, 40, 600), (2, 2, 600)], "bf16", "2 dot products"),
    "channels last": (channels_last, [(1, 5, 6, 80), (70, 80, 3, 3)], "f32", "slabs", "prefetched"),
    "channels first": (lambda x, w: F.conv2d(x, w, padding=1), [(2, 75, 7, 13), (5, 75, 3, 3)], "f32", "slabs"),
}


@pytest.mark.parametrize(("name", "like"), [(name, CPUS[k % 3]) for k, name in enumerate(CASES)])
def test_every_thread_count_gives_the_exact_result_and_touches_nothing_else(name, like, monkeypatch):
    function, shapes, dtype, *mentioned = CASES[name]
    inputs = [whole_numbers(*shape, dtype=torch.bfloat16 if dtype == "bf16" else torch.float32) for shape in shapes]
    want = function(*(x.float() for x in inputs)).to(inputs[0].dtype)
    program = compile(function, inputs, shaped_like(like))
    assert [words for words in mentioned if words not in program.explain()] == []

    monkeypatch.setattr(code, "borrow", lambda size: fenced(torch.full([size], 255, dtype=torch.uint8), at_end=True))
    for threads, at_end in (1, False), (2, True), (3, False):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        launches = [between_fences(dispatch, at_end) for dispatch in program._compilation.dispatches]
        (got,) = StepwiseRunner(program._compilation, launches)(inputs)
        assert torch.equal(got, want)


def test_slabs_and_prefetches_serve_any_number_of_rows():
    w = whole_numbers(48, 672)
    program = compile(lambda x, w: F.linear(x, w), [whole_numbers(20, 672), w], dynamic={"x": 0})
    assert "slabs" in program.explain()
    for rows in 2, 20, 301:
        assert torch.equal(program(x := whole_numbers(rows, 672), w), F.linear(x, w))


@pytest.mark.parametrize("target", CPUS)
def test_a_deep_matmul_prefetches_and_keeps_its_tile_in_registers(target):
    assembly = compile(F.linear, [meta(96, 1536), meta(256, 1536)], target).listings()["assembly"]
    multiply, prefetch, stack = ("fmla", "prfm", "[sp") if target == "neoverse-n1" else ("vfmadd", "prefetch", "rsp")
    loops = [block.partition("\tb.")[0].partition("\tj")[0] for block in assembly.split("\n.LBB") if multiply in block]
    assert prefetch in assembly
    assert loops
    assert all(loop.count(multiply) % 12 == 0 and stack not in loop for loop in loops)


def test_large_weights_are_read_where_they_lie_and_no_copy_is_kept():
    module, x = torch.nn.Linear(512, 528).requires_grad_(False), torch.randn(6, 512)
    program = compile(module, [x], options={"pack_weights": True})
    torch.compiler.reset()
    with recording() as programs:
        compiled = torch.compile(module, backend="perfboard", options={"pack_weights": True})
        compiled(x)
    assert "read where they lie" in program.explain()
    assert [c.plan.packing for c in (program._compilation, *programs[0]._compilations)] == [(), ()]
    module.weight.numpy()[3, 5] = 70  # a change that torch does not count
    for subject in program, compiled:
        torch.testing.assert_close(subject(x), module(x), rtol=1e-4, atol=1e-4)
