"""Chooses the block of results that one Triton program computes in a matmul or convolution written with `tl.dot`.

The depth is the length of the sum, which is K in an M x K by K x N matmul.
"""

from dataclasses import dataclass

from perfboard.compiler.gpu.schedule.blocks import VECTOR_BYTES, Tuning
from perfboard.compiler.index.sizes import ceil_div, next_power_of_two, round_up
from perfboard.compiler.targets import GpuTarget

MIN_DOT_SIZE = 16  # the least size that `tl.dot` accepts in each dimension
ENOUGH_BLOCKS = 128  # about one for each multiprocessor

# Rows and columns, largest first, by the operands' item size.
SHAPES = {2: [(128, 128), (64, 128), (64, 64), (64, 32), (32, 32)], 4: [(128, 64), (64, 64), (64, 32), (32, 32)]}
DEPTH_BYTES = 128  # one step of the sum reads this much of each row of an operand
SHALLOW = 256  # up to this depth, a block has too little arithmetic to hide the latency of its loads and stores
DEEP = 1024  # from this depth on, a target's `large_dot_block` pays
MAX_WASTE = 1.1  # a block's side is halved if that shrinks the padded matrix by more than this factor
MAX_SUMS = 32  # warps are dropped to give each thread a whole vector to load, until a thread has this many results


@dataclass(frozen=True)
class DotBlock:
    """Holds a block of results, the depth of one step of its sum, and Triton's `num_warps` and `num_stages`."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def choose_dot_block(
    batch: int, rows: int, columns: int, depth: int, *, itemsize: int, is_plain: bool, target: GpuTarget, tuning: Tuning
) -> DotBlock:
    """Returns the block for a matmul of these sizes.

    It `is_plain` if the ops that are fused before and after the matmul need almost no registers.
    """

    def fit(size: int, extent: int) -> int:
        """Fits a side of the block to its extent, and halves it once more if that saves much padding."""
        size = min(size, next_power_of_two(extent))
        is_wasteful = size >= 64 and round_up(extent, size) > MAX_WASTE * round_up(extent, size // 2)
        return max(MIN_DOT_SIZE, size // 2 if is_wasteful else size)

    def count(shape: tuple[int, int]) -> int:
        return batch * ceil_div(rows, shape[0]) * ceil_div(columns, shape[1])

    is_huge = itemsize == 2 and is_plain and depth >= DEEP
    uncut = [target.large_dot_block, *SHAPES[itemsize]] if is_huge and target.large_dot_block else SHAPES[itemsize]
    shapes = [(fit(height, rows), fit(width, columns)) for height, width in uncut]
    first = int(depth <= SHALLOW and itemsize == 4)  # so that a multiprocessor has registers for several blocks
    # The largest shape that leaves enough blocks, or else the smallest.
    place = next((k for k in range(first, len(shapes)) if count(shapes[k]) >= ENOUGH_BLOCKS), len(shapes) - 1)
    height, width = shapes[min(max(place - tuning.block_doublings, 0), len(shapes) - 1)]
    warps = min(8, max(2, tuning.threads(8 if height * width * itemsize >= 1 << 15 else 4)))
    # Operands that are loaded an element at a time take a register and an address for each.
    step = fit(DEPTH_BYTES // (itemsize if depth * itemsize % VECTOR_BYTES == 0 else 4), depth)
    vectors = min(height, width) * step * itemsize // VECTOR_BYTES  # in the smaller operand: one for each thread
    warps = min(warps, max(1, vectors // target.warp_size, height * width // (MAX_SUMS * target.warp_size)))
    return DotBlock(height, width, step, warps, target.vendor.dot_stages)
