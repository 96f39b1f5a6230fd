"""Lowers pointwise operators and casts.

Most need no code here, because the graph has a function of the same name: either a primitive, which the back ends
implement, or a composite, which `graph/composites.py` builds from primitives.
"""

from collections.abc import Callable
from typing import Any

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.lowerings.table import Call, Lowering, lowers
from perfboard.compiler.graph import composites
from perfboard.compiler.graph.builder import Builder, coerce
from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.promotion import Operand, broadcast_shape
from perfboard.compiler.graph.types import DType, DTypeKind, Scalar

# torch's own min and max are reductions. Operators with further arguments, such as add, are registered again below.
_PRIMITIVES = {name: name for name in FUNCTIONS if name not in ("min", "max")} | {
    "minimum": "min",
    "maximum": "max",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "bitwise_not": "not",
    "bitwise_left_shift": "shl",
    "bitwise_right_shift": "shr",
    "__lshift__": "shl",
    "__rshift__": "shr",
}
_COMPOSITE_ALIASES = {"pow": "power", "sgn": "sign", "clamp_min": "clamp"}
_MAX_EXPONENT = 1022  # two to this power and its inverse are normal f64 numbers


def _primitive(function: str) -> Lowering:
    return lambda call, *operands: call.b.pointwise(function, *operands)


def _logical(function: str) -> Lowering:
    return lambda call, *operands: call.b.pointwise(function, *(call.b.cast(x, DType.bool) for x in operands))


def _composite(function: Callable[..., Value]) -> Lowering:
    return lambda call, *operands: function(call.b, *operands)


for _name, _function in _PRIMITIVES.items():
    lowers(_name)(_primitive(_function))
for _name in "and", "or", "xor", "not":
    lowers(f"logical_{_name}")(_logical(_name))
for _name in [*composites.COMPOSITES, *_COMPOSITE_ALIASES]:
    lowers(_name)(_composite(composites.COMPOSITES[_COMPOSITE_ALIASES.get(_name, _name)]))


def _scale(call: Call, x: Operand, alpha: Operand) -> Operand:
    """Returns `alpha * x`, for the `alpha` argument of `add` and `sub`."""
    if alpha == 1:
        return x
    if isinstance(x, Scalar) and isinstance(alpha, Scalar):
        return x * alpha
    return call.b.pointwise("mul", coerce(call.b, x, call.result.dtype, broadcast_shape([x])), alpha)


@lowers("add")
def _add(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return call.b.pointwise("add", x, _scale(call, y, alpha))


@lowers("sub")
def _sub(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return call.b.pointwise("sub", x, _scale(call, y, alpha))


@lowers("rsub")
def _rsub(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Value:
    return _sub(call, y, x, alpha)


@lowers("div", "true_divide")
def _div(call: Call, x: Operand, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return call.b.pointwise("div", x, y)
    return composites.COMPOSITES[f"{rounding_mode}_divide"](call.b, x, y)


@lowers("round")
def _round(call: Call, x: Value, decimals: int = 0) -> Value:
    if not decimals:
        return call.b.pointwise("round", x)
    b, scale = call.b, 10.0 ** abs(decimals)
    there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
    return b.pointwise(back, b.pointwise("round", b.pointwise(there, x, scale)), scale)


@lowers("ldexp")
def _ldexp(call: Call, x: Value, exponent: Value) -> Value:
    """Lowers `x * 2 ** exponent`.

    As in C, a float with an integer exponent can give a result that is in range even if `2 ** exponent` is not.
    """
    b, wide = call.b, call.result.dtype.compute_type
    if x.type.dtype.kind is not DTypeKind.FLOAT or exponent.type.dtype.kind is DTypeKind.FLOAT:
        return call.finish_one(b.pointwise("mul", b.cast(x, wide), composites.exp2(b, b.cast(exponent, wide))))
    # In f64, one normal power of two spans the range of f32, and three span that of f64.
    left, parts = b.cast(b.cast(exponent, DType.i32), DType.f64), []
    for _ in range(3 if wide is DType.f64 else 1):
        parts.append(composites.clamp(b, left, -_MAX_EXPONENT, _MAX_EXPONENT))
        left = b.pointwise("sub", left, parts[-1])
    x = b.cast(b.cast(x, wide), DType.f64)
    for part in reversed(parts):  # the largest last, so that only that step can round
        x = b.pointwise("mul", x, composites.exp2(b, part))
    return call.finish_one(x)


@lowers("clamp_max")
def _clamp_max(call: Call, x: Value, high: Operand) -> Value:
    return composites.clamp(call.b, x, None, high)


@lowers("hardtanh")
def _hardtanh(call: Call, x: Value, low: Scalar = -1, high: Scalar = 1) -> Value:
    return composites.clamp(call.b, x, *map(x.type.dtype.convert, (low, high)))


@lowers("gelu")
def _gelu(call: Call, x: Value, approximate: str = "none") -> Value:
    return (composites.gelu_tanh if approximate == "tanh" else composites.gelu)(call.b, x)


@lowers("masked_fill")
def _masked_fill(call: Call, x: Value, mask: Value, value: Operand) -> Value:
    value = _check_fill_value(call.b, value, x.type.dtype) if isinstance(value, Value) else value
    return call.b.pointwise("where", mask, coerce(call.b, value, x.type.dtype, ()), x)


def _check_fill_value(b: Builder, value: Value, dtype: DType) -> Value:
    """Checks that a fill value fits the type, as eager torch does. Infinities and NaN fit any float."""
    (least, greatest), (low, high) = value.type.dtype.limits, dtype.limits
    if value.type.dtype is DType.bool or (low <= least and greatest <= high):
        return value
    wide = b.cast(value, DType.f64)
    if dtype.kind is DTypeKind.FLOAT:
        wide = composites.finite_or(b, wide, b.constant(0, DType.f64))
    elif value.type.dtype.kind is DTypeKind.INT:
        low = low or -high  # a negative integer wraps around into u8
    fits = b.pointwise("and", b.pointwise("ge", wide, low), b.pointwise("le", wide, high))
    return composites.add_assert(b, value, fits, f"value cannot be converted to type {dtype} without overflow")


@lowers("index_put")
def _index_put(call: Call, x: Value, indices: list[Value | None], value: Value, accumulate: bool = False) -> Value:
    """Lowers `x[mask] = number` to a `where`. Every other indexed assignment is left to eager torch."""
    mask = indices[0]
    if len(indices) > 1 or mask is None or mask.type.dtype is not DType.bool or value.type.rank or accumulate:
        raise UnsupportedError("indexing by a tensor is supported only as `x[mask] = number`")
    return _masked_fill(call, x, call.b.reshape(mask, mask.type.shape + (1,) * (x.type.rank - mask.type.rank)), value)


@lowers("_to_copy", "prims.convert_element_type")
def _to_copy(call: Call, x: Value, *args: Any, **options: Any) -> Value:
    return call.b.cast(x, call.result.dtype)
