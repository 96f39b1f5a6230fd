"""Chooses the block of a reduction, or of nests that share rows: how many rows, and how much of a row at a time.

The block is what one Triton program computes at once. A row is the elements that are reduced to one result. A row that
fits in registers is loaded once (a persistent reduction, in Inductor's terms), and a longer one is looped over. Rows
lie "side by side" if neighbours in memory belong to different rows, as when the columns of a matrix are summed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from perfboard.compiler.gpu.schedule.blocks import (
    ENOUGH_PROGRAMS,
    LARGE_NEST,
    MAX_THREADS,
    VECTOR_BYTES,
    BlockDim,
    Tuning,
    extent_of,
)
from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.sizes import next_power_of_two, previous_power_of_two, typical_value
from perfboard.compiler.kernel.lanes import main_load
from perfboard.compiler.kernel.nest import Nest
from perfboard.compiler.kernel.vector_analysis import Access, analyse

SHORT_ROWS_ELEMENTS = 1024  # short rows are taken together until a block is this large
MAX_HELD = 1 << 14  # elements that stay in registers from one nest to the next
STEP_ELEMENTS = 4096  # a row that is not held in registers is read this many elements at a time
SIDE_BY_SIDE_BYTES = 256  # a block spans this much of adjacent rows, if that leaves enough programs
MIN_SIDE_BY_SIDE_BYTES = 32  # one sector of memory
MAX_WINDOW = 64  # a thread goes through a row this short by itself, if rows lie side by side
SMALL_WINDOW = 16  # the same limit where there are too few rows to fill the GPU
WINDOW_ROWS = 512  # a block takes up to this many such short rows
THREAD_ELEMENTS = 16  # each thread takes about this many of a block's elements
USUAL_THREADS, MAX_ROW_THREADS = 128, 512
LONG_STEP_ELEMENTS = 8192  # in the place of STEP_ELEMENTS, in a large nest
BUSY_THREAD_ELEMENTS = 32  # in the place of THREAD_ELEMENTS, in a large nest


@dataclass(frozen=True)
class RowBlock:
    """Holds the block of a part that is computed by rows."""

    rows: list[BlockDim]  # one dimension, or two if accesses are contiguous along different row loops
    own: list[tuple[BlockDim, BlockDim]]  # for each nest, its loops that are not reduced and those that are
    side_by_side: bool  # the lanes run along the rows
    threads: int

    @property
    def columns(self) -> int:
        return max(kept.size * reduced.size for kept, reduced in self.own)

    @property
    def is_held(self) -> bool:
        """Tells whether the block covers whole rows, which then stay in registers."""
        return all(dim.count == 1 for dims in self.own for dim in dims)


def choose_row_block(shared: Sequence[Var], nests: Sequence[Nest], least_threads: int, tuning: Tuning) -> RowBlock:
    """Returns the block for nests with these row loops.

    The nests include those loops, and have their lanes' loop last.
    """
    heaviest = max(nests, key=lambda nest: (typical_value(nest.points), bool(nest.reduced)))
    side_by_side = heaviest.vars[-1] in shared if heaviest.loops else False
    rows = tuple(sorted(shared, key=lambda var: var == heaviest.vars[-1]))
    runs = [(tuple(var for var in nest.kept if var not in shared), tuple(nest.reduced)) for nest in nests]
    load = main_load(heaviest)
    itemsize = load.dtype.size if load else 4
    accesses = [a for nest in nests for a in analyse(nest, VECTOR_BYTES) if a.adjacent and not a.buffer.is_scratch]
    widest = max((access.factor or 1 for access in accesses), default=1)
    vector = max(VECTOR_BYTES // itemsize, widest)

    # A block is `size` rows of `columns` elements each. A whole row has `length`, and there are `count` rows.
    length = max(next_power_of_two(extent_of(kept)) * next_power_of_two(extent_of(reduced)) for kept, reduced in runs)
    is_fixed = all(isinstance(extent_of(run), int) for pair in runs for run in pair)
    most = MAX_HELD if len(nests) > 1 and is_fixed else STEP_ELEMENTS
    count = typical_value(extent_of(rows))
    # A program can take this many rows without leaving the GPU idle.
    spare = previous_power_of_two(count // ENOUGH_PROGRAMS)
    is_large = is_fixed and count * length >= LARGE_NEST
    # Few programs must each have more loads in flight. Rows that are read again must be few enough to stay in cache.
    takes_long_steps = is_large and length > most and (len(nests) > 1 or side_by_side)
    step = tuning.elements(LONG_STEP_ELEMENTS if takes_long_steps else STEP_ELEMENTS)
    together = tuning.elements(SHORT_ROWS_ELEMENTS)
    if not side_by_side:
        columns = length if length <= most else min(step, length)
        size = min(max(1, together // columns), spare)
    elif is_fixed and len(nests) == 1 and length <= (MAX_WINDOW if spare >= least_threads else SMALL_WINDOW):
        # Each thread goes through whole rows by itself, as for a pooling window.
        size, columns = min(max(spare, USUAL_THREADS), tuning.elements(WINDOW_ROWS), next_power_of_two(count)), 1
    else:
        least, run = MIN_SIDE_BY_SIDE_BYTES // itemsize, SIDE_BY_SIDE_BYTES // itemsize
        size = min(max(least, min(spare, max(run, together // length))), next_power_of_two(count))
        if length * least <= most:
            size = min(size, most // length)
        columns = length if length * size <= most else min(length, max(1, step // size))
    vector = vector if columns > 1 else widest
    if rows:  # every thread gets a whole vector
        size = max(size, least_threads * vector // columns)

    # The threads follow from the size of the block.
    elements = size * columns
    vectors = elements // vector
    if is_large and not side_by_side and columns == length and spare > 1:
        # Each thread has several loads in flight, and a row within one warp is reduced without a barrier.
        usual = min(MAX_ROW_THREADS, elements // BUSY_THREAD_ELEMENTS)
    elif takes_long_steps and not side_by_side:
        usual = MAX_THREADS
    else:
        usual = max(min(USUAL_THREADS, vectors), min(MAX_ROW_THREADS, elements // THREAD_ELEMENTS))
    threads = max(least_threads, min(tuning.threads(usual), vectors))
    own = [_nest_dims(columns, kept, reduced, nest) for (kept, reduced), nest in zip(runs, nests, strict=True)]
    crossing = [a for a in accesses if side_by_side and len(nests) == 1 and a.axis in rows[:-1]]
    return RowBlock(_row_dims(rows, size, crossing), own, side_by_side, threads)


def _row_dims(rows: tuple[Var, ...], size: int, crossing: Sequence[Access]) -> list[BlockDim]:
    """Returns the dimensions for `size` rows: two if an access has its lanes along another row loop and they fit."""
    if crossing and (axis := crossing[0].axis) and (factor := crossing[0].factor or 1) ** 2 <= size:
        outer, inner = rows[: rows.index(axis) + 1], rows[rows.index(axis) + 1 :]
        lanes = min(size // factor, next_power_of_two(extent_of(inner)))
        return [BlockDim(outer, size // lanes), BlockDim(inner, lanes)]
    return [BlockDim(rows, size)]


def _nest_dims(columns: int, kept: tuple[Var, ...], reduced: tuple[Var, ...], nest: Nest) -> tuple[BlockDim, BlockDim]:
    """Divides a row's `columns` between a nest's kept and reduced loops.

    The group that has the innermost loop takes as many columns as it can use, and the other gets the rest.
    """
    first, second = (kept, reduced) if kept and nest.vars[-1] in kept else (reduced, kept)
    size = min(columns, next_power_of_two(extent_of(first)))
    dims = BlockDim(first, size), BlockDim(second, min(columns // size, next_power_of_two(extent_of(second))))
    return dims if first is kept else dims[::-1]
