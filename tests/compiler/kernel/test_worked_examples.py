"""The worked examples in the compiler's docstrings show what the compiler really makes."""

import inspect
import textwrap

import pytest

from perfboard.compiler import compile, parse
from perfboard.compiler.cpu.emit import partition
from perfboard.compiler.cpu.schedule import reductions
from perfboard.compiler.gpu.emit import frames
from perfboard.compiler.kernel import lower, nest, schedule, vector_analysis
from perfboard.compiler.kernel.fusion import fuse, long_reductions, shared_rows
from perfboard.compiler.kernel.printer import nest_text, statement_text
from perfboard.compiler.targets import TARGETS
from tests.compiler.support import needs_triton

MATMUL = "input a: f32[24, 768]; input b: f32[768, 64]; c = matmul(a, b); y = max(c, 0.0)"
PAD = "input x: f32[6]; a = neg(x); y = pad(a, low=[2], high=[0], value=0.0)"
LONG_SUM = "input x: f32[1000000]; y = reduce(x, function=sum, dims=[0])"
ROWS = (
    "input x: f32[64, 100]; m = reduce(x, function=max, dims=[1]); r = reshape(m, shape=[64, 1]); "
    "b = broadcast(r, shape=[64, 100]); y = sub(x, b)"
)


def dispatches(text, target="neoverse-n1"):
    graph = parse("\n".join([*text.split("; "), "output y"]))
    return compile(graph, None, target, lazy=True)._compilation.dispatches


def first_part(text):
    return dispatches(text)[0].kernel.parts[0]


def assert_shown(module, listing):
    """Each line of the listing stands in the module's docstring, which may have two listings side by side."""
    assert [line for line in listing.splitlines() if line.strip() not in module.__doc__] == []


@pytest.mark.parametrize(
    ("module", "text"), [(nest, MATMUL), (fuse, PAD), (long_reductions, LONG_SUM), (shared_rows, ROWS)]
)
def test_fusion(module, text):
    assert_shown(module, "".join(nest_text(part) for dispatch in dispatches(text) for part in dispatch.kernel.parts))


def test_rows_before_they_are_shared(monkeypatch):
    monkeypatch.setattr(shared_rows, "MAX_NESTS", 1)
    maximum, difference = (dispatch.kernel.parts[0] for dispatch in dispatches(ROWS))
    assert_shown(shared_rows, nest_text(maximum) + nest_text(difference))


def test_lowering():
    sums = first_part("input x: f32[3, 10]; y = reduce(x, function=sum, dims=[1])")
    scheduled = reductions.schedule_reduction(sums, TARGETS["neoverse-n1"], [])
    for part in scheduled, lower.lower(scheduled):
        assert textwrap.indent(nest_text(part), "    ") in inspect.getdoc(lower) + "\n"


def test_vector_analysis():
    (dispatch,) = dispatches("input x: f32[64]; a = slice(x, start=[2], stop=[34], step=[1]); y = neg(a)")
    load = dispatch.accesses[0][0]
    assert load.factor == 2
    assert_shown(vector_analysis, f"x[{load.index}]\n{load.reason}")


def test_loop_partitioning():
    padded = first_part("input x: f32[60]; y = pad(x, low=[2], high=[2], value=0.0)")
    padded, _, lanes = schedule.split(padded, padded.vars[0], 8)
    padded = schedule.mark(padded, lanes, nest.LoopKind.VECTOR)
    lines = [statement_text(0, padded.loads[0])]
    for segment in partition.partition(padded).segments:
        load = statement_text(0, segment.inside.nest.loads[0])
        lines.append(f"{segment.var} < {segment.var.extent}, from {segment.start}:    {load}")
    assert_shown(partition, "\n".join(lines))


@needs_triton
def test_frames():
    (dispatch,) = dispatches("input x: f32[30, 40]; t = permute(x, dims=[1, 0]); y = neg(t)", "sm_90")
    lines = dispatch.code.source.text.splitlines()
    first = lines.index("    pid = tl.program_id(0)") + 1
    assert_shown(frames, "\n".join(lines[first : first + 5]))
