"""Maps loops onto the dimensions of a Triton block, and writes the indices, masks and pointers that follow.

Three terms recur. A run is some adjacent loops, flattened into one. A slot is the number of a dimension of the block.
The span of a value is the set of slots along which it varies; along the others it has size 1, and Triton broadcasts it.

Triton widens an access only as far as its own analysis can see, and that gives up at quotients and remainders. So each
address and mask states what the vector analysis proved, with `multiple_of`, `max_contiguous` and `max_constancy`.

For example, this transposing nest fits one block of 64 x 32, with i0 in slot 0 and i1 in slot 1:

    for i0 < 40:
      for i1 < 30:
        v0 = x[i1 * 40 + i0]

`with_dim` writes the first two lines, and `mask` the third. For the fourth, `pointer` gives the sum, and `vector` finds
that four elements, or 16 bytes, are adjacent along slot 0:

    i0 = tl.arange(0, 64)[:, None]
    i1 = tl.arange(0, 32)[None, :]
    m0 = tl.max_constancy((i0 < 40) & (i1 < 30), [8, 2])
    p0 = tl.max_contiguous(tl.multiple_of(x_ptr + (i1 * 40 + i0), [16, 4]), [4, 1])
    v0 = tl.load(p0, m0)
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from perfboard.compiler.gpu.emit.script import Script, Span, TritonValue
from perfboard.compiler.gpu.schedule.blocks import VECTOR_BYTES, BlockDim
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard
from perfboard.compiler.index.sizes import Size, known_divisor, parenthesize, product
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.vector_analysis import factor_along, uniform_lanes


@dataclass(frozen=True)
class FrameAxis:
    """Describes one run of loops that is open in a frame."""

    dim: BlockDim
    counter: Var  # the script's variable that holds the flattened index
    slot: int | None  # None if the block covers one point of the run, so that the counter is a scalar


@dataclass(frozen=True)
class Frame:
    """Describes the loops that are open at some place of a script. Every tensor there has `rank` dimensions.

    A frame is immutable, but its methods add lines to the script.
    """

    script: Script
    rank: int
    axes: tuple[FrameAxis, ...] = ()
    known: Mapping[Var, Expr] = field(default_factory=dict)  # the value of each unrolled loop
    # For each looked-up variable, its name in the script and the loops on which its value depends.
    lookups: Mapping[Var, tuple[Var, frozenset[Var]]] = field(default_factory=dict)
    domain: Guard = ALWAYS

    def with_dim(self, dim: BlockDim, slot: int, start: str | None = None) -> Frame:
        """Returns the frame with one more run of loops, of which the block covers the points from `start` on."""
        if dim.extent == 1 and dim.size == 1:
            return self
        hint = dim.vars[0].name if len(dim.vars) == 1 else "n#"
        if dim.size == 1:
            assert start is not None
            name = start if start.isidentifier() else self.script.let(hint, start).text
            return dataclasses.replace(self, axes=(*self.axes, FrameAxis(dim, Var(name, dim.extent), None)))
        places = ", ".join(":" if other == slot else "None" for other in range(self.rank))
        lanes = f"tl.arange(0, {dim.size})"
        if self.script.wide:
            lanes += ".to(tl.int64)"
        if self.rank > 1:
            lanes += f"[{places}]"
        name = self.script.let(hint, f"{start} + {lanes}" if start else lanes, frozenset({slot})).text
        return dataclasses.replace(self, axes=(*self.axes, FrameAxis(dim, Var(name, dim.extent), slot)))

    def starts(self, dims: Sequence[BlockDim]) -> list[str | None]:
        """Returns where this program's block begins in each dimension, or None where there is only one block.

        The programs are numbered through the blocks in row-major order.
        """
        found: list[str | None] = []
        for number, dim in enumerate(dims):
            start = "pid"
            if (later := product(other.count for other in dims[number + 1 :])) != 1:
                start += f" // {self._parenthesize(later)}"
            if any(other.count != 1 for other in dims[:number]):
                start += f" % {self._parenthesize(dim.count)}"
            if dim.size > 1:
                start += f" * {dim.size}"
            if dim.overlaps:
                start = f"tl.minimum({start}, {dim.extent - dim.size})"
            found.append(None if dim.count == 1 else start)
        return found

    @contextlib.contextmanager
    def loop_over(self, dim: BlockDim, slot: int) -> Iterator[Frame]:
        """Opens a loop over all of a run, a block at a time, and yields the frame inside it."""
        with contextlib.ExitStack() as stack:
            frame, loop, text_of = self, self.script.loop, self.script.signature.text_of
            if dim.count == 1:
                frame = self.with_dim(dim, slot)
            elif dim.size > 1:
                frame = self.with_dim(dim, slot, stack.enter_context(loop("start#", text_of(dim.extent), dim.size)))
            else:
                for var in dim.vars:
                    counter = stack.enter_context(loop(var.name, text_of(var.extent)))
                    frame = frame.with_dim(BlockDim((var,), 1), slot, counter)
            yield frame

    def with_constant(self, var: Var, value: int) -> Frame:
        """Returns the frame for one iteration of an unrolled loop."""
        return dataclasses.replace(self, known={**self.known, var: Expr.of(value)})

    def with_lookup(self, var: Var, value: TritonValue, loops: frozenset[Var]) -> Frame:
        """Returns the frame with a looked-up variable, whose value depends on these loops."""
        return dataclasses.replace(self, lookups={**self.lookups, var: (Var(value.text, var.extent), loops)})

    def with_domain(self, domain: Guard) -> Frame:
        return dataclasses.replace(self, domain=domain)

    @property
    def span(self) -> Span:
        return frozenset(axis.slot for axis in self.axes if axis.slot is not None)

    def shape(self, span: Span) -> list[int]:
        sizes = {axis.slot: axis.dim.size for axis in self.axes}
        return [sizes[slot] if slot in span else 1 for slot in range(self.rank)] if span else []

    def spread(self, value: TritonValue, span: Span) -> TritonValue:
        """Returns the value, broadcast along those of these dimensions that it lacks."""
        whole = value.span | span
        return value if whole == value.span else TritonValue(f"tl.broadcast_to({value}, {self.shape(whole)})", whole)

    def resolve(self, guard: Guard) -> Guard:
        """Returns the guard with the values of the unrolled loops filled in."""
        return guard.substitute(self.known)

    def index(self, index: Expr) -> Expr:
        """Returns the index in terms of the script's variables.

        Where the index has a constant stride along a run, it uses the run's counter and needs no division.
        """
        index = index.substitute(self.known)
        flat = [axis for axis in self.axes if axis.dim.vars and axis.dim.flattened(index) is not None]
        values = {var: Expr() for axis in flat for var in axis.dim.vars}
        values |= {axis.dim.vars[-1]: Expr.of(axis.counter) for axis in flat}
        return index.substitute(self._names(index.vars - values.keys()) | values)

    def span_of(self, variables: Iterable[Var]) -> Span:
        """Returns the slots along which any of these variables of the script varies."""
        return frozenset[int]().union(*(self.script.spans[var.name] for var in variables))

    def mask(self, guard: Guard, span: Span = frozenset()) -> TritonValue | None:
        """Writes a mask for the guard and for the ends of the dimensions in `span`, or returns None if all lanes are
        valid.

        The guard must not be `NEVER`.
        """
        guard, signature = self.resolve(guard), self.script.signature
        assert guard != NEVER
        names = self._names(guard.vars)
        conditions = [condition.substitute(names) for condition in guard.conditions]
        varies = self.span_of(var for condition in conditions for var in condition.vars)
        ends = [axis for axis in self.axes if axis.slot in span | varies and axis.dim.has_tail]
        tests = [f"{axis.counter} < {signature.text_of(axis.dim.extent)}" for axis in ends]
        tests += Guard(tuple(map(signature.in_parameters, conditions))).comparisons()
        if not tests:
            return None
        varies |= self.span_of(axis.counter for axis in ends)
        text = " & ".join(f"({test})" for test in tests) if len(tests) > 1 else tests[0]
        uniform = {axis.slot: self._uniform_lanes(axis, guard) for axis in self.axes if axis.slot in varies}
        if max(uniform.values(), default=1) > 1:
            text = f"tl.max_constancy({text}, {[uniform.get(slot, 1) for slot in range(self.rank)]})"
        return self.script.let("m#", text, varies)

    def pointer(self, base: TritonValue, index: Expr, span: Span) -> TritonValue:
        """Returns `base + index`, for an index in the script's names.

        The result is broadcast along the slots in `span` too, so that its shape can match a mask or a stored value.
        """
        own = base.span | self.span_of(index.vars)
        printable = self.script.signature.in_parameters(index)
        offsets = [] if index == Expr() else [str(printable)]
        offsets += [f"{axis.counter} * 0" for axis in self.axes if axis.slot in span - own]
        if not offsets:
            return TritonValue(base.text, own | span)
        offset = " + ".join(offsets)
        return TritonValue(f"{base} + ({offset})" if " " in offset else f"{base} + {offset}", own | span)

    def vector(self, buffer: Buffer, index: Expr, guard: Guard) -> tuple[int, int] | None:
        """Returns the slot along which an access is adjacent, and the elements that one instruction takes, or None."""
        index, guard = index.substitute(self.known), self.resolve(guard)
        found = [
            (self._adjacent_lanes(axis, buffer, index, guard), axis.slot) for axis in self.axes if axis.slot is not None
        ]
        lanes, slot = max(found, default=(1, 0))
        return (slot, lanes) if lanes > 1 else None

    def _adjacent_lanes(self, axis: FrameAxis, buffer: Buffer, index: Expr, guard: Guard) -> int:
        hidden = self._loops_behind_lookups(index.vars | guard.vars)
        if index.vars.isdisjoint(axis.dim.vars) or (var := axis.dim.vars[-1]) in hidden:
            return 1
        if (guard.vars | hidden).isdisjoint(axis.dim.vars) and (flat := axis.dim.flattened(index)) is not None:
            var, index = axis.dim.whole, flat
        factor, adjacent, _ = factor_along(var, buffer, index, guard, VECTOR_BYTES)
        return min(factor, axis.dim.size) if adjacent else 1

    def _uniform_lanes(self, axis: FrameAxis, guard: Guard) -> int:
        """Returns the size of the groups of lanes along an axis in which the mask is constant."""
        most, hidden = min(VECTOR_BYTES, axis.dim.size), self._loops_behind_lookups(guard.vars)
        if (guard.vars | hidden).isdisjoint(axis.dim.vars):
            return math.gcd(most, known_divisor(axis.dim.extent))
        return 1 if axis.dim.vars[-1] in hidden else uniform_lanes(guard, axis.dim.vars[-1], most)

    def _loops_behind_lookups(self, variables: frozenset[Var]) -> frozenset[Var]:
        """Returns the loops that these variables depend on through lookups, which load an index from a tensor."""
        return frozenset[Var]().union(*(self.lookups[var][1] for var in variables if var in self.lookups))

    def _names(self, variables: frozenset[Var]) -> dict[Var, Expr]:
        """Maps loop variables to the script's names. Those of a run are computed from its counter with `//` and `%`."""
        names = {var: Expr.of(self.lookups[var][0]) for var in variables if var in self.lookups}
        for axis in self.axes:
            for depth, var in enumerate(axis.dim.vars):
                if var not in variables:
                    continue
                inner = product(other.extent for other in axis.dim.vars[depth + 1 :])
                text = axis.counter.name + (f" // {self._parenthesize(inner)}" if inner != 1 else "")
                text += f" % {self._parenthesize(var.extent)}" if depth else ""
                if not text.isidentifier():
                    text = self.script.let(var.name, text, self.span_of([axis.counter])).text
                names[var] = Expr.of(Var(text, var.extent))
        return names

    def _parenthesize(self, size: Size) -> str:
        return parenthesize(self.script.signature.in_parameters(Expr.of(size)).const)
