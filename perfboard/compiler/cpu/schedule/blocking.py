"""Chooses the block sizes of a matmul or convolution on a CPU, which BLIS calls mr, kc, mc and nc.

A tile is the mr rows of results that are kept in registers, and a block is mc rows of the left matrix. A panel is a
strip of the right matrix that is as wide as a tile, and a chunk is nc columns of panels. A slab is kc steps of the sum.
`contractions.py` shows the loops over them.
"""

from collections.abc import Sequence

from perfboard.compiler.cpu.schedule.pointwise import Notes
from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.sizes import ceil_div, product, round_up, static, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.nest import Nest
from perfboard.compiler.targets import CpuTarget
from perfboard.results.programs.decisions import DecisionKind

SLAB_STEPS = 384  # kc; large enough that adding up the slabs' partial sums costs almost nothing
WHOLE_UP_TO_STEPS = 640  # a sum this short is one slab
STREAMS = 8  # rows of a matrix that are read side by side, which is about what the hardware's prefetchers follow
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 64, 256  # the bounds of mc
BLOCK_SHARE = 0.4  # a block may fill this fraction of the second-level cache
PARTIAL_SUM_BYTES = 1 << 20  # the most that a chunk's partial sums may take, which bounds nc
IN_FLIGHT = 9  # the independent multiply-adds that it takes to hide their latency
MIN_TASKS, MANY_TASKS = 4, 24  # the least even number, and odd number, of tasks that threads share evenly enough
MIN_SHARED_TILES = 3  # a block that shrinks to give more parallel tasks keeps at least this many tiles


def split_into_slabs(nest: Nest, order: Sequence[Var], streams: bool, notes: Notes) -> tuple[Nest, list[Var]]:
    """Splits a long sum into slabs of kc steps. Returns the nest, and the loops that go from slab to slab.

    `order` has the reducing loops, the one with the largest stride first. If the matrix `streams`, a slab is only a few
    of its rows.
    """
    steps, whole = (STREAMS, 2 * STREAMS) if streams else (SLAB_STEPS, WHOLE_UP_TO_STEPS)
    slabs: list[Var] = []
    inner_steps = product(var.extent for var in order)
    if not isinstance(inner_steps, int) or inner_steps <= whole:
        return nest, slabs
    for var in order:
        inner_steps //= static(var.extent)
        size = _even_part(static(var.extent), steps // inner_steps)  # 0 if the inner loops alone exceed a slab
        if size > 1:
            nest, var, _ = schedule.split(nest, var, size)
        slabs.append(var)
        if size:
            break
    reason = "the matrix is read once, in long runs" if streams else "the whole would not stay in the cache"
    notes.append(DecisionKind.SUM_SLABS.choice(reason, steps=size * inner_steps))
    return nest, slabs


def _even_part(extent: int, most: int) -> int:
    """Returns a tile size of about `most` that cuts `extent` into nearly equal pieces.

    It prefers a size that divides the extent. If `most` is at least 32, the size is a multiple of 16, so as to hold
    whole vectors.
    """
    if most <= 1:
        return most
    multiple = 16 if most >= 32 else 1
    sizes = range(most // multiple * multiple, most // 2, -multiple)
    even = round_up(ceil_div(extent, ceil_div(extent, most)), multiple)
    return next((size for size in sizes if extent % size == 0), even)


def rows_in_tile(height: int, most: int, vectors: int) -> int:
    """Returns mr, the rows of the register tile, for a matrix of this height and a tile that is `vectors` wide.

    A partial tile costs as much as a whole one, and a small tile waits for the latency of its own sums.
    """

    def cost(rows: int) -> float:
        return ceil_div(height, rows) * (max(rows * vectors, IN_FLIGHT) + vectors / 2 + rows / 4 + 1)

    return min(range(1, most + 1), key=cost)


def tiles_in_block(height: int, rows: int, row_bytes: int, tasks: int | None, target: CpuTarget) -> int:
    """Returns mc / mr, the number of tiles in a block of rows.

    The block is read once for each panel, so it should stay in the second-level cache. Each panel is fetched once for
    each block, so blocks should be few. Each block makes `tasks` tasks for the threads, unless that is None.
    """
    most = min(MAX_BLOCK_ROWS, max(int(BLOCK_SHARE * target.cache_bytes) // row_bytes, MIN_BLOCK_ROWS))
    blocks = 1 if height <= min(MAX_BLOCK_ROWS, 2 * most) else ceil_div(height, most)
    while tasks and height // (blocks + 1) >= MIN_SHARED_TILES * rows and not _divides_well(blocks * tasks):
        blocks += 1
    return ceil_div(height, blocks * rows)


def _divides_well(tasks: int) -> bool:
    return tasks >= (MANY_TASKS if tasks % 2 else MIN_TASKS)


def split_into_chunks(nest: Nest, columns: list[Var], panel_bytes: int) -> tuple[Nest, list[Var], list[Var]]:
    """Splits the loops over panels into chunks of nc columns, whose partial sums are kept from slab to slab.

    Returns the nest, the loops over the chunks, and the loops over one chunk's panels.
    """
    most = max(1, PARTIAL_SUM_BYTES // panel_bytes)
    for at, var in reversed(list(enumerate(columns))):
        if not var.extent <= most:
            count = ceil_div(typical_value(var.extent), most)
            nest, outer, inner = schedule.split(nest, var, ceil_div(typical_value(var.extent), count))
            return nest, [*columns[:at], outer], [inner, *columns[at + 1 :]]
        most //= typical_value(var.extent)
    return nest, [], columns
