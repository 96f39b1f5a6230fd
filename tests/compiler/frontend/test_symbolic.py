"""Symbolic sizes: one variant for a whole class of sizes, what is checked at the call, and when that is given up."""

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import Builder, CompileError, Symbol, compile, pack, unpack
from tests.compiler.support import meta, tensor

ROWS = {"x": {0: "n"}}


def assert_serves(program, function, *calls):
    for inputs in calls:
        torch.testing.assert_close(program(*inputs), function(*inputs), check_stride=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 2).relu(),
        lambda x: x[1:] - x[:-1],
        lambda x: torch.cat([x, x.flip(0)]).t(),
        lambda x: F.pad(x, (0, 0, 1, 2)).reshape(-1)[::3] + 1,
        lambda x: x.softmax(0),
        lambda x: x / x.shape[0] + x.mean(0),
        lambda x: x @ x.t() * x.shape[0] ** -0.5,
        lambda x: x + torch.arange(x.shape[0])[:, None],
        lambda x: torch.special.i0(x * 2) + 1,
    ],
)
def test_one_variant_serves_every_size(function):
    program = compile(function, [tensor([5, 6])], dynamic=ROWS)
    assert_serves(program, function, *([tensor([n, 6])] for n in (5, 4, 17, 64, 131)))
    assert program.variants == 1


@pytest.mark.parametrize("sizes", [(1, 2, 9), (9, 1, 2)])
def test_size_1_shares_the_code_where_the_graph_is_the_same(sizes):
    def function(x):
        return (x - x.mean(1, keepdim=True)).softmax(1) * 2

    program = compile(function, [tensor([sizes[0], 3])], dynamic={"x": [0, 1]})
    assert_serves(program, function, *([tensor([m, n])] for m in sizes for n in (3, 20)))
    assert program.variants == 1


@pytest.mark.parametrize("first", [0, 1, 9])
@pytest.mark.parametrize("function", [lambda x: x.sum(0) + x, lambda x: x.squeeze() * 2, lambda x: x[1:] + 1])
def test_sizes_0_and_1(function, first):
    program = compile(function, [tensor([first, 4])], dynamic=ROWS)
    assert_serves(program, function, *([tensor([n, 4])] for n in (1, 0, 7, 8, 1, 33)))
    assert program.variants <= 3


@pytest.mark.parametrize(
    "make",
    [
        lambda m, n: tensor([m, 1, n]),
        lambda m, n: tensor([n, 1, m]).permute(2, 1, 0),
        lambda m, n: tensor([m, 1, 2 * n + 1])[..., :n],
        lambda m, n: tensor([n]).expand(m, 1, n),
    ],
)
def test_strides_follow_the_sizes(make):
    program = compile(lambda x: x + 1, [make(3, 5)], dynamic={"x": [0, -1]})
    for x in make(3, 5), make(7, 4), make(2, 40):
        assert torch.equal(program(x), x + 1)
    assert program.variants == 1


def test_another_layout_type_or_plain_argument_gets_its_own_variant():
    def function(x, k):
        return x * k

    program = compile(function, [tensor([4, 6]), 2], dynamic=ROWS)
    for n in 4, 9:
        others = tensor([6, n]).t(), tensor([n, 6], offset=1), tensor([n, 6], torch.float64), tensor([n, 7])
        assert_serves(program, function, [tensor([n, 6]), 3], *([x, 2] for x in others))
    assert program.variants == 6


def test_a_branch_on_a_size_compiles_each_side_once():
    def function(x):
        return x + 1 if x.shape[0] > 8 else x - 1

    program = compile(function, [tensor([4])], dynamic=ROWS)
    assert_serves(program, function, *([tensor([n])] for n in (4, 9, 8, 100, 2)))
    assert program.variants == 2


def test_a_size_below_the_declared_least_gets_its_own_variant():
    def function(x):
        return x[:6] * 2

    program = compile(function, [tensor([9])], dynamic={"x": {0: Symbol("n", least=8)}})
    assert_serves(program, function, *([tensor([n])] for n in (8, 50, 7, 4)))
    assert program.variants == 3


def test_a_guard_on_divisibility_is_used_and_checked():
    def function(x):
        return x.view(-1, 4).sum(1)

    program = compile(function, [tensor([16])], dynamic=ROWS)
    assert_serves(program, function, [tensor([16])], [tensor([44])])
    assert program.variants == 1
    with pytest.raises(CompileError, match="invalid for input of size 18"):
        program(tensor([18]))


def test_explain_names_a_size_that_python_has_read():
    def function(x):
        return x * len(x)

    program = compile(function, [tensor([3, 4])], dynamic=ROWS)
    assert_serves(program, function, [tensor([3, 4])], [tensor([5, 4])])
    assert "n: fixed at 3" in program.explain()


