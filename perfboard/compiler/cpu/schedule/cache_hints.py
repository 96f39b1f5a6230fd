"""For scheduled parts that wait for memory: what to ask for ahead of time, and what to write past the caches."""

import dataclasses
import math
from collections.abc import Sequence

from perfboard.compiler.cpu.schedule.pointwise import Notes
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.sizes import Size, ceil_div, static, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Buffer, Load, Storage
from perfboard.compiler.kernel.nest import Loop, LoopKind, Nest, Part, Prefetch, Scope, Store, map_accesses
from perfboard.compiler.targets import CACHE_LINE_BYTES, CpuTarget
from perfboard.results.programs.decisions import DecisionKind

STREAMED_FROM = 32 << 20  # a result this large would leave the last cache before anything read it
STREAMED_RUN_BYTES = 256  # a line that is written in part costs several whole ones
PREFETCHED_FROM = 16 << 20
AHEAD_BYTES, MAX_AHEAD_BYTES = 2048, 64 << 10
MAX_PREFETCHES = 4


def add_streaming_stores(part: Part, target: CpuTarget, notes: Notes) -> Part:
    """Whole lines are then written without first being read, which saves a third of a copy's traffic."""
    stores = [(store, nest) for nest in part.nests for store in nest.stores]
    chosen = {store.buffer for store, _ in stores if store.buffer.bytes >= STREAMED_FROM and target.isa.store_fence}
    chosen -= {load.buffer for nest in part.nests for load in nest.loads}
    chosen -= {store.buffer for store, nest in stores if store.buffer.is_scratch or not _fills_lines(store, nest)}
    for name in sorted(buffer.name for buffer in chosen):
        notes.append(DecisionKind.STREAMING_STORES.choice(f"{name} is too large to stay in them"))

    def marked(buffer: Buffer, index: Expr) -> tuple[Buffer, Expr]:
        return dataclasses.replace(buffer, storage=Storage.STREAMED) if buffer in chosen else buffer, index

    return map_accesses(part, marked) if chosen else part


def _fills_lines(store: Store, nest: Nest) -> bool:
    """Whether aligned vectors follow each other for long enough."""
    size, run = store.buffer.type.dtype.size, 1
    for var in (var for var in reversed(nest.vars) if var.extent != 1):
        if store.index.stride(var) != run:
            break
        run *= typical_value(var.extent)
    first = store.index.substitute(dict.fromkeys(nest.vars[-1:], Expr()))
    return run * size >= STREAMED_RUN_BYTES and alignment(first, store.buffer.type.dtype) >= 16


def alignment(index: Expr, dtype: DType) -> int:
    """Of that element of a result, in bytes."""
    return math.gcd(CACHE_LINE_BYTES, *(number * dtype.size for number in index.congruence))


def add_prefetches(part: Part, notes: Notes) -> Part:
    """Where several nests read a tensor, the busiest asks for more of it while it computes.

    A lone nest that only reads gains nothing: the CPU's own prefetcher keeps up with it.
    """
    nests = _innermost(part)
    if not any(_is_large(store.buffer) for nest in nests for store in nest.stores):
        return part
    busiest: dict[Buffer, Nest] = {}
    for nest in sorted(nests, key=lambda nest: nest.cost):
        busiest |= {load.buffer: nest for load in nest.loads if _is_large(load.buffer)}

    def visit(inner: Part, around: tuple[Loop, ...]) -> Part:
        if isinstance(inner, Scope):
            return dataclasses.replace(inner, parts=tuple(visit(p, around + inner.loops) for p in inner.parts))
        prefetches = []
        for load in _leading_loads([load for load in inner.loads if busiest.get(load.buffer) is inner])[
            :MAX_PREFETCHES
        ]:
            is_shared = sum(load.buffer in nest.buffers for nest in nests) > 1
            if ahead := _prefetch_distance(
                load, around + inner.loops, part.loops if is_shared else around + inner.loops
            ):
                prefetches.append(Prefetch(load.buffer, load.index + ahead))
                notes.append(DecisionKind.PREFETCH.choice(f"{load.buffer.name} comes from memory"))
        return dataclasses.replace(inner, prefetches=tuple(prefetches))

    return visit(part, ())


