"""Writes a nest without reductions: each program computes one block of it."""

from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.script import Script
from perfboard.compiler.gpu.emit.statements import Statements
from perfboard.compiler.gpu.schedule.blocks import Grid, Tuning
from perfboard.compiler.gpu.schedule.pointwise import choose_point_block
from perfboard.compiler.index.sizes import product
from perfboard.compiler.kernel.nest import Nest
from perfboard.compiler.kernel.vector import analyse
from perfboard.compiler.targets import GpuTarget


class Pointwise:
    def __init__(self, nest: Nest, target: GpuTarget, tuning: Tuning) -> None:
        self._nest, self._warp_size, self._tuning = nest, target.warp_size, tuning
        self._accesses = analyse(nest, target.vector_bytes)
        self.warps = choose_point_block(nest, self._accesses, target.warp_size, tuning).threads // target.warp_size

    def write(self, script: Script, number: int, warps: int) -> Grid:
        block = choose_point_block(self._nest, self._accesses, warps * self._warp_size, self._tuning)
        frame = Frame(script, len(block.dims), domain=self._nest.domain)
        for slot, (dim, start) in enumerate(zip(block.dims, frame.starts(block.dims), strict=True)):
            frame = frame.along(dim, slot, start)
        Statements(frame, self._nest, number).write_stores()
        outcome = f"blocks of {' x '.join(str(dim.size) for dim in block.dims) or 1}"
        return Grid(product(dim.count for dim in block.dims), outcome, block.reason)
