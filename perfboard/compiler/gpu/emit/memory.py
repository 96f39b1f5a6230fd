"""Writes the loads and stores of tensors in Triton, each with vectors as wide as vector analysis allows.

Triton divides a block's elements among all the threads before it looks for vectors, so a small access would get none.
An access with too few elements to give every thread a vector is therefore repeated along an extra dimension. A load
then keeps any one of the copies, and a store masks all but the first.

A value's span is the set of the block's dimensions along which it varies: see `frames.py`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.script import Script, Site, Span, TritonValue
from perfboard.compiler.gpu.schedule.blocks import VECTOR_BYTES
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import NEVER, Guard, within
from perfboard.compiler.index.sizes import constant_part
from perfboard.compiler.kernel.body import Buffer

MAX_SPAN = 1 << 30  # elements, so that an index one vector further on still fits in 32 bits


@dataclass(frozen=True)
class BlockAddress:
    """Holds the pointers and the mask of one access, for a whole block.

    There are `copies` of it along an extra dimension.
    """

    frame: Frame
    pointer: TritonValue
    mask: TritonValue | None
    copies: int = 1

    @staticmethod
    def of(frame: Frame, buffer: Buffer, index: Expr, guard: Guard, span: Span, spreads: bool = True) -> BlockAddress:
        """Writes the address of an access, with hints of its vector factor.

        The pointer spans at least `span`. With `spreads`, that of a vector access spans the whole block.
        """
        script, named = frame.script, frame.index(index)
        span |= frame.span_of(named.vars)
        if mask := frame.mask(guard, span):
            span |= mask.span
        # An access that does not vary along the block's last dimension is not worth vectorizing.
        vector = frame.vector(buffer, index, guard) if max(frame.span, default=None) in span else None
        span = frame.span if vector and spreads else span
        pointer = frame.pointer(TritonValue(script.signature.pointers[buffer]), named, span)
        if vector is None:
            return BlockAddress(frame, pointer, mask)
        slot, lanes = vector
        shape, text = frame.shape(pointer.span), pointer.text
        counts = [lanes if other == slot else 1 for other in range(frame.rank)]
        if (copies := max(1, script.threads * lanes // math.prod(shape))) > 1:
            text, counts = f"tl.broadcast_to(({text})[None], {[copies, *shape]})", [1, *counts]
        sizes = [count * buffer.type.dtype.size for count in counts]
        hinted = script.let("p#", f"tl.max_contiguous(tl.multiple_of({text}, {sizes}), {counts})", pointer.span)
        return BlockAddress(frame, hinted, mask, copies)

    def load(self, site: Site, other: str | None = None, then: str = "") -> TritonValue:
        """Writes the load.

        `other` is the value of masked lanes, and `then` is a method call to append to the result.
        """
        script, span = self.frame.script, self.pointer.span
        loaded = call("tl.load", self.pointer, self._with_copy_dim(self.mask), self.mask and other) + then
        value = script.let("v#", loaded, span, site)
        if self.copies == 1:
            return value
        script.signature.helpers["either__"] = "a"  # the copies are equal, so any one will do
        return script.let("v#", f"tl.reduce({value}, 0, either__)", span)

    def store(self, value: TritonValue, site: Site) -> None:
        mask = self._with_copy_dim(self.mask)
        if self.copies > 1:
            first = f"tl.arange(0, {self.copies})[:{', None' * self.frame.rank}] == 0"
            mask = f"{mask} & ({first})" if mask else first
        self.frame.script.line(call("tl.store", self.pointer, self._with_copy_dim(value), mask), site)

    def _with_copy_dim(self, value: TritonValue | None) -> str | None:
        if not value:
            return None
        return f"{value.text}[None]" if self.copies > 1 and value.span else value.text


def call(function: str, *arguments: TritonValue | str | None) -> str:
    """Returns the text of a call, without the arguments that are None."""
    return f"{function}({', '.join(str(argument) for argument in arguments if argument)})"


def load_realigned(
    frame: Frame, buffer: Buffer, index: Expr, guard: Guard, site: Site, then: str
) -> TritonValue | None:
    """Replaces a misaligned load with two aligned ones, from which each thread picks its lanes in registers.

    Shifted reads of one tensor, as in a stencil, then share their vectors. Only autotuning asks for this. Returns None
    where it does not apply. Lanes outside the guard get arbitrary values.
    """
    lanes, slot = VECTOR_BYTES // buffer.type.dtype.size, frame.rank - 1
    span = buffer.layout.span(buffer.type.shape)
    axis = next((axis for axis in frame.axes if axis.slot == slot and axis.dim.vars), None)
    index = index.substitute(frame.known)
    is_plain = all(isinstance(atom, Var) for atom, _ in index.terms) and not frame.lookups
    # Each aligned vector must lie wholly inside the tensor, or wholly outside it.
    if axis is None or not (is_plain and span < MAX_SPAN) or buffer.layout.offset % lanes or span % lanes:
        return None
    if frame.vector(buffer, index, guard) == (slot, lanes):
        return None
    shift, along = constant_part(index.const) % lanes, axis.dim.vars[-1:]
    starts = [index - shift, index - shift + lanes] if shift else [index]
    pieces = [(start, guard.without(along) & within(start, 0, span)) for start in starts]
    if any(
        frame.resolve(inside) == NEVER or frame.vector(buffer, at, inside) != (slot, lanes) for at, inside in pieces
    ):
        return None
    first, *second = (BlockAddress.of(frame, buffer, *piece, frame.span).load(site, then=then) for piece in pieces)
    if not second:
        return first
    script, shape = frame.script, frame.shape(frame.span)
    # Each vector gets dimensions of size 2, which is all that `tl.split` and `tl.join` can take apart and put together.
    groups = [*shape[:-1], shape[-1] // lanes, *[2] * (lanes.bit_length() - 1)]
    both = (script.let("v#", f"tl.reshape({value}, {groups})") for value in (first, *second))
    picked = [lane for value in both for lane in _split(script, value, lanes)][shift : shift + lanes]
    return script.let("v#", f"tl.reshape({_join(picked)}, {shape})", frame.span)


def _split(script: Script, value: TritonValue, lanes: int) -> list[str]:
    """Returns a value for each lane of a vector. `tl.split` separates the even lanes from the odd ones."""
    if lanes == 1:
        return [value.text]
    even, odd = (_split(script, script.let("v#", f"tl.split({value})[{k}]"), lanes // 2) for k in (0, 1))
    return [lane for pair in zip(even, odd, strict=True) for lane in pair]


def _join(lanes: Sequence[str]) -> str:
    return lanes[0] if len(lanes) == 1 else f"tl.join({_join(lanes[::2])}, {_join(lanes[1::2])})"
