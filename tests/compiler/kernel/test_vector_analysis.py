"""Vector factors, and the reasons given for them."""

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import compile
from tests.compiler.support import meta, needs_triton

pytestmark = needs_triton


@pytest.mark.parametrize(
    ("function", "x", "factor", "reason"),
    [
        (lambda x: x + 1, meta(64), 4, "the full 16 bytes"),
        (lambda x: x + 1, meta(64, dtype=torch.bfloat16), 8, "the full 16 bytes"),
        (lambda x: x + 1, meta(64, dtype=torch.float64), 2, "the full 16 bytes"),
        (lambda x: x + 1, meta(30), 2, "extent 30 is not a multiple of 4"),
        (lambda x: x[2:-6] + 1, meta(36), 2, "offset 2 is not a multiple of 4"),
        (lambda x: x + 1, meta(64, offset=3), 1, "offset 3, 3 of it from the tensor's own alignment, is not"),
        (lambda x: x[1:-3] + 1, meta(64, offset=3), 4, "the full"),
        (lambda x: x + 1, meta(10, 16, strides=(18, 1)), 2, "stride 18 is not a multiple of 4"),
        (lambda x: x + 1, meta(10, 8, 3, strides=(48, 3, 1)), 4, "the full"),
        (lambda x: x[::2] + 1, meta(64), 1, "the lanes are 2 elements apart"),
        (lambda x: x.flip(0), meta(64), 1, "the lanes run backwards"),
        (lambda x: F.pad(x, (4, 2))[:-2][2:-2].clone(), meta(64), 2, "an edge of the valid range (i0 >= 2)"),
        (lambda x: F.pad(x, (0, 0, 2, 2)), meta(8, 16, 2), 4, "the full"),
        (lambda x: x.t().contiguous(), meta(64, 6), 2, "transposed, with lanes along i0"),
        (lambda x: x.repeat_interleave(8)[4:-8].clone(), meta(16), 4, "the full"),
    ],
)
def test_factor_and_reason(function, x, factor, reason):
    program = compile(function, [x], "sm_90")
    load = program._compilation.accesses[0]
    assert (load.buffer.name, load.factor) == ("x", factor)
    assert reason in load.reason
    assert load.reason in program.explain()


def test_a_broadcast_stays_out_of_the_minimum():
    metrics = compile(lambda x, y: x + y, [meta(63, 1, offset=1), meta(63, 512)], "sm_90").metrics
    assert metrics["vector_factor"] == 4
    assert "vector_factor[x]" not in metrics


def test_with_no_moving_access_the_metric_is_absent():
    assert "vector_factor" not in compile(torch.neg, [meta()], "sm_90").metrics


@pytest.mark.parametrize(("target", "factor"), [("x86-64-v4", 16), ("x86-64-v3", 8), ("neoverse-n1", 4), ("gfx942", 4)])
def test_a_factor_is_at_most_one_register(target, factor):
    assert compile(torch.neg, [meta(1024)], target).metrics["vector_factor"] == factor


@pytest.mark.parametrize("between", [lambda y: y, torch.Tensor.contiguous])
@pytest.mark.parametrize("options", [{}, {"simplify": False}, {"fuse": False}])
def test_the_layout_of_an_intermediate_limits_nothing(between, options):
    x = meta(1024, 1024, strides=(1, 1024))
    program = compile(lambda x: between(F.pad(x, (4, 4))).relu(), [x], "sm_90", output_order=(1, 0), options=options)
    assert program.metrics["vector_factor"] == 4
    assert "transposed" not in program.explain()
