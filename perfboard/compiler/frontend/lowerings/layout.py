"""Lowers the operators that only move elements: views, copies, concatenation, padding and writes to slices."""

import itertools
from collections.abc import Sequence
from typing import Any

from perfboard.compiler.errors import StaticSizeError
from perfboard.compiler.frontend.lowerings.table import Call, lowers, positions, replace_dim
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.layout_ops import Slice
from perfboard.compiler.graph.types import DType, Scalar
from perfboard.compiler.index.sizes import Size, ceil_div, static


def _pad_dim(b: Builder, x: Value, dim: int, low: Size, high: Size) -> Value:
    zeros = (0,) * x.type.rank
    return b.pad(x, replace_dim(zeros, dim, low), replace_dim(zeros, dim, high))


def _take_range(b: Builder, x: Value, dim: int, first: Size, count: Size, step: int = 1) -> Value:
    """Slices `count` elements along `dim`. It checks no bounds, since torch has shown that they hold."""
    shape, steps = x.type.shape, [1] * x.type.rank
    steps[dim] = step
    stop = first + (count - 1) * step + 1 if count else first
    starts, stops = replace_dim((0,) * len(shape), dim, first), replace_dim(shape, dim, stop)
    return b._draft.add(Slice(starts, stops, tuple(steps)), x)


def _possible_positions(bound: Size, size: Size) -> set[Size]:
    """Returns the positions that a slice's bound may mean: itself, itself counted from the end, or a clipped one."""
    if isinstance(bound, int) and isinstance(size, int):
        return {min(max(bound + size if bound < 0 else bound, 0), size)}
    readings: set[Size] = set()
    if not bound < 0:
        readings |= {bound, size}
    if not bound >= 0:
        readings |= {bound + size, 0}
    return readings


def _slice_start(size: Size, start: Size | None, end: Size | None, step: int, count: Size) -> Size:
    """Returns the position at which a slice of `count` elements starts.

    With symbolic sizes, a negative start may or may not have been clipped to 0. The count tells which: `x[-3:]` starts
    at `n - 3` if torch gave it 3 elements, and at 0 if torch gave it `n`.
    """
    if start is None or count == 0:
        return 0
    if start >= 0:
        return start
    stops = {size} if end is None else _possible_positions(end, size)
    starts = _possible_positions(start, size)
    firsts = {at for at in starts if any(ceil_div(stop - at, step) == count for stop in stops)}
    if len(firsts) != 1:
        raise StaticSizeError(f"it is not known where {start}:{end} starts in a dimension of size {size}")
    return firsts.pop()


def _position(index: Size, size: Size) -> Size:
    """Returns the position that an index means, counting a negative one from the end."""
    if not (index >= 0 or index < 0):
        raise StaticSizeError(f"it is not known whether {index} counts from the start or from the end")
    return index + size if index < 0 else index


@lowers("alias", "detach", "lift_fresh", "lift_fresh_copy")
def _alias(call: Call, x: Value) -> Value:
    return x


@lowers("clone", "prims.copy_strided")
def _clone(call: Call, x: Value, *args: Any, **options: Any) -> Value:
    return call.b.relayout(x, call.order)


@lowers("view", "_unsafe_view", "view_copy", "_reshape_alias", "squeeze", "unsqueeze")
def _reshape(call: Call, x: Value, *args: Any) -> Value:
    return call.b.reshape(x, call.result.shape)


@lowers("expand")
def _expand(call: Call, x: Value, *args: Any, **options: Any) -> Value:
    return call.b.broadcast(x, call.result.shape)


