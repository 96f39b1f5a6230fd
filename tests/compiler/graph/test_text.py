"""The text form and the verifier: what is malformed gets its line and its cause."""

import codecs
import dataclasses
import random
import re

import pytest
import torch

from perfboard.compiler import Builder, CompileError, GraphError, compile, interpret, parse, read_graph, to_text
from perfboard.compiler.graph import parser
from perfboard.compiler.graph.graph import Port, Value
from perfboard.compiler.graph.types import DType, Layout, TensorType
from perfboard.compiler.graph.verify import verify

EVERY_OP = """\
# every op, by hand
input x: f16[4, 6] strides=[1, 8] offset=3
input größe: i32[6]
n = iota(size=6)
c = constant(value=-inf, dtype=f32, shape=[2])
s: f16[4, 6] = add(x, größe)  # promotes and broadcasts
h = mul(s, 0.1)
w = cast(h, dtype=f32)
a = slice(w, start=[0, 1], stop=[4, 6], step=[1, 2])
p = pad(a, low=[0, -1], high=[1, 2], value=nan)
q = cat(p, p, dim=1)
r = permute(q, dims=[1, 0])
e = expand_shape(r, groups=[[0, 1], [2]], shape=[2, 4, 5])
g = collapse_shape(e, groups=[[0], [1, 2]])
f = flip(g, dims=[1])
l = relayout(f, order=[1, 0])
k = pack(l, inner_dims_pos=[1], inner_tiles=[8], outer_dims_perm=[1, 0], padding_value=1e-3)
u = unpack(k, shape=[2, 19], inner_dims_pos=[1], inner_tiles=[8], outer_dims_perm=[1, 0])
v0 = reshape(u, shape=[19, 2])
m = max(v0, c)
y = hardswish(m)
d = window(w, dims=[1], sizes=[2], strides=[2], dilations=[2])
t = reduce(d, function=max, dims=[2])
tt = permute(t, dims=[1, 0])
mm = matmul(t, tt)
tiles = tiled_matmul(d, d)
filter = permute(d, dims=[1, 2, 0])
cv = conv(d, filter, padding=[1])
at = constant(value=1, dtype=i64, shape=[4, 3])
ok = gt(at, 0)
safe = check(at, ok, message="not positive")
ga = gather(mm, safe, dims=[1])
sz = size(size=5)
call = call(ga, operator="aten.cumsum.default", arguments="[[{\\"$operand\\": 0},1],{}]")  # a "#"
rs = result(call, position=0, dtype=f32, shape=[4, 3])
output y order=[1, 0]
output n
output tiles
output cv
output sz
output rs
"""


def test_every_op_prints_parses_back_and_runs():
    graph = parse(EVERY_OP)
    assert {node.op.name for node in graph.nodes} == {*parser.OPS, "pointwise"}
    assert to_text(parse(to_text(graph))) == to_text(graph)
    inputs = torch.randn(4, 6).half(), torch.arange(6, dtype=torch.int32)
    got = compile(graph)(*inputs)
    torch.testing.assert_close(got, interpret(graph, *inputs), equal_nan=True, rtol=4e-3, atol=1e-3)
    assert got[0].stride() == (1, 19)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("y = permut(x)", "unknown op permut; did you mean permute?"),
        ("y = add(x, z)", "z is not defined above this line"),
        ("y = add(x)", "add: takes 2 operands, not 1"),
        ("y = add(x, x", "expected ',' or ')', found the end of the line"),
        ("y = add(x, x) x", "expected the end of the line, found 'x'"),
        ("y add(x, x)", "expected '=', found 'add'"),
        ("x = neg(x)", "x is defined twice"),
        ("y: f32[4] = neg(x)", "y is declared f32[4], but is f32[4, 6]"),
        ("y = and(x, x)", "and: is not defined for f32"),
        ("y = where(x, x, x)", "the condition must be bool"),
        ("y = relu(2)", "relu: x must be a tensor"),
        ("y = relu(x, x)", "relu: the operands are x"),
        ("y = cast(x, dtype=f8)", "unknown element type f8"),
        ("y = cast(x)", "cast: dtype is missing"),
        ("y = narrow(x, dtype=f64)", "goes from f32 to f16 or bf16"),
        ("y = reshape(x, shape=[5, 5])", "[4, 6] has 24 elements, which do not fill [5, 5]"),
        ("y = reshape(x, shape=[-4, -6])", "negative size"),
        ("y = reshape(x, shape=24)", "shape must be a list of whole numbers"),
        ("y = reshape(x, shape=[24], shape=[24])", "shape is given twice"),
        ("y = reshape(x, size=[24])", "unknown attribute size"),
        ("y = permute(x, dims=[0, 0])", "must name each of the 2 dimensions once"),
        ("y = slice(x, start=[0], stop=[4], step=[1])", "start has 1 entries, but the operand has 2 dimensions"),
        ("y = slice(x, start=[0, 0], stop=[4, 7], step=[1, 1])", "0:7 is not a range inside dimension 1"),
        ("y = slice(x, start=[0, 0], stop=[4, 6], step=[1, 0])", "step 0 is not positive"),
        ("y = pad(x, low=[-3, 0], high=[-2, 0])", "remove more than dimension 0 has"),
        ("y = broadcast(x, shape=[4, 12])", "does not broadcast"),
        ("y = collapse_shape(x, groups=[[1, 0]])", "must list the dimensions of [4, 6] in order"),
        ("y = cat(x, x, dim=2)", "must be different dimensions of a tensor of rank 2"),
        ("y = pack(x, inner_dims_pos=[1], inner_tiles=[4])", "tile 4 does not divide size 6; give a padding_value"),
        ("y = pack(x, inner_dims_pos=[1], inner_tiles=[0])", "must give a positive size"),
        ("y = unpack(x, shape=[12], inner_dims_pos=[0], inner_tiles=[6])", "comes from [2, 6], not [4, 6]"),
        ("y = constant(value=nan, dtype=i32)", "nan is not a value of i32"),
        ("y = add(x, 99999999999999999999)", "does not fit in 64 bits"),
        ("y = reshape(x, shape=" + "[" * 5000, "expected a number, found '['"),
        ("input z: f32[9999999999, 9999999999]", "more than 2^56 elements"),
        ("input z: f32[4] strides=[1, 1]", "z has 1 dimensions, but 2 strides"),
        ("input z: f32[4] strides=[-1]", "negative stride"),
        ("input out0: f32[4]", "it is reserved"),
        ("output x strides=[1, 1]", "make elements of output x overlap"),
        ("output x order=[0]", "must name each of the 2 dimensions once"),
    ],
    ids=lambda text: text[:40],
)
def test_a_malformed_line(line, cause):
    with pytest.raises(GraphError, match=f"^g.graph:3: .*{re.escape(cause)}"):
        parse(f"input x: f32[4, 6]\n\n{line}\noutput x", "g.graph")


