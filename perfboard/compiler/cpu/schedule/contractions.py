"""The CPU schedule of a contraction: a tile of accumulators in registers, fed from pieces that stay in the cache.

One operand runs along the lanes and is read in panels, one tile wide. The other is broadcast, a row at a time, from a
block of rows. Either is first copied into scratch if it is scattered, padded or computed. A long sum goes in slabs:

    for each block, slab:  copy the block
        for each panel:  copy the panel
            for each tile:  prefetch a share of the next panel, and multiply

The threads share out the pairs of a block and a panel, so each copies a block once however many there are.
"""

import dataclasses

from perfboard.compiler.cpu.schedule import blocking, cache_hints, operands
from perfboard.compiler.cpu.schedule.pointwise import Notes, vectorize_loop
from perfboard.compiler.cpu.schedule.reductions import cascade_sums
from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.sizes import ceil_div, product, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import vars_used
from perfboard.compiler.kernel.lanes import LoopRoles, distance, loop_roles
from perfboard.compiler.kernel.lower import ScratchCopy, lower
from perfboard.compiler.kernel.nest import Loop, LoopKind, Nest, Part
from perfboard.compiler.targets import CpuTarget
from perfboard.results.programs.decisions import DecisionKind

MAX_STEPS = 512
MAX_DOT_ROWS = 5
_ONE_ROW = Var("row", 1)


def tile_roles(nest: Nest) -> LoopRoles | None:
    """Like `loop_roles`, but a vector that multiplies a matrix along the lanes counts as a matrix of one row."""
    if (found := loop_roles(nest)) or nest.contraction is None or not nest.reduced or nest.vars[-1] in nest.reduced:
        return found
    used, along = [vars_used(nest.body)[arg] for arg in nest.contraction.args], nest.vars[-1]
    side = int(along in used[1])
    own, matrix = [var for var in nest.kept if var not in used[1 - side]], operands.sole_load(nest, side)
    if along not in own or matrix is None or distance(matrix.index, along) != 1 or not used[side] >= set(nest.vars):
        return None
    return LoopRoles([var for var in nest.kept if var not in own], ([_ONE_ROW], own) if side else (own, [_ONE_ROW]))


