"""Lowerings of torch's view and layout operators."""

import itertools
from collections.abc import Sequence
from typing import Any

from perfboard.compiler.frontend.lowerings import Call, lowers
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.types import Dims, DType, Scalar


def _resized(shape: Dims, dim: int, *sizes: int) -> Dims:
    dim %= len(shape)
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def _pad_dim(b: Builder, x: Value, dim: int, low: int, high: int) -> Value:
    zeros = (0,) * x.type.rank
    return b.pad(x, _resized(zeros, dim, low), _resized(zeros, dim, high))


@lowers("alias", "detach", "lift_fresh", "lift_fresh_copy")
def _alias(call: Call, x: Value) -> Value:
    return x


@lowers("clone", "prims.copy_strided")
def _clone(call: Call, x: Value, *args: Any, **options: Any) -> Value:
    return call.b.relayout(x, call.order)


@lowers("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze")
def _reshape(call: Call, x: Value, *args: Any) -> Value:
    return call.b.reshape(x, call.result.shape)


@lowers("expand")
def _expand(call: Call, x: Value, *args: Any, **options: Any) -> Value:
    return call.b.broadcast(x, call.result.shape)


@lowers("permute")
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
    call: Call, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    return call.b.slice(x, dim, start, end, step)


@lowers("select")
def _select(call: Call, x: Value, dim: int, index: int) -> Value:
    return call.b.reshape(call.b.slice(x, dim, index, index + 1 or None), call.result.shape)


@lowers("unbind")
def _unbind(call: Call, x: Value, dim: int = 0) -> list[Value]:
    return [_select(call, x, dim, index) for index in range(x.type.shape[dim])]


@lowers("split", "split_with_sizes")
def _split(call: Call, x: Value, sizes: int | Sequence[int], dim: int = 0) -> list[Value]:
    total = x.type.shape[dim]
    if isinstance(sizes, int):
        sizes = [sizes] * (-(-total // sizes) if total else 1)
    return [call.b.slice(x, dim, *edges) for edges in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@lowers("cat")
def _cat(call: Call, parts: Sequence[Value], dim: int = 0) -> Value:
    # torch lets a tensor of shape [0] stand beside tensors of any rank.
    kept = [call.b.cast(part, call.result.dtype) for part in parts if part.type.shape != (0,)]
    return call.b.cat(kept, dim) if kept else call.b.constant(0, call.result.dtype, call.result.shape)


@lowers("stack")
def _stack(call: Call, parts: Sequence[Value], dim: int = 0) -> Value:
    return _cat(call, [call.b.reshape(part, _resized(call.result.shape, dim, 1)) for part in parts], dim)


@lowers("repeat")
def _repeat(call: Call, x: Value, counts: Sequence[int]) -> Value:
    sizes = (1,) * (len(counts) - x.type.rank) + x.type.shape
    spaced = call.b.reshape(x, [n for size in sizes for n in (1, size)])
    repeated = call.b.broadcast(spaced, [n for pair in zip(counts, sizes, strict=True) for n in pair])
    return call.b.reshape(repeated, call.result.shape)


@lowers("constant_pad_nd")
def _pad(call: Call, x: Value, widths: Sequence[int], value: Scalar = 0) -> Value:
    widths = [*widths, *[0] * (2 * x.type.rank - len(widths))]
    return call.b.pad(x, widths[::2][::-1], widths[1::2][::-1], value)


def _pad_from_inside(b: Builder, x: Value, widths: Sequence[int], reflect: bool) -> Value:
    for dim, low, high in zip(itertools.count(-1, -1), widths[::2], widths[1::2], strict=False):
        size, before, after = x.type.shape[dim], max(low, 0), max(high, 0)
        if reflect:
            ends = [b.flip(b.slice(x, dim, *edges), [dim]) for edges in ((1, 1 + before), (size - 1 - after, size - 1))]
        else:
            edges = ((0, before), (size - 1, after))
            ends = [b.broadcast(b.slice(x, dim, at, at + 1), _resized(x.type.shape, dim, n)) for at, n in edges]
        x = _pad_dim(b, b.cat([ends[0], x, ends[1]], dim), dim, min(low, 0), min(high, 0))
    return x


@lowers("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def _reflection_pad(call: Call, x: Value, widths: Sequence[int]) -> Value:
    return _pad_from_inside(call.b, x, widths, reflect=True)


@lowers("replication_pad1d", "replication_pad2d", "replication_pad3d")
def _replication_pad(call: Call, x: Value, widths: Sequence[int]) -> Value:
    return _pad_from_inside(call.b, x, widths, reflect=False)


@lowers("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, source: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    """What assigning to a slice of an intermediate becomes."""
    b, shape, dim = call.b, x.type.shape, dim % x.type.rank
    source, count = b.cast(source, x.type.dtype), source.type.shape[dim]
    first = slice(start, end).indices(shape[dim])[0]
    if step == 1 or count < 2:
        return b.cat([b.slice(x, dim, None, first), source, b.slice(x, dim, first + count)], dim)

    def spread(part: Value) -> Value:
        spaced = _pad_dim(b, b.reshape(part, _resized(shape, dim, count, 1)), dim + 1, 0, step - 1)
        return _pad_dim(
            b, b.reshape(spaced, _resized(shape, dim, count * step)), dim, first, shape[dim] - first - count * step
        )

    return b.pointwise("where", spread(b.constant(True, DType.bool, source.type.shape)), spread(source), x)


@lowers("select_scatter")
def _select_scatter(call: Call, x: Value, source: Value, dim: int, index: int) -> Value:
    return _slice_scatter(call, x, call.b.reshape(source, _resized(x.type.shape, dim, 1)), dim, index)


@lowers("perfboard.pack")
def _pack(call: Call, x: Value, *attributes: Any) -> Value:
    return call.b.pack(x, *attributes)


@lowers("perfboard.unpack")
def _unpack(call: Call, x: Value, *attributes: Any) -> Value:
    return call.b.unpack(x, *attributes)
