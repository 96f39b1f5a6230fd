"""The simplifier, as small programs before and after. Each pair is also run."""

# ruff: noqa: E501
# fmt: off
import pytest
import torch

from perfboard.compiler import GraphError, compile, interpret, parse
from perfboard.compiler.graph.simplify import PASSES
from perfboard.compiler.graph.verify import verify
from tests.compiler.support import tensor

TILES = "inner_dims_pos=[0, 1], inner_tiles=[4, 8]"
SWAPPED = "inner_dims_pos=[1, 0], inner_tiles=[8, 4]"


@pytest.mark.parametrize(
    ("x", "program", "ops"),
    [
        ("f32[4]", "c = add(2.0, 3); d = sqrt(c); y = mul(x, d)", "constant mul"),
        ("f32[4]", "c = constant(value=2, dtype=f32, shape=[2]); p = pad(c, low=[1], high=[1], value=2); y = mul(x, p)", "constant mul"),
        ("f32[4]", "c = constant(value=2, dtype=f32, shape=[2]); p = pad(c, low=[1], high=[1]); y = mul(x, p)", "constant pad mul"),
        ("f32[4]", "a = sin(x); b = sin(x); y = add(a, b)", "sin add"),
        ("f32[4]", "a = sin(x); y = cos(x)", "cos"),
        ("f32[4]", "a = mul(1, x); b = sub(a, 0); y = div(b, 1)", ""),
        ("f32[4]", "y = add(x, 0)", "constant add"),
        ("i32[4]", "y = add(x, 0)", ""),
        ("f32[4]", "n = neg(x); y = where(true, x, n)", ""),
        ("f32[4]", "h = cast(x, dtype=bf16); y = cast(h, dtype=f32)", "cast cast"),
        ("f32[4, 6]", "a = reshape(x, shape=[24]); b = expand_shape(a, groups=[[0, 1]], shape=[3, 8]); y = reshape(b, shape=[2, 12])", "reshape"),
        ("f32[4, 6]", "a = collapse_shape(x, groups=[[0, 1]]); y = reshape(a, shape=[4, 6])", ""),
        ("f32[2, 3, 4]", "a = permute(x, dims=[1, 2, 0]); y = permute(a, dims=[0, 2, 1])", "permute"),
        ("f32[2, 3, 4]", "a = permute(x, dims=[1, 2, 0]); y = permute(a, dims=[2, 0, 1])", ""),
        ("f32[4, 4]", "y = permute(x, dims=[1, 0])", "permute"),
        ("f32[20]", "a = slice(x, start=[1], stop=[20], step=[2]); y = slice(a, start=[2], stop=[10], step=[3])", "slice"),
        ("f32[4, 6]", "a = flip(x, dims=[0, 1]); y = flip(a, dims=[0, 1])", ""),
        ("f32[8]", "y = pad(x, low=[1], high=[-1])", "pad"),
        ("f32[8]", "a = pad(x, low=[0], high=[-1]); y = pad(a, low=[0], high=[1])", "pad pad"),
        ("f32[4, 6]", "y = relayout(x, order=[1, 0])", ""),
        ("f32[7, 15]", f"p = pack(x, {TILES}, padding_value=1); y = unpack(p, shape=[7, 15], {TILES})", ""),
        ("f32[8, 16]", f"p = pack(x, {TILES}, outer_dims_perm=[0, 1]); y = unpack(p, shape=[8, 16], {TILES})", ""),
        ("f32[7, 15]", f"p = pack(x, {TILES}, padding_value=1); y = unpack(p, shape=[8, 16], {TILES})", "pack unpack"),
        ("f32[8, 16]", f"p = pack(x, {TILES}, outer_dims_perm=[1, 0]); y = unpack(p, shape=[8, 16], {TILES})", "pack unpack"),
        ("f32[8, 8]", "p = pack(x, inner_dims_pos=[0, 1], inner_tiles=[4, 4]); y = unpack(p, shape=[8, 8], inner_dims_pos=[1, 0], inner_tiles=[4, 4])", "pack unpack"),
        ("f32[2, 2, 4, 8]", f"u = unpack(x, shape=[8, 16], {TILES}); y = pack(u, {TILES})", ""),
        ("f32[2, 2, 4, 8]", f"u = unpack(x, shape=[8, 16], {TILES}); y = pack(u, {TILES}, padding_value=1)", ""),
        ("f32[2, 2, 4, 8]", f"u = unpack(x, shape=[7, 16], {TILES}); y = pack(u, {TILES}, padding_value=1)", "unpack pack"),
        ("f32[2, 2, 4, 8]", f"u = unpack(x, shape=[8, 16], {TILES}); y = pack(u, {SWAPPED})", "unpack pack"),
    ],
)
def test_before_and_after(x, program, ops):
    graph = before = parse("\n".join([f"input x: {x}", *program.split(";"), "output y"]))
    for run in PASSES:
        graph = run(graph, [])
        verify(graph)
    assert " ".join(node.op.label for node in graph.nodes) == ops
    value = tensor(before.inputs[0].value.type.shape, before.inputs[0].value.type.dtype.value)
    torch.testing.assert_close(interpret(graph, value), interpret(before, value), rtol=0, atol=0)
    torch.testing.assert_close(compile(before)(value), interpret(before, value)[0])


@pytest.mark.parametrize(("size", "said"), [(16, "every tile divides"), (15, "tile 8 does not divide size 15")])
def test_the_fate_of_a_padding_value_is_explained(size, said):
    program = compile(parse(f"input x: f32[8, {size}]\ny = pack(x, {TILES}, padding_value=0)\noutput y"))
    assert program.metrics["padded_packs"] == (size == 15)
    assert said in program.explain()


def test_a_constant_division_by_zero_names_its_line():
    with pytest.raises(GraphError, match=r"<text>:2: quot of constants fails"):
        compile(parse("input x: i64[2]\nc = quot(1, 0)\ny = add(x, c)\noutput y"))
