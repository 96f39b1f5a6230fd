"""Defines the types that all GPU schedules share: `BlockDim`, `PartGrid` and `Tuning`.

A program, in Triton's sense, is one group of threads. Its block is the tile of points, or loop iterations, that it
computes at once. A part is one of a kernel's independent loop nests or scopes of nests.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.sizes import Size, ceil_div, product
from perfboard.compiler.targets import GpuLimits, GpuTarget
from perfboard.results.programs.decisions import Choice

VECTOR_BYTES = GpuTarget.vector_bytes
ENOUGH_PROGRAMS = 256  # two for each multiprocessor of a large GPU
MAX_THREADS = GpuLimits.threads
# A nest with this many points fills a GPU even in the largest blocks, so throughput matters and latency does not.
LARGE_NEST = 1 << 21


@dataclass(frozen=True)
class Tuning:
    """Says how a kernel differs from its default schedule, for autotuning or to fit a GPU's limits.

    The block's elements and its threads are each doubled this many times, or halved if the number is negative.
    """

    block_doublings: int = 0
    thread_doublings: int = 0
    realigns: bool = False  # a misaligned load is put together from two aligned ones

    def elements(self, usual: int) -> int:
        return max(1, int(usual * 2.0**self.block_doublings))

    def threads(self, usual: int) -> int:
        return min(MAX_THREADS, int(usual * 2.0**self.thread_doublings))


DEFAULT_TUNING = Tuning()


@dataclass(frozen=True)
class BlockDim:
    """Describes one dimension of a block, which covers `size` points of a run: some adjacent loops, flattened into one.

    If it `overlaps`, the last block is moved back to end where the run does. It then needs no mask, but stores some
    values of the block before it again.
    """

    vars: tuple[Var, ...]
    size: int
    overlaps: bool = False

    @cached_property
    def extent(self) -> Size:
        return extent_of(self.vars)

    @property
    def count(self) -> Size:
        """Returns the number of blocks that cover the run."""
        return ceil_div(self.extent, self.size)

    @property
    def has_tail(self) -> bool:
        """Tells whether a block may reach past the end."""
        return bool(self.extent % self.size) and not self.overlaps

    @property
    def whole(self) -> Var:
        """Returns the variable of the run as one loop."""
        return self.vars[0] if len(self.vars) == 1 else Var("whole run", self.extent)

    def flattened(self, index: Expr) -> Expr | None:
        """Returns the index in terms of `whole`, or None if it has no constant stride along the flattened run."""
        if len(self.vars) <= 1:
            return index
        step = index.stride(self.vars[-1])
        inners = (extent_of(self.vars[depth + 1 :]) for depth in range(len(self.vars)))
        if step is None or any(index.stride(v) != step * inner for v, inner in zip(self.vars, inners, strict=True)):
            return None
        return index.substitute(dict.fromkeys(self.vars, Expr())) + Expr.of(self.whole) * step


@dataclass(frozen=True)
class PartGrid:
    """Holds the number of programs that a part takes, and the choice of its blocks for `explain`."""

    programs: Size
    choice: Choice  # the shape of its blocks, with the reason


def extent_of(variables: Sequence[Var]) -> Size:
    return product(var.extent for var in variables)
