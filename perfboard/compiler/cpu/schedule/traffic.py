"""For scheduled parts that wait for memory: what to ask for ahead of time, and what to write past the caches."""

import dataclasses
import math
from collections.abc import Sequence

from perfboard.compiler.cpu.hints import CACHE, LINE_BYTES
from perfboard.compiler.cpu.schedule.pointwise import Notes
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Expr
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import Size, typical_value
from perfboard.compiler.kernel.body import Buffer, Load, Storage
from perfboard.compiler.kernel.nest import Loop, LoopKind, Nest, Part, Scope, Store, rebuffered
from perfboard.compiler.targets import CpuTarget

STREAMED_FROM = 32 << 20  # a result this large would leave the last cache before anything read it
STREAMED_RUN_BYTES = 256  # a line that is written in part costs several whole ones
PREFETCHED_FROM = 16 << 20
AHEAD_BYTES, MAX_AHEAD_BYTES = 2048, 64 << 10
MAX_PREFETCHES = 4


def with_streaming(part: Part, target: CpuTarget, notes: Notes) -> Part:
    """Whole lines are then written without first being read, which saves a third of a copy's traffic."""
    stores = [(store, nest) for nest in part.nests for store in nest.stores]
    chosen = {store.buffer for store, _ in stores if store.buffer.bytes >= STREAMED_FROM and target.streams}
    chosen -= {load.buffer for nest in part.nests for load in nest.loads}
    chosen -= {store.buffer for store, nest in stores if store.buffer.is_scratch or not _fills_lines(store, nest)}
    for name in sorted(buffer.name for buffer in chosen):
        notes.append(("stores past the caches", f"{name} is too large to stay in them"))

    def marked(buffer: Buffer, index: Expr) -> tuple[Buffer, Expr]:
        return dataclasses.replace(buffer, storage=Storage.STREAMED) if buffer in chosen else buffer, index

    return rebuffered(part, marked) if chosen else part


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
    return math.gcd(LINE_BYTES, *(number * dtype.size for number in index.congruence))


def with_prefetches(part: Part, notes: Notes) -> Part:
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
        body, stores = list(inner.body), list(inner.stores)
        for load in _leading([load for load in inner.loads if busiest.get(load.buffer) is inner])[:MAX_PREFETCHES]:
            is_shared = sum(load.buffer in nest.buffers for nest in nests) > 1
            if ahead := _ahead(load, around + inner.loops, part.loops if is_shared else around + inner.loops):
                stores.append(Store(CACHE, inner.stores[0].index, len(body)))
                body.append(Load(load.buffer, load.index + ahead, ALWAYS))
                notes.append(("prefetching", f"{load.buffer.name} comes from memory"))
        return dataclasses.replace(inner, body=tuple(body), stores=tuple(stores))

    return visit(part, ())


def _innermost(part: Part) -> list[Nest]:
    return [part] if isinstance(part, Nest) else [nest for inner in part.parts for nest in _innermost(inner)]


def _is_large(buffer: Buffer) -> bool:
    return not buffer.is_scratch and buffer.bytes >= PREFETCHED_FROM


def _leading(loads: Sequence[Load]) -> list[Load]:
    """Of loads that differ by a constant, the one furthest on. The others find what it left in the cache."""
    ordered = sorted(loads, key=lambda load: typical_value(load.index.const))
    return list({(load.buffer, load.index.terms): load for load in ordered}.values())


def _ahead(load: Load, loops: Sequence[Loop], leaders: Sequence[Loop]) -> Size:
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
