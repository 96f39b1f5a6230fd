"""Writes a nest without reductions: each program computes one block of it."""

import math
from collections.abc import Sequence

from perfboard.compiler.gpu.blocks import BlockDim, Grid, extent_of
from perfboard.compiler.gpu.frames import Frame
from perfboard.compiler.gpu.script import Script
from perfboard.compiler.gpu.statements import Statements
from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.sizes import content, product, typical
from perfboard.compiler.kernel.body import Lookup, dependencies
from perfboard.compiler.kernel.nest import Nest
from perfboard.compiler.kernel.vector import Access, analyse
from perfboard.compiler.targets import GpuTarget

MAX_WARPS = 4
BLOCK_ELEMENTS = 1024
TRANSPOSING_BLOCK_ELEMENTS = 2048
LEAST_GATHERED_ROW = 32
LEAST_EVEN_BLOCK = 256  # a block may shrink this far to divide its nest, and so need no mask


class Pointwise:
    def __init__(self, nest: Nest, target: GpuTarget) -> None:
        self._nest, self._warp_size = nest, target.warp_size
        self._accesses = analyse(nest, target.vector_bytes)
        block = choose_block(nest, self._accesses, target.warp_size)
        vectors = math.prod(dim.size for dim in block) // widest_factor(self._accesses)
        self.warps = max(1, min(MAX_WARPS, vectors // target.warp_size))

    def write(self, script: Script, number: int, warps: int) -> Grid:
        block = choose_block(self._nest, self._accesses, warps * self._warp_size)
        frame = Frame(script, len(block), domain=self._nest.domain)
        for slot, (dim, start) in enumerate(zip(block, frame.starts(block), strict=True)):
            frame = frame.along(dim, slot, start)
        Statements(frame, self._nest, number).write_stores()
        reason = "a dimension for each lane order" if len(block) > 1 else "whole vectors for every thread"
        outcome = f"blocks of {' x '.join(str(dim.size) for dim in block) or 1}"
        return Grid(product(dim.count for dim in block), outcome, reason)


def choose_block(nest: Nest, accesses: Sequence[Access], least_threads: int) -> list[BlockDim]:
    """One dimension, unless the nest transposes. Every thread gets at least one whole vector of each access."""
    if not nest.loops:
        return []
    axes = {access.axis for access in accesses} | {nest.vars[-1]}
    axes |= _lookup_loop(nest)
    ends = [depth + 1 for depth, var in enumerate(nest.vars) if var in axes]
    runs = [tuple(nest.vars[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    extents = [extent_of(run) for run in runs]
    sizes = [max([a.factor for a in accesses if a.factor and a.axis in run], default=1) for run in runs]
    least = least_threads * widest_factor(accesses)

    wanted = max(least, BLOCK_ELEMENTS if len(runs) == 1 else TRANSPOSING_BLOCK_ELEMENTS)
    while math.prod(sizes) < wanted:
        growing = [dim for dim in reversed(range(len(runs))) if sizes[dim] < typical(extents[dim])]
        if not growing and math.prod(sizes) >= least:
            break
        sizes[min(growing, key=sizes.__getitem__, default=-1)] *= 2
    if len(runs) == 1 and max(least, LEAST_EVEN_BLOCK) <= (even := math.gcd(sizes[0], content(extents[0]))):
        sizes[0] = even
    return [BlockDim(run, size) for run, size in zip(runs, sizes, strict=True)]


def _lookup_loop(nest: Nest) -> set[Var]:
    """A gather of whole rows gets a dimension for them, so that each index is loaded and checked once."""
    used = {
        var
        for s, found in zip(nest.body, dependencies(nest.body), strict=True)
        if isinstance(s, Lookup)
        for var in found
    }
    last = max((depth for depth, var in enumerate(nest.vars) if var in used), default=None)
    is_worth = last is not None and typical(extent_of(nest.vars[last + 1 :])) >= LEAST_GATHERED_ROW
    return {nest.vars[last]} if last is not None and is_worth else set()


def widest_factor(accesses: Sequence[Access]) -> int:
    return max(access.factor or 1 for access in accesses)
