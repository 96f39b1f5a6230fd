"""Serves a misaligned load with two aligned ones, of which each thread picks its lanes in registers.

The reads of a fork or a stencil then share their vectors. Only autotuning asks for this.
"""

from collections.abc import Sequence

from perfboard.compiler.gpu.emit.addresses import Address
from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.script import Script, Site, Value
from perfboard.compiler.gpu.schedule.blocks import VECTOR_BYTES
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import NEVER, Guard, within
from perfboard.compiler.index.sizes import constant_part
from perfboard.compiler.kernel.body import Buffer

MAX_SPAN = 1 << 30  # elements, so that an index one vector further on still fits in 32 bits


def realigned(frame: Frame, buffer: Buffer, index: Expr, guard: Guard, site: Site, then: str) -> Value | None:
    """None where it does not apply. Lanes outside the guard get other elements of the tensor, or anything."""
    lanes, span, slot = VECTOR_BYTES // buffer.type.dtype.size, buffer.layout.span(buffer.type.shape), frame.rank - 1
    axis = next((axis for axis in frame.axes if axis.slot == slot and axis.dim.vars), None)
    index = index.substitute(frame.known)
    is_plain = all(isinstance(atom, Var) for atom, _ in index.terms) and not frame.lookups
    # Each aligned vector must lie wholly inside the tensor, or wholly outside it.
    if axis is None or not (is_plain and span < MAX_SPAN) or buffer.layout.offset % lanes or span % lanes:
        return None
    if frame.vector(buffer, index, guard) == (slot, lanes):
        return None
    shift, along = constant_part(index.const) % lanes, axis.dim.vars[-1:]
    starts = [index - shift, index - shift + lanes][: 1 + bool(shift)]
    pieces = [(start, guard.without(along) & within(start, 0, span)) for start in starts]
    if any(
        frame.decided(inside) == NEVER or frame.vector(buffer, at, inside) != (slot, lanes) for at, inside in pieces
    ):
        return None
    first, *second = (Address.of(frame, buffer, *piece, frame.span).load(site, then=then) for piece in pieces)
    if not second:
        return first
    script, shape = frame.script, frame.shape(frame.span)
    groups = [*shape[:-1], shape[-1] // lanes, *[2] * (lanes.bit_length() - 1)]
    both = (script.let("v#", f"tl.reshape({value}, {groups})") for value in (first, *second))
    picked = [lane for value in both for lane in _split(script, value, lanes)][shift : shift + lanes]
    return script.let("v#", f"tl.reshape({_joined(picked)}, {shape})", frame.span)


def _split(script: Script, value: Value, lanes: int) -> list[str]:
    """A value for each lane of a vector. `tl.split` parts the even ones from the odd."""
    if lanes == 1:
        return [value.text]
    even, odd = (_split(script, script.let("v#", f"tl.split({value})[{k}]"), lanes // 2) for k in (0, 1))
    return [lane for pair in zip(even, odd, strict=True) for lane in pair]


def _joined(lanes: Sequence[str]) -> str:
    return lanes[0] if len(lanes) == 1 else f"tl.join({_joined(lanes[::2])}, {_joined(lanes[1::2])})"
