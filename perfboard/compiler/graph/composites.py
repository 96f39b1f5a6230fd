"""Defines composite pointwise functions, such as relu and gelu, which expand into the primitive ones.

Each takes a builder and operands, adds its nodes and returns the result. It must equal torch at zeros, infinities and
NaN too. A function marked `@composite` is also available in the text form, under its name.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from perfboard.compiler.errors import GraphError, UnsupportedError
from perfboard.compiler.graph.builder import Builder, coerce
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.ops import Assert
from perfboard.compiler.graph.promotion import Operand, broadcast_shape, promote
from perfboard.compiler.graph.types import DType, DTypeKind, Scalar

Composite = Callable[..., Value]
COMPOSITES: dict[str, Composite] = {}

_MAX_UNROLLED_POWER = 4  # above it, repeated float products lose more than `pow` does
_SWAMPS_ONE = 2.0**54  # from here on, x + 1 rounds to x even in f64


def composite(function: Composite) -> Composite:
    """Registers a function for the text form."""
    COMPOSITES[function.__name__.rstrip("_")] = function
    return function


def float_composite(function: Composite) -> Composite:
    """Registers a function that computes in f32 or f64: its first operand is upcast, and its result cast back."""

    @functools.wraps(function)
    def widened(b: Builder, x: Value, *args: Any, **kwargs: Any) -> Value:
        dtype = promote(x, 1.0)
        return b.narrow(function(b, b.cast(x, dtype.compute_type), *args, **kwargs), dtype)

    return composite(widened)


def _promote_all(b: Builder, *operands: Operand) -> list[Value]:
    dtype, shape = promote(*operands), broadcast_shape(operands)
    return [coerce(b, operand, dtype, shape) for operand in operands]


@composite
def clamp(b: Builder, x: Value, low: Operand | None = None, high: Operand | None = None) -> Value:
    bounds = [(function, bound) for function, bound in (("max", low), ("min", high)) if bound is not None]
    x, *fitted = _promote_all(b, x, *(bound for _, bound in bounds))
    for (function, _), bound in zip(bounds, fitted, strict=True):
        x = b.pointwise(function, x, bound)
    return x


@composite
def relu(b: Builder, x: Value) -> Value:
    return clamp(b, x, 0)


@composite
def sign(b: Builder, x: Value) -> Value:
    if x.type.dtype is DType.bool:
        return x
    above, below = (b.cast(b.pointwise(function, x, 0), x.type.dtype) for function in ("gt", "lt"))
    return b.pointwise("sub", above, below)


@composite
def isnan(b: Builder, x: Value) -> Value:
    return b.pointwise("ne", x, x)


@composite
def isinf(b: Builder, x: Value) -> Value:
    return b.pointwise("eq", b.pointwise("abs", b.cast(x, promote(x, 1.0))), math.inf)


def is_negative(b: Builder, x: Value) -> Value:
    """Tests a float's sign bit, which -0.0 has too."""
    return b.pointwise("lt", b.pointwise("where", b.pointwise("eq", x, 0), b.pointwise("div", 1, x), x), 0)


def finite_or(b: Builder, x: Value, other: Value) -> Value:
    """Selects `x` where it is finite, and `other` elsewhere."""
    return b.pointwise("where", b.pointwise("lt", b.pointwise("abs", x), math.inf), x, other)


def add_assert(b: Builder, x: Value, condition: Value, message: str) -> Value:
    """Returns `x`, and makes the program raise RuntimeError if it uses an element for which `condition` is false."""
    return b._draft.add(Assert(message), x, b.broadcast(condition, x.type.shape))


@composite
def fmax(b: Builder, x: Value, y: Value) -> Value:
    return b.pointwise("max", b.pointwise("where", isnan(b, x), y, x), b.pointwise("where", isnan(b, y), x, y))


@composite
def fmin(b: Builder, x: Value, y: Value) -> Value:
    return b.pointwise("min", b.pointwise("where", isnan(b, x), y, x), b.pointwise("where", isnan(b, y), x, y))


def _signs_differ(b: Builder, rest: Value, divisor: Value) -> Value:
    """Tests whether a truncating division with this remainder gives one more than a flooring division."""
    opposite = b.pointwise("xor", b.pointwise("lt", rest, 0), b.pointwise("lt", divisor, 0))
    return b.pointwise("and", b.pointwise("ne", rest, 0), opposite)


@composite
def remainder(b: Builder, x: Operand, y: Operand) -> Value:
    x, y = _promote_all(b, x, y)
    rest = b.pointwise("fmod", x, y)
    return b.pointwise("where", _signs_differ(b, rest, y), b.pointwise("add", rest, y), rest)


