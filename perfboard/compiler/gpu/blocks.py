"""Chooses the block that one Triton program instance computes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfboard.compiler.index.expr import Var
from perfboard.compiler.kernel.nest import Nest
from perfboard.compiler.kernel.vector import Access

MAX_WARPS = 4
BLOCK_ELEMENTS = 1024
TRANSPOSING_BLOCK_ELEMENTS = 2048
LEAST_EVEN_BLOCK = 256  # a block may shrink this far to divide its nest, and so need no mask


@dataclass(frozen=True)
class BlockDim:
    """A run of loops, flattened, that ends on a loop along which some access has its lanes."""

    vars: tuple[Var, ...]
    size: int

    @property
    def extent(self) -> int:
        return math.prod(var.extent for var in self.vars)

    @property
    def count(self) -> int:
        return -(-self.extent // self.size)


def choose_block(nest: Nest, accesses: Sequence[Access], least_threads: int) -> list[BlockDim]:
    """One dimension, unless the nest transposes. Every thread gets at least one whole vector of each access."""
    axes = {access.axis for access in accesses} | set(nest.vars[-1:])
    ends = [depth + 1 for depth, var in enumerate(nest.vars) if var in axes] or [0]
    runs = [tuple(nest.vars[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    extents = [math.prod(var.extent for var in run) for run in runs]
    sizes = [max([a.factor for a in accesses if a.factor and a.axis in run], default=1) for run in runs]
    least = least_threads * widest_factor(accesses)

    wanted = max(least, BLOCK_ELEMENTS if len(runs) == 1 else TRANSPOSING_BLOCK_ELEMENTS)
    while math.prod(sizes) < wanted:
        growing = [dim for dim in reversed(range(len(runs))) if sizes[dim] < extents[dim]]
        if not growing and math.prod(sizes) >= least:
            break
        sizes[min(growing, key=sizes.__getitem__, default=-1)] *= 2
    if len(runs) == 1 and max(least, LEAST_EVEN_BLOCK) <= (even := math.gcd(sizes[0], extents[0])):
        sizes[0] = even
    return [BlockDim(run, size) for run, size in zip(runs, sizes, strict=True)]


def warps_for(block: Sequence[BlockDim], accesses: Sequence[Access], warp_size: int) -> int:
    vectors = math.prod(dim.size for dim in block) // widest_factor(accesses)
    return min(MAX_WARPS, vectors // warp_size)


def widest_factor(accesses: Sequence[Access]) -> int:
    return max(access.factor or 1 for access in accesses)
