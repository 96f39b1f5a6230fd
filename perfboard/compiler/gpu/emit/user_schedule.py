"""Writes the loop nests of an op that a user has scheduled in Triton, exactly as the schedule says.

The leading parallel loops become the grid of programs, and the vector loop becomes the block that a program computes at
once. An unrolled loop just around the vector loop gives the block its rows. Other unrolled loops are written out.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.reductions import ReductionWriter
from perfboard.compiler.gpu.emit.scratch import RegisterScratch, WorkspaceScratch
from perfboard.compiler.gpu.emit.script import Script, TritonValue
from perfboard.compiler.gpu.emit.statements import Scratch, StatementWriter
from perfboard.compiler.gpu.schedule.blocks import VECTOR_BYTES, BlockDim, PartGrid, Tuning, extent_of
from perfboard.compiler.gpu.schedule.pointwise import choose_pointwise_block
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import NEVER
from perfboard.compiler.index.sizes import Size, next_power_of_two, static
from perfboard.compiler.kernel.body import Buffer, Load
from perfboard.compiler.kernel.nest import Loop, LoopKind, LoopScope, Nest, Part, Store
from perfboard.compiler.kernel.vector_analysis import analyse
from perfboard.results.programs.decisions import DecisionKind

ROWS, LANES = 0, 1  # the dimensions of a block
NO_LOOPS = BlockDim((), 1)
COPY_TUNING = Tuning(block_doublings=-2)  # a program is one warp
MAX_REGISTERS = 64  # a scratch buffer that needs more Triton variables than this is kept in memory


class ScheduleWriter:
    """Writes the lowered scope of an op with a user's schedule. Each program is one warp."""

    def __init__(self, scope: LoopScope) -> None:
        self._scope, self.warps = scope, 1
        self._programs: Size = 1

    def write(self, script: Script, number: int, warps: int) -> PartGrid:
        part, frame = self._skip_empty_scopes(), Frame(script, 2)
        parallel = [BlockDim((loop.var,), 1) for loop in part.loops if loop.kind is LoopKind.PARALLEL]
        for dim, start in zip(parallel, frame.starts(parallel), strict=True):
            frame = frame.with_dim(dim, LANES, start)
        self._programs = extent_of([dim.whole for dim in parallel])
        self._write_part(part.with_loops(part.loops[len(parallel) :]), frame, number, {})
        reason = "one for each point of the schedule's parallel loops"
        return PartGrid(self._programs, DecisionKind.GPU_PROGRAMS.choice(reason, programs=self._programs))

    def _skip_empty_scopes(self) -> Part:
        """Returns the outermost part that is more than an empty scope around one other part."""
        part: Part = self._scope
        while isinstance(part, LoopScope) and len(part.parts) == 1 and part == LoopScope((), part.parts):
            part = part.parts[0]
        return part

    def _write_part(self, part: Part, frame: Frame, number: int, scratch: Mapping[Buffer, Scratch]) -> None:
        block = self._block(part, frame.script)
        loops = [loop for loop in part.loops if not loop.reduces and loop.var not in block.vars]
        for inner in self._open_loops(frame, loops, part):
            if inner.resolve(part.domain) == NEVER:
                continue
            if isinstance(part, LoopScope):
                self._write_scope_body(part, inner, number, scratch)
                continue
            # What is left of a reduction runs across the lanes of the vector loop.
            inner = inner.with_dim(block.rows, ROWS)
            reduced_lanes = block.lanes if part.reduced else NO_LOOPS
            if not part.reduced:
                inner = inner.with_dim(block.lanes, LANES)
            totals = ReductionWriter(part, number, reduced_lanes, LANES, scratch).totals(inner)
            results = inner.with_domain(part.domain.without(part.reduced))
            StatementWriter(results, part, number, scratch, totals).write_stores()

    def _write_scope_body(self, scope: LoopScope, frame: Frame, number: int, scratch: Mapping[Buffer, Scratch]) -> None:
        mask = frame.mask(scope.domain)
        with frame.script.block(f"if {mask}") if mask else contextlib.nullcontext():
            scratch = {
                **scratch,
                **{buffer: self._place_scratch(buffer, scope, frame.script) for buffer in scope.scratch},
            }
            for part in scope.parts:
                self._write_part(part, frame, number, scratch)
                number += len(part.nests)

    def _open_loops(self, frame: Frame, loops: Sequence[Loop], part: Part) -> Iterator[Frame]:
        """Opens the loops, and yields a frame for each copy of the code inside them."""
        if not loops:
            yield frame
        elif loops[0].kind is LoopKind.UNROLLED:
            for value in range(static(loops[0].var.extent)):
                yield from self._open_loops(frame.with_constant(loops[0].var, value), loops[1:], part)
        elif isinstance(part, Nest) and all(loop.is_copy for loop in loops):
            yield from self._open_copy_loops(frame, part.with_loops(tuple(loops)))
        else:
            with frame.loop_over(BlockDim((loops[0].var,), 1), LANES) as inner:
                yield from self._open_loops(inner, loops[1:], part)

    def _open_copy_loops(self, frame: Frame, copy: Nest) -> Iterator[Frame]:
        """Opens the loops of a copy to or from scratch, which no step schedules, in the blocks of a pointwise nest."""
        accesses = analyse(copy, VECTOR_BYTES)
        of_tensors = [access for access in accesses if not access.buffer.is_scratch]
        dims = choose_pointwise_block(copy, of_tensors or accesses, frame.script.threads, COPY_TUNING).dims
        with contextlib.ExitStack() as stack:
            frame = dataclasses.replace(frame, rank=len(dims))
            for slot, dim in enumerate(dims):
                frame = stack.enter_context(frame.loop_over(BlockDim(dim.vars, dim.size), slot))
            yield frame

    def _block(self, part: Part, script: Script) -> _VectorBlock:
        """Returns a nest's block.

        It may have more lanes than the vector loop, so that each busy thread has a whole vector.
        """
        vector = next((loop for loop in part.loops if loop.kind is LoopKind.VECTOR), None)
        if vector is None or not isinstance(part, Nest):
            return _VectorBlock(NO_LOOPS, NO_LOOPS)
        rows = NO_LOOPS
        if len(part.loops) > 1 and _are_rows(outer := part.loops[-2], part):
            rows = BlockDim((outer.var,), next_power_of_two(outer.var.extent))
        least = script.threads * self._widest // rows.size if vector.var.extent != 1 else 1
        return _VectorBlock(rows, BlockDim((vector.var,), max(static(vector.var.extent), least)))

    @cached_property
    def _widest(self) -> int:
        """Returns the most elements in one instruction of any vector loop.

        All blocks are sized by it, so that the nests can pass scratch to each other in the same Triton variables.
        """
        nests = (nest for nest in self._scope.nests if any(loop.kind is LoopKind.VECTOR for loop in nest.loops))
        accesses = (access for nest in nests for access in analyse(nest, VECTOR_BYTES))
        return max((a.factor or 1 for a in accesses if a.adjacent and not a.buffer.is_scratch), default=1)

    def _place_scratch(self, buffer: Buffer, scope: LoopScope, script: Script) -> Scratch:
        """Returns where to keep scratch: in variables if every access fills one whole block of the same shape, else in
        memory.
        """
        tiles = set[tuple[int, int, int] | None]()
        for nest, unrolled in _leaves(scope, frozenset()):
            accesses: list[Load | Store] = [*nest.loads, *nest.stores]
            tiles |= {self._block(nest, script).tile(a.index, nest, unrolled) for a in accesses if a.buffer == buffer}
        if len(tiles) == 1 and (tile := tiles.pop()):
            elements, *shape = tile
            if buffer.type.numel % elements == 0 and buffer.type.numel <= MAX_REGISTERS * elements:
                return RegisterScratch.declare(script, buffer, elements, shape)
        return WorkspaceScratch.declare(
            script, buffer.type.dtype, buffer.type.numel, TritonValue("pid"), self._programs
        )


