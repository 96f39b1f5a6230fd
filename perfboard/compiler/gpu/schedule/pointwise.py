"""Chooses the block for a loop nest without reductions: the elements that one Triton program computes.

To use the full memory bandwidth, each multiprocessor needs some tens of kilobytes of loads in flight, in contiguous
runs of a few cache lines. So a large nest's blocks are sized in bytes. A small nest's blocks are sized so that there
are enough of them to spread over the GPU.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfboard.compiler.gpu.schedule.blocks import LARGE_NEST, BlockDim, Tuning, extent_of
from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import known_divisor, previous_power_of_two, typical_value
from perfboard.compiler.kernel.body import Lookup, vars_used
from perfboard.compiler.kernel.nest import Nest
from perfboard.compiler.kernel.vector_analysis import Access

# The usual sizes of a block with one dimension, and of a tile, which is a block with several.
BLOCK_ELEMENTS, TILE_ELEMENTS = 1024, 2048
LARGE_BLOCK_BYTES, LARGE_TILE_BYTES = 4096, 16384
THREADS, LARGE_TILE_THREADS = 128, 256
MIN_GATHERED_ROW = 32  # a gather of rows with at least this many elements gets a block dimension for the rows
MIN_EVEN_BLOCK = 256  # a small nest's block may shrink to this size to divide the extent, and so need no mask
LINE_BYTES = 128  # contiguous runs that are shorter than this cache line are joined in one block
JOINED_BYTES = 512  # the most that such runs add up to
SHARING_ROWS = 4  # a block takes this many rows that read the same data
MIN_SHARED_BYTES = 64 << 10  # a smaller operand stays in a multiprocessor's L1 cache anyway
MIN_OVERLAPPING_BLOCKS = 32  # with this many, one block that repeats some work costs little


@dataclass(frozen=True)
class PointwiseBlock:
    """Holds the block of a pointwise nest, its number of threads, and the reason that `explain` gives for it."""

    dims: list[BlockDim]
    threads: int
    reason: str


def choose_pointwise_block(
    nest: Nest, accesses: Sequence[Access], least_threads: int, tuning: Tuning
) -> PointwiseBlock:
    """Returns a block with a dimension for each loop along which some access is vectorized.

    The block has at least `least_threads` threads, and each gets at least one whole vector of each access. `tuning`
    scales the usual numbers of elements and threads.
    """
    if not nest.loops:
        return PointwiseBlock([], least_threads, "a single element")
    axes = {access.axis for access in accesses if access.axis} | {nest.vars[-1]} | _lookup_loop(nest)
    is_large = typical_value(nest.points) >= LARGE_NEST
    moving = [access for access in accesses if access.axis] or accesses
    itemsize = min(4, max(2, *(access.buffer.type.dtype.size for access in moving)))
    large_tile = LARGE_TILE_BYTES // itemsize, LARGE_TILE_THREADS
    fixed: dict[Var, int] = {}  # an outer loop that gets a dimension of its own, with its size
    joins = False
    if len(axes) > 1:
        reason = "a dimension for each lane order"
        wanted, threads = large_tile if is_large and not _lookup_loop(nest) else (TILE_ELEMENTS, THREADS)
    elif is_large and (fixed := _find_joining_loop(nest, accesses)):
        reason, joins = "short runs that lie side by side are read together", True
        wanted, threads = large_tile
    elif is_large and (fixed := _find_sharing_loop(nest, accesses)):
        reason, wanted, threads = "rows that read the same data share a block", TILE_ELEMENTS, THREADS
    else:
        reason, threads = "whole vectors for every thread", THREADS
        wanted = LARGE_BLOCK_BYTES // itemsize if is_large else BLOCK_ELEMENTS

    widest = max(access.factor or 1 for access in accesses)
    least = least_threads * widest
    dims = _grow_dims(nest, accesses, axes, fixed, least, max(least, tuning.elements(wanted)))
    even = math.gcd(dims[0].size, known_divisor(dims[0].extent))
    if len(dims) == 1 and not is_large and even >= max(least, MIN_EVEN_BLOCK):
        dims = [BlockDim(dims[0].vars, even)]
    if joins and all(access.guard == ALWAYS for access in accesses):  # then overlap can replace the tail's mask
        dims = [dataclasses.replace(dim, overlaps=_may_overlap(dim)) for dim in dims]
    vectors = math.prod(dim.size for dim in dims) // widest
    return PointwiseBlock(dims, max(least_threads, min(tuning.threads(threads), vectors)), reason)


def _grow_dims(
    nest: Nest, accesses: Sequence[Access], axes: set[Var], fixed: dict[Var, int], least: int, wanted: int
) -> list[BlockDim]:
    """Groups consecutive loops into the block's dimensions, and gives each a size.

    A dimension ends at each loop in `axes` or `fixed`. Its size starts at its widest vector, or at the size in `fixed`.
    The smallest dimension is then doubled, those in `fixed` last, until the block has `wanted` elements or covers the
    nest. It has `least` elements in any case.
    """
    ends = [depth + 1 for depth, var in enumerate(nest.vars) if var in axes or var in fixed]
    runs = [tuple(nest.vars[start:end]) for start, end in itertools.pairwise([0, *ends])]
    extents = [typical_value(extent_of(run)) for run in runs]
    factors = ([a.factor for a in accesses if a.factor and a.axis in run] for run in runs)
    sizes = [max(found, default=fixed.get(run[-1], 1)) for run, found in zip(runs, factors, strict=True)]
    while math.prod(sizes) < wanted:
        growing = [dim for dim in reversed(range(len(runs))) if sizes[dim] < extents[dim]]
        if not growing and math.prod(sizes) >= least:
            break
        next_to_grow = min(growing, key=lambda dim: (runs[dim][-1] in fixed, sizes[dim]), default=-1)
        sizes[next_to_grow] *= 2
    return [BlockDim(run, size) for run, size in zip(runs, sizes, strict=True)]


def _may_overlap(dim: BlockDim) -> bool:
    return isinstance(dim.extent, int) and dim.has_tail and dim.count >= MIN_OVERLAPPING_BLOCKS


def _far_loops(nest: Nest, least: int) -> list[Var]:
    """Returns the loops whose steps are at least this many points apart, innermost first."""
    inner = (typical_value(extent_of(nest.vars[depth + 1 :])) for depth in range(len(nest.vars)))
    return [var for var, points in zip(nest.vars, inner, strict=True) if points >= least and var.extent != 1][::-1]


def _find_joining_loop(nest: Nest, accesses: Sequence[Access]) -> dict[Var, int]:
    """Finds an outer loop whose next step continues a short contiguous run of an access, as when a matrix is packed.

    Returns `{loop: its steps in one block}`, or an empty dict if there is none.
    """
    lanes = nest.vars[-1]
    for access in accesses:
        run = typical_value(lanes.extent) * access.buffer.type.dtype.size
        has_short_runs = access.index.stride(lanes) == 1 and run < LINE_BYTES
        if has_short_runs and typical_value(access.buffer.bytes) >= MIN_SHARED_BYTES:
            for var in _far_loops(nest, BLOCK_ELEMENTS // 2):
                if access.index.stride(var) == lanes.extent:
                    return {var: previous_power_of_two(min(JOINED_BYTES // run, typical_value(var.extent)))}
    return {}


def _find_sharing_loop(nest: Nest, accesses: Sequence[Access]) -> dict[Var, int]:
    """Finds an outer loop along which a large operand is repeated, or a stencil reads its neighbours.

    Returns `{loop: its steps in one block}`, or an empty dict if there is none. The L2 cache is less than twice as fast
    as memory, so it would be the bottleneck if each row fetched that data for itself.
    """
    loads = [a for a in accesses if a.axis and not a.is_store and typical_value(a.buffer.bytes) >= MIN_SHARED_BYTES]
    gaps = [(a.index, a.index - b.index) for a, b in itertools.permutations(loads, 2) if a.buffer == b.buffer]
    for var in _far_loops(nest, TILE_ELEMENTS // SHARING_ROWS):
        is_repeated = any(var not in load.index.vars for load in loads)
        has_neighbours = any(not gap.terms and gap.const != 0 and gap.const == index.stride(var) for index, gap in gaps)
        if is_repeated or has_neighbours:
            return {var: previous_power_of_two(min(SHARING_ROWS, typical_value(var.extent)))}
    return {}


def _lookup_loop(nest: Nest) -> set[Var]:
    """Returns a set with the loop over the rows, if the nest gathers whole rows. Otherwise the set is empty.

    That loop gets a dimension of its own, so that each index is loaded and checked once.
    """
    used = set[Var]()
    for statement, variables in zip(nest.body, vars_used(nest.body), strict=True):
        if isinstance(statement, Lookup):
            used |= variables
    last = max((depth for depth, var in enumerate(nest.vars) if var in used), default=None)
    if last is None or typical_value(extent_of(nest.vars[last + 1 :])) < MIN_GATHERED_ROW:
        return set()
    return {nest.vars[last]}
