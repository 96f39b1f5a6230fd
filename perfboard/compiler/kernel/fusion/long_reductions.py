"""Splits a long reduction with few results into two passes, so that many threads or blocks can work on it.

This is Halide's `rfactor`, and for a matmul it is known as split-K. The sum of a million elements becomes:

    for i0 < 128:                         reducing for r0 < 128:
      reducing for r0 < 7872:               v0 = out0_partial0[r0]
        if i0 * 7872 + r0 < 1000000:        v1 = reduce add(v0)
          v0 = x[i0 * 7872 + r0]            out0[0] = v1
          v1 = reduce add(v0)
          out0_partial0[i0] = v1

The chunks are fixed when compiling, so the result does not depend on the number of threads.
"""

from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.sizes import ceil_div, previous_power_of_two, product, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Body, Buffer, Reduction, Storage
from perfboard.compiler.kernel.lanes import loop_roles, move_lanes_innermost
from perfboard.compiler.kernel.nest import Loop, Nest, Store
from perfboard.compiler.targets import CpuTarget, Target
from perfboard.results.programs.decisions import Decision, DecisionKind

LONG_REDUCTION = 1 << 15  # a shorter reduction is over before a second dispatch has started
MIN_CHUNK = 1 << 12
CHUNK_MULTIPLE = 64  # elements; every chunk then starts aligned and holds whole vectors
CPU_TASKS, GPU_TASKS = 128, 1024  # the first pass aims for this many parallel tasks
LANES_PER_TASK = 32  # this many results that are adjacent in memory count as one task
DYNAMIC_LENGTH = 1 << 20  # the length assumed for a reduction of symbolic size that has few results


def split_if_long(nest: Nest, target: Target, decisions: list[Decision]) -> list[Nest]:
    """Returns the two passes, or only the nest itself if it is short or has enough results to keep the target busy."""
    if not nest.reduced:
        return [nest]
    length, results = (product(var.extent for var in group) for group in (nest.reduced, nest.kept))
    side_by_side = nest.vars[-1] in nest.kept or loop_roles(nest) is not None
    tasks = ceil_div(typical_value(results), LANES_PER_TASK if side_by_side else 1)
    expected = typical_value(length)
    if not isinstance(length, int) and tasks <= 4:
        expected = max(expected, DYNAMIC_LENGTH)
    wanted = (CPU_TASKS if isinstance(target, CpuTarget) else GPU_TASKS) // tasks
    least_chunk = MIN_CHUNK // (4 if side_by_side else 1)
    if expected <= LONG_REDUCTION or wanted < 4:
        return [nest]

    subject = ", ".join(store.buffer.name for store in nest.stores)
    nest, chunks = _split_into_chunks(nest, min(wanted, expected // least_chunk))
    first, second = _two_passes(nest, chunks)
    parts, reason = product(var.extent for var in chunks), f"it reduces {length} elements into only {results}"
    decisions.append(DecisionKind.SPLIT_REDUCTION.decision(reason, buffers=subject, parts=parts))
    return [
        move_lanes_innermost(schedule.rename_loops(first)),
        move_lanes_innermost(schedule.match_loops_to_maps(second)),
    ]


def _split_into_chunks(nest: Nest, wanted: int) -> tuple[Nest, list[Var]]:
    """Chooses outer reducing loops that have about `wanted` iterations together, and splits one if need be.

    Returns the nest and those loops. Each of their iterations is one chunk.
    """
    chunks: list[Var] = []
    for var in nest.reduced:
        if var.extent <= wanted and var != nest.reduced[-1]:
            chunks.append(var)
            wanted //= typical_value(var.extent)
        elif wanted > 1:
            multiple = CHUNK_MULTIPLE if var == nest.vars[-1] else 1
            count = previous_power_of_two(wanted)  # so that the partial results make whole vectors
            nest, outer, _ = schedule.split(nest, var, ceil_div(var.extent, count * multiple) * multiple, count)
            return nest, [*chunks, outer]
    return nest, chunks


def _two_passes(nest: Nest, chunks: list[Var]) -> tuple[Nest, Nest]:
    """Returns a nest that stores a partial result for each chunk, and one that combines these and runs the epilogue."""
    side_by_side = nest.vars[-1] in nest.kept
    places = chunks + nest.kept if side_by_side else nest.kept + chunks
    partial: list[Store] = []
    totals: dict[int, int] = {}
    body = Body()
    for at, reduction in nest.reductions.items():
        dtype = reduction.accumulator_type
        name = f"{nest.stores[0].buffer.name}_partial{len(partial)}"
        buffer, index = Buffer.over(name, dtype, places, Storage.TENSOR)
        partial.append(Store(buffer, index, at))
        totals[at] = body.add(Reduction(reduction.function, (body.load(buffer, index),), reduction.dtype))

    inner = [Loop(var, reduces=True) for var in nest.reduced if var not in chunks]
    first = Nest.of([*map(Loop, places), *inner], nest.body, partial, nest.domain)
    loops = [*map(Loop, nest.kept), *(Loop(var, reduces=True) for var in chunks)]
    second = Nest(tuple(loops), nest.body, nest.stores).with_replaced(body, totals)
    return first, second
