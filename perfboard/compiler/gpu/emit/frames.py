"""Maps loops onto the dimensions of a Triton block, and writes the indices, masks and pointers that follow.

Triton widens an access only as far as its own analysis can see, and that gives up at quotients and remainders. So
each address and mask states what the vector analysis proved, with `multiple_of`, `max_contiguous` and `max_constancy`.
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
    """A run of loops with the name of its flattened index. Without a `slot` among the block's dimensions, a scalar."""

    dim: BlockDim
    counter: Var
    slot: int | None


@dataclass(frozen=True)
class Frame:
    """The loops that are open at some place of a script. Every tensor in it has `rank` dimensions."""

    script: Script
    rank: int
    axes: tuple[FrameAxis, ...] = ()
    known: Mapping[Var, Expr] = field(default_factory=dict)  # unrolled loops
    lookups: Mapping[Var, tuple[Var, frozenset[Var]]] = field(default_factory=dict)  # with the loops that move them
    domain: Guard = ALWAYS

    def along(self, dim: BlockDim, slot: int, start: str | None = None) -> Frame:
        """With one more run of loops, of which the block covers those points from `start` on."""
        if dim.extent == 1 and dim.size == 1:
            return self
        wish = dim.vars[0].name if len(dim.vars) == 1 else "n#"
        if dim.size == 1:
            assert start is not None
            name = start if start.isidentifier() else self.script.let(wish, start).text
            return dataclasses.replace(self, axes=(*self.axes, FrameAxis(dim, Var(name, dim.extent), None)))
        places = ", ".join(":" if other == slot else "None" for other in range(self.rank))
        lanes = f"tl.arange(0, {dim.size})"
        if self.script.wide:
            lanes += ".to(tl.int64)"
        if self.rank > 1:
            lanes += f"[{places}]"
        name = self.script.let(wish, f"{start} + {lanes}" if start else lanes, frozenset({slot})).text
        return dataclasses.replace(self, axes=(*self.axes, FrameAxis(dim, Var(name, dim.extent), slot)))

    def starts(self, dims: Sequence[BlockDim]) -> list[str | None]:
        """Where this program's block begins in each dimension, if the programs share them out in order."""
        found: list[str | None] = []
        for number, dim in enumerate(dims):
            start = "pid"
            if (later := product(other.count for other in dims[number + 1 :])) != 1:
                start += f" // {self._bracketed(later)}"
            if any(other.count != 1 for other in dims[:number]):
                start += f" % {self._bracketed(dim.count)}"
            if dim.size > 1:
                start += f" * {dim.size}"
            if dim.overlaps:
                start = f"tl.minimum({start}, {dim.extent - dim.size})"
            found.append(None if dim.count == 1 else start)
        return found

    @contextlib.contextmanager
    def over(self, dim: BlockDim, slot: int) -> Iterator[Frame]:
        """Covers all of a run of loops, a block at a time."""
        with contextlib.ExitStack() as stack:
            frame, loop, spell = self, self.script.loop, self.script.signature.spell
            if dim.count == 1:
                frame = self.along(dim, slot)
            elif dim.size > 1:
                frame = self.along(dim, slot, stack.enter_context(loop("start#", spell(dim.extent), dim.size)))
            else:
                for var in dim.vars:
                    frame = frame.along(
                        BlockDim((var,), 1), slot, stack.enter_context(loop(var.name, spell(var.extent)))
                    )
            yield frame

    def fixing(self, var: Var, value: int) -> Frame:
        return dataclasses.replace(self, known={**self.known, var: Expr.of(value)})

    def looking_up(self, var: Var, value: TritonValue, loops: frozenset[Var]) -> Frame:
        return dataclasses.replace(self, lookups={**self.lookups, var: (Var(value.text, var.extent), loops)})

    def within(self, domain: Guard) -> Frame:
        return dataclasses.replace(self, domain=domain)

    @property
    def span(self) -> Span:
        return frozenset(axis.slot for axis in self.axes if axis.slot is not None)

    def shape(self, span: Span) -> list[int]:
        sizes = {axis.slot: axis.dim.size for axis in self.axes}
        return [sizes[slot] if slot in span else 1 for slot in range(self.rank)] if span else []

    def spread(self, value: TritonValue, span: Span) -> TritonValue:
        """The value, repeated along those of these dimensions that it lacks."""
        whole = value.span | span
        return value if whole == value.span else TritonValue(f"tl.broadcast_to({value}, {self.shape(whole)})", whole)

    def decided(self, guard: Guard) -> Guard:
        return guard.substitute(self.known)

    def index(self, index: Expr) -> Expr:
        """In the script's names. Loops that lie in memory as they lie in their run need no division."""
        index = index.substitute(self.known)
        flat = [axis for axis in self.axes if axis.dim.vars and axis.dim.flattened(index) is not None]
        values = {var: Expr() for axis in flat for var in axis.dim.vars}
        values |= {axis.dim.vars[-1]: Expr.of(axis.counter) for axis in flat}
        return index.substitute(self._names(index.vars - values.keys()) | values)

    def span_of(self, variables: Iterable[Var]) -> Span:
        """For variables in the script's names."""
        return frozenset[int]().union(*(self.script.spans[var.name] for var in variables))

    def mask(self, guard: Guard, span: Span = frozenset()) -> TritonValue | None:
        """The guard, and the ends of the dimensions in `span`. The guard must not be `NEVER`."""
        guard, signature = self.decided(guard), self.script.signature
        assert guard != NEVER
        names = self._names(guard.vars)
        conditions = [condition.substitute(names) for condition in guard.conditions]
        varies = self.span_of(var for condition in conditions for var in condition.vars)
        ends = [axis for axis in self.axes if axis.slot in span | varies and axis.dim.has_tail]
        tests = [f"{axis.counter} < {signature.spell(axis.dim.extent)}" for axis in ends]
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
        """`index` is in the script's names. The pointer also spans `span`, as a mask or a value may need."""
        own = base.span | self.span_of(index.vars)
        spelt = self.script.signature.in_parameters(index)
        offsets = [] if index == Expr() else [str(spelt)]
        offsets += [f"{axis.counter} * 0" for axis in self.axes if axis.slot in span - own]
        offset = " + ".join(offsets)
        return TritonValue(
            f"{base} + {offset if ' ' not in offset else f'({offset})'}" if offset else base.text, own | span
        )

    def vector(self, buffer: Buffer, index: Expr, guard: Guard) -> tuple[int, int] | None:
        """The dimension along which the access is of adjacent elements, and how many one instruction can take."""
        index, guard = index.substitute(self.known), self.decided(guard)
        found = [
            (self._adjacent_lanes(axis, buffer, index, guard), axis.slot) for axis in self.axes if axis.slot is not None
        ]
        lanes, slot = max(found, default=(1, 0))
        return (slot, lanes) if lanes > 1 else None

    def _adjacent_lanes(self, axis: FrameAxis, buffer: Buffer, index: Expr, guard: Guard) -> int:
        hidden = self._behind_lookups(index.vars | guard.vars)
        if index.vars.isdisjoint(axis.dim.vars) or (var := axis.dim.vars[-1]) in hidden:
            return 1
        if (guard.vars | hidden).isdisjoint(axis.dim.vars) and (flat := axis.dim.flattened(index)) is not None:
            var, index = axis.dim.whole, flat
        factor, adjacent, _ = factor_along(var, buffer, index, guard, VECTOR_BYTES)
        return min(factor, axis.dim.size) if adjacent else 1

    def _uniform_lanes(self, axis: FrameAxis, guard: Guard) -> int:
        most, hidden = min(VECTOR_BYTES, axis.dim.size), self._behind_lookups(guard.vars)
        if (guard.vars | hidden).isdisjoint(axis.dim.vars):
            return math.gcd(most, known_divisor(axis.dim.extent))
        return 1 if axis.dim.vars[-1] in hidden else uniform_lanes(guard, axis.dim.vars[-1], most)

    def _behind_lookups(self, variables: frozenset[Var]) -> frozenset[Var]:
        return frozenset[Var]().union(*(self.lookups[var][1] for var in variables if var in self.lookups))

    def _names(self, variables: frozenset[Var]) -> dict[Var, Expr]:
        """Defines those of the loop variables that are digits of a flattened index."""
        names = {var: Expr.of(self.lookups[var][0]) for var in variables if var in self.lookups}
        for axis in self.axes:
            for depth, var in enumerate(axis.dim.vars):
                if var not in variables:
                    continue
                inner = product(other.extent for other in axis.dim.vars[depth + 1 :])
                text = axis.counter.name + (f" // {self._bracketed(inner)}" if inner != 1 else "")
                text += f" % {self._bracketed(var.extent)}" if depth else ""
                name = (
                    text if text.isidentifier() else self.script.let(var.name, text, self.span_of([axis.counter])).text
                )
                names[var] = Expr.of(Var(name, var.extent))
        return names

    def _bracketed(self, size: Size) -> str:
        return parenthesize(self.script.signature.in_parameters(Expr.of(size)).const)