@composite
def trunc_divide(b: Builder, x: Operand, y: Operand) -> Value:
    if promote(x, y).kind is DTypeKind.FLOAT:
        return b.pointwise("trunc", b.pointwise("div", x, y))
    return b.pointwise("quot", x, y)


@composite
def floor_divide(b: Builder, x: Operand, y: Operand) -> Value:
    dtype, shape = promote(x, y), broadcast_shape([x, y])
    x, y = (coerce(b, operand, dtype.compute_type, shape) for operand in (x, y))
    rest = b.pointwise("fmod", x, y)
    too_high = b.cast(_signs_differ(b, rest, y), dtype.compute_type)
    if dtype.kind is not DTypeKind.FLOAT:
        return b.pointwise("sub", b.pointwise("quot", x, y), too_high)
    # Flooring x / y would be wrong where the division rounds up to a whole number, as 1 / 0.1 does.
    whole = b.pointwise("round", b.pointwise("sub", b.pointwise("div", b.pointwise("sub", x, rest), y), too_high))
    plain = b.pointwise("div", x, y)
    whole = b.pointwise("where", b.pointwise("eq", whole, 0), b.pointwise("mul", plain, 0), whole)  # the sign of zero
    return b.narrow(b.pointwise("where", b.pointwise("eq", y, 0), plain, whole), dtype)


@composite
def power(b: Builder, x: Operand, exponent: Operand) -> Value:
    """Raises to a power. A small constant exponent becomes products or a square root."""
    dtype = promote(x, exponent)
    is_float = dtype.kind is DTypeKind.FLOAT
    if isinstance(x, Value) and not isinstance(exponent, Value):
        x = b.cast(x, dtype)
        if abs(exponent) == 0.5:
            return b.pointwise("sqrt" if exponent > 0 else "rsqrt", x)
        if not is_float and exponent < 0:
            raise GraphError("integers cannot be raised to a negative power")
        if not is_float or (abs(exponent) <= _MAX_UNROLLED_POWER and exponent == int(exponent)):
            product = _repeated_product(b, x, abs(int(exponent)))
            return b.pointwise("div", 1, product) if exponent < 0 else product
    if not is_float:
        raise UnsupportedError("an integer power needs a constant exponent")
    return b.pointwise("pow", x, exponent)


