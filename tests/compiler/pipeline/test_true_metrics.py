"""`bytes_moved`, `narrow_bytes` and `temp_bytes` count all that a call does, whoever does it."""

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import Symbol, compile
from tests.compiler.support import meta, needs_triton

N = 4096
TARGETS = ["x86-64-v3", pytest.param("sm_90", marks=needs_triton)]


def figures(program, *names):
    return tuple(program.metrics[name] for name in names)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("function", "inputs", "elements"),
    [
        (lambda x, y: x[8:] + y[:-8], [meta(N + 8)] * 2, 0),
        (lambda x, y: x[8:] + y[3:-5], [meta(N + 8)] * 2, N),
        (lambda x, y: x[1:-7] + y[3:-5], [meta(N + 8)] * 2, 2 * N),
        (lambda x: x[::2].neg(), [meta(2 * N)], N),
        (lambda x, rows, one: x * rows + one, [meta(64, 64), meta(64, 1), meta()], 0),
        (lambda x, index: x.gather(0, index), [meta(64, 64), meta(64, 64, dtype=torch.int64)], N),
        (lambda table, index: F.embedding(index, table), [meta(64, 64), meta(64, dtype=torch.int64)], 0),
        (torch.matmul, [meta(64, 64)] * 2, 0),
        (lambda a, b: a[:, 1:65] @ b, [meta(64, 72), meta(64, 64)], N),
    ],
)
def test_narrow_bytes_is_the_traffic_of_the_accesses_below_full_width(function, inputs, elements, target):
    assert compile(function, inputs, target).metrics["narrow_bytes"] == 4 * elements


@pytest.mark.parametrize("target", TARGETS)
def test_narrow_bytes_shows_a_loss_that_the_least_factor_hides(perf, target):
    def shifted_by(offset):
        return lambda x, small: (x[offset : offset + N].relu(), small[1:].neg())

    inputs = [meta(N + 8), meta(65)]
    before, after = compile(shifted_by(8), inputs, target), perf.compile(shifted_by(7), inputs, target)
    assert figures(before, "vector_factor", "bytes_moved") == figures(after, "vector_factor", "bytes_moved")
    assert (before.metrics["narrow_bytes"], after.metrics["narrow_bytes"]) == (4 * 64, 4 * 64 + 4 * N)
    assert perf.metrics["narrow_bytes"].exact and perf.metrics["narrow_bytes"].gates


@needs_triton
def test_narrow_bytes_counts_what_triton_narrows_by_itself():
    program = compile(torch.matmul, [meta(2048, 2048, dtype=torch.bfloat16)] * 2, "gfx942")
    assert figures(program, "vector_factor", "store_width", "narrow_bytes") == (8, 8, 2 * 2048 * 2048)


def test_a_fallback_counts_as_narrow_and_a_library_call_does_not():
    fallback = compile(torch.lgamma, [meta(N)], "x86-64-v3")
    assert figures(fallback, "fallback_ops", "bytes_moved", "narrow_bytes") == (1, 8 * N, 8 * N)
    library = compile(torch.matmul, [meta(2048, 2048), meta(2048, 2048)], "x86-64-v3")
    assert figures(library, "library_calls", "bytes_moved", "narrow_bytes") == (1, 12 << 22, 0)


@pytest.mark.parametrize("dynamic", [None, {"x": {0: Symbol("n")}}])
def test_a_result_that_is_dropped_was_still_written(dynamic):
    program = compile(lambda x: x.sort().values, [meta(1024)], dynamic=dynamic)
    assert figures(program, "bytes_moved", "temp_bytes") == ((4 + 4 + 8) * 1024, 8 * 1024)


def test_the_copy_that_gives_an_operand_eagers_strides_counts():
    program = compile(lambda x: x.neg()[::2].lgamma(), [meta(2 * N)])
    with torch.profiler.profile() as profile:
        program(torch.ones(2 * N))
    assert [event.name for event in profile.events()].count("aten::copy_") == 1
    assert figures(program, "dispatches", "bytes_moved", "temp_bytes") == (3, 3 * 8 * N, 2 * 4 * N)
