"""Defines the plan of a program: its buffers, its dispatches in order, and the place of each temporary in memory.

Fusion makes the plan, and the runtime carries it out. A dispatch is a generated `Kernel` or an `ExternCall`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from perfboard.compiler.graph.graph import Graph
from perfboard.compiler.graph.ops import Op
from perfboard.compiler.graph.types import ALIGNMENT, Shape
from perfboard.compiler.index.sizes import Size, ceil_div, total, typical_value
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.nest import Kernel


@dataclass(frozen=True)
class View:
    """Describes a strided tensor inside a buffer, as it is passed to torch."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0


@dataclass(frozen=True)
class ExternCall:
    """Describes an op that eager torch runs in place of a generated kernel. torch allocates its results."""

    name: str
    op: Op
    operands: tuple[View, ...]
    results: tuple[tuple[int, Buffer], ...]  # the results that are used, each with its position among all of them
    ops: tuple[str, ...]  # the graph node, as `Kernel.ops` names it
    is_library: bool  # torch runs it by choice, and not because the compiler lacks the op

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(view.buffer for view in self.operands))

    @property
    def written(self) -> list[Buffer]:
        return [buffer for _, buffer in self.results]


@dataclass(frozen=True)
class Packing:
    """Describes how to fill a buffer with constant inputs, such as weights, in the layout that a kernel reads fastest.

    `graph` runs only when those inputs change, so it is interpreted by torch and never compiled.
    """

    graph: Graph
    sources: tuple[Buffer, ...]
    buffer: Buffer


class OutOfRangeError(IndexError, RuntimeError):
    """Reports an index that is out of range.

    Eager torch raises one or the other of its base classes, depending on the operator.
    """


@dataclass(frozen=True)
class RuntimeCheck:
    """Holds the error that a call raises if a kernel's check of values fails, as for an index out of range."""

    kind: type[Exception]
    message: str

    def error(self) -> Exception:
        return self.kind(self.message)


@dataclass(frozen=True)
class Plan:
    """Holds a program's buffers, and its dispatches in the order in which they run."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    temporaries: tuple[Buffer, ...]
    kernels: tuple[Kernel | ExternCall, ...]
    packing: tuple[Packing, ...] = ()
    status: Buffer | None = None  # an element for each of `checks`, which a kernel sets if the check fails
    checks: tuple[RuntimeCheck, ...] = ()
    contents: Mapping[str, str] = field(default_factory=dict)  # the name of the value in each buffer, by its name

    @property
    def buffers(self) -> list[Buffer]:
        packed = [packing.buffer for packing in self.packing]
        return [*self.inputs, *self.outputs, *self.temporaries, *packed, *([self.status] if self.status else [])]

    @property
    def returned(self) -> set[Buffer]:
        """Returns the buffers that torch allocates, as the results of extern calls."""
        return {buffer for kernel in self.kernels if isinstance(kernel, ExternCall) for buffer in kernel.written}


@dataclass(frozen=True)
class Arena:
    """Describes one block of memory that holds a call's temporaries, except those that torch allocates."""

    offsets: Mapping[Buffer, Size]
    bytes: Size


def lifetimes(plan: Plan) -> dict[Buffer, tuple[int, int]]:
    """Returns, for each temporary, the numbers of the first and the last dispatch that use it."""
    spans: dict[Buffer, tuple[int, int]] = {}
    temporaries = set(plan.temporaries)
    for step, kernel in enumerate(plan.kernels):
        for buffer in *kernel.buffers, *kernel.written:
            if buffer in temporaries:
                first = spans[buffer][0] if buffer in spans else step
                spans[buffer] = first, step
    return spans


def plan_arena(plan: Plan) -> Arena:
    """Places the temporaries so that those whose lifetimes do not overlap share memory.

    This is greedy-by-size allocation over live intervals. It differs from a linear scan in taking the largest buffer
    first, and not the earliest. Each takes the first slot that is large enough and free for its whole lifetime, or else
    a new slot.
    """
    returned = plan.returned
    spans = {buffer: span for buffer, span in lifetimes(plan).items() if buffer not in returned}
    sizes: list[Size] = []  # the slots' sizes, in the order in which they lie in the arena
    busy: list[int] = []  # for each slot, a bit for each dispatch during which it is taken
    offsets: dict[Buffer, Size] = {}
    for buffer in sorted(spans, key=lambda buffer: (-typical_value(buffer.bytes), spans[buffer], buffer.name)):
        size = ceil_div(buffer.bytes, ALIGNMENT) * ALIGNMENT
        first, last = spans[buffer]
        during = (2 << last) - (1 << first)  # the bits from `first` to `last`
        fitting = (k for k, room in enumerate(sizes) if room >= size and not busy[k] & during)
        slot = next(fitting, len(sizes))
        if slot == len(sizes):
            sizes.append(size)
            busy.append(0)
        busy[slot] |= during
        offsets[buffer] = total(sizes[:slot])
    return Arena(offsets, total(sizes))
