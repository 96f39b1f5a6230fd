"""The dimensions of the block that one Triton program computes, and what every kind of part says about its own."""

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
LARGE_NEST = (
    1 << 21
)  # points that fill a GPU even in the largest blocks, so that throughput counts and latency does not


@dataclass(frozen=True)
class Tuning:
    """How far a kernel departs from the rules, in doublings: to be autotuned, or to fit a GPU's limits."""

    larger: int = 0
    busier: int = 0
    realigns: bool = False  # a misaligned load is put together from two aligned ones

    def elements(self, usual: int) -> int:
        return max(1, int(usual * 2.0**self.larger))

    def threads(self, usual: int) -> int:
        return min(MAX_THREADS, int(usual * 2.0**self.busier))


DEFAULT_TUNING = Tuning()


@dataclass(frozen=True)
class BlockDim:
    """A run of loops, flattened, of which a block covers `size` points.

    If it `overlaps`, the last block ends where the run does, and stores some values of the one before it again.
    """

    vars: tuple[Var, ...]
    size: int
    overlaps: bool = False

    @cached_property
    def extent(self) -> Size:
        return extent_of(self.vars)

    @property
    def count(self) -> Size:
        return ceil_div(self.extent, self.size)

    @property
    def has_tail(self) -> bool:
        """Whether a block may reach past the end."""
        return bool(self.extent % self.size) and not self.overlaps

    @property
    def whole(self) -> Var:
        """The run as one loop."""
        return self.vars[0] if len(self.vars) == 1 else Var("whole run", self.extent)

    def flattened(self, index: Expr) -> Expr | None:
        """The index in terms of `whole`, if it moves along the run as along one loop."""
        if len(self.vars) <= 1:
            return index
        step = index.stride(self.vars[-1])
        inners = (extent_of(self.vars[depth + 1 :]) for depth in range(len(self.vars)))
        if step is None or any(index.stride(v) != step * inner for v, inner in zip(self.vars, inners, strict=True)):
            return None
        return index.substitute(dict.fromkeys(self.vars, Expr())) + Expr.of(self.whole) * step


@dataclass(frozen=True)
class PartGrid:
    """What became of a part: its programs, and its blocks in words."""

    programs: Size
    choice: Choice  # the shape of its blocks, with the reason


def extent_of(variables: Sequence[Var]) -> Size:
    return product(var.extent for var in variables)
