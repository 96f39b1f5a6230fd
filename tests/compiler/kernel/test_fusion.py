"""Exact dispatch counts, and the limits that keep fusion from blowing up."""

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import compile, pack, unpack
from perfboard.compiler.errors import ScheduleError
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.nest import LoopKind
from tests.compiler.support import BACK_ENDS, assert_matches_eager, meta, tensor

back_ends = pytest.mark.parametrize("target", BACK_ENDS)


def assigns(x):
    y = x * 2
    y[:, 1::3] = 0
    y[2] += x[0]
    y.t()[-1].neg_()
    y[x > 1] = 5
    y[x[:, 0] > 0] = 6
    return y


LAYOUTS = {
    "split and unbind": lambda x: [*x.split(3), *x.chunk(5, 1), *x.split([1, 5]), *x[:2].unbind(), x[-1, -1]],
    "stack, tile and roll": lambda x: [torch.stack([x, -x], -1), x.tile(2, 1, 2), x.roll((1, -3), (0, 1)), x.roll(5)],
    "pad modes": lambda x: [F.pad(x[None], (2, 3, 1, 0), mode) for mode in ("reflect", "replicate", "circular")],
    "cropping pad modes": lambda x: [F.pad(x, (-2, 3), mode) for mode in ("reflect", "replicate")],
    "views": lambda x: [
        x.mT,
        x.movedim(0, 1),
        x.narrow(1, 2, 3),
        x[None, ::2].squeeze(),
        x.unflatten(1, (2, 4)),
        x[:1].expand(3, 8),
    ],
    "constructors": lambda x: [
        x + torch.arange(8, device=x.device),
        torch.zeros_like(x),
        x.new_full([2], 3),
        torch.arange(1, 2, 0.25, device=x.device),
        x * torch.tensor(2.0),
    ],
    "triangles": lambda x: [x.tril(), x.triu(2)],
    "assignment": assigns,
    "empty pieces": lambda x: [
        x[3:3],
        torch.cat([x[:0], x]),
        F.pad(x[:, :0], (1, 1), value=2),
        torch.cat([x.new_zeros(0), x], -1),
    ],
    "the input itself, twice": lambda x: {"a": x, "b": (x, x + 0)},
    "all padding": lambda x: F.pad(x, (9, 0))[:, :4] + 1,
}


@back_ends
@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_operators_take_one_dispatch(name, target):
    inputs = [tensor([6, 8], strides=[1, 7], offset=1)]
    assert_matches_eager(LAYOUTS[name], inputs, target, exact=True)
    assert compile(LAYOUTS[name], inputs, target).metrics["dispatches"] == 1


def test_an_empty_result_takes_no_dispatch():
    program = compile(lambda x: x + 1, [tensor([0, 3])])
    assert (program.metrics["dispatches"], program(tensor([0, 3])).shape) == (0, (0, 3))


def head(tiles, bias):
    return (unpack(tiles, (784, 96), [0, 1], [16, 16]).reshape(28, 28, 96) + bias).relu()


def test_a_reshape_leaves_no_division_in_the_loops():
    program = compile(head, [meta(49, 6, 16, 16), meta(96)])
    ((nest,),) = (dispatch.kernel.nests for dispatch in program._compilation.dispatches)
    assert [var.extent for var in nest.vars] == [49, 16, 6, 16]
    assert not any(expr.divisions for expr in nest.expressions())
    assert (program.metrics["bytes_moved"], program.metrics["temp_bytes"]) == (4 * (2 * 784 * 96 + 96), 0)


def test_with_fusion_off_each_op_has_a_dispatch():
    program = compile(head, [meta(49, 6, 16, 16), meta(96)], options={"fuse": False})
    assert (program.metrics["dispatches"], program.metrics["temp_bytes"]) == (3, 2 * 4 * 784 * 96)
    assert "fusion is switched off" in program.explain()


def test_an_output_that_is_used_again_is_its_own_temporary():
    def function(x):
        y = x.sin()
        return y, y.t() + 1

    assert compile(function, [meta(4, 4)], options={"fuse": False}).metrics["temp_bytes"] == 0
    assert_matches_eager(function, [tensor([4, 4])], options={"fuse": False})


def repeated(step, times):
    def function(x):
        for _ in range(times):
            x = step(x)
        return x

    return function


@back_ends
@pytest.mark.parametrize(
    ("step", "times", "reason"),
    [
        (lambda x: torch.maximum(x.flatten()[1:], x.flatten()[:-1]) - 1, 25, "it would be computed 17 times"),
        (lambda x: torch.cat([x[::2], x[1::2] + x[::2]]), 12, "its code would be written out"),
        (lambda x: x.reshape(5, 42)[:, 1:].t().reshape(-1).repeat(2)[:210].reshape(30, 7), 12, "divisions"),
    ],
)
def test_growth_is_cut_by_a_buffer(step, times, reason, target):
    function, inputs = repeated(step, times), [tensor([30, 7])]
    compilation = compile(function, inputs, target)._compilation
    assert 1 < len(compilation.dispatches) < times
    assert any(reason in decision.reason for decision in compilation.decisions)
    assert_matches_eager(function, inputs, target, exact=True)


def test_a_long_chain_needs_no_recursion():
    assert_matches_eager(repeated(lambda x: x.flip(0) + 1, 600), [tensor([5])])


def test_pack_and_unpack_in_eager_torch_and_under_dynamo():
    def function(x):
        packed = pack(x, [1, 0], [2, 2], [1, 0], padding_value=-1)
        return packed, unpack(packed, (2, 3), [1, 0], [2, 2], [1, 0])

    x = torch.tensor([[1, 2, 3], [4, 5, 6]])
    for subject in function, torch.compile(function, backend="aot_eager", fullgraph=True), compile(function, [x]):
        packed, unpacked = subject(x)
        assert packed.tolist() == [[[[1, 4], [2, 5]]], [[[3, 6], [-1, -1]]]]
        assert unpacked.tolist() == x.tolist()


def test_a_schedule_step_that_cannot_apply_says_why():
    (nest,) = compile(lambda x: x.t().contiguous(), [meta(6, 12)])._compilation.dispatches[0].kernel.nests
    outer, inner = nest.vars
    with pytest.raises(ScheduleError, match="extent 6 is not a power of two"):
        schedule.mark(nest, inner, LoopKind.VECTOR)
    with pytest.raises(ScheduleError, match="parallel loop i1 cannot be inside serial loop i0"):
        schedule.mark(nest, inner, LoopKind.PARALLEL)
    with pytest.raises(ScheduleError, match="i0 is not the next loop inside i1"):
        schedule.merge(nest, inner, outer)
    with pytest.raises(ScheduleError, match="loop i0 is already parallel"):
        schedule.split(schedule.mark(nest, outer, LoopKind.PARALLEL), outer, 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1).unbind(1),
        lambda x: sum(x.sin().chunk(32, 1)),
        lambda x: F.pad(x.relu()[None], (1,) * 6, mode="reflect"),
    ],
)
def test_reads_of_different_parts_are_no_recomputation(function):
    assert compile(function, [meta(4, 32, 8)], "neoverse-n1")._compilation.plan.temporaries == ()
