"""Lowers pooling to a reduction over windows of the last dimensions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from perfboard.compiler.frontend.lowerings.indexing import select_along
from perfboard.compiler.frontend.lowerings.table import Call, Lowering, lowers, per_dim, positions, replace_dim
from perfboard.compiler.graph import composites, statistics
from perfboard.compiler.graph.builder import Builder, keep_dims
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.promotion import Operand
from perfboard.compiler.graph.reduce_ops import identity_element
from perfboard.compiler.graph.types import Dims, DType, DTypeKind, Scalar, Shape
from perfboard.compiler.index.sizes import Size, ceil_div, product

_PerDim = int | Sequence[int]


@dataclass(frozen=True)
class _SlidingWindows:
    """Describes windows of one size at even steps. `counts` is their number along each pooled dimension."""

    counts: Shape
    sizes: Dims
    strides: Dims
    padding: Dims
    dilations: Dims
    ceil_mode: bool

    @classmethod
    def of(
        cls,
        call: Call,
        rank: int,
        sizes: _PerDim,
        strides: _PerDim,
        padding: _PerDim,
        dilations: _PerDim,
        ceil_mode: bool,
    ) -> "_SlidingWindows":
        """Reads a pool's arguments. As in torch, no strides means strides equal to the window's sizes."""
        spread = [per_dim(values, rank) for values in (sizes, strides or sizes, padding, dilations)]
        return cls(call.result.shape[-rank:], spread[0], spread[1], spread[2], spread[3], ceil_mode)

    def windows(self, b: Builder, x: Value, fill: Scalar) -> Value:
        """Pads `x` with `fill` and returns its windows, whose own dimensions go last."""
        first = x.type.rank - len(self.sizes)
        high = list(self.padding)
        if self.ceil_mode:  # room for a last window that is not whole
            high = [width + step - 1 for width, step in zip(high, self.strides, strict=True)]
        if any(high):
            x = b.pad(x, [0] * first + [*self.padding], [0] * first + high, fill)
        x = b.window(x, range(first, x.type.rank), self.sizes, self.strides, self.dilations)
        for dim, count in enumerate(self.counts, first):  # torch drops a window that starts in the padding
            x = x if x.type.shape[dim] == count else b.slice(x, dim, 0, count)
        return x

    def element_counts(self, b: Builder, lengths: Shape, with_padding: bool) -> Operand:
        """Returns the number of elements in each window, by which an average divides."""
        total: Operand = 1
        geometry = zip(lengths, self.sizes, self.strides, self.padding, strict=True)
        for dim, (length, size, step, width) in enumerate(geometry):
            inside: Operand = size
            if self.ceil_mode or (width and not with_padding):
                margin = width if with_padding else 0
                start = b.pointwise("sub", b.pointwise("mul", positions(b, self.counts, dim), step), width)
                stop = b.pointwise("min", b.pointwise("add", start, size), length + margin)
                inside = b.pointwise("sub", stop, b.pointwise("max", start, -margin))
            total = b.pointwise("mul", total, inside)
        return total


def _maximum(call: Call, x: Value, rank: int, windows: Callable[[Value, Scalar], Value]) -> list[Value]:
    """Returns each window's maximum, and its index in the flattened pooled dimensions.

    As in torch, the index is that of the first of equal values, but that of the last NaN. One `min` finds both, because
    the indices of NaNs are negated.
    """
    b, dims, lengths = call.b, range(-rank, 0), x.type.shape[-rank:]
    values = windows(x, identity_element("max", x.type.dtype))
    maximum = b.reduce("max", values, dims)
    nowhere = identity_element("min", DType.i64)
    places = windows(b.reshape(b.iota(product(lengths)), lengths), nowhere)
    keys = b.pointwise("where", b.pointwise("eq", values, keep_dims(b, maximum, dims)), places, nowhere)
    if x.type.dtype.kind is DTypeKind.FLOAT:
        keys = b.pointwise("where", composites.isnan(b, values), b.pointwise("neg", places), keys)
    return call.finish(maximum, b.pointwise("abs", b.reduce("min", keys, dims)))


def _max_pool(rank: int) -> Lowering:
    def lowering(
        call: Call,
        x: Value,
        sizes: _PerDim,
        strides: _PerDim = (),
        padding: _PerDim = 0,
        gaps: _PerDim = 1,
        ceil: bool = False,
    ) -> list[Value]:
        sliding = _SlidingWindows.of(call, rank, sizes, strides, padding, gaps, ceil)
        return _maximum(call, x, rank, lambda source, fill: sliding.windows(call.b, source, fill))

    return lowering


def _avg_pool(rank: int) -> Lowering:
    def lowering(
        call: Call,
        x: Value,
        sizes: _PerDim,
        strides: _PerDim = (),
        padding: _PerDim = 0,
        ceil_mode: bool = False,
        with_padding: bool = True,
        divisor: int | None = None,
    ) -> Value:
        b, sliding = call.b, _SlidingWindows.of(call, rank, sizes, strides, padding, 1, ceil_mode)
        total = b.reduce("sum", sliding.windows(b, b.cast(x, x.type.dtype.compute_type), 0), range(-rank, 0))
        count = divisor or sliding.element_counts(b, x.type.shape[-rank:], with_padding)
        return call.finish_one(b.pointwise("div" if x.type.dtype.kind is DTypeKind.FLOAT else "quot", total, count))

    return lowering


def _bins(b: Builder, length: Size, counts: Shape, dim: int) -> tuple[Value, Value]:
    """Returns where each of an adaptive pool's windows starts and stops. Together they cover the dimension."""
    count, scaled = counts[dim], b.pointwise("mul", positions(b, counts, dim), length)
    start = b.pointwise("quot", scaled, count)
    stop = b.pointwise("quot", b.pointwise("add", scaled, length + count - 1), count)
    return start, stop


