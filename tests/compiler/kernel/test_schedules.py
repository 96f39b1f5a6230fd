"""Schedules that users give: they compose, show in the loop nest, and are refused with a reason."""

import re

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import CompileError, Schedule, ScheduleError, compile, parse
from tests.compiler.support import BACK_ENDS, meta, run, tensor

TWICE_TILED = Schedule().tile([1, 32, 128, 3, 32]).tile([1, 8, 32, 1, 8], peel=range(5))
COMPOSED = TWICE_TILED.pad(copy=[1, 1, 0], hoist=[3, 0, 0]).vectorize()
TEXT = """
input x: f32[1, 81, 32]
input w: f32[3, 32, 64]
y = conv(x, w, strides=[2])
schedule y tile(sizes=[1, 32, 128, 3, 32])
schedule y tile(sizes=[1, 8, 32, 1, 8], peel=[0, 1, 2, 3, 4])
schedule y pad(copy=[1, 1, 0], hoist=[3, 0, 0])
schedule y vectorize()
output y
"""


def conv(x, w):
    return F.conv1d(x.permute(0, 2, 1), w.permute(2, 1, 0), stride=2).permute(0, 2, 1).contiguous()


def conv_inputs(width, channels):
    return [tensor((1, 2 * width + 1, channels)), tensor((3, channels, 64), seed=1)]


def loops(function, inputs, schedule):
    return compile(function, inputs, schedule=schedule).listings()["loops"]


