"""The work of compiling, counted rather than timed."""

import cProfile
import pstats

import pytest
import torch
import torch.nn.functional as F

from perfboard.compiler import Builder, compile, parse
from perfboard.compiler.cpu import jit
from perfboard.compiler.kernel.fusion.backward_sweep import MAX_STORES
from tests.compiler.support import meta, tensor


def many_outputs(b, count):
    for k in range(count):
        b.output(b.pointwise("add", b.input(f"x{k}", "f32", (3, 8)), k))


def many_weights(b, count):
    x = b.input("x", "f32", (8, 16))
    for k in range(count):
        x = b.matmul(x, b.input(f"w{k}", "f32", (16, 16), constant=True))
    b.output(x)


def built(fill, count):
    fill(b := Builder(), count)
    return b.finish()


@pytest.mark.parametrize("fill", [many_outputs, many_weights])
def test_the_calls_that_planning_makes_grow_with_the_graph(fill):
    def calls(count):
        graph = built(fill, count)
        with cProfile.Profile() as profile:
            compile(graph, options={"pack_weights": True})
        return pstats.Stats(profile).total_calls

    calls(32)  # fills the caches
    assert calls(256) < 9 * calls(32)


def test_many_outputs_take_several_nests_of_one_dispatch():
    inputs = [tensor((3, 8), seed=k) for k in range(MAX_STORES + 3)]
    program = compile(built(many_outputs, len(inputs)), inputs)
    (dispatch,) = program._compilation.dispatches
    assert sorted(len(nest.stores) for nest in dispatch.kernel.nests) == [3, MAX_STORES]
    torch.testing.assert_close(list(program(*inputs)), [x + k for k, x in enumerate(inputs)], rtol=0, atol=0)


def test_a_kernel_is_optimised_once_for_its_listing_and_its_call(monkeypatch):
    graph, runs, optimised = parse("input x: f32[4]\ny = neg(x)\noutput y"), [], jit.optimise
    compile(graph, [torch.ones(4)], options={"cache": False})  # builds the launcher
    monkeypatch.setattr(jit, "optimise", lambda *arguments: runs.append(arguments) or optimised(*arguments))
    program = compile(graph, [torch.ones(4)], options={"cache": False})
    assert program.listings()["assembly"]
    assert (program(torch.ones(4)).tolist(), len(runs)) == ([-1.0] * 4, 1)


def test_composite_operators_are_taken_apart_on_meta_tensors_too():
    def function(x, w):
        return F.max_pool2d(F.linear(x, w) @ w, 2)

    assert compile(function, [meta(2, 8, 16), meta(16, 16)]).metrics["fallback_ops"] == 0