def test_explain_says_why_each_shape_is_compiled():
    def function(x):
        return F.leaky_relu(x, 1 / x.shape[0])

    program = compile(function, [tensor([3])], dynamic=ROWS)
    assert_serves(program, function, [tensor([3])], [tensor([5])])
    assert program.variants == 2
    assert "compile for each shape" in program.explain()


def test_divisibility_and_shared_symbols_are_checked_at_the_call():
    dynamic = {"x": {0: Symbol("n", multiple=16)}, "y": {0: "n"}}
    program = compile(lambda x, y: x + y, [tensor([32]), tensor([32])], dynamic=dynamic)
    assert_serves(program, torch.add, *([tensor([n]), tensor([n], seed=1)] for n in (16, 48, 1600)))
    assert program.variants == 1
    with pytest.raises(CompileError, match="dimension 0 of x is n, which must be a multiple of 16, not 24"):
        program(tensor([24]), tensor([24]))
    with pytest.raises(CompileError, match="dimension 0 of x and dimension 0 of y are both n, but are 16 and 32"):
        program(tensor([16]), tensor([32]))


@pytest.mark.parametrize(
    ("multiple", "padded", "sizes"), [(8, 0, [8, 16, 240]), (4, 1, [12, 32]), (1, 1, [9, 3, 32, 45])]
)
def test_a_pack_keeps_its_padding_value_unless_the_tile_is_known_to_divide(multiple, padded, sizes):
    def function(x):
        return pack(x, [0, 1], [8, 2], padding_value=7.0)

    program = compile(function, [tensor([32, 6])], dynamic={"x": {0: multiple}})
    assert_serves(program, function, *([tensor([n, 6])] for n in sizes))
    assert (program.metrics["padded_packs"], program.variants) == (padded, 1)


def test_unpack_takes_symbolic_sizes():
    def function(x):
        return unpack(pack(x, [0], [8], padding_value=0.0) + 1, x.shape, [0], [8])

    program = compile(function, [tensor([20, 3])], dynamic=ROWS)
    assert_serves(program, function, *([tensor([n, 3])] for n in (20, 16, 77)))
    assert program.variants == 1


def test_a_module_with_meta_examples():
    module = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.LayerNorm(4)).requires_grad_(False)
    program = compile(module, [meta(3, 8)], dynamic={"input": 0})
    assert_serves(program, module, [tensor([3, 8])], [tensor([21, 8])])
    assert program.variants == 2  # the first is for meta tensors


@pytest.mark.parametrize(
    ("dynamic", "cause"),
    [
        (True, "dynamic must be a dict"),
        ({"z": 0}, "dynamic names z, but the tensor inputs are x"),
        ({"x": "n"}, "must give x a dimension, a list of them or a dict"),
        ({"x": [2]}, "dimension 2 of x, which has 2 dimensions"),
        ({"x": {0: 1.5}}, "must be a Symbol, a name or a number"),
        ({"x": {0: 0}}, "cannot be a multiple of 0"),
        ({"x": {0: 3}}, "must be a multiple of 3, not 4"),
        ({"x": {0: "x"}}, "x names both a symbol and an input"),
        ({"x": {0: Symbol("n", 2), 1: Symbol("n", 4)}}, "declares symbol n in two ways"),
    ],
)
def test_wrong_declarations(dynamic, cause):
    with pytest.raises(CompileError, match=cause):
        compile(lambda x: x + 1, [tensor([4, 4])], dynamic=dynamic)


def test_a_graph_with_symbols_is_checked_for_each_size():
    b = Builder()
    n = b.symbol("n", multiple=2)
    x, y = b.input("x", "f32", [3, n]), b.input("y", "f32", [n + 1])
    b.output(b.pointwise("add", b.slice(x, 1, 4), b.slice(y, 0, 5)))
    program = compile(b.finish())

    def function(x, y):
        return x[:, 4:] + y[5:]

    assert_serves(program, function, *([tensor([3, n]), tensor([n + 1])] for n in (6, 40)))
    assert program.variants == 1
    assert program(tensor([3, 4]), tensor([5])).shape == (3, 0)
    for n in 8, 10:
        x, y = tensor([n, 3]).t(), tensor([n + 1])
        assert torch.equal(program(x, y), function(x, y))
    assert program.variants == 3
    for shapes, cause in (
        (([3, 7], [8]), "must be a multiple of 2, not 7"),
        (([3, 6], [6]), r"input y must be f32\[n \+ 1\], not f32\[6\], where n = 6"),
        (([3, 2], [3]), "where n = 2"),
    ):
        with pytest.raises(CompileError, match=cause):
            program(*map(tensor, shapes))
