"""Decides whether a matmul or convolution on a CPU reads each operand in place, or first copies (packs) it.

One operand is loaded as vectors, from strips of columns called panels. The other is broadcast an element at a time,
from blocks of rows. A tile is the few rows of results that are kept in registers. `contractions.py` shows the loops.
"""

import math
from dataclasses import dataclass

from perfboard.compiler.cpu.schedule.pointwise import Notes
from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import product, typical_value
from perfboard.compiler.kernel.body import Load, arguments, vars_used
from perfboard.compiler.kernel.lanes import distance
from perfboard.compiler.kernel.lower import ScratchCopy
from perfboard.compiler.kernel.nest import Nest
from perfboard.results.programs.decisions import DecisionKind

MIN_USES = 3  # an operand that could be read in place is copied only if the copy is used this often
MIN_ROW_USES = 7  # likewise, for the filter of a contraction without panels
MIN_VECTORS = 16  # in a dot product of fewer vectors, adding up the lanes costs more than vectorizing saves
MIN_ALIASED_USES = 16  # a copy that only avoids conflict misses must be used this often
FAR_BYTES = 1024  # steps this long fall into few cache sets
ALIASED_BYTES = 2048  # and so do rows that lie a multiple of this apart
COLD_BYTES = 64 << 10  # a smaller operand is likely to be in the cache already
MAX_FILTER_BYTES = 192 << 10  # the largest copy of a convolution's filter


@dataclass(frozen=True)
class OperandPlan:
    """Says how a contraction reads its panels, which run along the lanes, and its blocks, which are broadcast."""

    copies_panel: bool
    copies_block: bool
    interleaves_block: bool  # the block's copy interleaves the rows of a tile, as a transposed source does
    streams: bool  # the panels are reused too little to hide cache misses, so the matrix is read in memory order
    prefetches: bool  # the next panel is prefetched while this one is used


def plan_operands(nest: Nest, side: int, row: Var, tiles: int, panels: int, lanes: int) -> OperandPlan:
    """Returns how to read the operands. Operand `side` makes the panels.

    Each panel is used by `tiles` tiles, and each row of the other operand by `panels` panels.
    """
    panel, block = sole_load(nest, side), sole_load(nest, 1 - side)
    along, last, is_reused = nest.kept[-1], nest.reduced[-1], tiles >= MIN_USES

    is_adjacent = panel is not None and distance(panel.index, along) == 1
    is_strided = panel is not None and distance(panel.index, last) > 4 * lanes
    is_cold = panel is not None and not panel.buffer.is_scratch and typical_value(panel.buffer.bytes) > COLD_BYTES
    streams = is_adjacent and is_strided and is_cold and not is_reused
    in_place = streams or (is_adjacent and _is_plain(panel) and not (is_strided and is_reused))

    is_far = block is not None and distance(block.index, last) * block.dtype.size >= FAR_BYTES
    is_aliased = block is not None and distance(block.index, row) * block.dtype.size % ALIASED_BYTES == 0
    min_uses = math.inf  # the number of panels that must use the block for a copy of it to pay
    if not _is_plain(block):
        min_uses = 2
    elif is_far:
        min_uses = MIN_USES
    if is_aliased and is_reused:
        min_uses = min(min_uses, MIN_ALIASED_USES)
    return OperandPlan(
        copies_panel=not in_place,
        copies_block=panels >= min_uses,
        interleaves_block=is_far,
        streams=streams,
        prefetches=is_cold and not streams,
    )


def lie_along_the_sum(nest: Nest, vector_bytes: int) -> bool:
    """Tells whether both operands have long runs of adjacent elements along the innermost reducing loop."""
    last, loads = nest.reduced[-1], [sole_load(nest, operand) for operand in (0, 1)]
    return all(
        load
        and load.index.stride(last) == 1
        and typical_value(last.extent) * load.dtype.size >= MIN_VECTORS * vector_bytes
        for load in loads
    )


def sole_load(nest: Nest, operand: int) -> Load | None:
    """Returns the operand's load if the operand is nothing but one load without a mask, and otherwise None."""
    assert nest.contraction is not None
    (inner,) = arguments(nest.body[nest.contraction.args[operand]])
    load = nest.body[inner]
    return load if isinstance(load, Load) and load.guard == ALWAYS else None


def _is_plain(load: Load | None) -> bool:
    """Tells whether there is such a load, and it needs no conversion from 16 bits."""
    return load is not None and load.dtype is load.dtype.compute_type


def in_memory_order(loops: list[Var], nest: Nest, operand: int) -> list[Var]:
    """Sorts the loops by the operand's strides along them, largest first."""
    loads = nest.operand_loads(operand)
    return sorted(loops, key=lambda var: -distance(loads[0].index, var)) if loads else loops


def copies_of_scattered_operands(nest: Nest, notes: Notes) -> list[ScratchCopy]:
    """Returns the copies for a scheduled contraction without panels, such as a depthwise convolution.

    An operand is copied if its lanes are strided and it is used many times, as a filter is.
    """
    copies = []
    for operand, root in enumerate(nest.contraction.args if nest.contraction else ()):
        used, lanes = vars_used(nest.body)[root], nest.vars[-1]
        # The copy goes outside as few of the loops that reuse the operand as it takes to repay it.
        reusing = [at for at, loop in enumerate(nest.loops) if not (loop.reduces or loop.var in used)]
        uses = {at: product(nest.vars[inner].extent for inner in reusing if inner >= at) for at in reusing}
        depth = max((at for at in reusing if uses[at] >= MIN_ROW_USES), default=0)
        is_scattered = any(1 < distance(load.index, lanes) < math.inf for load in nest.loads_under([root]))
        if is_scattered and depth:
            size = product(var.extent for var in nest.vars[depth:] if var in used)
            if size * nest.body[root].dtype.compute_type.size <= MAX_FILTER_BYTES:
                copies.append(ScratchCopy(operand, depth, len(nest.loops)))
                reason = "it is scattered, and used many times"
                notes.append(DecisionKind.PACKED_OPERAND.choice(reason, operand=operand))
    return copies