@dataclass(frozen=True)
class _VectorBlock:
    """Holds the two dimensions of a scheduled nest's block."""

    rows: BlockDim
    lanes: BlockDim

    @property
    def vars(self) -> tuple[Var, ...]:
        return self.rows.vars + self.lanes.vars

    def tile(self, index: Expr, nest: Nest, unrolled: frozenset[Var]) -> tuple[int, int, int] | None:
        """Returns (elements, rows, lanes) of the Triton variable that can hold the scratch at this index.

        Returns None unless the access fills one whole variable, and it is known at compile time which.
        """
        first = index - Expr.of(self.rows.whole) * self.lanes.extent - Expr.of(self.lanes.whole)
        elements = static(self.rows.extent * self.lanes.extent)
        is_known = first.vars <= unrolled - set(self.vars) and not first.symbols
        is_whole = is_known and not any(number % elements for number in first.congruence)
        is_copy = any(loop.is_copy for loop in nest.loops)
        return (elements, self.rows.size, self.lanes.size) if is_whole and not is_copy else None


def _leaves(part: Part, unrolled: frozenset[Var]) -> Iterator[tuple[Nest, frozenset[Var]]]:
    """Yields each nest with only its own loops, and the unrolled loops in it and around it."""
    unrolled |= {loop.var for loop in part.loops if loop.kind is LoopKind.UNROLLED}
    if isinstance(part, Nest):
        yield part, unrolled
    else:
        for inner in part.parts:
            yield from _leaves(inner, unrolled)


def _are_rows(loop: Loop, nest: Nest) -> bool:
    """Tells whether an unrolled loop's steps can run at once: each stores and reloads elements of its own."""
    stored = {(store.buffer, store.index) for store in nest.stores}
    written = {buffer for buffer, _ in stored}
    return (
        loop.kind is LoopKind.UNROLLED
        and not loop.reduces
        and all(index.stride(loop.var) for _, index in stored)
        and all((load.buffer, load.index) in stored for load in nest.loads if load.buffer in written)
    )
