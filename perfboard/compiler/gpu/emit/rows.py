"""Writes a reduction, or several loop nests that work on the same rows as those of a softmax do, in Triton.

Each program takes a block of rows through all the nests. The nests pass values to each other through scratch, which is
kept in registers or in global memory. A slot is the number of a dimension of the block: see `frames.py`.
"""

from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.reductions import ReductionWriter
from perfboard.compiler.gpu.emit.scratch import HeldScratch, WorkspaceScratch
from perfboard.compiler.gpu.emit.script import Script, TritonValue
from perfboard.compiler.gpu.emit.statements import Scratch, StatementWriter
from perfboard.compiler.gpu.schedule.blocks import BlockDim, PartGrid, Tuning
from perfboard.compiler.gpu.schedule.rows import RowBlock, choose_row_block
from perfboard.compiler.index.expr import Expr
from perfboard.compiler.index.sizes import product
from perfboard.compiler.kernel.body import Buffer
from perfboard.compiler.kernel.lanes import standalone_nests
from perfboard.compiler.kernel.nest import LoopScope, Nest, Part
from perfboard.compiler.targets import GpuTarget
from perfboard.results.programs.decisions import DecisionKind


class RowsWriter:
    """Writes a part by rows. A nest on its own has a row for each of its results."""

    def __init__(self, part: Part, target: GpuTarget, tuning: Tuning) -> None:
        self._nests, self._warp_size, self._tuning = standalone_nests(part), target.warp_size, tuning
        self._shared = part.vars if isinstance(part, LoopScope) else part.kept
        self._scratch = part.scratch if isinstance(part, LoopScope) else ()
        self.warps = choose_row_block(self._shared, self._nests, target.warp_size, tuning).threads // target.warp_size

    def write(self, script: Script, number: int, warps: int) -> PartGrid:
        block = choose_row_block(self._shared, self._nests, warps * self._warp_size, self._tuning)
        # The block has a dimension for the rows and up to two for a nest's own loops. That of the lanes is last.
        width = max(sum(dim.size > 1 for dim in dims) for dims in block.own)
        *crossing, rows = block.rows
        frame = Frame(script, width + sum(dim.size > 1 for dim in block.rows))
        # The rows take slot 0, unless the lanes run along them. The nests' own loops take the slots from `first` on.
        first = int(bool(crossing) or (rows.size > 1 and not block.side_by_side))
        slots = [
            _slots(nest, dims, first, first + width - 1) for nest, dims in zip(self._nests, block.own, strict=True)
        ]
        for dim, start in zip(block.rows, frame.starts(block.rows), strict=True):
            frame = frame.with_dim(dim, frame.rank - 1 if block.side_by_side and dim is rows else 0, start)

        scratch = {buffer: self._place_scratch(buffer, frame, block, slots) for buffer in self._scratch}
        for at, (nest, (kept, reduced)) in enumerate(zip(self._nests, block.own, strict=True)):
            with frame.loop_over(kept, slots[at][0]) as results:
                totals = ReductionWriter(nest, number + at, reduced, slots[at][1], scratch).totals(results)
                results = results.with_domain(nest.domain.without(nest.reduced))
                StatementWriter(results, nest, number + at, scratch, totals).write_stores()

        shape = f"{' x '.join(str(dim.size) for dim in block.rows)} x {block.columns}"
        reason = "whole rows fit in registers" if block.is_held else "each program loops over its rows"
        programs = product(dim.count for dim in block.rows)
        if block.side_by_side:
            reason += ", which lie side by side"
        return PartGrid(programs, DecisionKind.GPU_BLOCKS.choice(reason, shape=shape))

    def _place_scratch(self, buffer: Buffer, frame: Frame, block: RowBlock, slots: list[tuple[int, int]]) -> Scratch:
        """Returns where to keep scratch: in registers if each element is loaded in the lane that stored it, else in
        memory.
        """
        lanes = set()  # for each access, the slot and size of the dimension that it fills, or None
        for nest, dims, own in zip(self._nests, block.own, slots, strict=True):
            stored = [store.index for store in nest.stores if store.buffer == buffer]
            if stored and not dims[0].vars:
                return HeldScratch()
            for index in stored + [load.index for load in nest.loads if load.buffer == buffer]:
                matches = ((slot, dim.size) for dim, slot in zip(dims, own, strict=True) if _fills(dim, index))
                lanes.add(next(matches, None) if not stored or dims[0].count == 1 else None)
        if len(lanes) == 1 and None not in lanes:
            return HeldScratch()
        row = next((TritonValue(a.counter.name, frame.span) for a in frame.axes), TritonValue("pid"))
        return WorkspaceScratch.declare(frame.script, buffer.type.dtype, buffer.type.numel, row, block.rows[0].extent)


def _slots(nest: Nest, dims: tuple[BlockDim, BlockDim], first: int, last: int) -> tuple[int, int]:
    """Returns the slots of a nest's kept and reduced loops. The run that holds the lanes gets the last."""
    kept, reduced = dims
    if kept.size == 1 or reduced.size == 1:
        return last, last
    return (last, first) if nest.vars[-1] in kept.vars else (first, last)


def _fills(dim: BlockDim, index: Expr) -> bool:
    """Tells whether the index is just the position in a dimension that one block covers."""
    return bool(dim.vars) and dim.count == 1 and dim.flattened(index) == Expr.of(dim.whole)
