"""Shares rows among nests: the rule that makes a reduction and the users of its broadcast result one dispatch.

A row loop is a loop that every nest of a group has, such that what one nest stores in a row the others load only in
that same row. The group then runs row by row, and what its nests pass on shrinks to one row's worth of scratch.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from perfboard.compiler.graph.types import DType, Layout, TensorType
from perfboard.compiler.index.expr import Expr, Var, weighted_sum
from perfboard.compiler.index.guard import ALWAYS, Guard, within
from perfboard.compiler.index.sizes import Size, product, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Buffer, Load, Storage
from perfboard.compiler.kernel.lanes import lane_loop, loop_roles
from perfboard.compiler.kernel.nest import Loop, Nest, Scope, Store, map_accesses
from perfboard.compiler.targets import CpuTarget, Target

MAX_NESTS = 24
MAX_ROW = 1 << 20  # elements; a longer row is better split among threads, at the price of more dispatches
ENOUGH_ROWS = 32  # to keep the threads busy, however long the rows are
MAX_LOST_ROW = 1 << 12  # a row may be this large even if the nests could have run on many more
MAX_REPEATS = 2  # rows that follow a user's may be computed this often
MAX_CONTRACTION_ROW = 1 << 21  # multiplications


@dataclass(frozen=True)
class SharedRows:
    """`loops[k][n]` is row loop `k` in nest `n`."""

    nests: tuple[Nest, ...]
    loops: tuple[tuple[Var, ...], ...]

    @property
    def count(self) -> Size:
        return product(loop[0].extent for loop in self.loops)


@dataclass(frozen=True)
class _Edge:
    producer: int
    store: Store
    consumer: int
    load: Load


def find_rows(given: Sequence[Nest]) -> SharedRows:
    """The nests come producers first, and are all connected. There may be no row loop: then all is one row."""
    nests = list(given)
    while cut := next(_splits(nests), None):
        at, var, size = cut
        nests[at] = schedule.split(nests[at], var, size)[0]

    links = [(edge, _matching_loops(*_ends(edge, nests), edge.load.guard)) for edge in _edges(nests)]
    loops = (_row_loop(start, len(nests), links) for start in nests[-1].kept)
    return SharedRows(tuple(nests), tuple(loop for loop in loops if loop))


def _row_loop(start: Var, count: int, links: Sequence[tuple[_Edge, list[tuple[Var, Var]]]]) -> tuple[Var, ...] | None:
    """Follows a loop of the last of `count` nests to all the others, through the loops that each edge matches."""
    members = {count - 1: start}
    known = 0
    while known < len(members):
        known = len(members)
        for edge, matched in reversed(links):
            for stored, loaded in matched:
                if members.get(edge.consumer) == loaded:
                    members.setdefault(edge.producer, stored)
                elif members.get(edge.producer) == stored:
                    members.setdefault(edge.consumer, loaded)
    if len(members) < count:
        return None
    agrees = all((members[edge.producer], members[edge.consumer]) in matched for edge, matched in links)
    return tuple(members[at] for at in range(count)) if agrees else None


def follow_consumer_rows(given: Sequence[Nest]) -> list[Nest] | None:
    """Where the last nest slices, flips or pads the rows of the others, has them compute its rows instead of theirs.

    That changes what their buffers hold, so nothing else may read these. None if it has no such rows.
    """
    rows, last = find_rows(given[:-1]), given[-1]
    nests = list(rows.nests)
    for number, loop in enumerate(rows.loops):
        extent = loop[0].extent
        strides = {
            s.buffer: s.index.usual_stride(var) for nest, var in zip(nests, loop, strict=True) for s in nest.stores
        }
        loads = [load for load in last.loads if load.buffer in strides]
        if not all(strides.values()):
            continue
        digit, *others = {load.guard.refine(load.index // strides[load.buffer] % extent) for load in loads}
        theirs = [var for var in last.kept if var in digit.vars]
        count = product(var.extent for var in theirs)
        is_affine = not digit.divisions and len(theirs) == len(digit.terms)
        if others or not is_affine or typical_value(count) > MAX_REPEATS * typical_value(extent):
            continue
        if count == extent and (digit.lo, digit.hi) == (0, extent - 1) and not any(c < 0 for _, c in digit.terms):
            continue  # the same rows, which `find_rows` matches by itself
        ours = [Var(f"f{number}{var}", var.extent) for var in theirs]
        wanted = digit.substitute({old: Expr.of(new) for old, new in zip(theirs, ours, strict=True)})
        last = _reindex_rows(last, theirs, digit, strides)
        for at, var in enumerate(loop):
            nest = _reindex_rows(nests[at], ours, Expr.of(var), strides)
            depth = nest.vars.index(var)
            nest = nest.substitute({var: wanted}, [*nest.loops[:depth], *map(Loop, ours), *nest.loops[depth + 1 :]])
            nests[at] = dataclasses.replace(nest, domain=nest.domain & within(wanted, 0, extent))
    return None if last is given[-1] else [*nests, last]


def _reindex_rows(nest: Nest, variables: Sequence[Var], digit: Expr, strides: Mapping[Buffer, Size]) -> Nest:
    """With new outermost dimensions of these buffers in the place of one that had these strides."""
    rows, row = Buffer.over("rows", DType.u8, variables, Storage.TENSOR)

    def moved(buffer: Buffer, index: Expr) -> tuple[Buffer, Expr]:
        if buffer not in strides:
            return buffer, index
        size = buffer.type.numel
        larger = Buffer(buffer.name, buffer.type.shaped([size * rows.type.numel]), Layout((1,)))
        return larger, index - digit * strides[buffer] + row * size

    return map_accesses(nest, moved)


def _edges(nests: Sequence[Nest]) -> Iterator[_Edge]:
    stores = {store.buffer: (at, store) for at, nest in enumerate(nests) for store in nest.stores}
    for at, nest in enumerate(nests):
        yield from (_Edge(*stores[load.buffer], at, load) for load in nest.loads if load.buffer in stores)


@dataclass(frozen=True)
class _EdgeEnd:
    """One end of an edge. A group is looked at anew with each nest that joins it, hence the caches below."""

    index: Expr
    loops: tuple[Loop, ...]

    @property
    def strides(self) -> list[tuple[Loop, Size]]:
        return [(loop, stride) for loop in self.loops if (stride := self.index.stride(loop.var)) and stride > 0]


def _ends(edge: _Edge, nests: Sequence[Nest]) -> tuple[_EdgeEnd, _EdgeEnd]:
    return _EdgeEnd(edge.store.index, nests[edge.producer].loops), _EdgeEnd(edge.load.index, nests[edge.consumer].loops)


def _splits(nests: Sequence[Nest]) -> Iterator[tuple[int, Var, Size]]:
    """Where one side of an edge has a loop that covers what the other side covers with two."""
    for edge in _edges(nests):
        ends = edge.producer, edge.consumer
        yield from ((ends[side], var, size) for side, var, size in _splits_between(*_ends(edge, nests)))


@functools.lru_cache(maxsize=1 << 10)
def _splits_between(*sides: _EdgeEnd) -> list[tuple[int, Var, Size]]:
    cuts = []
    for side, (ours, theirs) in enumerate([sides, sides[::-1]]):
        borders = [b for loop, stride in theirs.strides if not loop.reduces for b in (stride, stride * loop.var.extent)]
        for loop, stride in ours.strides:
            for size in (border // stride for border in borders if border % stride == 0):
                if not loop.reduces and size not in (1, loop.var.extent) and loop.var.extent % size == 0:
                    cuts.append((side, loop.var, size))
    return cuts


@functools.lru_cache(maxsize=1 << 10)
def _matching_loops(store: _EdgeEnd, load: _EdgeEnd, guard: Guard) -> list[tuple[Var, Var]]:
    """The pairs of a storing and a loading loop that are the same digit of the address."""
    return [
        (stored.var, loaded.var)
        for stored, stride in store.strides
        for loaded, other in load.strides
        if (other, loaded.var.extent) == (stride, stored.var.extent) and not loaded.reduces
        if _is_digit(store.index, ALWAYS, stride, stored.var) and _is_digit(load.index, guard, stride, loaded.var)
    ]


def _is_digit(index: Expr, guard: Guard, stride: Size, var: Var) -> bool:
    """Whether the variable can be read back from the address, so that each of its values has memory of its own."""
    digit = index // stride % var.extent
    return Expr.of(var) in (digit, guard.refine(digit))


def reason_not_to_share(rows: SharedRows, target: Target) -> str | None:
    if len(rows.nests) > MAX_NESTS:
        return f"at most {MAX_NESTS} loop nests share their rows"
    count = typical_value(rows.count)
    for at, nest in enumerate(rows.nests):
        row, own = typical_value(nest.points) // count, [loop[at] for loop in rows.loops]
        if (found := loop_roles(nest)) is not None:
            if not isinstance(target, CpuTarget):
                return "a contraction is tiled in blocks of its own"
            if not set(own) & set(found.batch) or lane_loop(nest) in own or row > MAX_CONTRACTION_ROW:
                return "row by row, a contraction would read an operand again and again"
        elif count < ENOUGH_ROWS and nest.points // rows.count > MAX_ROW:
            return f"{rows.count} rows of {nest.points // rows.count} elements are too few and too long to share out"
    # A reduction over short rows can use far more threads than a group that spans many of them.
    for nest in (nest for nest in rows.nests if nest.reduced and loop_roles(nest) is None):
        results, points = typical_value(product(var.extent for var in nest.kept)), typical_value(nest.points)
        idles_threads = count < ENOUGH_ROWS and points > MAX_LOST_ROW * ENOUGH_ROWS
        idles_blocks = not isinstance(target, CpuTarget) and points > MAX_LOST_ROW * count
        if results > count and (idles_threads or idles_blocks):
            return f"its {results} results would be computed in only {rows.count} rows"
    return None


def share_rows(rows: SharedRows, exported: Set[Buffer]) -> Scope:
    """`exported` are the buffers that something outside the group reads."""
    shared = [Var(f"b{k}", loop[0].extent) for k, loop in enumerate(rows.loops)]
    nests = []
    for at, nest in enumerate(rows.nests):
        values = {loop[at]: Expr.of(var) for loop, var in zip(rows.loops, shared, strict=True)}
        nests.append(nest.substitute(values, [loop for loop in nest.loops if loop.var not in values]))

    shrunk = {edge.store.buffer: _RowBuffer.of(edge.store, shared) for edge in _edges(nests)}
    parts = []
    for nest in nests:
        body = [shrunk[s.buffer].load(s) if isinstance(s, Load) and s.buffer in shrunk else s for s in nest.body]
        stores = [store for store in nest.stores if store.buffer in exported or store.buffer not in shrunk]
        stores += [shrunk[store.buffer].store(store) for store in nest.stores if store.buffer in shrunk]
        parts.append(schedule.match_loops_to_maps(Nest.of(nest.loops, body, stores, nest.domain)))
    return Scope(tuple(map(Loop, shared)), tuple(parts), tuple(found.buffer for found in shrunk.values()))


@dataclass(frozen=True)
class _RowBuffer:
    """One row of a buffer. It holds f16 and bf16 values in f32, like any other intermediate of a kernel."""

    buffer: Buffer
    digits: tuple[tuple[Var, Size], ...]  # the row loops with their strides, largest first

    @staticmethod
    def of(store: Store, shared: Sequence[Var]) -> _RowBuffer:
        digits = sorted(
            ((var, store.index.usual_stride(var)) for var in shared), key=lambda pair: -typical_value(pair[1])
        )
        shrunk = _RowBuffer(store.buffer, tuple(digits))
        size = shrunk.address(store.index).hi + 1
        type_ = TensorType(store.buffer.type.dtype.compute_type, (size,))
        return dataclasses.replace(shrunk, buffer=Buffer(f"{store.buffer.name}_row", type_, Layout((1,)), Storage.ROW))

    def load(self, whole: Load) -> Load:
        return Load(self.buffer, whole.guard.refine(self.address(whole.index)), whole.guard)

    def store(self, whole: Store) -> Store:
        return Store(self.buffer, self.address(whole.index), whole.value)

    def address(self, index: Expr) -> Expr:
        index -= weighted_sum((Expr.of(var), stride) for var, stride in self.digits)
        for var, stride in self.digits:
            index = index // (stride * var.extent) * stride + index % (stride * var.extent)
        return index
