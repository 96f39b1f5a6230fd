"""What fusion makes of a program: its buffers, and its kernels and calls of torch in order."""

from __future__ import annotations

from dataclasses import dataclass

from perfboard.compiler.graph.graph import Graph
from perfboard.compiler.graph.ops import Op
from perfboard.compiler.graph.types import Shape
from perfboard.compiler.index.sizes import Size
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.nest import Kernel


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Size = 0


@dataclass(frozen=True)
class Handover:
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
class Failure:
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
    kernels: tuple[Kernel | Handover, ...]
    packing: tuple[Packing, ...] = ()
    status: Buffer | None = None  # an element for each of `checks`, which a kernel sets if the check fails
    checks: tuple[Failure, ...] = ()

    @property
    def buffers(self) -> list[Buffer]:
        packed = [packing.buffer for packing in self.packing]
        return [*self.inputs, *self.outputs, *self.temporaries, *packed, *([self.status] if self.status else [])]

    @property
    def returned(self) -> set[Buffer]:
        """The buffers that torch allocates."""
        return {buffer for kernel in self.kernels if isinstance(kernel, Handover) for buffer in kernel.written}
