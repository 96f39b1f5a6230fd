"""Adds software prefetches and non-temporal stores to scheduled loop nests that would otherwise wait for memory.

A nest over large tensors prefetches what it will load a little later, and may stream its result, which means writing it
past the caches. A matmul or convolution prefetches its next panel, a strip of columns of one operand, while it
multiplies the current one. `contractions.py` shows its loops over panels and tiles.
"""

import dataclasses
import math
from collections.abc import Sequence

from perfboard.compiler.cpu.schedule.pointwise import Notes
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.sizes import Size, ceil_div, static, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Buffer, Load, Storage
from perfboard.compiler.kernel.nest import Loop, LoopKind, LoopScope, Nest, Part, Prefetch, Store, map_accesses
from perfboard.compiler.targets import CACHE_LINE_BYTES, CpuTarget
from perfboard.results.programs.decisions import DecisionKind

STREAMED_FROM = 32 << 20  # bytes; such a result would be evicted from the last-level cache before it is read
STREAMED_RUN_BYTES = 256  # the shortest run to stream, since streaming part of a cache line is very slow
PREFETCHED_FROM = 16 << 20  # bytes; a tensor this large is assumed not to be in any cache
AHEAD_BYTES, MAX_AHEAD_BYTES = 2048, 64 << 10  # the usual and the largest distance to prefetch ahead
MAX_PREFETCHES = 4  # in one nest
RUN_STEPS = 16  # a contraction's sum takes at most this many steps between prefetches


def add_streaming_stores(part: Part, target: CpuTarget, notes: Notes) -> Part:
    """Marks large results to be written with non-temporal stores.

    Whole cache lines are then written without first being read, which saves a third of a copy's traffic.
    """
    if target.isa.store_fence is None:
        return part
    stores = [(store, nest) for nest in part.nests for store in nest.stores]
    chosen = {store.buffer for store, _ in stores if store.buffer.bytes >= STREAMED_FROM}
    chosen -= {load.buffer for nest in part.nests for load in nest.loads}
    chosen -= {store.buffer for store, nest in stores if store.buffer.is_scratch or not _fills_lines(store, nest)}
    for name in sorted(buffer.name for buffer in chosen):
        notes.append(DecisionKind.STREAMING_STORES.choice(f"{name} is too large to stay in them"))

    def mark(buffer: Buffer, index: Expr) -> tuple[Buffer, Expr]:
        return dataclasses.replace(buffer, storage=Storage.STREAMED) if buffer in chosen else buffer, index

    return map_accesses(part, mark) if chosen else part


def _fills_lines(store: Store, nest: Nest) -> bool:
    """Tells whether a store writes aligned vectors one after another, for long enough to fill whole cache lines."""
    size, run = store.buffer.type.dtype.size, 1
    for var in (var for var in reversed(nest.vars) if var.extent != 1):
        if store.index.stride(var) != run:
            break
        run *= typical_value(var.extent)
    first = store.index.substitute(dict.fromkeys(nest.vars[-1:], Expr()))
    return run * size >= STREAMED_RUN_BYTES and alignment(first, store.buffer.type.dtype) >= 16


def alignment(index: Expr, dtype: DType) -> int:
    """Returns the alignment in bytes, up to a cache line, that this element of a result is known to have."""
    return math.gcd(CACHE_LINE_BYTES, *(number * dtype.size for number in index.congruence))


def add_prefetches(part: Part, notes: Notes) -> Part:
    """Adds prefetches of large tensors, if the part also writes one.

    If several nests read a tensor, the one with the highest `Nest.cost` prefetches it.

    A part that only reads gains nothing, since the CPU's own prefetcher keeps up with it.
    """
    nests = _innermost(part)
    if not any(_is_large(store.buffer) for nest in nests for store in nest.stores):
        return part
    busiest: dict[Buffer, Nest] = {}
    for nest in sorted(nests, key=lambda nest: nest.cost):
        busiest |= {load.buffer: nest for load in nest.loads if _is_large(load.buffer)}

    def visit(inner: Part, around: tuple[Loop, ...]) -> Part:
        if isinstance(inner, LoopScope):
            return dataclasses.replace(inner, parts=tuple(visit(p, around + inner.loops) for p in inner.parts))
        prefetches, loops = [], around + inner.loops
        loads = _leading_loads([load for load in inner.loads if busiest.get(load.buffer) is inner])
        for load in loads[:MAX_PREFETCHES]:
            # A row that several nests read is in the cache after the first, so a later row is prefetched.
            is_shared = sum(load.buffer in nest.buffers for nest in nests) > 1
            if ahead := _prefetch_distance(load, loops, part.loops if is_shared else loops):
                prefetches.append(Prefetch(load.buffer, load.index + ahead))
                notes.append(DecisionKind.PREFETCH.choice(f"{load.buffer.name} comes from memory"))
        return dataclasses.replace(inner, prefetches=tuple(prefetches))

    return visit(part, ())


def _innermost(part: Part) -> list[Nest]:
    """Returns the part's nests as they stand in it, without the loops around them."""
    return [part] if isinstance(part, Nest) else [nest for inner in part.parts for nest in _innermost(inner)]


def _is_large(buffer: Buffer) -> bool:
    return not buffer.is_scratch and buffer.bytes >= PREFETCHED_FROM


