"""Kernels stay within what their GPU can launch, and the interpreter refuses what that GPU would fault on."""

import dataclasses
import re

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import CompileError, UnsupportedError, compile
from perfboard.compiler.gpu import interpreter
from perfboard.compiler.targets import TARGETS, GpuLimits
from tests.compiler.support import meta, needs_triton, tensor

pytestmark = needs_triton


def of_parts(weight, *parts):
    return F.linear(torch.cat(parts, 1), weight)


def of_casts(a, b):
    return a.bfloat16() @ b.bfloat16()


SIX_PARTS = [meta(2048, 1536, dtype=torch.bfloat16), *[meta(2048, 256, dtype=torch.bfloat16)] * 6]


@pytest.mark.parametrize(
    ("function", "inputs", "target", "limit"),
    [
        (of_parts, SIX_PARTS, "sm_90", 232448),
        (of_casts, [meta(2048, 2048)] * 2, "sm_86", 101376),
        (of_casts, [meta(2048, 2048, dtype=torch.float64)] * 2, "gfx942", 65536),
    ],
)
def test_a_fused_operand_costs_pipeline_stages_and_not_the_launch(function, inputs, target, limit):
    program, launched = (compile(function, inputs, target) for _ in range(2))
    assert program.metrics["shared_memory"] <= limit
    assert (program.metrics["dispatches"], program.metrics["load_width"]) == (1, 16)
    assert f"bytes of shared memory, and {target} allows {limit}" in program.explain()
    ((measured,), (prepared,)) = ([d.code for d in p._compilation.dispatches] for p in (program, launched))
    prepared.prepare()
    assert prepared.source == measured.source


def with_shared_memory(monkeypatch, size):
    monkeypatch.setitem(TARGETS, "sm_90", dataclasses.replace(TARGETS["sm_90"], limits=GpuLimits(size)))


def test_blocks_shrink_where_no_pipeline_is_to_blame(monkeypatch):
    inputs = [tensor([128, 128]), tensor([128, 128], seed=1)]
    usual = compile(lambda a, b: a + b.t(), inputs, "sm_90").metrics["shared_memory"]
    with_shared_memory(monkeypatch, usual // 2)
    program = compile(lambda a, b: a + b.t(), inputs, "sm_90")
    assert program.metrics["shared_memory"] == usual // 2
    assert re.search(r"kernel0 at \S+: cut back to blocks of", program.explain())
    assert torch.equal(program.interpret(*inputs), inputs[0] + inputs[1].t())


def test_a_kernel_that_cannot_be_made_to_fit_has_no_metrics(monkeypatch):
    with_shared_memory(monkeypatch, 16)
    program = compile(torch.matmul, [meta(32, 32)] * 2, "sm_90")
    with pytest.raises(UnsupportedError, match=r"could not be launched: a block needs \d+ bytes of shared memory"):
        program.metrics  # noqa: B018


def test_the_interpreter_notices_a_vector_that_is_not_aligned():
    source = compile(lambda x: -x, [meta(128)], "sm_90").listings()["triton"]
    x, result = torch.ones(132), torch.zeros(128)
    for text, given in (source.replace("x_ptr + i0", "x_ptr + 2 + i0"), x), (source, x[1:]):
        with pytest.raises(CompileError, match="does not start at a multiple of 16 bytes"):
            interpreter.run(text, 1, [given, result], [False, True])
    with pytest.raises(CompileError, match="takes pointer 0 to be a multiple of 16"):
        interpreter.run(source, 1, [x[1:], result], [False, True], aligned=[0, 1])
    interpreter.run(source.replace("x_ptr + i0", "x_ptr + 3 + i0"), 1, [x[1:], result], [False, True])
    assert result.tolist() == [-1] * 128