def _repeated_product(b: Builder, x: Value, count: int) -> Value:
    """Computes `x ** count` by repeated squaring."""
    if count < 2:
        return x if count else b.constant(1, x.type.dtype, x.type.shape)
    half = _repeated_product(b, x, count // 2)
    square = b.pointwise("mul", half, half)
    return b.pointwise("mul", square, x) if count % 2 else square


@float_composite
def reciprocal(b: Builder, x: Value) -> Value:
    return b.pointwise("div", 1, x)


@float_composite
def tan(b: Builder, x: Value) -> Value:
    return b.pointwise("div", b.pointwise("sin", x), b.pointwise("cos", x))


@float_composite
def exp2(b: Builder, x: Value) -> Value:
    return b.pointwise("pow", 2, x)


@float_composite
def sinh(b: Builder, x: Value) -> Value:
    # By halves, so that it overflows no sooner than its result does.
    half = b.pointwise("mul", x, 0.5)
    twice_sinh = b.pointwise("sub", b.pointwise("expm1", half), b.pointwise("expm1", b.pointwise("neg", half)))
    return b.pointwise("mul", twice_sinh, cosh(b, half))


@float_composite
def cosh(b: Builder, x: Value) -> Value:
    root = b.pointwise("exp", b.pointwise("mul", b.pointwise("abs", x), 0.5))
    half = b.pointwise("mul", b.pointwise("mul", root, 0.5), root)
    return b.pointwise("add", half, b.pointwise("div", 0.25, half))


def _with_sign_of(b: Builder, x: Value, odd: Value) -> Value:
    """Computes an odd function of `x` from its value at |x|."""
    signed = b.pointwise("where", b.pointwise("lt", x, 0), b.pointwise("neg", odd), odd)
    return b.pointwise("where", b.pointwise("eq", x, 0), x, signed)


def _log1p_or_log_twice(b: Builder, x: Value, near: Value) -> Value:
    """Computes log(1 + near), or log(2 x) for an `x` so large that the two agree and its square could overflow."""
    far = b.pointwise("gt", x, _SWAMPS_ONE)
    logarithm = b.pointwise("log1p", b.pointwise("where", far, x, near))
    return b.pointwise("where", far, b.pointwise("add", logarithm, math.log(2)), logarithm)


@float_composite
def asinh(b: Builder, x: Value) -> Value:
    size, square = b.pointwise("abs", x), b.pointwise("mul", x, x)
    root_less_one = b.pointwise(
        "div", square, b.pointwise("add", b.pointwise("sqrt", b.pointwise("add", square, 1)), 1)
    )
    return _with_sign_of(b, x, _log1p_or_log_twice(b, size, b.pointwise("add", size, root_less_one)))


@float_composite
def acosh(b: Builder, x: Value) -> Value:
    excess = b.pointwise("sub", x, 1)
    root = b.pointwise("sqrt", b.pointwise("mul", excess, b.pointwise("add", x, 1)))
    return b.pointwise(
        "where", b.pointwise("lt", x, 1), math.nan, _log1p_or_log_twice(b, x, b.pointwise("add", excess, root))
    )


@float_composite
def atanh(b: Builder, x: Value) -> Value:
    size = b.pointwise("abs", x)
    ratio = b.pointwise("div", b.pointwise("mul", size, 2), b.pointwise("sub", 1, size))
    return _with_sign_of(b, x, b.pointwise("mul", b.pointwise("log1p", ratio), 0.5))


@composite
def hypot(b: Builder, x: Value, y: Value) -> Value:
    """Computes sqrt(x² + y²), scaled by the longer side so that no square overflows. Infinity outranks NaN."""
    dtype = promote(x, y, 1.0)
    x, y = (b.pointwise("abs", b.cast(side, dtype.compute_type)) for side in (x, y))
    longer = b.pointwise("max", x, y)
    ratio = b.pointwise("div", b.pointwise("min", x, y), b.pointwise("where", b.pointwise("eq", longer, 0), 1, longer))
    length = b.pointwise("mul", longer, b.pointwise("sqrt", b.pointwise("add", b.pointwise("mul", ratio, ratio), 1)))
    return b.narrow(b.pointwise("where", b.pointwise("or", isinf(b, x), isinf(b, y)), math.inf, length), dtype)


@float_composite
def silu(b: Builder, x: Value) -> Value:
    return b.pointwise("mul", x, b.pointwise("sigmoid", x))


@float_composite
def gelu(b: Builder, x: Value) -> Value:
    curve = b.pointwise("erf", b.pointwise("mul", x, math.sqrt(0.5)))
    return b.pointwise("mul", b.pointwise("mul", x, 0.5), b.pointwise("add", curve, 1))


@float_composite
def gelu_tanh(b: Builder, x: Value) -> Value:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative x.
    scale = 2 * math.sqrt(2 / math.pi)
    slope = b.pointwise("add", b.pointwise("mul", b.pointwise("mul", x, x), 0.044715 * scale), scale)
    return b.pointwise("mul", x, b.pointwise("sigmoid", b.pointwise("mul", x, slope)))


@float_composite
def hardsigmoid(b: Builder, x: Value) -> Value:
    return b.pointwise("div", clamp(b, b.pointwise("add", x, 3), 0, 6), 6)


@float_composite
def hardswish(b: Builder, x: Value) -> Value:
    return b.pointwise("div", b.pointwise("mul", x, clamp(b, b.pointwise("add", x, 3), 0, 6)), 6)


@float_composite
def leaky_relu(b: Builder, x: Value, slope: Scalar = 0.01) -> Value:
    return b.pointwise("where", b.pointwise("gt", x, 0), x, b.pointwise("mul", x, slope))


@float_composite
def elu(b: Builder, x: Value, alpha: Scalar = 1, scale: Scalar = 1, input_scale: Scalar = 1) -> Value:
    below = b.pointwise("mul", b.pointwise("expm1", b.pointwise("mul", x, input_scale)), alpha * scale)
    return b.pointwise("where", b.pointwise("gt", x, 0), b.pointwise("mul", x, scale), below)


@float_composite
def softplus(b: Builder, x: Value, beta: Scalar = 1, threshold: Scalar = 20) -> Value:
    scaled = b.pointwise("mul", x, beta)
    smooth = b.pointwise("div", b.pointwise("log1p", b.pointwise("exp", scaled)), beta)
    return b.pointwise("where", b.pointwise("gt", scaled, threshold), x, smooth)


@float_composite
def mish(b: Builder, x: Value) -> Value:
    return b.pointwise("mul", x, b.pointwise("tanh", softplus(b, x)))
