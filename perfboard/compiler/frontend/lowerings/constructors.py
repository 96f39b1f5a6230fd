"""Lowers the operators that fill a tensor, such as `zeros`, `full`, `copy`, `arange` and `linspace`."""

from typing import Any

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.lowerings.table import Call, lowers
from perfboard.compiler.graph.builder import coerce
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.promotion import Operand
from perfboard.compiler.graph.types import DType, DTypeKind, Scalar


@lowers("copy", "fill", "full", "full_like")
def _fill(call: Call, like: object, source: Operand, *args: Any, **options: Any) -> Value:
    """Converts and broadcasts `source` to the result's type."""
    return coerce(call.b, source, call.result.dtype, call.result.shape)


@lowers("new_full")
def _new_full(call: Call, like: Value, shape: object, value: Scalar, **options: Any) -> Value:
    return _fill(call, like, value)


@lowers("scalar_tensor")
def _scalar_tensor(call: Call, value: Scalar, **options: Any) -> Value:
    return _fill(call, None, value)


@lowers(
    "zero",
    "zeros",
    "zeros_like",
    "new_zeros",
    "empty",
    "empty_like",
    "new_empty",
    "empty_strided",
    "new_empty_strided",
    "empty_permuted",
)
def _zeros(call: Call, *args: Any, **options: Any) -> Value:
    return _fill(call, None, 0)


@lowers("ones", "ones_like", "new_ones")
def _ones(call: Call, *args: Any, **options: Any) -> Value:
    return _fill(call, None, 1)


@lowers("arange")
def _arange(call: Call, *bounds: Scalar, step: Scalar = 1, **options: Any) -> Value:
    b, dtype = call.b, call.result.dtype
    start = bounds[0] if len(bounds) > 1 else 0  # a single bound is the end
    step = bounds[2] if len(bounds) > 2 else step
    counter = b.iota(call.result.shape[0])
    if isinstance(start, float) or isinstance(step, float):
        if dtype.kind is not DTypeKind.FLOAT:
            raise UnsupportedError("arange with fractional bounds needs a floating-point type")
        counter = b.cast(counter, DType.f64)
    return b.cast(b.pointwise("add", b.pointwise("mul", counter, step), start), dtype)


def _linspace_values(call: Call, start: Operand, end: Operand) -> Value:
    """Returns evenly spaced f64 values, each counted from the nearer end so that both ends are exact.

    For an integer result, the ends are first converted to its type.
    """
    b, (count,) = call.b, call.result.shape
    held = DType.f64 if call.result.dtype.kind is DTypeKind.FLOAT else call.result.dtype
    start, end = (b.cast(coerce(b, bound, held, ()), DType.f64) for bound in (start, end))
    step = b.pointwise("div", b.pointwise("sub", end, start), b.pointwise("max", count - 1, 1))
    counter = b.iota(count)
    early = b.pointwise("lt", counter, b.pointwise("max", count // 2, 1))
    steps = b.cast(b.pointwise("where", early, counter, b.pointwise("sub", counter, count - 1)), DType.f64)
    return b.pointwise("add", b.pointwise("where", early, start, end), b.pointwise("mul", steps, step))


@lowers("linspace")
def _linspace(call: Call, start: Operand, end: Operand, count: object, **options: Any) -> Value:
    return call.finish_one(_linspace_values(call, start, end))


@lowers("logspace")
def _logspace(call: Call, start: Operand, end: Operand, count: object, base: float = 10, **options: Any) -> Value:
    return call.finish_one(call.b.pointwise("pow", base, _linspace_values(call, start, end)))
