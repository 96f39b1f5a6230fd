"""The CPU schedule of a contraction: a tile of accumulators in registers, fed from blocks that stay in the cache.

One operand runs along the lanes and is read in panels, one tile wide. The other is broadcast, a row at a time. Either
is first copied into scratch if it is scattered, padded or computed.
"""

import math

from perfboard.compiler.cpu.pointwise import Notes, put_lanes
from perfboard.compiler.cpu.reductions import in_levels
from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import covering, product, typical
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Load, arguments, dependencies
from perfboard.compiler.kernel.lower import Copy
from perfboard.compiler.kernel.nest import LoopKind, Nest
from perfboard.compiler.kernel.orient import Roles, distance
from perfboard.compiler.targets import CpuTarget

BLOCK_BYTES = 192 << 10  # of the broadcast operand: with a panel, it fits the second-level cache
LEAST_BLOCK_ROWS = 48  # or the panels would be read again too often
WHOLE_UP_TO_ROWS = 256  # so few rows make one block, and each panel comes from memory once
LEAST_CHUNK_COLUMNS = 128  # that share one copy of a block
ENOUGH_BLOCKS, MAX_CHUNKS = 16, 8
LEAST_USES = 3  # of a copy that only gathers what could be read in place
LEAST_ROW_USES = 7
FAR_BYTES = 1024  # steps this long fall into few cache sets
MAX_STEPS = 512


def schedule_contraction(
    nest: Nest, roles: Roles, target: CpuTarget, shares_out: bool, notes: Notes
) -> tuple[Nest, list[Copy]]:
    assert nest.contraction is not None
    along, itemsize, reduced = nest.vars[-1], nest.contraction.dtype.computed.size, nest.reduced
    panel_side = int(along in roles.own[1])
    columns, row_loops = [var for var in roles.own[panel_side] if var != along], roles.own[1 - panel_side]
    most_rows, lanes = target.register_tile(itemsize, typical(along.extent))

    nest = schedule.reorder(nest, [*roles.batch, *row_loops, *columns, along, *reduced])
    for _ in row_loops[1:]:
        nest = schedule.merge(nest, *nest.vars[len(roles.batch) : len(roles.batch) + 2])
    row = nest.vars[len(roles.batch)]
    height, depth = typical(row.extent), typical(product(var.extent for var in reduced))
    rows = -(-height // -(-height // most_rows))
    panels = typical(product(var.extent for var in columns)) * -(-typical(along.extent) // lanes)

    panel, block = _plain_load(nest, panel_side), _plain_load(nest, 1 - panel_side)
    copies_panel = panel is None or distance(panel.index, along) != 1
    if panel is not None and distance(panel.index, reduced[-1]) > 4 * lanes and height >= LEAST_USES * rows:
        copies_panel = True
    is_far = block is not None and distance(block.index, reduced[-1]) * itemsize >= FAR_BYTES
    copies_block = panels >= (2 if block is None else LEAST_USES) and (block is None or is_far)

    tiles = _tiles_in_block(height, rows, depth * itemsize, copies_panel, copies_block)
    nest, row_tiles, row_lane = schedule.split(nest, row, rows)
    nest, blocks, row_tiles = schedule.split(nest, row_tiles, tiles)
    nest, panel_loop, lane = put_lanes(nest, along, lanes, notes)
    columns.append(panel_loop)

    # Few blocks make too few tasks, so the panels are dealt into chunks that each go through all blocks.
    chunks: list[Var] = []
    if shares_out and typical(product(var.extent for var in (*roles.batch, blocks))) < ENOUGH_BLOCKS:
        widest = max(columns, key=lambda var: typical(var.extent))
        counts = (count for count in (MAX_CHUNKS, 4, 2) if typical(widest.extent) >= count)
        if count := next((n for n in counts if panels * lanes >= n * LEAST_CHUNK_COLUMNS or n == 2), None):
            nest, chunk, columns[columns.index(widest)] = schedule.split(
                nest, widest, -(-typical(widest.extent) // count)
            )
            chunks.append(chunk)
    nest = schedule.reorder(nest, [*roles.batch, *chunks, blocks, *columns, row_tiles, *reduced, row_lane, lane])
    nest = in_levels(schedule.mark(nest, row_lane, LoopKind.UNROLLED), MAX_STEPS, notes)
    notes.append((f"{rows} x {lanes} accumulators", f"{target.registers} registers hold them and the operands"))
    notes.append((f"blocks of {tiles * rows} rows", f"each row has {depth} elements"))

    copies, end = [], len(nest.loops)
    if copies_block:
        order = (row_tiles, *nest.reduced, row_lane) if is_far else (row_tiles, row_lane, *nest.reduced)
        copies.append(Copy(1 - panel_side, nest.vars.index(blocks) + 1, end, order))
    if copies_panel:
        copies.append(Copy(panel_side, nest.vars.index(row_tiles), end))
    for copy in copies:
        unit = "panel" if copy.operand == panel_side else "block"
        notes.append((f"operand {copy.operand} packed a {unit} at a time", "it is scattered, padded or computed"))
    return nest, copies


def copies_of_scattered_operands(nest: Nest, notes: Notes) -> list[Copy]:
    """For a scheduled contraction without panels, such as a depthwise convolution, whose filter is used many times."""
    copies = []
    for operand, root in enumerate(nest.contraction.args if nest.contraction else ()):
        used, lanes = dependencies(nest.body)[root], nest.vars[-1]
        idle = [at for at, loop in enumerate(nest.loops) if not (loop.reduces or loop.var in used)]
        depths = (
            at for at in reversed(idle) if product(nest.vars[k].extent for k in idle if k >= at) >= LEAST_ROW_USES
        )
        is_scattered = any(1 < distance(load.index, lanes) < math.inf for load in nest.loads_under([root]))
        if is_scattered and (depth := next(depths, 0)):
            size = product(var.extent for var in nest.vars[depth:] if var in used)
            if size * nest.body[root].dtype.computed.size <= BLOCK_BYTES:
                copies.append(Copy(operand, depth, len(nest.loops)))
                notes.append((f"operand {operand} packed", "it is scattered, and used many times"))
    return copies


def _plain_load(nest: Nest, operand: int) -> Load | None:
    """The operand, if it is one load that needs neither a mask nor a conversion."""
    assert nest.contraction is not None
    (inner,) = arguments(nest.body[nest.contraction.args[operand]])
    load = nest.body[inner]
    return load if isinstance(load, Load) and load.guard == ALWAYS and load.dtype is load.dtype.computed else None


def _tiles_in_block(height: int, rows: int, row_bytes: int, copies_panel: bool, copies_block: bool) -> int:
    most = max(BLOCK_BYTES // row_bytes, LEAST_BLOCK_ROWS * (2 if copies_panel else 1))
    blocks = 1 if height <= WHOLE_UP_TO_ROWS and not copies_block else covering(-(-height // min(most, 256)))
    return -(-height // (blocks * rows))