def around(text, pattern):
    """For each line that matches, the lines that enclose it."""
    found, stack = [], []
    for line in text.splitlines():
        del stack[(len(line) - len(line.lstrip())) // 2 :]
        if re.search(pattern, line):
            found.append(list(stack))
        stack.append(line.strip())
    return found


def loop_names(headers):
    return [match[1] for header in headers if (match := re.search(r"for (\w+) <", header))]


@pytest.mark.parametrize("target", BACK_ENDS)
@pytest.mark.parametrize(("width", "channels"), [(40, 32), (41, 33), (55, 33)])
@pytest.mark.slow
def test_the_convolution_composes(width, channels, target):
    inputs = conv_inputs(width, channels)
    got = run(conv, inputs, target, schedule=COMPOSED)
    torch.testing.assert_close(got, conv(*inputs), rtol=1e-4, atol=1e-4)


def test_the_text_form_gives_the_same_loops_and_shows_each_step():
    inputs = conv_inputs(40, 32)
    program = compile(parse(TEXT))
    torch.testing.assert_close(program(*inputs), conv(*inputs), rtol=1e-4, atol=1e-4)
    steps, text = (program.listings()[name] for name in ("steps", "loops"))
    assert re.findall(r"# after (\w+)", steps) == ["tile", "tile", "pad", "vectorize"]
    assert len(set(re.split(r"# after .*\n", steps)[1:])) == 4

    outer = ["n1", "w1", "f1", "kw1", "c1", "n2", "w2"]
    assert [loop_names(headers) for headers in around(text, r"scratch y_pad")] == [outer, [*outer, "f2", "kw2", "c2"]]
    (kernel,) = around(text, r"= multiply_add\(")
    assert loop_names(kernel)[:10] == [*outer, "f2", "kw2", "c2"]
    assert kernel[-2:] == ["unrolled for w < 8:", "vector for f < 32:"]
    assert loop_names(around(loops(conv, inputs, COMPOSED), r"= multiply_add\(")[0]) == loop_names(kernel)
    assert "the result has only whole tiles" in program.explain()


def test_peeling_gives_whole_tiles_code_without_guards():
    inputs = conv_inputs(41, 33)
    tiled = Schedule().tile([0, 8, 0, 0, 8])
    assert len(around(loops(conv, inputs, tiled), r"= multiply_add\(")) == 1
    peeled = around(loops(conv, inputs, tiled.peel([1, 4])), r"= multiply_add\(")
    assert [[header for header in headers if re.match(r"for [wc]1", header)] for headers in peeled] == [
        [f"for w1 < {w}:", f"for c1 < {c}:"] for w in (5, 1) for c in (4, 1)
    ]
    assert [any(header.startswith("if") for header in headers) for headers in peeled] == [False, True, True, True]


def test_padding_leaves_the_guards_to_the_copies():
    text = loops(conv, conv_inputs(41, 33), Schedule().tile([0, 8, 32, 1, 8]).pad().vectorize())
    (kernel,) = around(text, r"= multiply_add\(")
    assert not any(header.startswith("if") for header in kernel)
    assert re.search(r"= x\[.*\] if .*< 41", text)
    assert re.search(r"= w\[.*\] if .*< 33", text)


def test_peel_and_pad_on_one_loop():
    inputs, schedule = conv_inputs(41, 32), Schedule().tile([0, 8, 0, 0, 0], peel=[1]).pad(operands=[1, 0, 1])
    text = loops(conv, inputs, schedule)
    assert [headers[0] for headers in around(text, r"= x\[")] == ["for w1 < 5:", "for w1 < 1:"]
    assert len(re.findall(r"= x\[.*\] if", text)) == 1
    torch.testing.assert_close(run(conv, inputs, schedule=schedule.vectorize()), conv(*inputs), rtol=1e-4, atol=1e-4)


def test_a_transposed_copy_has_its_dimensions_swapped():
    tiled, inputs = Schedule().tile([4, 8, 16]), [meta(32, 32), meta(32, 32)]
    for order, shape in ([], "[4, 16]"), ([1, 0], "[16, 4]"):
        text = loops(torch.matmul, inputs, tiled.pad([1, 0, 0], copy=[1, 0, 0], transpose=[order, [], []]))
        assert re.findall(r"scratch \w+pad\d: f32(.*)", text) == [shape]


@pytest.mark.parametrize("target", BACK_ENDS)
@pytest.mark.parametrize(("method", "fill"), [("amax", "-inf"), ("amin", "inf"), ("prod", "1.0"), ("sum", "0.0")])
def test_the_fill_is_neutral_for_the_op(method, fill, target):
    def function(x):
        return getattr(x, method)(1)

    x, schedule = tensor((5, 11)).abs() * (-1 if method == "amax" else 1), Schedule().tile([2, 8]).pad().vectorize(1)
    assert f"= {fill}\n" in loops(function, [x], schedule).split("scratch")[2]
    torch.testing.assert_close(run(function, [x], target, schedule=schedule), function(x))


def test_interchange_unroll_and_parallel_show_and_the_epilogue_stays_fused():
    def function(a, b, c):
        return (a @ b + c).relu()

    inputs = [tensor((30, 20)), tensor((20, 50)), tensor((50,))]
    schedule = Schedule().interchange([1, 0, 2]).tile([6, 16, 0]).parallel([0, 1]).unroll(2, 4).vectorize()
    program = compile(function, inputs, schedule=schedule)
    assert around(program.listings()["loops"], r"= multiply_add\(")[0] == [
        "parallel for n1 < 4:",
        "parallel for m1 < 5:",
        "for k1 < 5:",
        "unrolled for k < 4:",
        "unrolled for m < 6:",
        "vector for n < 16:",
    ]
    assert program.metrics["dispatches"] == 1
    torch.testing.assert_close(program(*inputs), function(*inputs))


TILED = Schedule().tile([4, 8, 4])


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        (Schedule().tile([4, 8]), r"for each of the loops 0 \(m\), 1 \(n\), 2 \(k\)"),
        (Schedule().tile([0, 0, 0]), "not all 0"),
        (Schedule().tile([4, -1, 0]), "give a size"),
        (Schedule().peel([0]), "did not tile loop 0"),
        (Schedule().tile([4, 0, 0], peel=[1]), r"did not tile loop 1 \(n\)"),
        (Schedule().interchange([0, 1]), "must name all"),
        (Schedule().interchange([0, 1, 1]), "different loops"),
        (Schedule().pad(), "tile first"),
        (TILED.pad(hoist=[4, 0, 0]), "out of 4 loops: 3 lie around it"),
        (TILED.pad(copy=[1, 1]), "copy needs 3 entries"),
        (TILED.pad(operands=[0, 1, 0], hoist=[1, 0, 0]), "operand 0 is not padded"),
        (TILED.pad(transpose=[[0, 2], [], []]), "each of the 2 dimensions of operand 0"),
        (TILED.pad(copy=[1, 0, 0]).pad(), "padded already"),
        (TILED.parallel([0]).pad(hoist=[3, 0, 0]), "outside parallel loop m1"),
        (TILED.pad(hoist=[0, 3, 0]).parallel([0]), "outside parallel loop m1"),
        (Schedule().tile([0, 0, 4]).parallel([2]), "k1 is reduced"),
        (TILED.parallel([1]), "parallel loop n1 cannot be inside serial loop m1"),
        (TILED.vectorize().tile([2, 2, 2]), "vectorized already"),
        (TILED.vectorize().unroll(1), "already vector"),
        (TILED.unroll(1).vectorize(1), "already unrolled"),
        (TILED.vectorize(3), "different loops among"),
        (Schedule().unroll(0).unroll(1), "1500 times, and the limit is 64"),
        (TILED.unroll(0, 0), "must be positive"),
    ],
)
def test_a_step_that_cannot_apply_says_why(schedule, cause):
    with pytest.raises(ScheduleError, match=rf"{schedule._steps[-1].name}\(.*\) on \w+: .*{cause}"):
        compile(torch.matmul, [meta(30, 20), meta(20, 50)], schedule=schedule)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("schedule y tyle(sizes=[1])", "5: unknown step tyle"),
        ("schedule y tile([1, 2])", "5: expected a number"),
        ("schedule y tile()", "5: tile: sizes is missing"),
        ("schedule x tile(sizes=[1, 2])", "5: x is an input"),
        ("z = neg(x)\nschedule z vectorize()", "z has a schedule, but no output needs it"),
        (
            "t = permute(x, dims=[1, 0])\nz = matmul(x, t, library=true)\nschedule z vectorize()\noutput z",
            "it is torch that",
        ),
        ("schedule y unroll(loop=0)", "extent of loop d0, n, is not known"),
        ("schedule y tile(sizes=[0, 4])\nschedule y pad()", "loop d0 has no fixed size"),
    ],
)
def test_a_schedule_in_text_is_never_dropped(lines, cause):
    with pytest.raises(CompileError, match=cause):
        compile(parse(f"symbol n\ninput x: f32[n, 8]\ny = mul(x, 1)\noutput y\n{lines}"))


def test_the_simplifier_leaves_a_scheduled_op_alone():
    graph = parse("input x: f32[4, 8]\ny = mul(x, 1)\nschedule y tile(sizes=[2, 4])\nz = neg(y)\noutput z")
    assert "for d11 < 2" in compile(graph).listings()["loops"]
