"""Writes the loads and stores of tensors, each as wide as the analysis allows.

Triton shares a block out among all the threads before it looks for vectors. So an access with too few elements to give
every thread a vector is made in several copies, along a dimension of its own, of which one counts.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.script import Site, Span, Value
from perfboard.compiler.index.expr import Expr
from perfboard.compiler.index.guard import Guard
from perfboard.compiler.kernel.body import Buffer


@dataclass(frozen=True)
class Address:
    frame: Frame
    pointer: Value
    mask: Value | None
    copies: int = 1

    @staticmethod
    def of(frame: Frame, buffer: Buffer, index: Expr, guard: Guard, span: Span, spreads: bool = True) -> Address:
        """The pointer spans at least `span`. With `spreads`, that of a vector spans the whole block."""
        script, named = frame.script, frame.index(index)
        span |= frame.span_of(named.vars)
        if mask := frame.mask(guard, span):
            span |= mask.span
        # What is the same in all lanes is not worth a layout of its own.
        vector = frame.vector(buffer, index, guard) if max(frame.span, default=None) in span else None
        span = frame.span if vector and spreads else span
        pointer = frame.pointer(Value(script.signature.pointers[buffer]), named, span)
        if vector is None:
            return Address(frame, pointer, mask)
        (slot, lanes), shape, text = vector, frame.shape(pointer.span), pointer.text
        counts = [lanes if other == slot else 1 for other in range(frame.rank)]
        if (copies := max(1, script.threads * lanes // math.prod(shape))) > 1:
            text, counts = f"tl.broadcast_to(({text})[None], {[copies, *shape]})", [1, *counts]
        sizes = [count * buffer.type.dtype.size for count in counts]
        hinted = script.let("p#", f"tl.max_contiguous(tl.multiple_of({text}, {sizes}), {counts})", pointer.span)
        return Address(frame, hinted, mask, copies)

    def load(self, site: Site, other: str | None = None, then: str = "") -> Value:
        """`other` is for masked lanes, and `then` is a method to call on the result."""
        script, span = self.frame.script, self.pointer.span
        loaded = call("tl.load", self.pointer, self._copied(self.mask), self.mask and other) + then
        value = script.let("v#", loaded, span, site)
        if self.copies == 1:
            return value
        script.signature.helpers["either__"] = "a"
        return script.let("v#", f"tl.reduce({value}, 0, either__)", span)

    def store(self, value: Value, site: Site) -> None:
        mask = self._copied(self.mask)
        if self.copies > 1:
            first = f"tl.arange(0, {self.copies})[:{', None' * self.frame.rank}] == 0"
            mask = f"{mask} & ({first})" if mask else first
        self.frame.script.line(call("tl.store", self.pointer, self._copied(value), mask), site)

    def _copied(self, value: Value | None) -> str | None:
        if not value:
            return None
        return f"{value.text}[None]" if self.copies > 1 and value.span else value.text


def call(function: str, *arguments: Value | str | None) -> str:
    return f"{function}({', '.join(str(argument) for argument in arguments if argument)})"
