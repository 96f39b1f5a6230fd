"""Writes a part that has a user's schedule, step for step.

Its leading parallel loops are the grid, its vector loop is the block, and unrolled loops are written out.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence

from perfboard.compiler.gpu.blocks import BlockDim, Grid, extent_of
from perfboard.compiler.gpu.frames import Frame
from perfboard.compiler.gpu.reductions import Reductions
from perfboard.compiler.gpu.scratch import Registers, Workspace
from perfboard.compiler.gpu.script import Script, Value
from perfboard.compiler.gpu.statements import Scratch, Statements
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import NEVER
from perfboard.compiler.index.sizes import Size, covering, static
from perfboard.compiler.kernel.body import Buffer, Load
from perfboard.compiler.kernel.nest import Loop, LoopKind, Nest, Part, Scope, Store
from perfboard.compiler.targets import GpuTarget

COPY_ELEMENTS = 512
MAX_REGISTERS = 64  # variables for one buffer


class Scheduled:
    def __init__(self, scope: Scope, target: GpuTarget) -> None:
        self._scope, self.warps = scope, 1
        self._programs: Size = 1

    def write(self, script: Script, number: int, warps: int) -> Grid:
        part, frame = self._without_wrappers(), Frame(script, 1)
        parallel = [BlockDim((loop.var,), 1) for loop in part.loops if loop.kind is LoopKind.PARALLEL]
        for dim, start in zip(parallel, frame.starts(parallel), strict=True):
            frame = frame.along(dim, 0, start)
        self._programs = extent_of([dim.whole for dim in parallel])
        self._part(part.with_loops(part.loops[len(parallel) :]), frame, number, {})
        return Grid(self._programs, f"{self._programs} programs", "one for each point of the schedule's parallel loops")

    def _without_wrappers(self) -> Part:
        part: Part = self._scope
        while isinstance(part, Scope) and len(part.parts) == 1 and part == Scope((), part.parts):
            part = part.parts[0]
        return part

    def _part(self, part: Part, frame: Frame, number: int, scratch: Mapping[Buffer, Scratch]) -> None:
        loops = [loop for loop in part.loops if not loop.reduces]
        for inner in self._points(frame, loops):
            if inner.decided(part.domain) == NEVER:
                continue
            if isinstance(part, Scope):
                self._scope_body(part, inner, number, scratch)
                continue
            # What is left of a reduction runs across the lanes of one vector loop.
            lanes = BlockDim(tuple(part.reduced), static(extent_of(part.reduced)))
            totals = Reductions(part, number, lanes, 0, scratch).totals(inner)
            Statements(inner.within(part.domain.without(part.reduced)), part, number, scratch, totals).write_stores()

    def _scope_body(self, scope: Scope, frame: Frame, number: int, scratch: Mapping[Buffer, Scratch]) -> None:
        mask = frame.mask(scope.domain)
        with frame.script.block(f"if {mask}") if mask else contextlib.nullcontext():
            scratch = {**scratch, **{buffer: self._place(buffer, scope, frame.script) for buffer in scope.scratch}}
            for part in scope.parts:
                self._part(part, frame, number, scratch)
                number += len(part.nests)

    def _points(self, frame: Frame, loops: Sequence[Loop]) -> Iterator[Frame]:
        """Opens the loops, and gives a frame for each copy of what is inside them."""
        if not loops:
            yield frame
            return
        loop, rest = loops[0], loops[1:]
        if loop.kind is LoopKind.UNROLLED:
            for value in range(static(loop.var.extent)):
                yield from self._points(frame.fixing(loop.var, value), rest)
            return
        dim = BlockDim((loop.var,), static(loop.var.extent) if loop.kind is LoopKind.VECTOR else 1)
        if all(other.free for other in loops):
            variables = tuple(other.var for other in loops)
            dim, rest = BlockDim(variables, min(COPY_ELEMENTS, covering(extent_of(variables)))), ()
        with frame.over(dim, 0) as inner:
            yield from self._points(inner, rest)

    def _place(self, buffer: Buffer, scope: Scope, script: Script) -> Scratch:
        lanes = set[int | None]()
        for nest in itertools.chain.from_iterable(part.nests for part in scope.parts):
            accesses: list[Load | Store] = [*nest.loads, *nest.stores]
            lanes |= {_register_lanes(access.index, nest) for access in accesses if access.buffer == buffer}
        width = lanes.pop() if len(lanes) == 1 else None
        if width and buffer.type.numel % width == 0 and buffer.type.numel <= MAX_REGISTERS * width:
            return Registers.declared(script, buffer, width)
        return Workspace.declared(script, buffer.type.dtype, buffer.type.numel, Value("pid"), self._programs)


def _register_lanes(index: Expr, nest: Nest) -> int | None:
    """The width of the whole register that the access takes, if it is known when compiling which one that is."""
    unrolled = {loop.var for loop in nest.loops if loop.kind is LoopKind.UNROLLED}
    lane = next((loop.var for loop in nest.loops if loop.kind is LoopKind.VECTOR), Var("lane", 1))
    first, width = index - Expr.of(lane), static(lane.extent)
    is_known = first.vars <= unrolled and not first.symbols and not any(loop.free for loop in nest.loops)
    return width if is_known and not any(number % width for number in first.congruence) else None
