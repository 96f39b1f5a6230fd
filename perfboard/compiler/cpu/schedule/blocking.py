"""How a contraction is cut into pieces that stay in a CPU's caches."""

from collections.abc import Sequence

from perfboard.compiler.cpu.schedule.pointwise import Notes
from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.sizes import ceil_div, product, round_up, static, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.nest import Nest
from perfboard.compiler.targets import CpuTarget
from perfboard.results.programs.decisions import DecisionKind

SLAB_STEPS = 384  # enough for adding up the slabs to cost next to nothing
WHOLE_UP_TO_STEPS = 640
STREAMS = 8  # rows of a matrix that are read side by side, which is about what the hardware's prefetchers follow
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 64, 256
BLOCK_SHARE = 0.4  # of the second-level cache
PARTIAL_SUM_BYTES = 1 << 20
IN_FLIGHT = 9  # multiply-adds that hide each other's latency
MIN_TASKS, MANY_TASKS, MIN_SHARED_TILES = 4, 24, 3


def split_into_slabs(nest: Nest, order: Sequence[Var], streams: bool, notes: Notes) -> tuple[Nest, list[Var]]:
    """Also returns the loops that go from slab to slab. `order` has the reducing loops, the longest step first."""
    steps, whole = (STREAMS, 2 * STREAMS) if streams else (SLAB_STEPS, WHOLE_UP_TO_STEPS)
    slabs, left = list[Var](), product(var.extent for var in order)
    if not isinstance(left, int) or left <= whole:
        return nest, slabs
    for var in order:
        left //= static(var.extent)
        if (size := _even_part(static(var.extent), steps // left)) > 1:
            nest, var, _ = schedule.split(nest, var, size)
        slabs.append(var)
        if size:
            break
    reason = "the matrix is read once, in long runs" if streams else "the whole would not stay in the cache"
    notes.append(DecisionKind.SUM_SLABS.choice(reason, steps=size * left))
    return nest, slabs


def _even_part(extent: int, most: int) -> int:
    """A tile size of about `most` that leaves no small rest. If it can, it leaves none, and holds whole vectors."""
    if most <= 1:
        return most
    multiple = 16 if most >= 32 else 1
    sizes = range(most // multiple * multiple, most // 2, -multiple)
    even = round_up(ceil_div(extent, ceil_div(extent, most)), multiple)
    return next((size for size in sizes if extent % size == 0), even)


def rows_in_tile(height: int, most: int, vectors: int) -> int:
    """A partial tile costs as much as a whole one, and a small one waits for its own sums."""

    def cost(rows: int) -> float:
        return ceil_div(height, rows) * (max(rows * vectors, IN_FLIGHT) + vectors / 2 + rows / 4 + 1)

    return min(range(1, most + 1), key=cost)


def tiles_in_block(height: int, rows: int, row_bytes: int, tasks: int | None, target: CpuTarget) -> int:
    """The block is read once for each panel, and each panel is fetched once for each block.

    Each block makes `tasks` tasks for the threads, unless that is None.
    """
    most = min(MAX_BLOCK_ROWS, max(int(BLOCK_SHARE * target.cache_bytes) // row_bytes, MIN_BLOCK_ROWS))
    blocks = 1 if height <= min(MAX_BLOCK_ROWS, 2 * most) else ceil_div(height, most)
    while tasks and height // (blocks + 1) >= MIN_SHARED_TILES * rows and not _divides_well(blocks * tasks):
        blocks += 1
    return ceil_div(height, blocks * rows)


def _divides_well(tasks: int) -> bool:
    return tasks >= (MANY_TASKS if tasks % 2 else MIN_TASKS)


def split_into_chunks(nest: Nest, columns: list[Var], panel_bytes: int) -> tuple[Nest, list[Var], list[Var]]:
    """Parts the loops over panels into outer ones, and inner ones whose sums are kept from slab to slab."""
    most = max(1, PARTIAL_SUM_BYTES // panel_bytes)
    for at, var in reversed(list(enumerate(columns))):
        if not var.extent <= most:
            count = ceil_div(typical_value(var.extent), most)
            nest, outer, inner = schedule.split(nest, var, ceil_div(typical_value(var.extent), count))
            return nest, [*columns[:at], outer], [inner, *columns[at + 1 :]]
        most //= typical_value(var.extent)
    return nest, [], columns