def schedule_contraction(nest: Nest, found: LoopRoles, target: CpuTarget, shares_out: bool, notes: Notes) -> Part:
    """The nest, lowered. Its copies are left to be scheduled."""
    assert nest.contraction is not None
    itemsize, side = nest.contraction.accumulator_type.size, int(nest.vars[-1] in found.own[1])
    nest = _as_matrices(nest, found, side, target)
    row, *columns, along = nest.kept[len(found.batch) :]
    if (
        isinstance(row.extent, int)
        and row.extent <= MAX_DOT_ROWS
        and operands.lie_along_the_sum(nest, target.vector_bytes)
    ):
        return _schedule_dot_products(nest, side, row, target.vector_bytes // itemsize, shares_out, notes)
    height = typical_value(row.extent)
    most_rows, lanes = target.register_tile(itemsize, typical_value(along.extent))
    rows = blocking.rows_in_tile(height, most_rows, ceil_div(lanes * itemsize, target.vector_bytes))
    panels = typical_value(product(var.extent for var in columns)) * ceil_div(typical_value(along.extent), lanes)
    feeding = operands.plan_operands(nest, side, row, height // rows, panels, lanes)
    reason = f"{target.registers} registers hold them and the operands"
    notes.append(DecisionKind.ACCUMULATORS.choice(reason, rows=rows, lanes=lanes))

    nest, slabs = blocking.split_into_slabs(
        nest, operands.in_memory_order(nest.reduced, nest, side), feeding.streams, notes
    )
    depth = typical_value(product(var.extent for var in nest.reduced if var not in slabs))
    tasks = typical_value(product(var.extent for var in found.batch)) * panels if shares_out else None
    tiles = blocking.tiles_in_block(height, rows, depth * itemsize, tasks, target)
    notes.append(DecisionKind.ROW_BLOCKS.choice(f"each row has {depth} elements", rows=tiles * rows))
    nest, tile, row = schedule.split(nest, row, rows)
    nest, blocks, tile = schedule.split(nest, tile, tiles)
    nest, vectors, lane = vectorize_loop(nest, along, lanes, notes)
    chunks, columns = list[Var](), [*columns, vectors]
    if slabs:
        nest, chunks, columns = blocking.split_into_chunks(nest, columns, tiles * rows * lanes * itemsize)
    outer, steps = [*found.batch, blocks, *chunks], [var for var in nest.reduced if var not in slabs]
    nest = schedule.reorder(nest, [*outer, *slabs, *columns, tile, *steps, row, lane])
    nest = cascade_sums(schedule.mark(nest, row, LoopKind.UNROLLED), MAX_STEPS, notes)

    several = [var for var in columns if var.extent != 1]
    if shares_out:
        nest = _parallelize(nest, outer + several, notes)
    ahead = several[-1] if feeding.prefetches and several else None
    nest = cache_hints.split_for_prefetches(nest) if ahead else nest
    part: Part = lower(nest, _packing_copies(nest, side, feeding, columns[0], tile, notes))
    if ahead and (fetching := cache_hints.next_panel_prefetch(nest, side, ahead, tile)):
        notes.append(DecisionKind.PANEL_PREFETCH.choice("it may have to come from memory", operand=side))
        part = cache_hints.insert_prefetch(part, nest.reduced[-1], nest.reduced[-1], fetching)
    return part


def _schedule_dot_products(nest: Nest, side: int, row: Var, width: int, shares_out: bool, notes: Notes) -> Part:
    """So few rows would not repay transposing the other operand, so the lanes run along the sum."""
    tasks = [var for var in nest.kept if var != row]
    nest, _, lane = vectorize_loop(nest, nest.reduced[-1], 2 * width, notes)
    nest = cascade_sums(schedule.mark(schedule.move(nest, row, lane), row, LoopKind.UNROLLED), MAX_STEPS, notes)
    notes.append(DecisionKind.DOT_PRODUCTS.choice("both operands lie along the sum", rows=row.extent))
    part = lower(_parallelize(nest, tasks, notes) if shares_out else nest)
    return cache_hints.insert_prefetch(part, nest.reduced[-2], row, cache_hints.dot_product_prefetch(nest, side))


def _as_matrices(nest: Nest, found: LoopRoles, side: int, target: CpuTarget) -> Nest:
    """With the batch's loops, one over the rows, those over the columns, and the reducing ones."""
    along, rows, first = nest.vars[-1], found.own[1 - side], len(found.batch)
    columns = [var for var in found.own[side] if var != along]
    if rows == [_ONE_ROW]:
        nest = nest.with_loops([Loop(_ONE_ROW), *nest.loops])
    nest = schedule.reorder(nest, [*found.batch, *rows, *columns, along, *nest.reduced])
    for _ in rows[1:]:
        nest = schedule.merge(nest, *nest.vars[first : first + 2])
    if columns and _lanes_run_on(nest, side, columns[-1], along, target):
        nest = schedule.merge(nest, columns[-1], along)
    return nest


def _lanes_run_on(nest: Nest, side: int, outer: Var, along: Var, target: CpuTarget) -> bool:
    """Whether lanes that a line of an image leaves idle can take the start of the next, with only masks in the way."""
    assert nest.contraction is not None
    words = all(load.dtype.size >= 4 for load in nest.operand_loads(side))
    if not (isinstance(along.extent, int) and (target.masks_all or (target.masks_word_loads and words))):
        return False
    indices = [store.index for store in nest.stores] + [load.index for load in nest.loads]
    runs_on = all((index.stride(outer), index.stride(along)) in ((0, 0), (along.extent, 1)) for index in indices)
    lanes = target.register_tile(nest.contraction.accumulator_type.size, typical_value(outer.extent) * along.extent)[1]
    return runs_on and along.extent % lanes > 0


def _parallelize(nest: Nest, tasks: list[Var], notes: Notes) -> Nest:
    """The loops over slabs may stand between these, and every thread runs them in full."""
    if (count := product(var.extent for var in tasks)) == 1:
        notes.append(DecisionKind.ONE_THREAD.choice("there is one task"))
        return nest
    notes.append(DecisionKind.PARALLEL_TASKS.choice("each thread takes a run of them", tasks=count))
    return nest.with_loops(
        [dataclasses.replace(loop, kind=LoopKind.PARALLEL) if loop.var in tasks else loop for loop in nest.loops]
    )


def _packing_copies(
    nest: Nest, side: int, feeding: operands.OperandPlan, panel: Var, tile: Var, notes: Notes
) -> list[ScratchCopy]:
    *steps, row, lane = nest.vars[nest.vars.index(tile) + 1 :]
    copies, end = [], len(nest.loops)
    if feeding.copies_block:
        order = (tile, *steps, row) if feeding.interleaves_block else (tile, row, *steps)
        copies.append(ScratchCopy(1 - side, nest.vars.index(panel), end, order))
    if feeding.copies_panel:
        copies.append(
            ScratchCopy(side, nest.vars.index(tile), end, (*operands.in_memory_order(steps, nest, side), lane))
        )
    for copy in copies:
        unit = "panel" if copy.operand == side else "block"
        reason = "it is scattered, padded or computed"
        notes.append(DecisionKind.PACKED_IN_PIECES.choice(reason, operand=copy.operand, piece=unit))
    return copies
