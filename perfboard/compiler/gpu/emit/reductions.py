"""Writes the reductions of a loop nest in Triton, for the block of results that one program computes."""

from collections.abc import Mapping

from perfboard.compiler.gpu.emit import functions
from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.script import TritonValue
from perfboard.compiler.gpu.emit.statements import Scratch, StatementWriter
from perfboard.compiler.gpu.schedule.blocks import BlockDim
from perfboard.compiler.graph.reduce_ops import identity_element
from perfboard.compiler.graph.types import DType, DTypeKind
from perfboard.compiler.kernel.body import Buffer, Contract
from perfboard.compiler.kernel.nest import Nest

MAX_STEPS = 256  # a long floating-point sum is cut into chunks of this many steps, to limit its rounding error


class ReductionWriter:
    """Writes a nest's reductions. `dim` holds its reducing loops, which take the block's dimension `slot`.

    `number` is the nest's place in its kernel.
    """

    def __init__(self, nest: Nest, number: int, dim: BlockDim, slot: int, scratch: Mapping[Buffer, Scratch]) -> None:
        self._nest, self._number, self._dim, self._slot, self._scratch = nest, number, dim, slot, scratch

    def totals(self, frame: Frame) -> dict[int, TritonValue]:
        """Writes the reductions, and returns their results by their positions in the nest's body."""
        dim, slot = self._dim, self._slot
        frame = frame.with_domain(self._nest.domain)
        if dim.count == 1:
            inner = frame.with_dim(dim, slot)
            terms = self._write_terms(inner)
            partials = {at: inner.spread(term, inner.span - frame.span) for at, term in terms.items()}
        elif self._is_long_sum:
            partials = self._sum_in_two_levels(frame)
        else:
            partials = self._declare_accumulators(frame)
            with frame.loop_over(dim, slot) as inner:
                self._add(inner, partials, self._write_terms(inner))
        if dim.size == 1:
            return partials
        reductions = self._nest.reductions
        return {
            at: reduce_lanes(frame, reductions[at].function, reductions[at].accumulator_type, partial, slot)
            for at, partial in partials.items()
        }

    @property
    def _is_long_sum(self) -> bool:
        sums = (r.function == "add" and r.dtype.kind is DTypeKind.FLOAT for r in self._nest.reductions.values())
        return any(sums) and not self._dim.count <= 2 * MAX_STEPS

    def _sum_in_two_levels(self, frame: Frame) -> dict[int, TritonValue]:
        """Sums chunks of `MAX_STEPS` blocks, and then the chunks' sums (cascade summation)."""
        script, dim = frame.script, self._dim
        extent, chunk = script.signature.text_of(dim.extent), dim.size * MAX_STEPS
        totals = self._declare_accumulators(frame)
        with script.loop("chunk#", extent, chunk) as first:
            partials = self._declare_accumulators(frame)
            with script.loop("start#", f"tl.minimum({first} + {chunk}, {extent})", dim.size, first) as start:
                inner = frame.with_dim(dim, self._slot, start)
                self._add(inner, partials, self._write_terms(inner))
            self._add(frame, totals, partials)
        return totals

    def _declare_accumulators(self, frame: Frame) -> dict[int, TritonValue]:
        """Writes a new accumulator for each reduction, set to its identity element."""
        span = frame.span | {self._slot} if self._dim.size > 1 else frame.span
        sizes = frame.shape(frame.span) or [1] * frame.rank
        shape = [self._dim.size if slot == self._slot and self._dim.size > 1 else n for slot, n in enumerate(sizes)]
        found = {}
        for at, reduction in self._nest.reductions.items():
            dtype = reduction.accumulator_type
            start = functions.literal(identity_element(reduction.function, dtype), dtype, shape if span else [])
            found[at] = frame.script.variable("acc#", start, span)
        return found

    def _write_terms(self, frame: Frame) -> dict[int, TritonValue]:
        """Returns the terms that each reduction takes from one block of points.

        Idle lanes give the identity element.
        """
        statements, terms = StatementWriter(frame, self._nest, self._number, self._scratch), {}
        lanes = frozenset([self._slot] if self._dim.size > 1 else [])
        for at, reduction in self._nest.reductions.items():
            if isinstance(reduction, Contract):  # one that is too small for `tl.dot`, or of another type
                left, right = statements.values(reduction.args)
                term = frame.script.let("v#", f"{left} * {right}", left.span | right.span)
            else:
                (term,) = statements.values(reduction.args)
            mask = frame.mask(self._nest.domain.touching(self._nest.reduced), lanes)
            terms[at] = statements.identity_outside(mask, term, reduction.function, reduction.accumulator_type)
        return terms

    def _add(self, frame: Frame, accumulators: Mapping[int, TritonValue], terms: Mapping[int, TritonValue]) -> None:
        for at, reduction in self._nest.reductions.items():
            total, dtype = accumulators[at].text, reduction.accumulator_type
            frame.script.line(f"{total} = {functions.combination(reduction.function, total, terms[at].text, dtype)}")


def reduce_lanes(frame: Frame, function: str, dtype: DType, value: TritonValue, slot: int) -> TritonValue:
    """Combines the lanes along one dimension of the block."""
    span = value.span - {slot}
    keep = ", keep_dims=True" if span else ""
    to_scalar = 0 if frame.rank == 1 else None  # None reduces over all dimensions
    axis = slot if span else to_scalar
    if function == "add" and dtype.size >= 4:
        return frame.script.variable("v#", f"tl.sum({value}, {axis}{keep})", span)
    # Triton's own reductions widen small integers, and its minimum and maximum skip NaN.
    helper = f"{function}__{dtype.name}"
    frame.script.signature.helpers[helper] = functions.combination(function, "a", "b", dtype)
    return frame.script.variable("v#", f"tl.reduce({value}, {axis}, {helper}{keep})", span)
