"""What fusion makes of a program: its buffers, and its kernels and calls of torch in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from perfboard.compiler.graph.graph import Graph
from perfboard.compiler.graph.ops import Op
from perfboard.compiler.graph.types import ALIGNMENT, Shape
from perfboard.compiler.index.sizes import Size, ceil_div, total, typical_value
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.nest import Kernel


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0


@dataclass(frozen=True)
class ExternCall:
    """A dispatch that torch runs: a library call or a fallback. torch allocates its results."""

    name: str
    op: Op
    operands: tuple[View, ...]
    results: tuple[tuple[int, Buffer], ...]  # by their position among what the op returns
    ops: tuple[str, ...]
    is_library: bool

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(view.buffer for view in self.operands))

    @property
    def written(self) -> list[Buffer]:
        return [buffer for _, buffer in self.results]


@dataclass(frozen=True)
class Packing:
    """Fills a buffer from constant inputs, and runs only when they change: in torch, which spares compiling it."""

    graph: Graph
    sources: tuple[Buffer, ...]
    buffer: Buffer


class OutOfRangeError(IndexError, RuntimeError):
    """An index is out of range. Eager torch raises one or the other of these, depending on the operator."""


@dataclass(frozen=True)
class RuntimeCheck:
    """The error that a call raises if one of the program's checks fails."""

    kind: type[Exception]
    message: str

    def error(self) -> Exception:
        return self.kind(self.message)


@dataclass(frozen=True)
class Plan:
    """A program's buffers, and its dispatches in the order in which they run."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    temporaries: tuple[Buffer, ...]
    kernels: tuple[Kernel | ExternCall, ...]
    packing: tuple[Packing, ...] = ()
    status: Buffer | None = None  # an element for each of `checks`, which a kernel sets if the check fails
    checks: tuple[RuntimeCheck, ...] = ()

    @property
    def buffers(self) -> list[Buffer]:
        packed = [packing.buffer for packing in self.packing]
        return [*self.inputs, *self.outputs, *self.temporaries, *packed, *([self.status] if self.status else [])]

    @property
    def returned(self) -> set[Buffer]:
        """The buffers that torch allocates."""
        return {buffer for kernel in self.kernels if isinstance(kernel, ExternCall) for buffer in kernel.written}


@dataclass(frozen=True)
class Arena:
    """One block for a call's temporaries, except those that torch allocates as its results."""

    offsets: Mapping[Buffer, Size]
    bytes: Size


def lifetimes(plan: Plan) -> dict[Buffer, tuple[int, int]]:
    """For each temporary, the first and the last dispatch that uses it."""
    spans: dict[Buffer, tuple[int, int]] = {}
    temporaries = set(plan.temporaries)
    for step, kernel in enumerate(plan.kernels):
        for buffer in *kernel.buffers, *kernel.written:
            if buffer in temporaries:
                first = spans[buffer][0] if buffer in spans else step
                spans[buffer] = first, step
    return spans


def plan_arena(plan: Plan) -> Arena:
    """Largest first, each temporary takes the first slot that is large enough and free for as long as it lives."""
    returned = plan.returned
    spans = {buffer: span for buffer, span in lifetimes(plan).items() if buffer not in returned}
    sizes: list[Size] = []
    busy: list[int] = []  # for each slot, a bit for each dispatch during which it is taken
    offsets: dict[Buffer, Size] = {}
    for buffer in sorted(spans, key=lambda buffer: (-typical_value(buffer.bytes), spans[buffer], buffer.name)):
        size = ceil_div(buffer.bytes, ALIGNMENT) * ALIGNMENT
        first, last = spans[buffer]
        during = (2 << last) - (1 << first)
        slot = next((k for k, room in enumerate(sizes) if not busy[k] & during and room >= size), len(sizes))
        if slot == len(sizes):
            sizes.append(size)
            busy.append(0)
        busy[slot] |= during
        offsets[buffer] = total(sizes[:slot])
    return Arena(offsets, total(sizes))
