"""Reductions: their values at the edges, their accuracy, and how many dispatches they take."""

import math

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import compile, parse
from tests.compiler.support import BACK_ENDS, assert_matches_eager, meta, run, tensor

back_ends = pytest.mark.parametrize("target", BACK_ENDS)


def dispatches(function, inputs, target):
    return len(compile(function, inputs, target)._compilation.dispatches)


ONE_DISPATCH = {
    "softmax": (lambda x: x.softmax(-1), [(37, 61)]),
    "softmax over columns": (lambda x: x.softmax(0), [(61, 37)]),
    "softmax in the middle": (lambda x: x.softmax(1), [(3, 19, 40)]),
    "softmax of one long row": (lambda x: x.softmax(-1), [(1, 50257)]),
    "log-softmax": (lambda x, m: (x * 0.5 + m).log_softmax(-1), [(4, 9, 70), (9, 70)]),
    "layer norm": (lambda x, r, g, b: F.layer_norm(x + r, (96,), g, b), [(5, 7, 96), (5, 7, 96), (96,), (96,)]),
    "layer norm and its input": (lambda x, r: (F.layer_norm(x + r, (50,)), x + r), [(33, 50), (33, 50)]),
    "layer norm with statistics": (lambda x: torch.native_layer_norm(x, (50,), None, None, 1e-5), [(33, 50)]),
    "rms norm": (lambda x, g: F.rms_norm(x, (80,), g), [(21, 80), (80,)]),
    "group norm": (lambda x, g, b: F.silu(F.group_norm(x, 4, g, b)), [(2, 12, 5, 7), (12,), (12,)]),
    "group norm, channels last": (lambda x: F.group_norm(x.permute(0, 3, 1, 2), 4), [(2, 5, 7, 32)]),
    "batch statistics": (lambda x: (x - x.mean((0, 2), True)) / x.std((0, 2), keepdim=True), [(6, 40, 25)]),
    "variance": (lambda x: torch.var_mean(x, 1), [(40, 333)]),
    "argmax": (lambda x: x.argmax(1), [(40, 333)]),
    "max and its place": (lambda x: tuple(x.max(0)), [(40, 33)]),
    "two reductions": (lambda x: x.sum(1) / x.abs().amax(1), [(40, 33)]),
    "of two lengths": (lambda x, y: x.sum(1) + y.amax(1), [(40, 33), (40, 12)]),
    "into a transpose": (lambda x: (x / x.norm(dim=1, keepdim=True)).t().contiguous(), [(40, 33)]),
    "into a pad": (lambda x: F.pad(x.softmax(-1), (2, 5)), [(40, 33)]),
    "into a pad of its rows": (lambda x: F.pad(F.layer_norm(x, (64,)), (0, 0, 1, 2, 0, 3)), [(50, 53, 64)]),
    "into a slice of its rows": (lambda x: x.softmax(-1)[5::3].flip(0), [(900, 160)]),
    "softmax twice": (lambda x: x.softmax(-1).log_softmax(-1), [(40, 33)]),
    "max pooling": (lambda x: F.max_pool2d(x.relu(), 3, 2, 1) + 1, [(2, 5, 17, 22)]),
    "average pooling": (lambda x: F.avg_pool2d(x.permute(0, 3, 1, 2), 2), [(2, 8, 6, 20)]),
}


