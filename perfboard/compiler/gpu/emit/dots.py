"""Writes a matmul or convolution with `tl.dot`: each Triton program multiplies a block of rows by a block of columns.

The depth is the dimension that is summed over. A convolution is written as a matmul (an implicit GEMM), whose rows,
columns and depth are each several loops flattened into one.
"""

from __future__ import annotations

import contextlib
import math

from perfboard.compiler.gpu.emit import functions
from perfboard.compiler.gpu.emit.frames import Frame
from perfboard.compiler.gpu.emit.script import Script, TritonValue
from perfboard.compiler.gpu.emit.statements import StatementWriter
from perfboard.compiler.gpu.schedule.blocks import BlockDim, PartGrid, Tuning, extent_of
from perfboard.compiler.gpu.schedule.dots import choose_dot_block
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Var
from perfboard.compiler.index.sizes import known_divisor, product, typical_value
from perfboard.compiler.kernel.body import Literal, Load, Operand, Select
from perfboard.compiler.kernel.lanes import LoopRoles, distance, loop_roles
from perfboard.compiler.kernel.nest import Nest
from perfboard.compiler.targets import GpuTarget
from perfboard.results.programs.decisions import DecisionKind

# With less depth, or with both fewer rows and fewer columns, most of a tensor core's block would be padding.
MIN_DEPTH = 8
MIN_SIDE = 16
GROUP = 8  # consecutive programs cover this many rows of blocks: see `_starts`


def suits_dot(nest: Nest) -> bool:
    """Tells whether the nest is a contraction that sums in f32, and is large enough for the matrix units."""
    if (found := loop_roles(nest)) is None or nest.contraction is None:
        return False
    is_large = max(typical_value(extent_of(side)) for side in found.own) >= MIN_SIDE
    return (
        nest.contraction.accumulator_type is DType.f32
        and is_large
        and typical_value(extent_of(nest.reduced)) >= MIN_DEPTH
        and nest.domain.touching(nest.reduced).vars.isdisjoint(found.own[0] + found.own[1])
    )


class DotWriter:
    """Writes a nest for which `suits_dot` holds."""

    def __init__(self, nest: Nest, target: GpuTarget, tuning: Tuning) -> None:
        found, contraction = loop_roles(nest), nest.contraction
        assert found is not None and contraction is not None
        self._at, self._dtype = nest.body.index(contraction), contraction.input_type
        self._nest, self._target, self._args = nest, target, contraction.args
        if _stores_along_first(nest, found):
            found, self._args = LoopRoles(found.batch, found.own[::-1]), self._args[::-1]
        sides = (typical_value(extent_of(run)) for run in (found.batch, *found.own, nest.reduced))
        is_plain = len(nest.reduced) == 1 and len(nest.loads) <= 3 and all(map(self._is_plain, self._args))
        block = choose_dot_block(*sides, itemsize=self._dtype.size, is_plain=is_plain, target=target, tuning=tuning)
        self._batch = BlockDim(tuple(found.batch), 1)
        self._rows = BlockDim(tuple(found.own[0]), block.rows)
        self._columns = BlockDim(tuple(found.own[1]), block.columns)
        self._depth = BlockDim(tuple(nest.reduced), block.depth)
        self.warps, self.stages = block.warps, block.stages

    def write(self, script: Script, number: int, warps: int) -> PartGrid:
        nest, rows, columns, depth = self._nest, self._rows, self._columns, self._depth
        frame = Frame(script, 2)
        batch_start, row_start, column_start = self._starts(frame)
        frame = frame.with_dim(self._batch, 0, batch_start)
        left, right = frame.with_dim(rows, 0, row_start), frame.with_dim(columns, 1, column_start)
        results = left.with_dim(columns, 1, column_start)

        total = script.variable("acc#", f"tl.zeros({results.shape(results.span)}, tl.float32)", results.span)
        steps = script.loop("start#", script.signature.text_of(depth.extent), depth.size)
        with contextlib.nullcontext() if depth.count == 1 else steps as start:
            a = self._write_operand(
                left.with_dim(depth, 1, start).with_domain(nest.domain.without(columns.vars)), number, 0
            )
            b = self._write_operand(
                right.with_dim(depth, 0, start).with_domain(nest.domain.without(rows.vars)), number, 1
            )
            precision = f', "{self._target.vendor.f32_dot_precision}"' if self._dtype is DType.f32 else ""
            script.line(f"{total} = tl.dot({a}, {b}, {total}{precision})")
        results = results.with_domain(nest.domain.without(nest.reduced))
        StatementWriter(results, nest, number, given={self._at: total}, spreads=False).write_stores()

        shape = f"{rows.size} x {columns.size} x {depth.size}"
        programs = product(dim.count for dim in (self._batch, rows, columns))
        return PartGrid(
            programs, DecisionKind.GPU_DOT_BLOCKS.choice("the largest that leave enough programs", shape=shape)
        )

    def _starts(self, frame: Frame) -> list[str | None]:
        """Returns where this program's block begins in the batch, the rows and the columns.

        Programs that run together take a few rows of blocks and not one, so that both operands are found in the L2
        cache. Triton's matmul tutorial calls this grouped ordering.
        """
        rows, columns = self._rows, self._columns
        group = math.gcd(GROUP, known_divisor(rows.count))
        if group == 1 or typical_value(columns.count) <= GROUP:
            return frame.starts([self._batch, rows, columns])
        bands = BlockDim(rows.vars, rows.size * group)
        within = BlockDim((Var("row in band", bands.size),), rows.size)
        batch_start, band_start, column_start, offset = frame.starts([self._batch, bands, columns, within])
        return [batch_start, f"{band_start} + {offset}" if band_start else offset, column_start]

    def _is_plain(self, at: int) -> bool:
        return self._plain_load(at) is not None

    def _write_operand(self, frame: Frame, number: int, side: int) -> TritonValue:
        """Writes an operand's block, with zeros past the end of the depth.

        A plain load is left untouched, so that Triton can pipeline it.
        """
        nest, statements = self._nest, StatementWriter(frame, self._nest, number)
        if (load := self._plain_load(self._args[side])) is not None:
            return statements.load_zero_filled(load, frame.span)
        (value,) = statements.values([self._args[side]])
        mask = frame.mask(nest.domain.touching(nest.reduced), frozenset({1 - side}))
        value = frame.spread(statements.identity_outside(mask, value, "add", DType.f32), frame.span)
        if self._dtype is DType.f32:
            return value
        return TritonValue(f"{value.text}.to({functions.TYPES[self._dtype]})", value.span)

    def _plain_load(self, at: int) -> int | None:
        """Returns the position of an operand's load, if the operand is just that load with zeros where it is masked."""
        body, guards = self._nest.body, set()
        while isinstance(statement := body[at], Operand | Select):
            if isinstance(statement, Select):
                fill = body[statement.args[1]]
                if not (isinstance(fill, Literal) and fill.value == 0):
                    return None
                guards.add(statement.guard)
            at = statement.args[0]
        is_plain = isinstance(statement, Load) and all(guard & statement.guard == statement.guard for guard in guards)
        return at if is_plain and statement.dtype is self._dtype else None


def _stores_along_first(nest: Nest, found: LoopRoles) -> bool:
    """Tells whether the results are adjacent along a loop of the first operand, which must then give the columns."""
    first, second = (min(distance(nest.stores[0].index, var) for var in side) for side in found.own)
    return first < second
