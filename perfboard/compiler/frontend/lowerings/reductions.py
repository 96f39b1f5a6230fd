"""Lowers reductions, and the scans `cumsum` and `cumprod`."""

import functools
import math
from collections.abc import Sequence

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.lowerings.table import Call, Lowering, lowers, positions, replace_dim
from perfboard.compiler.graph import composites, statistics
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.types import Dims, DType, DTypeKind, Scalar

MAX_SCAN_WORK = 1 << 20  # a scan is left to eager torch if its elements times its scanned length exceed this

DimArgument = int | Sequence[int] | None


def reduced_dims(x: Value, dims: DimArgument) -> Dims:
    """Returns the sorted dimensions that a `dim` argument means. None or [] means all, and rank 0 has none."""
    named = [dims] if isinstance(dims, int) else dims or range(x.type.rank)
    return tuple(sorted(dim % x.type.rank for dim in named)) if x.type.rank else ()


def _to_accumulator(call: Call, x: Value) -> Value:
    """Rounds `x` to the result's type, as `dtype=` asks, and then widens it to the type that accumulates."""
    return call.b.cast(call.b.cast(x, call.result.dtype), call.result.dtype.compute_type)


def _sum_or_product(function: str) -> Lowering:
    def lowering(call: Call, x: Value, dims: DimArgument = None, keepdim: bool = False, dtype: object = None) -> Value:
        x, reduced = _to_accumulator(call, x), reduced_dims(x, dims)
        if function == "prod" and x.type.dtype.kind is DTypeKind.FLOAT:
            return call.finish_one(statistics.prod(call.b, x, reduced))
        return call.finish_one(call.b.reduce(function, x, reduced))

    return lowering


def _statistic(name: str) -> Lowering:
    def lowering(call: Call, x: Value, dims: DimArgument = None, keepdim: bool = False) -> Value:
        return call.finish_one(statistics.STATISTICS[name](call.b, x, reduced_dims(x, dims)))

    return lowering


def _any_or_all(name: str) -> Lowering:
    def lowering(call: Call, x: Value, dims: DimArgument = None, keepdim: bool = False) -> Value:
        # Unlike the other reductions, these read an empty list as no dimensions, and not as all.
        reduced = () if isinstance(dims, Sequence) and not dims else reduced_dims(x, dims)
        return call.finish_one(statistics.STATISTICS[name](call.b, x, reduced))

    return lowering


def _min_or_max(function: str) -> Lowering:
    """Returns the lowering for all three forms of `min` or `max`: of two tensors, of all elements, and along a dim."""

    def lowering(call: Call, x: Value, dim: int | Value | None = None, keepdim: bool = False) -> Value | list[Value]:
        if isinstance(dim, Value):
            return call.b.pointwise(function, x, dim)
        dims = reduced_dims(x, dim)
        extreme = call.b.reduce(function, x, dims)
        if dim is None:
            return extreme
        return call.finish(extreme, statistics.STATISTICS[f"arg{function}"](call.b, x, dims))

    return lowering


def _variance(root: bool, with_mean: bool) -> Lowering:
    """Returns the lowering of `var`, or of `std` if `root`. If `with_mean`, the mean is a second result."""

    def lowering(
        call: Call, x: Value, dims: DimArgument = None, *, correction: Scalar | None = None, keepdim: bool = False
    ) -> Value | list[Value]:
        b, x, reduced = call.b, _to_accumulator(call, x), reduced_dims(x, dims)
        spread, mean = statistics.var_mean(b, x, reduced, 1 if correction is None else correction)
        spread = b.pointwise("sqrt", spread) if root else spread
        return call.finish(spread, mean) if with_mean else call.finish_one(spread)

    return lowering


def _cumulative(b: Builder, dim: int, function: str, x: Value) -> Value:
    """Returns the running "sum" or "prod". Each element reduces its whole row with the tail masked: O(n^2)."""
    length = x.type.shape[dim]
    if not x.type.numel * length <= MAX_SCAN_WORK:
        raise UnsupportedError(f"a running {function} along {length} elements of {x.type} is too long")
    square = replace_dim(x.type.shape, dim, length, length)
    taken = b.pointwise("ge", positions(b, square, dim), positions(b, square, dim + 1))
    rows = b.reshape(x, replace_dim(x.type.shape, dim, 1, length))
    masked = b.pointwise("where", taken, rows, b.constant(int(function == "prod"), x.type.dtype))
    return b.reduce(function, masked, [dim + 1])


def _cumulative_sum(b: Builder, dim: int, x: Value) -> Value:
    """Returns the running sum in f64, as eager torch computes it.

    A vector lane's partial sum can overflow f64 where a sum in order does not. So for f64 input, a sum that is not
    finite is replaced by one of scaled-down terms.
    """
    plain = _cumulative(b, dim, "sum", b.cast(x, DType.f64))
    if x.type.dtype is not DType.f64:
        return plain
    scaled = _cumulative(b, dim, "sum", b.pointwise("mul", x, 1 / statistics.HEADROOM))
    return composites.finite_or(b, plain, b.pointwise("mul", scaled, statistics.HEADROOM))


def _scan(function: str) -> Lowering:
    def lowering(call: Call, x: Value, dim: int, dtype: object = None) -> Value:
        b, x = call.b, _to_accumulator(call, x)
        if not x.type.rank:
            return call.finish_one(x)
        dim %= x.type.rank
        if x.type.dtype.kind is not DTypeKind.FLOAT:
            return call.finish_one(_cumulative(b, dim, function, x))
        if function == "sum":
            return call.finish_one(_cumulative_sum(b, dim, x))
        return call.finish_one(statistics.safe_product(b, x, x.type.shape[dim], functools.partial(_cumulative, b, dim)))

    return lowering


for _name in "sum", "prod":
    lowers(_name)(_sum_or_product(_name))
for _name in "amax", "amin", "argmax", "argmin", "logsumexp":
    lowers(_name)(_statistic(_name))
for _name in "any", "all":
    lowers(_name)(_any_or_all(_name))
for _name in "max", "min":
    lowers(_name)(_min_or_max(_name))
for _name in "var", "var_mean", "std", "std_mean":
    lowers(_name)(_variance(root=_name.startswith("std"), with_mean=_name.endswith("mean")))
lowers("cumsum")(_scan("sum"))
lowers("cumprod")(_scan("prod"))


@lowers("mean")
def _mean(call: Call, x: Value, dims: DimArgument = None, keepdim: bool = False, dtype: object = None) -> Value:
    wide = call.b.cast(x, call.result.dtype.compute_type)
    return call.finish_one(statistics.mean(call.b, wide, reduced_dims(x, dims)))


@lowers("linalg_vector_norm")
def _vector_norm(
    call: Call, x: Value, order: Scalar = 2, dims: DimArgument = None, keepdim: bool = False, dtype: object = None
) -> Value:
    b, x, reduced = call.b, _to_accumulator(call, x), reduced_dims(x, dims)
    if order == 0:
        norm = b.reduce("sum", b.cast(b.cast(x, DType.bool), x.type.dtype), reduced)
    elif math.isinf(order) or statistics.reduced_count(x, reduced) == 1:
        norm = b.reduce("max" if order > 0 else "min", b.pointwise("abs", x), reduced)
    else:
        powers = composites.power(b, x if order == 2 else b.pointwise("abs", x), order)
        norm = composites.power(b, b.reduce("sum", powers, reduced), 1 / order)
    return call.finish_one(norm)


@lowers("dist")
def _distance(call: Call, x: Value, y: Value, order: Scalar = 2) -> Value:
    return _vector_norm(call, call.b.pointwise("sub", x, y), order)