def test_mangled_text_compiles_or_names_a_line():
    rng, tokens = random.Random(0), re.findall(r"\w+|\s+|.", EVERY_OP)
    extras = [*tokens, "-1", "0", "1.5", "1e400", "true", "[]", "99999999999", "\0"]
    compiled = 0
    for _ in range(1500):
        mangled = list(tokens)
        mangled[rng.randrange(len(tokens))] = rng.choice([*[""] * 20, *extras])
        try:
            graph = parse("".join(mangled))
        except CompileError as error:
            assert re.match(r"<text>:\d+: ", str(error))
        else:
            compiled += 1
            assert compiled % 5 or compile(graph, target="neoverse-n1")._compilation.dispatches
    assert compiled > 50


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \t\n\n  ").replace(", ", "\u00a0,").rstrip().encode(),
        lambda text: "# café\n".encode("cp1252") + text.encode(),
    ],
)
def test_a_file_as_people_save_it(tmp_path, saved):
    (tmp_path / "g").write_bytes(saved(EVERY_OP))
    assert to_text(read_graph(tmp_path / "g")) == to_text(parse(EVERY_OP))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "has no output"),
        (b"\x89PNG\r\n", ":1: this is not UTF-8 text"),
        (b"#" * 101, "is larger than"),
        (None, "cannot be read"),
    ],
)
def test_a_file_that_is_no_graph(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(parser, "MAX_TEXT_BYTES", 100)
    if content is not None:
        (tmp_path / "g").write_bytes(content)
    with pytest.raises(GraphError, match=cause):
        read_graph(tmp_path / "g")


def test_the_builder_and_the_verifier():
    b = Builder()
    x = b.input("x", torch.float32, [36])
    b.output(b.pointwise("add", b.slice(x, 0, 4, -4), b.slice(x, 0, 3, -5)))
    graph = b.finish()
    assert compile(graph)(torch.arange(36.0)).tolist() == [2.0 * k + 7 for k in range(28)]

    first, *rest = graph.nodes
    mistyped = dataclasses.replace(first, result=Value("v0", TensorType(DType.f32, (3,))))
    for change, cause in [
        ({"nodes": graph.nodes[::-1]}, r"test_text.py:\d+: v0 is used before it is defined"),
        ({"nodes": (first, *graph.nodes)}, "v0 is defined twice"),
        ({"nodes": (mistyped, *rest)}, r"v0 is declared f32\[3\], but is f32\[28\]"),
        ({"outputs": (Port(x, Layout((1,), 2)),)}, "cannot have an offset"),
    ]:
        with pytest.raises(GraphError, match=cause):
            compile(dataclasses.replace(graph, **change))
    verify(graph)


def test_the_builder_refuses_an_op_at_once():
    b = Builder()
    x = b.input("x", "f32", [4])
    with pytest.raises(GraphError, match=r"reshape: \[4\] has 4 elements"):
        b.reshape(x, [5])


def test_the_builder_expands_and_collapses():
    b = Builder()
    expanded = b.expand_shape(b.input("x", "i64", [6, 2]), [[0, 1], [2]], [2, 3, 2])
    b.output(b.collapse_shape(expanded, [[0], [1, 2]]))
    assert compile(b.finish())(torch.arange(12).reshape(6, 2)).tolist() == [list(range(6)), list(range(6, 12))]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("output c", "c is a call; use a result of it"),
        (
            "input e: bool[0]\ny = result(e, position=0, dtype=f32, shape=[4])\noutput y",
            "not a call",
        ),
        ("y = result(c, position=0, dtype=f32, shape=[4], strides=[-1])\noutput y", "negative stride"),
        ("y = result(c, position=3, dtype=f32, shape=[4])\noutput y", "none at position 3"),
        ("y = result(c, position=0, dtype=f32, shape=[5])\noutput y", r"\[4\] where the graph declares f32\[5\]"),
    ],
)
def test_a_call_that_is_misused(lines, cause):
    call = r'c = call(x, operator="aten.atan.default", arguments="[[{\"$operand\": 0}], {}]")'
    with pytest.raises(GraphError, match=cause):
        compile(parse(f"input x: f32[4]\n{call}\n{lines}"))(torch.ones(4))