@back_ends
@pytest.mark.parametrize("name", ONE_DISPATCH)
def test_one_dispatch(name, target):
    function, shapes = ONE_DISPATCH[name]
    inputs = [tensor(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert dispatches(function, inputs, target) == 1
    torch.testing.assert_close(run(function, inputs, target), function(*inputs), rtol=2e-5, atol=2e-5)


@back_ends
@pytest.mark.parametrize("shape", [(5, 1), (3, 4), (3, 37), (37, 3), (2, 130)])
def test_idle_lanes_and_padding_never_reach_a_result(shape, target):
    def function(x, u, b):
        sums = x.exp().sum(1), (1 / x).sum(0), x.prod(1)
        return *sums, x.amin(1), (-x).amax(1), (-x).amax(0), u.amin(1), u.argmin(1), b.all(1), (~b).any(1), b.sum()

    x = (1 + tensor(shape, strides=(shape[1] + 3, 1)).abs() / 100).as_strided(shape, (shape[1], 1))
    assert_matches_eager(function, [x, tensor(shape, torch.uint8) + 9, torch.ones(shape, dtype=torch.bool)], target)


@back_ends
@pytest.mark.parametrize("dim", [0, 1])
def test_nan_infinity_and_ties(dim, target):
    x = torch.randint(0, 3, (20, 45), generator=torch.Generator().manual_seed(0)).float()
    x[1, 40] = x[1, 7] = x[9, 7] = math.nan
    x[2], x[3, 44], x[4, 0] = -math.inf, math.inf, -math.inf

    def function(x):
        return x.amax(dim), x.amin(dim), x.argmax(dim), x.argmin(dim), x.sum(dim), x.softmax(dim), x.logsumexp(dim)

    assert_matches_eager(function, [x], target)


@back_ends
def test_empty_and_unit_dimensions(target):
    def function(x, y):
        return x.sum(1), x.prod(1), x.mean(1), x.any(1), x.all(1), x.sum(0), y.softmax(1), y.argmax(1), y.sum().sum()

    assert_matches_eager(function, [torch.empty(3, 0), tensor((3, 1))], target)


@pytest.mark.parametrize(
    ("shape", "dim"), [((1 << 24,), 0), ((1 << 20, 16), 0), ((256, 1 << 16), 1), ((4096, 4096), 0)]
)
def test_long_sums_stay_accurate(shape, dim):
    x = torch.full(shape, 0.1)
    exact = x.double().sum(dim)
    assert ((run(lambda x: x.sum(dim), [x]) - exact) / exact).abs().max() < 2e-6


@back_ends
def test_variance_around_a_large_mean(target):
    x = tensor((4, 3000)) + 10_000
    torch.testing.assert_close(run(lambda x: x.var(1), [x], target), x.double().var(1).float(), rtol=1e-4, atol=0)


@back_ends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_halves_accumulate_in_f32(dtype, target):
    x = torch.ones(3, 4096, dtype=dtype)
    assert run(lambda x: x.sum(1), [x], target).tolist() == [4096] * 3
    graph = parse(f"input x: {'f16' if dtype is torch.float16 else 'bf16'}[3, 4096]\ny = sum(x, dims=[1])\noutput y")
    assert run(graph, [x], target).tolist() == [4096] * 3


@back_ends
@pytest.mark.parametrize(("shape", "dims"), [((100_003,), [0]), ((40_001, 5), [0]), ((3, 2, 30_001), [0, 2])])
def test_a_long_reduction_with_few_results_is_split(shape, dims, target):
    def function(x):
        return (x + 1).sum(dims) * 2, x.amax(dims)

    x = tensor(shape, torch.int64)
    program = compile(function, [x], target)
    assert len(program._compilation.dispatches) == 2
    assert any("partial results" in decision.outcome for decision in program._compilation.decisions)
    assert_matches_eager(function, [x], target)


def test_threads_do_not_change_a_sum():
    x, before = tensor((300_000,)), torch.get_num_threads()
    program, results = compile(lambda x: x.sum(), [x]), set()
    try:
        for threads in 1, 2, 3:
            torch.set_num_threads(threads)
            results.add(program(x).item())
    finally:
        torch.set_num_threads(before)
    assert len(results) == 1


def test_rows_that_cannot_be_shared_say_why():
    program = compile(lambda x: x - x.mean(), [meta(4096, 4096)])
    assert len(program._compilation.dispatches) == 3
    assert "too few and too long" in program.explain()


def test_temporaries_share_memory():
    def function(x):
        for step in range(8):
            x = x.softmax(step % 2)
        return x

    program = compile(function, [x := tensor((512, 512))])
    assert len(program._compilation.plan.temporaries) >= 7
    assert program.metrics["temp_bytes"] <= 3 * x.nbytes
    first, second = program(x), program(x * 2)
    torch.testing.assert_close((first, second), (function(x), function(x * 2)))


@back_ends
@pytest.mark.parametrize("bad", [-1, 9, 1 << 40, -(1 << 63)])
def test_an_index_out_of_range_is_an_error(bad, target):
    table, good = tensor((9, 20)), torch.tensor([[8, 0, 3, 3, 1]])
    for function in (lambda t, i: F.embedding(i, t).sum(-1)), (lambda t, i: t.t().gather(1, i).relu()):
        assert_matches_eager(function, [table, good], target)
        with pytest.raises(IndexError, match=r"test_reductions.py:\d+: an index is out of range for size 9"):
            run(function, [table, good.index_fill(1, torch.tensor(4), bad)], target)


@back_ends
def test_a_gather_fuses_with_both_sides_and_does_not_check_padding(target):
    def function(table, ids):
        return F.pad(F.layer_norm(F.embedding(ids - 5, (table * 2).flip(0)), (20,)), (0, 0, 1, 1))

    inputs = [tensor((9, 20)), torch.tensor([5, 13, 7])]
    assert_matches_eager(function, inputs, target)
    assert dispatches(lambda table, ids: F.embedding(ids - 5, (table * 2).flip(0)) + 1, inputs, target) == 1
    assert "vector_factor[table]" not in compile(lambda table, ids: table[ids], inputs, target).metrics


@pytest.mark.parametrize("dynamic", [None, {"x": 0}])
def test_offsets_past_two_to_the_31(dynamic):
    x = torch.empty(1 << 32, dtype=torch.uint8).as_strided((4, 40), (1 << 30, 1))  # only four pages are ever touched
    x.copy_(tensor((4, 40), torch.uint8))

    def function(x, ids):
        return x.sum(0), x.amax(1), x[ids]

    assert_matches_eager(function, [x, torch.tensor([3, 2])], dynamic=dynamic)


def test_group_norm_of_a_symbolic_image_is_one_dispatch():
    assert compile(lambda x: F.group_norm(x, 4), [meta(2, 16, 8, 8)], dynamic={"x": [2, 3]}).metrics["dispatches"] == 1
