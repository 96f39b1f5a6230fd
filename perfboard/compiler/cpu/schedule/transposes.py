"""Transposes a large operand into scratch first, block by block, so that the rest of the nest walks along rows.

A tile's rows that lie a power of two apart all fall into one set of the cache, and evict each other. Through scratch,
only one tensor is read by tiles, and each of its lines is finished at once.
"""

import dataclasses

from perfboard.compiler.cpu.schedule.cache_hints import STREAMED_FROM
from perfboard.compiler.cpu.schedule.pointwise import Notes, has_set_conflicts
from perfboard.compiler.graph.types import ALIGNMENT, Layout, TensorType
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.sizes import ceil_div, round_up, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Body, Buffer, Load, Storage
from perfboard.compiler.kernel.nest import Loop, Nest, Scope, Store
from perfboard.results.programs.decisions import DecisionKind

BLOCK_ROWS, BLOCK_ROW_BYTES = 256, 512  # runs that prefetchers follow, on both sides, in a block that L2 holds
MIN_SIDE = 32
STAGED_FROM = 512 << 10
MAX_STAGED = 2


def stage_transposes(nest: Nest, notes: Notes) -> Scope | None:
    """None unless it pays. The nests of the scope are left to be scheduled."""
    if nest.reductions or len(nest.loops) < 2:
        return None
    along = nest.vars[-1]
    across = next((var for load in nest.loads if (var := _adjacent_along(load, nest)) not in (None, along)), None)
    loads = [load for load in nest.loads if across is not None and _adjacent_along(load, nest) == across]
    if (
        across is None
        or len(loads) > MAX_STAGED
        or min(typical_value(across.extent), typical_value(along.extent)) < MIN_SIDE
    ):
        return None
    result = nest.stores[0]
    is_clashing = has_set_conflicts(result.index, result.buffer.type.dtype, across)
    if typical_value(result.buffer.bytes) < (STAGED_FROM if is_clashing else STREAMED_FROM):
        return None

    columns = _even_block(typical_value(along.extent), BLOCK_ROW_BYTES // max(load.dtype.size for load in loads))
    nest, _, row = schedule.split(nest, across, _even_block(typical_value(across.extent), BLOCK_ROWS))
    nest, _, column = schedule.split(nest, along, columns)
    outer = tuple(loop for loop in nest.loops if loop.var not in (row, column))

    body, fills, replaced = Body(), list[Nest](), dict[int, int]()
    for at, load in enumerate(nest.body):
        if isinstance(load, Load) and _adjacent_along(load, nest) == row:
            pitch = columns + ALIGNMENT // load.dtype.size
            type_ = TensorType(load.dtype, (row.extent, pitch))
            block = Buffer(f"block{len(fills)}", type_, Layout((pitch, 1)), Storage.ROW)
            place = block.address([Expr.of(row), Expr.of(column)])
            fills.append(Nest((Loop(row), Loop(column)), (load,), (Store(block, place, 0),), nest.domain))
            replaced[at] = body.load(block, place)
    values = body.copy(nest.body, [store.value for store in nest.stores], replaced)
    stores = [dataclasses.replace(store, value=value) for store, value in zip(nest.stores, values, strict=True)]
    rest = Nest.of((Loop(row), Loop(column)), body.statements, stores, nest.domain)
    reason = f"{loads[0].buffer.name} is transposed"
    notes.append(DecisionKind.SCRATCH_TRANSPOSE.choice(reason, rows=row.extent, columns=columns))
    return Scope(outer, (*fills, rest), tuple(fill.stores[0].buffer for fill in fills))


def _adjacent_along(load: Load, nest: Nest) -> Var | None:
    """The loop along which its elements are adjacent, if it moves along the innermost and is no gather."""
    if not (load.index.vars | load.guard.vars) <= set(nest.vars) or nest.vars[-1] not in load.index.vars:
        return None
    return next((var for var in reversed(nest.vars) if load.index.stride(var) == 1), None)


def _even_block(extent: int, most: int) -> int:
    """The size of about equal blocks, in whole tiles."""
    blocks = max(1, round(extent / most))
    return round_up(ceil_div(extent, blocks), MIN_SIDE)