def _adaptive_windows(b: Builder, x: Value, counts: Shape, fill: Scalar) -> Value:
    """Returns an adaptive pool's windows, whose own dimensions go last. Short ones are padded with `fill`."""
    first = x.type.rank - len(counts)
    for dim, count in reversed(list(enumerate(counts, first))):
        shape, length = x.type.shape, x.type.shape[dim]
        if not count or not length % count:
            x = b.reshape(x, replace_dim(shape, dim, count, length // (count or 1)))
            continue
        longest = ceil_div(length, count) + 1
        start, stop = _bins(b, length, (count, 1), 0)
        wanted = b.pointwise("add", start, b.iota(longest))
        taken = select_along(b, x, dim, b.pointwise("min", wanted, length - 1))
        taken = b.reshape(taken, replace_dim(shape, dim, count, longest))
        inside = b.reshape(b.pointwise("lt", wanted, stop), replace_dim((1,) * len(shape), dim, count, longest))
        x = b.pointwise("where", inside, taken, b.constant(fill, x.type.dtype))
    return b.permute(x, [*range(first), *range(first, x.type.rank, 2), *range(first + 1, x.type.rank, 2)])


@lowers("adaptive_max_pool2d", "adaptive_max_pool3d")
def _adaptive_max_pool(call: Call, x: Value, counts: Shape) -> list[Value]:
    return _maximum(call, x, len(counts), lambda source, fill: _adaptive_windows(call.b, source, counts, fill))


@lowers("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def _adaptive_avg_pool(call: Call, x: Value, counts: Shape) -> Value:
    b, rank = call.b, len(counts)
    x, _ = statistics.upcast(b, x)
    covered: Operand = 1
    for dim, (length, count) in enumerate(zip(x.type.shape[-rank:], counts, strict=True)):
        if not count or not length % count:
            covered = b.pointwise("mul", covered, length // (count or 1))
        else:
            start, stop = _bins(b, length, counts, dim)
            covered = b.pointwise("mul", covered, b.pointwise("sub", stop, start))
    total = b.reduce("sum", _adaptive_windows(b, x, counts, 0), range(-rank, 0))
    return call.finish_one(b.pointwise("div", total, covered))


for _rank in 2, 3:
    lowers(f"max_pool{_rank}d_with_indices")(_max_pool(_rank))
    lowers(f"avg_pool{_rank}d")(_avg_pool(_rank))
