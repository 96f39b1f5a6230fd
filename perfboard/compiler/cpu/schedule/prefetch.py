"""Asks for a contraction's next panel while the tiles work on this one, so that it has arrived when it is needed."""

import dataclasses

from perfboard.compiler.cpu.hints import CACHE, LINE_BYTES
from perfboard.compiler.cpu.schedule.operands import loads_of
from perfboard.compiler.cpu.schedule.traffic import AHEAD_BYTES
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import ceil_div, static
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Load
from perfboard.compiler.kernel.nest import Loop, LoopKind, Nest, Part, Scope, Store

RUN_STEPS = 16


def in_runs(nest: Nest) -> Nest:
    """Splits off the steps of the sum that go by between prefetches: too many at once would stall the multiplying."""
    last = nest.reduced[-1]
    size = next((size for size in range(RUN_STEPS, RUN_STEPS // 2 - 1, -1) if last.extent % size == 0), None)
    return nest if size is None or size == last.extent else schedule.split(nest, last, size)[0]


def next_panel(nest: Nest, side: int, panel: Var, tile: Var) -> Nest | None:
    """A tile's share of what to ask for before each run. None unless operand `side` is read as a plain matrix."""
    (load,), (*steps, _, lane) = loads_of(nest, side), nest.vars[nest.vars.index(tile) + 1 :]
    strides = {var: stride for var in (*steps, lane) if isinstance(stride := load.index.stride(var), int)}
    if not all(strides.get(var, 0) > 0 and isinstance(var.extent, int) for var in (*steps, lane)):
        return None
    step = depth = min(strides[var] for var in steps)
    for var in sorted(steps, key=strides.__getitem__):
        if strides[var] != depth:
            return None
        depth *= static(var.extent)
    (unit, length), (stride, count) = sorted([(step, static(steps[-1].extent)), (strides[lane], static(lane.extent))])
    if unit != 1:
        return None

    # The source is walked in its own order, whatever the order of the sum.
    done = Expr()
    for var in steps[:-1]:
        done = done * var.extent + Expr.of(var)
    per_line = LINE_BYTES // load.dtype.size
    piece, line = Var("piece", ceil_div(count, static(tile.extent))), Var("line", ceil_div(length, per_line))
    address = load.index.substitute({panel: Expr.of(panel) + 1} | dict.fromkeys(strides, Expr()))
    address += done * (step * steps[-1].extent) + (Expr.of(tile) * piece.extent + Expr.of(piece)) * stride
    # A piece that starts inside a line shares that line with the one before it, so its last element is the one to name.
    address += Expr.of(line) * per_line + (min(per_line, length) - 1)
    return Nest((Loop(piece), Loop(line)), (Load(load.buffer, address, ALWAYS),), (Store(CACHE, Expr(), 0),))


def further_on(nest: Nest, side: int) -> Nest:
    """For dot products, which read operand `side` from start to end."""
    (load,) = loads_of(nest, side)
    ahead = Load(load.buffer, load.index + AHEAD_BYTES // load.dtype.size, ALWAYS)
    return Nest((Loop(nest.vars[-1], LoopKind.VECTOR),), (ahead,), (Store(CACHE, Expr(), 0),))


def inserted(part: Part, steps: Var, before: Var, fetching: Nest) -> Part:
    """The nest of a lowered contraction that has the loop `steps` multiplies. `fetching` goes `before` a loop of it."""
    if isinstance(part, Scope):
        return dataclasses.replace(part, parts=tuple(inserted(inner, steps, before, fetching) for inner in part.parts))
    if steps not in part.vars or part.loops[0].free:
        return part
    at = part.vars.index(before)
    return Scope(part.loops[:at], (fetching, part.with_loops(part.loops[at:])))
