"""Chooses the CPU schedule of a matmul or convolution: the blocked algorithm of GotoBLAS and BLIS.

The micro-kernel keeps a tile of mr x nr accumulators in registers. One operand is loaded as vectors, and is read in
panels that are nr columns wide. The other is broadcast an element at a time, from a block of mc rows. The sum is cut
into slabs of kc steps, and the columns into chunks of nc:

    for each block, chunk, slab:    pack the block
        for each panel of the chunk:    pack the panel
            for each tile of the block:
                for each step of the slab:    prefetch a share of the next panel
                    the micro-kernel: mr x nr multiply-adds

It differs from BLIS in three ways. The loop over blocks is outermost. An operand is packed, which means copied into
scratch, only if it is scattered, padded or computed. And partial sums are kept in scratch and not in the result, so
that the epilogue runs once.

The threads share out the pairs of a block and a panel. Each takes its pairs through all slabs, so it packs a block only
once however many panels it has. In this package, `side` is the number of the operand that is loaded as vectors.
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

MAX_STEPS = 512  # the most additions into one accumulator, since its rounding error grows with them
MAX_DOT_ROWS = 5  # up to this many rows may be computed as dot products
_ONE_ROW = Var("row", 1)  # a stand-in row loop, for a vector times a matrix


def tile_roles(nest: Nest) -> LoopRoles | None:
    """Returns the roles of the loops if this schedule applies to the nest, and otherwise None.

    They are those of `loop_roles`, except that a vector times a matrix that lies along the lanes counts as a matmul
    with one row.
    """
    if found := loop_roles(nest):
        return found
    if nest.contraction is None or not nest.reduced or nest.vars[-1] in nest.reduced:
        return None
    along = nest.vars[-1]
    used = [vars_used(nest.body)[arg] for arg in nest.contraction.args]
    side = int(along in used[1])  # the operand that is the matrix
    columns = [var for var in nest.kept if var not in used[1 - side]]
    matrix = operands.sole_load(nest, side)
    is_read_along_lanes = matrix is not None and distance(matrix.index, along) == 1
    if along not in columns or not is_read_along_lanes or not used[side] >= set(nest.vars):
        return None
    batch = [var for var in nest.kept if var not in columns]
    return LoopRoles(batch, ([_ONE_ROW], columns) if side else (columns, [_ONE_ROW]))


def schedule_contraction(nest: Nest, found: LoopRoles, target: CpuTarget, is_parallel: bool, notes: Notes) -> Part:
    """Returns the nest, scheduled and lowered. The nests that pack its operands are left to be scheduled."""
    assert nest.contraction is not None
    itemsize = nest.contraction.accumulator_type.size
    side = int(nest.vars[-1] in found.own[1])  # the operand that runs along the lanes
    nest = _as_matrices(nest, found, side, target)
    row, *columns, along = nest.kept[len(found.batch) :]
    has_few_rows = isinstance(row.extent, int) and row.extent <= MAX_DOT_ROWS
    if has_few_rows and operands.lie_along_the_sum(nest, target.vector_bytes):
        return _schedule_dot_products(nest, side, row, target.vector_bytes // itemsize, is_parallel, notes)

    # Choose mr and nr, and which operands to pack.
    height = typical_value(row.extent)
    most_rows, lanes = target.register_tile(itemsize, typical_value(along.extent))
    rows = blocking.rows_in_tile(height, most_rows, ceil_div(lanes * itemsize, target.vector_bytes))
    panels = typical_value(product(var.extent for var in columns)) * ceil_div(typical_value(along.extent), lanes)
    plan = operands.plan_operands(nest, side, row, height // rows, panels, lanes)
    reason = f"{target.registers} registers hold them and the operands"
    notes.append(DecisionKind.ACCUMULATORS.choice(reason, rows=rows, lanes=lanes))

    # Choose kc, mc and nc, and split the loops by them.
    sum_order = operands.in_memory_order(nest.reduced, nest, side)
    nest, slabs = blocking.split_into_slabs(nest, sum_order, plan.streams, notes)
    depth = typical_value(product(var.extent for var in nest.reduced if var not in slabs))
    tasks = typical_value(product(var.extent for var in found.batch)) * panels if is_parallel else None
    tiles = blocking.tiles_in_block(height, rows, depth * itemsize, tasks, target)
    notes.append(DecisionKind.ROW_BLOCKS.choice(f"each row has {depth} elements", rows=tiles * rows))
    nest, tile, row = schedule.split(nest, row, rows)
    nest, blocks, tile = schedule.split(nest, tile, tiles)
    nest, vectors, lane = vectorize_loop(nest, along, lanes, notes)
    chunks, columns = list[Var](), [*columns, vectors]
    if slabs:
        nest, chunks, columns = blocking.split_into_chunks(nest, columns, tiles * rows * lanes * itemsize)

    # Put the loops in order. The last three make up the micro-kernel.
    outer = [*found.batch, blocks, *chunks]
    steps = [var for var in nest.reduced if var not in slabs]
    nest = schedule.reorder(nest, [*outer, *slabs, *columns, tile, *steps, row, lane])
    nest = cascade_sums(schedule.mark(nest, row, LoopKind.UNROLLED), MAX_STEPS, notes)

    # Share the panels among the threads, lower, and prefetch along the innermost loop over panels.
    panel_loops = [var for var in columns if var.extent != 1]
    if is_parallel:
        nest = _parallelize(nest, outer + panel_loops, notes)
    ahead = panel_loops[-1] if plan.prefetches and panel_loops else None
    nest = cache_hints.split_for_prefetches(nest) if ahead else nest
    part: Part = lower(nest, _packing_copies(nest, side, plan, columns[0], tile, notes))
    if ahead and (fetching := cache_hints.next_panel_prefetch(nest, side, ahead, tile)):
        notes.append(DecisionKind.PANEL_PREFETCH.choice("it may have to come from memory", operand=side))
        part = cache_hints.insert_prefetch(part, nest.reduced[-1], nest.reduced[-1], fetching)
    return part


def _schedule_dot_products(nest: Nest, side: int, row: Var, width: int, is_parallel: bool, notes: Notes) -> Part:
    """Schedules a contraction with the lanes along the sum.

    This is for so few rows that transposing the other operand would not pay.
    """
    tasks = [var for var in nest.kept if var != row]
    nest, _, lane = vectorize_loop(nest, nest.reduced[-1], 2 * width, notes)
    nest = cascade_sums(schedule.mark(schedule.move(nest, row, lane), row, LoopKind.UNROLLED), MAX_STEPS, notes)
    notes.append(DecisionKind.DOT_PRODUCTS.choice("both operands lie along the sum", rows=row.extent))
    part = lower(_parallelize(nest, tasks, notes) if is_parallel else nest)
    return cache_hints.insert_prefetch(part, nest.reduced[-2], row, cache_hints.dot_product_prefetch(nest, side))


def _as_matrices(nest: Nest, found: LoopRoles, side: int, target: CpuTarget) -> Nest:
    """Orders the loops as batch, row, columns and sum, with all of the row loops merged into one."""
    along, rows, first = nest.vars[-1], found.own[1 - side], len(found.batch)
    columns = [var for var in found.own[side] if var != along]
    if rows == [_ONE_ROW]:
        nest = nest.with_loops([Loop(_ONE_ROW), *nest.loops])
    nest = schedule.reorder(nest, [*found.batch, *rows, *columns, along, *nest.reduced])
    for _ in rows[1:]:
        nest = schedule.merge(nest, *nest.vars[first : first + 2])
    if columns and _should_merge_columns(nest, side, columns[-1], along, target):
        nest = schedule.merge(nest, columns[-1], along)
    return nest


def _should_merge_columns(nest: Nest, side: int, outer: Var, along: Var, target: CpuTarget) -> bool:
    """Tells whether two column loops should merge, so that a vector can run on from one row of an image into the next.

    That fills lanes that would be idle at the end of each row. The rows must be adjacent in every tensor, and masked
    loads must be cheap.
    """
    assert nest.contraction is not None
    words = all(load.dtype.size >= 4 for load in nest.operand_loads(side))
    if not (isinstance(along.extent, int) and (target.masks_all or (target.masks_word_loads and words))):
        return False
    indices = [store.index for store in nest.stores] + [load.index for load in nest.loads]
    runs_on = all((index.stride(outer), index.stride(along)) in ((0, 0), (along.extent, 1)) for index in indices)
    lanes = target.register_tile(nest.contraction.accumulator_type.size, typical_value(outer.extent) * along.extent)[1]
    return runs_on and along.extent % lanes > 0


def _parallelize(nest: Nest, tasks: list[Var], notes: Notes) -> Nest:
    """Marks these loops parallel. The loops over slabs may stand between them, and every thread runs those in full."""
    if (count := product(var.extent for var in tasks)) == 1:
        notes.append(DecisionKind.ONE_THREAD.choice("there is one task"))
        return nest
    notes.append(DecisionKind.PARALLEL_TASKS.choice("each thread takes a run of them", tasks=count))
    return nest.with_loops(
        [dataclasses.replace(loop, kind=LoopKind.PARALLEL) if loop.var in tasks else loop for loop in nest.loops]
    )


def _packing_copies(
    nest: Nest, side: int, plan: operands.OperandPlan, panel: Var, tile: Var, notes: Notes
) -> list[ScratchCopy]:
    """Returns the copies that the plan asks for: of the block outside the loop `panel`, and of the panel outside the
    loop `tile`.
    """
    *steps, row, lane = nest.vars[nest.vars.index(tile) + 1 :]
    copies, end = [], len(nest.loops)
    if plan.copies_block:
        order = (tile, *steps, row) if plan.interleaves_block else (tile, row, *steps)
        copies.append(ScratchCopy(1 - side, nest.vars.index(panel), end, order))
    if plan.copies_panel:
        order = (*operands.in_memory_order(steps, nest, side), lane)
        copies.append(ScratchCopy(side, nest.vars.index(tile), end, order))
    for copy in copies:
        unit = "panel" if copy.operand == side else "block"
        reason = "it is scattered, padded or computed"
        notes.append(DecisionKind.PACKED_IN_PIECES.choice(reason, operand=copy.operand, piece=unit))
    return copies