def _leading_loads(loads: Sequence[Load]) -> list[Load]:
    """Drops each load that another load of the same tensor is ahead of by a constant offset.

    The dropped loads find their data in the cache.
    """
    ordered = sorted(loads, key=lambda load: typical_value(load.index.const))
    return list({(load.buffer, load.index.terms): load for load in ordered}.values())


def _prefetch_distance(load: Load, loops: Sequence[Loop], leaders: Sequence[Loop]) -> Size:
    """Returns how many elements ahead of a load to prefetch, or 0 for no prefetch.

    The distance is some steps of the innermost of the `leaders` that is long enough, such that about `AHEAD_BYTES` are
    read meanwhile.
    """
    moving = [loop for loop in loops if loop.var in load.index.vars]
    in_tile = [loop for loop in moving if loop.kind in (LoopKind.UNROLLED, LoopKind.VECTOR)]
    strides = {loop.var: load.index.stride(loop.var) for loop in moving}
    if len(strides) != len(load.index.vars) or None in strides.values():
        return 0
    if not any(strides[loop.var] == 1 and loop.var.extent > 1 for loop in in_tile):
        return 0
    passed = load.dtype.size  # the bytes that one step of a loop reads
    for loop in reversed(moving):
        steps = ceil_div(AHEAD_BYTES, passed)
        is_long_enough = 4 * steps <= typical_value(loop.var.extent) or loop is moving[0]
        if loop in leaders and loop not in in_tile and is_long_enough:
            return steps * load.index.usual_stride(loop.var) if passed <= MAX_AHEAD_BYTES else 0
        passed *= typical_value(loop.var.extent)
    return 0


def split_for_prefetches(nest: Nest) -> Nest:
    """Splits a contraction's sum into short runs, with prefetches between them.

    Issuing all of the prefetches at once would stall the multiply-adds.
    """
    last = nest.reduced[-1]
    size = next((size for size in range(RUN_STEPS, RUN_STEPS // 2 - 1, -1) if last.extent % size == 0), None)
    return nest if size is None or size == last.extent else schedule.split(nest, last, size)[0]


def next_panel_prefetch(nest: Nest, side: int, panel: Var, tile: Var) -> Nest | None:
    """Returns a nest that prefetches one tile's share of the next panel, for one run of the sum.

    Returns None unless operand `side` is read as a plain matrix. `panel` and `tile` loop over panels and tiles.
    """
    (load,) = nest.operand_loads(side)
    *steps, _, lane = nest.vars[nest.vars.index(tile) + 1 :]
    strides = {var: stride for var in (*steps, lane) if isinstance(stride := load.index.stride(var), int)}
    if not all(strides.get(var, 0) > 0 and isinstance(var.extent, int) for var in (*steps, lane)):
        return None

    # The loops of the sum must together walk the operand with one even stride, `step`.
    step = depth = min(strides[var] for var in steps)
    for var in sorted(steps, key=strides.__getitem__):
        if strides[var] != depth:
            return None
        depth *= static(var.extent)

    # One run of the panel is then `count` pieces of `length` adjacent elements, `stride` apart. The tiles share them.
    (unit, length), (stride, count) = sorted([(step, static(steps[-1].extent)), (strides[lane], static(lane.extent))])
    if unit != 1:
        return None

    # The source is walked in its own order, whatever the order of the sum.
    done = Expr()
    for var in steps[:-1]:
        done = done * var.extent + Expr.of(var)
    per_line = CACHE_LINE_BYTES // load.dtype.size
    piece, line = Var("piece", ceil_div(count, static(tile.extent))), Var("line", ceil_div(length, per_line))
    address = load.index.substitute({panel: Expr.of(panel) + 1} | dict.fromkeys(strides, Expr()))
    address += done * (step * steps[-1].extent) + (Expr.of(tile) * piece.extent + Expr.of(piece)) * stride
    # A piece may start inside a cache line that the piece before it has fetched, so each prefetch names a last element.
    address += Expr.of(line) * per_line + (min(per_line, length) - 1)
    return Nest((Loop(piece), Loop(line)), (), (), prefetches=(Prefetch(load.buffer, address),))


def dot_product_prefetch(nest: Nest, side: int) -> Nest:
    """Returns a nest that prefetches further on in operand `side`, which dot products read from start to end."""
    (load,) = nest.operand_loads(side)
    ahead = Prefetch(load.buffer, load.index + AHEAD_BYTES // load.dtype.size)
    return Nest((Loop(nest.vars[-1], LoopKind.VECTOR),), (), (), prefetches=(ahead,))


def insert_prefetch(part: Part, steps: Var, before: Var, fetching: Nest) -> Part:
    """Puts the nest `fetching` into a lowered contraction, just outside the loop `before` of the nest that multiplies.

    That nest is the one that has the reducing loop `steps`, and is no copy.
    """
    if isinstance(part, LoopScope):
        return dataclasses.replace(
            part, parts=tuple(insert_prefetch(inner, steps, before, fetching) for inner in part.parts)
        )
    if steps not in part.vars or part.loops[0].is_copy:
        return part
    at = part.vars.index(before)
    return LoopScope(part.loops[:at], (fetching, part.with_loops(part.loops[at:])))