@lowers("permute", "permute_copy")
def _permute(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return call.b.permute(x, dims)


@lowers("t", "transpose")
def _transpose(call: Call, x: Value, first: int = 0, second: int = 1) -> Value:
    dims = list(range(x.type.rank))
    if len(dims) > 1:
        dims[first], dims[second] = dims[second], dims[first]
    return call.b.permute(x, dims)


@lowers("flip")
def _flip(call: Call, x: Value, dims: Sequence[int]) -> Value:
    return call.b.flip(x, dims) if x.type.rank else x


@lowers("slice")
def _slice(
    call: Call, x: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Value:
    count, step = call.result.shape[dim], static(step)
    return _take_range(call.b, x, dim, _slice_start(x.type.shape[dim], start, end, step, count), count, step)


@lowers("narrow_copy")
def _narrow(call: Call, x: Value, dim: int, start: Size, count: Size) -> Value:
    return _take_range(call.b, x, dim, _position(start, x.type.shape[dim]), count)


@lowers("select")
def _select(call: Call, x: Value, dim: int, index: Size) -> Value:
    return call.b.reshape(_narrow(call, x, dim, index, 1), call.result.shape)


@lowers("unbind", "unbind_copy")
def _unbind(call: Call, x: Value, dim: int = 0) -> list[Value]:
    return [_select(call, x, dim, index) for index in range(x.type.shape[dim])]


@lowers("split", "split_with_sizes")
def _split(call: Call, x: Value, sizes: object, dim: int = 0) -> list[Value]:
    counts = [part.shape[dim] for part in call.results]
    firsts = itertools.accumulate([0, *counts])
    return [_take_range(call.b, x, dim, first, count) for first, count in zip(firsts, counts, strict=False)]


@lowers("unfold")
def _unfold(call: Call, x: Value, dim: int, size: Size, step: int) -> Value:
    if size == 0:
        return call.b.constant(0, call.result.dtype, call.result.shape)
    return call.b.window(x, [dim], [size], [step]) if x.type.rank else call.finish_one(x)


@lowers("diagonal")
def _diagonal(call: Call, x: Value, offset: int = 0, rows: int = 0, columns: int = 1) -> Value:
    """Lowers `diagonal` to layout ops. Read in rows of n + 1, an n by n matrix has its diagonal in the first column."""
    b, pair = call.b, (rows % x.type.rank, columns % x.type.rank)
    *others, count = call.result.shape
    if count == 0:
        return b.constant(0, call.result.dtype, call.result.shape)
    x = b.permute(x, [*(dim for dim in range(x.type.rank) if dim not in pair), *pair])
    square = _take_range(b, _take_range(b, x, -2, max(-offset, 0), count), -1, max(offset, 0), count)
    flat = _pad_dim(b, b.reshape(square, [*others, count * count]), -1, 0, count)
    return call.finish_one(_take_range(b, b.reshape(flat, [*others, count, count + 1]), -1, 0, 1))


@lowers("diagonal_scatter")
def _diagonal_scatter(call: Call, x: Value, source: Value, offset: int = 0, rows: int = 0, columns: int = 1) -> Value:
    """Replaces a diagonal by broadcasting `source` along the rows, and choosing it where column - row is `offset`."""
    b, shape, rows, columns = call.b, x.type.shape, rows % x.type.rank, columns % x.type.rank
    if (count := source.type.shape[-1]) == 0:
        return x
    skipped = max(-offset, 0)
    column = _pad_dim(b, b.cast(source, x.type.dtype), -1, skipped, shape[rows] - skipped - count)
    order = [*(dim for dim in range(len(shape)) if dim not in (rows, columns)), rows, columns]
    column = b.permute(b.reshape(column, [*column.type.shape, 1]), [order.index(dim) for dim in range(len(shape))])
    distance = b.pointwise("sub", positions(b, shape, columns), positions(b, shape, rows))
    return b.pointwise("where", b.pointwise("eq", distance, offset), column, x)


@lowers("cat")
def _cat(call: Call, parts: Sequence[Value], dim: int = 0) -> Value:
    # torch allows a tensor of shape [0] among tensors of any rank.
    kept = [call.b.cast(part, call.result.dtype) for part in parts if part.type.shape != (0,)]
    return call.b.cat(kept, dim) if kept else call.b.constant(0, call.result.dtype, call.result.shape)


@lowers("stack")
def _stack(call: Call, parts: Sequence[Value], dim: int = 0) -> Value:
    return _cat(call, [call.b.reshape(part, replace_dim(call.result.shape, dim, 1)) for part in parts], dim)


@lowers("repeat")
def _repeat(call: Call, x: Value, counts: Sequence[Size]) -> Value:
    sizes = (1,) * (len(counts) - x.type.rank) + x.type.shape
    spaced = call.b.reshape(x, [n for size in sizes for n in (1, size)])
    repeated = call.b.broadcast(spaced, [n for pair in zip(counts, sizes, strict=True) for n in pair])
    return call.b.reshape(repeated, call.result.shape)


@lowers("constant_pad_nd")
def _pad(call: Call, x: Value, widths: Sequence[Size], value: Scalar = 0) -> Value:
    widths = [*widths, *[0] * (2 * x.type.rank - len(widths))]
    return call.b.pad(x, widths[::2][::-1], widths[1::2][::-1], value)


def _pad_from_inside(b: Builder, x: Value, widths: Sequence[Size], reflect: bool) -> Value:
    """Pads with the tensor's own elements: those next to each edge in reverse if `reflect`, or else the edge itself."""
    for dim, low, high in zip(itertools.count(-1, -1), map(static, widths[::2]), map(static, widths[1::2])):
        size, before, after = x.type.shape[dim], max(low, 0), max(high, 0)
        if reflect:
            ends = [b.flip(b.slice(x, dim, *edges), [dim]) for edges in ((1, 1 + before), (size - 1 - after, size - 1))]
        else:
            edges = ((0, before), (size - 1, after))
            ends = [b.broadcast(b.slice(x, dim, at, at + 1), replace_dim(x.type.shape, dim, n)) for at, n in edges]
        x = _pad_dim(b, b.cat([ends[0], x, ends[1]], dim), dim, min(low, 0), min(high, 0))
    return x


@lowers("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def _reflection_pad(call: Call, x: Value, widths: Sequence[Size]) -> Value:
    return _pad_from_inside(call.b, x, widths, reflect=True)


@lowers("replication_pad1d", "replication_pad2d", "replication_pad3d")
def _replication_pad(call: Call, x: Value, widths: Sequence[Size]) -> Value:
    return _pad_from_inside(call.b, x, widths, reflect=False)


@lowers("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, source: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Value:
    """Lowers the operator that an assignment to a slice of an intermediate tensor is traced to."""
    b, shape, dim = call.b, x.type.shape, dim % x.type.rank
    source, count = b.cast(source, x.type.dtype), source.type.shape[dim]
    first = _slice_start(shape[dim], start, end, static(step), count)
    if step == 1 or count < 2:
        rest = _take_range(b, x, dim, first + count, shape[dim] - first - count)
        return b.cat([_take_range(b, x, dim, 0, first), source, rest], dim)

    def spread(part: Value) -> Value:
        """Puts the part's elements at the slice's positions in the shape of `x`, with zeros between them."""
        spaced = _pad_dim(b, b.reshape(part, replace_dim(shape, dim, count, 1)), dim + 1, 0, step - 1)
        row = b.reshape(spaced, replace_dim(shape, dim, count * step))
        return _pad_dim(b, row, dim, first, shape[dim] - first - count * step)

    return b.pointwise("where", spread(b.constant(True, DType.bool, source.type.shape)), spread(source), x)


@lowers("select_scatter")
def _select_scatter(call: Call, x: Value, source: Value, dim: int, index: Size) -> Value:
    row = call.b.reshape(source, replace_dim(x.type.shape, dim, 1))
    return _slice_scatter(call, x, row, dim, _position(index, x.type.shape[dim]))


@lowers("perfboard.pack")
def _pack(call: Call, x: Value, *attributes: Any) -> Value:
    return call.b.pack(x, *attributes)


@lowers("perfboard.unpack")
def _unpack(call: Call, x: Value, *attributes: Any) -> Value:
    return call.b.unpack(x, *attributes)
