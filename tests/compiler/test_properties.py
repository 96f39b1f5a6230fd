"""Seeded random programs: chains of layout ops on odd strides, graphs with reductions, and graphs with schedules.

PERFBOARD_TEST_SCALE=20 tries twenty times as many.
"""

import os

import pytest
import torch
from torch.utils._pytree import tree_leaves

from perfboard.compiler import ScheduleError, compile, interpret, parse, to_text
from perfboard.compiler.graph.verify import verify
from tests.compiler.chains import ONE_PATH_STEPS, random_chain
from tests.compiler.enumeration import enumerated_factor, factor_of
from tests.compiler.graphs import random_graph, random_scheduled_graph
from tests.compiler.support import BACK_ENDS, needs_triton, run, runner, shaped_like

SCALE = int(os.environ.get("PERFBOARD_TEST_SCALE", "1"))


def seeds(first, count):
    return range(first * 100_000, first * 100_000 + count * SCALE)


def assert_equals_eager(seed, target):
    chain = random_chain(seed, steps=7)
    got = run(chain.function, chain.arguments, target, options={"fuse": seed % 7 > 0, "simplify": seed % 5 > 0})
    want = chain.function(*chain.arguments)
    torch.testing.assert_close(got, want, rtol=0, atol=0, msg=lambda text: f"seed {seed}\n{chain}\n{text}")
    for ours, eager in zip(tree_leaves(got), tree_leaves(want), strict=True):
        dims = [dim for dim, size in enumerate(eager.shape) if size > 1]
        assert [ours.stride(dim) for dim in dims] == [eager.stride(dim) for dim in dims], f"seed {seed}\n{chain}"


@pytest.mark.parametrize(("number", "like"), list(enumerate(["x86-64-v3", "x86-64-v4", "neoverse-n1"])))
def test_cpu_equals_eager(number, like):
    for seed in seeds(number, 80):
        assert_equals_eager(seed, shaped_like(like))


@needs_triton
def test_triton_equals_eager():
    for seed in seeds(3, 150):
        assert_equals_eager(seed, "sm_90")


def assert_equals_interpreter(made, seed, back_end):
    """Returns False if the schedule was refused. Symbolic graphs run at three sizes."""
    cpu = shaped_like(["x86-64-v3", "x86-64-v3", "x86-64-v4", "neoverse-n1"][seed % 4])
    try:
        options = {"fuse": seed % 11 > 0, "pack_weights": True}
        call = runner(made.graph, cpu if back_end == "host" else back_end, options=options)
    except ScheduleError:
        return False
    for sizes in [(3, 4), (37, 24), (16, 40)] if made.symbolic else [()]:
        inputs = made.inputs(*sizes)
        torch.testing.assert_close(
            tuple(tree_leaves(call(*inputs))),
            interpret(made.graph, *inputs),
            rtol=0,
            atol=0,
            msg=lambda text: f"seed {seed}\n{to_text(made.graph)}\n{text}",
        )
    return True


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(("symbolic", "count"), [(False, 60), (True, 16)])
@pytest.mark.slow
def test_reductions_contractions_and_gathers_equal_the_interpreter(back_end, symbolic, count):
    for seed in seeds(20 + symbolic, count if back_end == "host" else count // 3):
        assert assert_equals_interpreter(random_graph(seed, symbolic), seed, back_end)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(("symbolic", "count"), [(False, 60), (True, 12)])
@pytest.mark.slow
def test_a_random_schedule_keeps_the_values_or_is_refused(back_end, symbolic, count):
    tried = seeds(22 + symbolic, count if back_end == "host" else count // 3)
    applied = [assert_equals_interpreter(random_scheduled_graph(seed, symbolic), seed, back_end) for seed in tried]
    assert sum(applied) >= len(applied) / 2


@pytest.mark.parametrize("symbolic", [False, True])
def test_graphs_with_symbols_and_schedules_parse_back(symbolic):
    for seed in seeds(24, 60):
        graph = (random_graph, random_scheduled_graph)[seed % 2](seed, symbolic).graph
        assert parse(to_text(graph)) == graph


def test_every_pass_leaves_a_graph_that_verifies_parses_back_and_means_the_same():
    for seed in seeds(4, 120):
        chain = random_chain(seed)
        want = tuple(tree_leaves(chain.function(*chain.arguments)))
        for graph in compile(chain.function, chain.arguments, "neoverse-n1")._compilation.graphs.values():
            verify(graph)
            assert parse(to_text(graph)) == graph, seed
            torch.testing.assert_close(interpret(graph, *chain.arguments), want, rtol=0, atol=0)


@needs_triton
@pytest.mark.parametrize("target", ["sm_90", "x86-64-v4"])
def test_each_factor_equals_the_enumerated_one(target):
    factors, understated = [], []
    for seed in seeds(5, 200):
        chain = random_chain(seed)
        program = compile(chain.function, chain.arguments, target)
        for dispatch in program._compilation.dispatches:
            for nest, accesses in zip(dispatch.kernel.nests, dispatch.accesses, strict=True):
                for access in (access for access in accesses if access.factor):
                    factors.append(access.factor)
                    found = enumerated_factor(nest, access, program._compilation.target.vector_bytes)
                    assert access.factor <= found, f"seed {seed}: {access}"
                    understated += [f"seed {seed}: {access}, {access.reason}"] * (access.factor < found)
    assert set(factors) >= {1, 2, 4, 8, 16}
    # At the usual scale this allows none. Nested reshapes of tiny tensors can line up by a luck that algebra misses.
    assert len(understated) <= len(factors) // 2000, understated


@needs_triton
def test_the_factor_equals_the_one_that_eager_torch_shows():
    """Eager torch moves each element's address to where the element goes, so nothing here comes from the compiler."""
    compared = 0
    for seed in seeds(6, 250):
        chain = random_chain(seed, 3, ONE_PATH_STEPS, [torch.float32])
        chain.lines[-1] = "return y.contiguous() + 0"
        (x,) = chain.arguments
        places = torch.arange(x.untyped_storage().nbytes() // 4) + 16  # padding values are under 16
        addresses = chain.function(places.as_strided(x.shape, x.stride(), x.storage_offset())).flatten().numpy()
        accesses = compile(chain.function, [x], "sm_90")._compilation.accesses
        one_lane_order = len({access.axis for access in accesses} - {None}) == 1
        if one_lane_order and (addresses >= 16).any():
            compared += 1
            least = min(access.factor for access in accesses if access.factor)
            assert least == factor_of(addresses, addresses >= 16, 4), f"seed {seed}\n{chain}"
    assert compared > 150


@needs_triton
def test_the_ptx_is_at_least_as_wide_as_the_analysis():
    wide = missing = 0
    for seed in seeds(7, 100):
        chain = random_chain(seed)
        for dispatch in compile(chain.function, chain.arguments, "sm_90")._compilation.dispatches:
            for number, accesses in enumerate(dispatch.accesses):
                for position, access in enumerate(accesses):
                    emitted = dispatch.widths.by_access.get((number, position))
                    wide += access.adjacent
                    missing += emitted is None  # LLVM drops a load that decides nothing, and merges equal nests
                    if access.adjacent and emitted is not None:
                        assert emitted >= access.factor * access.buffer.type.dtype.size, f"seed {seed}: {access}"
    assert missing < wide / 10
