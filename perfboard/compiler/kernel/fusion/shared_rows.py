"""Fuses loop nests that work on the same rows, which makes a softmax or a norm one kernel.

A row loop is a loop that every nest of a group has, such that what one nest stores in a row the others load only in
that same row. The group can then run row by row, and the buffers between its nests shrink to one row's worth of
scratch. This is loop fusion followed by array contraction. For `x - x.amax(1, keepdim=True)`:

    for i0 < 64:                      for b0 < 64:
      reducing for r0 < 100:            scratch tmp0_row: f32[1]
        v0 = x[i0 * 100 + r0]           reducing for r0 < 100:
        v1 = reduce max(v0)               v0 = x[b0 * 100 + r0]
        tmp0[i0] = v1                     v1 = reduce max(v0)
    for i0 < 64:                          tmp0_row[0] = v1
      for i1 < 100:                     for i0 < 100:
        v0 = x[i0 * 100 + i1]             v0 = x[b0 * 100 + i0]
        v1 = tmp0[i0]                     v1 = tmp0_row[0]
        v2 = sub(v0, v1)                  v2 = sub(v0, v1)
        out0[i0 * 100 + i1] = v2          out0[b0 * 100 + i0] = v2

Row loops are found from addresses alone, so reshapes and transposes between the nests do not matter. An address is read
as a number in a mixed radix, in which a loop is a digit if `address // stride % extent` gives it back. A storing loop
and a loading loop match if they are the same digit.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from perfboard.compiler.graph.types import DType, Layout, TensorType
from perfboard.compiler.index.expr import Expr, Var, weighted_sum
from perfboard.compiler.index.guard import ALWAYS, Guard, within
from perfboard.compiler.index.sizes import Size, product, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Buffer, Load, Storage
from perfboard.compiler.kernel.lanes import lane_loop, loop_roles
from perfboard.compiler.kernel.nest import Loop, LoopScope, Nest, Store, map_accesses
from perfboard.compiler.targets import CpuTarget, Target

MAX_NESTS = 24
MAX_ROW = 1 << 20  # elements; a longer row is better split among threads, at the price of more dispatches
ENOUGH_ROWS = 32  # to keep the threads busy, however long the rows are
MAX_LOST_ROW = 1 << 12  # elements; sharing rows up to this long is worth losing a reduction's finer parallelism
MAX_REPEATS = 2  # `follow_consumer_rows` may make a producer compute this many times as many rows
MAX_CONTRACTION_ROW = 1 << 21  # multiplications in one row of a contraction


@dataclass(frozen=True)
class SharedRows:
    """Holds nests with the row loops that they have in common. `loops[k][n]` is row loop `k` in nest `n`."""

    nests: tuple[Nest, ...]
    loops: tuple[tuple[Var, ...], ...]

    @property
    def count(self) -> Size:
        return product(loop[0].extent for loop in self.loops)


@dataclass(frozen=True)
class _Edge:
    """Links a store in one nest to a load of the same buffer in another. The nests are given by their positions."""

    producer: int
    store: Store
    consumer: int
    load: Load


def find_rows(given: Sequence[Nest]) -> SharedRows:
    """Returns the row loops of a connected group of nests, in which producers come before their consumers.

    Loops are first split until each store and its loads have the same digits. If there are no row loops, the whole
    group counts as one row.
    """
    nests = list(given)
    while split := next(_find_splits(nests), None):
        at, var, size = split
        nests[at] = schedule.split(nests[at], var, size)[0]

    links = [(edge, _matching_loops(*_ends(edge, nests), edge.load.guard)) for edge in _edges(nests)]
    loops = (_find_row_loop(start, len(nests), links) for start in nests[-1].kept)
    return SharedRows(tuple(nests), tuple(loop for loop in loops if loop))


def _find_row_loop(
    start: Var, count: int, links: Sequence[tuple[_Edge, list[tuple[Var, Var]]]]
) -> tuple[Var, ...] | None:
    """Finds the loop in each of `count` nests that corresponds to the loop `start` of the last nest.

    `links` has the pairs of loops that match on each edge. Returns None if some nest has no such loop, or some edge
    disagrees.
    """
    members = {count - 1: start}  # the loop in each nest that has been reached so far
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
    """Rewrites the producers to compute the rows that the last nest reads, if it slices, flips or pads their rows.

    That changes what their buffers hold, so no other nest may read those. Returns None if nothing was rewritten.
    """
    rows, last = find_rows(given[:-1]), given[-1]
    producers = list(rows.nests)
    for number, loop in enumerate(rows.loops):
        extent = loop[0].extent
        strides: dict[Buffer, Size] = {}  # this row loop's stride in each buffer that the producers store
        for nest, var in zip(producers, loop, strict=True):
            strides |= {store.buffer: store.index.usual_stride(var) for store in nest.stores}
        row = _row_loaded_by(last, strides, extent)
        if row is None:
            continue

        # Each producer gets copies of the consumer's loops in the place of its own row loop.
        theirs = [var for var in last.kept if var in row.vars]
        ours = [Var(f"f{number}{var}", var.extent) for var in theirs]
        wanted = row.substitute({old: Expr.of(new) for old, new in zip(theirs, ours, strict=True)})
        last = _reindex_rows(last, theirs, row, strides)
        for at, var in enumerate(loop):
            nest = _reindex_rows(producers[at], ours, Expr.of(var), strides)
            depth = nest.vars.index(var)
            nest = nest.substitute({var: wanted}, [*nest.loops[:depth], *map(Loop, ours), *nest.loops[depth + 1 :]])
            producers[at] = dataclasses.replace(nest, domain=nest.domain & within(wanted, 0, extent))
    return None if last is given[-1] else [*producers, last]


def _row_loaded_by(consumer: Nest, strides: Mapping[Buffer, Size], extent: Size) -> Expr | None:
    """Returns the number of the row that the consumer loads from these buffers, in terms of its own loops.

    Returns None if the producers cannot follow it, or need not.
    """
    if not all(strides.values()):
        return None
    loads = [load for load in consumer.loads if load.buffer in strides]
    row, *others = {load.guard.refine(load.index // strides[load.buffer] % extent) for load in loads}
    variables = [var for var in consumer.kept if var in row.vars]
    count = product(var.extent for var in variables)
    is_affine = not row.divisions and len(variables) == len(row.terms)
    if others or not is_affine or typical_value(count) > MAX_REPEATS * typical_value(extent):
        return None
    runs_forwards = not any(coefficient < 0 for _, coefficient in row.terms)
    if count == extent and (row.lo, row.hi) == (0, extent - 1) and runs_forwards:
        return None  # the same rows, which `find_rows` matches by itself
    return row


def _reindex_rows(nest: Nest, variables: Sequence[Var], digit: Expr, strides: Mapping[Buffer, Size]) -> Nest:
    """Renumbers the rows of the buffers in `strides`.

    The old row number, `digit`, is taken out of each address, and `variables` index new outermost dimensions instead.
    """
    rows, row = Buffer.over("rows", DType.u8, variables, Storage.TENSOR)

    def reindex(buffer: Buffer, index: Expr) -> tuple[Buffer, Expr]:
        if buffer not in strides:
            return buffer, index
        size = buffer.type.numel
        larger = Buffer(buffer.name, buffer.type.shaped([size * rows.type.numel]), Layout((1,)))
        return larger, index - digit * strides[buffer] + row * size

    return map_accesses(nest, reindex)


def _edges(nests: Sequence[Nest]) -> Iterator[_Edge]:
    stores = {store.buffer: (at, store) for at, nest in enumerate(nests) for store in nest.stores}
    for at, nest in enumerate(nests):
        yield from (_Edge(*stores[load.buffer], at, load) for load in nest.loads if load.buffer in stores)


@dataclass(frozen=True)
class _EdgeEnd:
    """Holds the index and the loops at one end of an edge.

    A group is examined anew with each nest that joins it, so the functions that compare two ends are cached.
    """

    index: Expr
    loops: tuple[Loop, ...]

    @property
    def strides(self) -> list[tuple[Loop, Size]]:
        """Returns the loops along which the index moves forwards evenly, each with its stride."""
        return [(loop, stride) for loop in self.loops if (stride := self.index.stride(loop.var)) and stride > 0]


def _ends(edge: _Edge, nests: Sequence[Nest]) -> tuple[_EdgeEnd, _EdgeEnd]:
    return _EdgeEnd(edge.store.index, nests[edge.producer].loops), _EdgeEnd(edge.load.index, nests[edge.consumer].loops)


def _find_splits(nests: Sequence[Nest]) -> Iterator[tuple[int, Var, Size]]:
    """Yields (nest position, loop, tile size) for each loop that spans two digits at the other end of an edge."""
    for edge in _edges(nests):
        ends = edge.producer, edge.consumer
        yield from ((ends[side], var, size) for side, var, size in _splits_between(*_ends(edge, nests)))


@functools.lru_cache(maxsize=1 << 10)
def _splits_between(*sides: _EdgeEnd) -> list[tuple[int, Var, Size]]:
    splits = []
    for side, (ours, theirs) in enumerate([sides, sides[::-1]]):
        borders = []  # the strides at which a digit of the other end's address starts or ends
        for loop, stride in theirs.strides:
            if not loop.reduces:
                borders += [stride, stride * loop.var.extent]
        for loop, stride in ours.strides:
            for size in (border // stride for border in borders if border % stride == 0):
                if not loop.reduces and size not in (1, loop.var.extent) and loop.var.extent % size == 0:
                    splits.append((side, loop.var, size))
    return splits


@functools.lru_cache(maxsize=1 << 10)
def _matching_loops(store: _EdgeEnd, load: _EdgeEnd, guard: Guard) -> list[tuple[Var, Var]]:
    """Returns the pairs of a storing and a loading loop that are the same digit of the address."""
    pairs = []
    for (stored, stride), (loaded, other) in itertools.product(store.strides, load.strides):
        if loaded.reduces or (other, loaded.var.extent) != (stride, stored.var.extent):
            continue
        if _is_digit(store.index, ALWAYS, stride, stored.var) and _is_digit(load.index, guard, stride, loaded.var):
            pairs.append((stored.var, loaded.var))
    return pairs


def _is_digit(index: Expr, guard: Guard, stride: Size, var: Var) -> bool:
    """Tells whether the variable can be read back from the address, so that each value has memory of its own."""
    digit = index // stride % var.extent
    return Expr.of(var) in (digit, guard.refine(digit))


def reason_not_to_share(rows: SharedRows, target: Target) -> str | None:
    """Returns why running the nests row by row would be slower than separate dispatches, or None."""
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


def share_rows(rows: SharedRows, exported: Set[Buffer]) -> LoopScope:
    """Returns a scope that runs the nests row by row.

    The buffers in `exported` are read outside it, and so are still stored in full too.
    """
    shared = [Var(f"b{k}", loop[0].extent) for k, loop in enumerate(rows.loops)]
    nests = []
    for at, nest in enumerate(rows.nests):
        values = {loop[at]: Expr.of(var) for loop, var in zip(rows.loops, shared, strict=True)}
        nests.append(nest.substitute(values, [loop for loop in nest.loops if loop.var not in values]))

    row_buffers = {edge.store.buffer: _RowBuffer.of(edge.store, shared) for edge in _edges(nests)}
    parts = []
    for nest in nests:
        body = list(nest.body)
        for at, load in enumerate(body):
            if isinstance(load, Load) and load.buffer in row_buffers:
                body[at] = row_buffers[load.buffer].load(load)
        stores = [store for store in nest.stores if store.buffer in exported or store.buffer not in row_buffers]
        stores += [row_buffers[store.buffer].store(store) for store in nest.stores if store.buffer in row_buffers]
        parts.append(schedule.match_loops_to_maps(Nest.of(nest.loops, body, stores, nest.domain)))
    return LoopScope(tuple(map(Loop, shared)), tuple(parts), tuple(row.buffer for row in row_buffers.values()))


@dataclass(frozen=True)
class _RowBuffer:
    """Holds the scratch for one row of a buffer.

    It keeps f16 and bf16 values in f32, like any other intermediate of a kernel.
    """

    buffer: Buffer
    digits: tuple[tuple[Var, Size], ...]  # the row loops with their strides, largest first

    @staticmethod
    def of(store: Store, shared: Sequence[Var]) -> _RowBuffer:
        """Returns the scratch for what one store writes in one iteration of the `shared` loops."""
        strides = [(var, store.index.usual_stride(var)) for var in shared]
        digits = sorted(strides, key=lambda pair: -typical_value(pair[1]))
        row_buffer = _RowBuffer(store.buffer, tuple(digits))
        size = row_buffer.address(store.index).hi + 1
        type_ = TensorType(store.buffer.type.dtype.compute_type, (size,))
        scratch = Buffer(f"{store.buffer.name}_row", type_, Layout((1,)), Storage.ROW)
        return dataclasses.replace(row_buffer, buffer=scratch)

    def load(self, whole: Load) -> Load:
        return Load(self.buffer, whole.guard.refine(self.address(whole.index)), whole.guard, whole.reader)

    def store(self, whole: Store) -> Store:
        return Store(self.buffer, self.address(whole.index), whole.value)

    def address(self, index: Expr) -> Expr:
        """Maps an index of the whole buffer to one of the row, by cutting out the row loops' digits."""
        index -= weighted_sum((Expr.of(var), stride) for var, stride in self.digits)
        for var, stride in self.digits:
            index = index // (stride * var.extent) * stride + index % (stride * var.extent)
        return index
