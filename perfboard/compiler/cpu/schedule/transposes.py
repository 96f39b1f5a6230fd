"""Transposes a large operand block by block into a scratch buffer, so that the rest of the nest reads along rows.

Otherwise the nest transposes small tiles in registers. If a tile's rows lie a power of two apart, they all fall into
one set of the cache and evict each other. With scratch, only the transposed operand is read in tiles, and each of its
cache lines is used up at once.
"""

from perfboard.compiler.cpu.schedule.cache_hints import STREAMED_FROM
from perfboard.compiler.cpu.schedule.pointwise import Notes, has_set_conflicts
from perfboard.compiler.graph.types import ALIGNMENT, Layout, TensorType
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.sizes import ceil_div, round_up, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Body, Buffer, Load, Storage
from perfboard.compiler.kernel.nest import Loop, LoopScope, Nest, Store
from perfboard.results.programs.decisions import DecisionKind

BLOCK_ROWS, BLOCK_ROW_BYTES = 256, 512  # long enough both ways for hardware prefetching, yet the block fits in L2
MIN_SIDE = 32  # a block's sides are multiples of this, and a shorter loop is not transposed here
STAGED_FROM = 512 << 10  # a result whose rows conflict in the cache uses scratch from this many bytes on
MAX_STAGED = 2  # the most operands that are transposed into scratch


def stage_transposes(nest: Nest, notes: Notes) -> LoopScope | None:
    """Returns a scope that transposes through scratch, or None if that does not pay.

    Its nests are left to be scheduled.
    """
    if nest.reductions or len(nest.loops) < 2:
        return None
    along = nest.vars[-1]
    adjacent = [(load, _adjacent_along(load, nest)) for load in nest.loads]
    across = next((var for _, var in adjacent if var not in (None, along)), None)
    if across is None:
        return None
    loads = [load for load, var in adjacent if var == across]
    if len(loads) > MAX_STAGED or min(typical_value(across.extent), typical_value(along.extent)) < MIN_SIDE:
        return None
    result = nest.stores[0]
    has_conflicts = has_set_conflicts(result.index, result.buffer.type.dtype, across)
    if typical_value(result.buffer.bytes) < (STAGED_FROM if has_conflicts else STREAMED_FROM):
        return None

    columns = _even_block(typical_value(along.extent), BLOCK_ROW_BYTES // max(load.dtype.size for load in loads))
    nest, _, row = schedule.split(nest, across, _even_block(typical_value(across.extent), BLOCK_ROWS))
    nest, _, column = schedule.split(nest, along, columns)
    outer = tuple(loop for loop in nest.loops if loop.var not in (row, column))

    body, fills, replaced = Body(), list[Nest](), dict[int, int]()
    for at, load in enumerate(nest.body):
        if isinstance(load, Load) and _adjacent_along(load, nest) == row:
            pitch = columns + ALIGNMENT // load.dtype.size  # a line more, to keep the block's rows out of one set
            type_ = TensorType(load.dtype, (row.extent, pitch))
            block = Buffer(f"block{len(fills)}", type_, Layout((pitch, 1)), Storage.ROW)
            place = block.address([Expr.of(row), Expr.of(column)])
            fills.append(Nest((Loop(row), Loop(column)), (load,), (Store(block, place, 0),), nest.domain))
            replaced[at] = body.load(block, place)
    rest = nest.with_loops([Loop(row), Loop(column)]).with_replaced(body, replaced)
    reason = f"{loads[0].buffer.name} is transposed"
    notes.append(DecisionKind.SCRATCH_TRANSPOSE.choice(reason, rows=row.extent, columns=columns))
    return LoopScope(outer, (*fills, rest), tuple(fill.stores[0].buffer for fill in fills))


def _adjacent_along(load: Load, nest: Nest) -> Var | None:
    """Returns the loop along which a load's elements are adjacent.

    Returns None for a gather, or if the load does not move along the innermost loop.
    """
    if not (load.index.vars | load.guard.vars) <= set(nest.vars) or nest.vars[-1] not in load.index.vars:
        return None
    return next((var for var in reversed(nest.vars) if load.index.stride(var) == 1), None)


def _even_block(extent: int, most: int) -> int:
    """Returns a block size near `most` that cuts the extent about evenly, in whole tiles."""
    blocks = max(1, round(extent / most))
    return round_up(ceil_div(extent, blocks), MIN_SIDE)
