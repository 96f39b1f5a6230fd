"""Chooses the blocks of a contraction."""

from dataclasses import dataclass

from perfboard.compiler.index.sizes import covering
from perfboard.compiler.targets import GpuTarget

LEAST = 16  # that `tl.dot` takes in each dimension
ENOUGH_BLOCKS = 128  # about one for each multiprocessor

# Rows and columns, largest first, by the operands' item size.
SHAPES = {2: [(128, 128), (64, 128), (64, 64), (64, 32), (32, 32)], 4: [(128, 64), (64, 64), (64, 32), (32, 32)]}
DEPTH_BYTES = 128


@dataclass(frozen=True)
class DotBlock:
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


def choose_dot_block(batch: int, rows: int, columns: int, depth: int, *, itemsize: int, target: GpuTarget) -> DotBlock:
    def cut(size: int, extent: int) -> int:
        return max(LEAST, min(size, covering(extent)))

    shapes = [(cut(height, rows), cut(width, columns)) for height, width in SHAPES[itemsize]]
    enough = (s for s in shapes if batch * -(-rows // s[0]) * -(-columns // s[1]) >= ENOUGH_BLOCKS)
    height, width = next(enough, shapes[-1])
    warps = 8 if height * width * itemsize >= 1 << 15 else 4
    return DotBlock(height, width, cut(DEPTH_BYTES // itemsize, depth), warps, 3 if target.backend == "cuda" else 2)