def _innermost(part: Part) -> list[Nest]:
    return [part] if isinstance(part, Nest) else [nest for inner in part.parts for nest in _innermost(inner)]


def _is_large(buffer: Buffer) -> bool:
    return not buffer.is_scratch and buffer.bytes >= PREFETCHED_FROM


def _leading_loads(loads: Sequence[Load]) -> list[Load]:
    """Of loads that differ by a constant, the one furthest on. The others find what it left in the cache."""
    ordered = sorted(loads, key=lambda load: typical_value(load.index.const))
    return list({(load.buffer, load.index.terms): load for load in ordered}.values())


def _prefetch_distance(load: Load, loops: Sequence[Loop], leaders: Sequence[Loop]) -> Size:
    """How many elements further on one of the `leaders` will have taken the load in a while. 0 if that is unknown."""
    moving = [loop for loop in loops if loop.var in load.index.vars]
    in_tile = [loop for loop in moving if loop.kind in (LoopKind.UNROLLED, LoopKind.VECTOR)]
    strides = {loop.var: load.index.stride(loop.var) for loop in moving}
    if len(strides) != len(load.index.vars) or None in strides.values():
        return 0
    if not any(strides[loop.var] == 1 and loop.var.extent > 1 for loop in in_tile):
        return 0
    passed = load.dtype.size  # the bytes that one step of a loop reads
    for loop in reversed(moving):
        steps = -(-AHEAD_BYTES // passed)
        if (
            loop in leaders
            and loop not in in_tile
            and (4 * steps <= typical_value(loop.var.extent) or loop is moving[0])
        ):
            return steps * load.index.usual_stride(loop.var) if passed <= MAX_AHEAD_BYTES else 0
        passed *= typical_value(loop.var.extent)
    return 0


RUN_STEPS = 16


def split_for_prefetches(nest: Nest) -> Nest:
    """Splits off the steps of the sum that go by between prefetches: too many at once would stall the multiplying."""
    last = nest.reduced[-1]
    size = next((size for size in range(RUN_STEPS, RUN_STEPS // 2 - 1, -1) if last.extent % size == 0), None)
    return nest if size is None or size == last.extent else schedule.split(nest, last, size)[0]


def next_panel_prefetch(nest: Nest, side: int, panel: Var, tile: Var) -> Nest | None:
    """A tile's share of what to ask for before each run. None unless operand `side` is read as a plain matrix."""
    (load,), (*steps, _, lane) = nest.operand_loads(side), nest.vars[nest.vars.index(tile) + 1 :]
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
    per_line = CACHE_LINE_BYTES // load.dtype.size
    piece, line = Var("piece", ceil_div(count, static(tile.extent))), Var("line", ceil_div(length, per_line))
    address = load.index.substitute({panel: Expr.of(panel) + 1} | dict.fromkeys(strides, Expr()))
    address += done * (step * steps[-1].extent) + (Expr.of(tile) * piece.extent + Expr.of(piece)) * stride
    # A piece that starts inside a line shares that line with the one before it, so its last element is the one to name.
    address += Expr.of(line) * per_line + (min(per_line, length) - 1)
    return Nest((Loop(piece), Loop(line)), (), (), prefetches=(Prefetch(load.buffer, address),))


def dot_product_prefetch(nest: Nest, side: int) -> Nest:
    """For dot products, which read operand `side` from start to end."""
    (load,) = nest.operand_loads(side)
    ahead = Prefetch(load.buffer, load.index + AHEAD_BYTES // load.dtype.size)
    return Nest((Loop(nest.vars[-1], LoopKind.VECTOR),), (), (), prefetches=(ahead,))


def insert_prefetch(part: Part, steps: Var, before: Var, fetching: Nest) -> Part:
    """The nest of a lowered contraction that has the loop `steps` multiplies. `fetching` goes `before` a loop of it."""
    if isinstance(part, Scope):
        return dataclasses.replace(
            part, parts=tuple(insert_prefetch(inner, steps, before, fetching) for inner in part.parts)
        )
    if steps not in part.vars or part.loops[0].is_copy:
        return part
    at = part.vars.index(before)
    return Scope(part.loops[:at], (fetching, part.with_loops(part.loops[at:])))
