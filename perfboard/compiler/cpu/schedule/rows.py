"""Chooses how many rows at a time a CPU takes through the nests of a fused kernel, such as a softmax.

Such nests form a scope: they share their outer loops, each iteration of which is one row, and they pass values to each
other through scratch buffers. Moving a block of rows into each nest lets it vectorize across rows, or reuse an operand.
"""

import dataclasses

from perfboard.compiler.cpu.schedule.pointwise import Notes
from perfboard.compiler.graph.types import Layout, TensorType
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.sizes import (
    ceil_div,
    next_power_of_two,
    previous_power_of_two,
    product,
    round_up,
    static,
    typical_value,
)
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.lanes import lane_loop, loop_roles, move_lanes_innermost
from perfboard.compiler.kernel.nest import Loop, LoopScope, Nest, map_accesses
from perfboard.results.programs.decisions import DecisionKind

BLOCK_ELEMENTS = 2048  # short rows form blocks of this size, so that work on per-row results is vectorized too
MAX_BLOCK_ROWS = 32
SIDE_BY_SIDE_BYTES = 128  # where rows lie side by side in memory, a block spans this many bytes of f32
CONTRACTION_ROWS = 72  # about this many rows share one copy of the other operand
MIN_BLOCKS = 4


def block_rows(scope: LoopScope, notes: Notes) -> LoopScope:
    """Moves a block of rows into each of the scope's nests if that pays, and puts each nest's vector loop innermost."""
    if scope.loops:
        var, size, reason, side_by_side = _choose_row_block(scope)
        if size > 1:
            scope = _sink_rows(scope, var, size, side_by_side)
            notes.append(DecisionKind.ROWS_AT_A_TIME.choice(reason, rows=size))
    parts = tuple(move_lanes_innermost(part) for part in scope.parts if isinstance(part, Nest))
    return dataclasses.replace(scope, parts=parts)


def _choose_row_block(scope: LoopScope) -> tuple[Var, int, str, bool]:
    """Returns the row loop to take a block from, the block's size, the reason, and whether the lanes run along it."""

    def weight(nest: Nest) -> tuple[bool, bool, int]:
        return loop_roles(nest) is not None, bool(nest.reduced), typical_value(nest.points)

    heaviest = max(scope.nests, key=weight)
    lanes, roles = lane_loop(heaviest), loop_roles(heaviest)
    matrix_loops = [var for var in scope.vars if roles and var not in roles.batch]
    if lanes is not None and lanes in scope.vars:
        var, size, reason = lanes, SIDE_BY_SIDE_BYTES // 4, "they lie side by side in memory"
    elif matrix_loops:
        var, reason = matrix_loops[-1], "a contraction takes them together"
        blocks = ceil_div(typical_value(var.extent), CONTRACTION_ROWS)
        size = round_up(ceil_div(typical_value(var.extent), blocks), 6)  # whole register tiles
    else:
        var, reason = scope.vars[-1], "they are short"
        rows = typical_value(product(var.extent for var in scope.vars))
        size = min(BLOCK_ELEMENTS * rows // typical_value(heaviest.points), MAX_BLOCK_ROWS, rows // MIN_BLOCKS)
        size = previous_power_of_two(size)
    most = typical_value(var.extent) if matrix_loops else next_power_of_two(var.extent)
    return var, min(size, most), reason, var == lanes


def _sink_rows(scope: LoopScope, var: Var, size: int, side_by_side: bool) -> LoopScope:
    """Splits a block of rows off a loop and moves it into each nest. The scratch grows to hold the block.

    With `side_by_side`, the rows are interleaved in the scratch, as they are in memory.
    """
    scope, _, row = schedule.split(scope, var, size)

    def enlarge(buffer: Buffer, index: Expr) -> tuple[Buffer, Expr]:
        if buffer not in scope.scratch:
            return buffer, index
        length = buffer.type.numel
        larger = dataclasses.replace(buffer, type=TensorType(buffer.type.dtype, (length * size,)), layout=Layout((1,)))
        if side_by_side:
            return larger, index * static(row.extent) + Expr.of(row)
        return larger, index + Expr.of(row) * length

    wider = map_accesses(scope, enlarge)
    parts = (
        dataclasses.replace(part, loops=(Loop(row), *part.loops), domain=part.domain & scope.domain)
        for part in wider.parts
    )
    return LoopScope(tuple(loop for loop in scope.loops if loop.var != row), tuple(parts), wider.scratch)
