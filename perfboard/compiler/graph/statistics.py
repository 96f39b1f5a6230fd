"""Defines composite reductions, such as mean, variance, softmax and the norms, which expand into primitive ops.

Fusion turns each of them into one dispatch. A function marked `@statistic` is also available in the text form.
"""

import functools
import math
from collections.abc import Callable, Collection

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.builder import Builder, coerce, keep_dims
from perfboard.compiler.graph.composites import finite_or, is_negative, isinf
from perfboard.compiler.graph.graph import Node, Value
from perfboard.compiler.graph.promotion import promote
from perfboard.compiler.graph.types import Dims, DType, DTypeKind, Scalar
from perfboard.compiler.index.sizes import Size, product

Statistic = Callable[..., Value]
STATISTICS: dict[str, Statistic] = {}

HEADROOM = 2.0**64  # no sum overflows once its terms are divided by this
_SAFE_FACTORS = 6  # the product of this many f32 numbers always lies in the normal range of f64
_LANES = 16  # the widest vector holds this many f32 values
_ESTIMATE_ERROR = 1e-8  # relative, of a product that is computed from logarithms; far more than they lose in f64


def statistic(function: Statistic) -> Statistic:
    """Registers a function for the text form. It takes a builder, a value, `dims`, and attributes with defaults."""
    STATISTICS[function.__name__.rstrip("_")] = function
    return function


def reduced_count(x: Value, dims: Dims) -> Size:
    """Returns how many elements go into each result when `dims` are reduced."""
    return product(x.type.shape[dim] for dim in dims)


def upcast(b: Builder, x: Value) -> tuple[Value, DType]:
    """Returns `x` in f32 or f64, and the floating-point type that the result should be cast back to."""
    dtype = promote(x, 1.0)
    return b.cast(x, dtype.compute_type), dtype


def _from_f64(b: Builder, x: Value, dtype: DType) -> Value:
    return b.narrow(b.cast(x, dtype.compute_type), dtype)


@statistic
def sum_(b: Builder, x: Value, dims: Dims) -> Value:
    return b.reduce("sum", x if x.type.dtype.kind is DTypeKind.FLOAT else b.cast(x, DType.i64), dims)


@statistic
def prod(b: Builder, x: Value, dims: Dims) -> Value:
    if x.type.dtype.kind is not DTypeKind.FLOAT:
        return b.reduce("prod", b.cast(x, DType.i64), dims)
    factors = x
    if dims and x.type.dtype is not DType.f64:
        factors = _multiply_in_fours(b, x, max(dim % x.type.rank for dim in dims))
    found = safe_product(b, factors, reduced_count(x, dims), lambda function, terms: b.reduce(function, terms, dims))
    return _from_f64(b, found, x.type.dtype)


def _multiply_in_fours(b: Builder, x: Value, dim: int) -> Value:
    """Multiplies four elements at a time along a long `dim`, which f64 can always hold, to save most logarithms.

    The four are a vector apart, so that each is loaded with its neighbours.
    """
    shape, block = x.type.shape, 4 * _LANES
    if not isinstance(length := shape[dim], int) or length < block:
        return x
    before, after, blocks = shape[:dim], shape[dim + 1 :], -(-length // block)
    padded = b.pad(x, [0] * len(shape), [*[0] * dim, -length % block, *[0] * len(after)], 1)
    split = b.cast(b.reshape(padded, (*before, blocks, 4, _LANES, *after)), DType.f64)
    parts = (b.slice(split, dim + 1, k, k + 1) for k in range(4))
    return b.reshape(functools.reduce(functools.partial(b.pointwise, "mul"), parts), (*before, blocks * _LANES, *after))


def safe_product(b: Builder, x: Value, length: Size, combine: Callable[[str, Value], Value]) -> Value:
    """Multiplies runs of up to `length` floats in f64, so that no partial product's overflow can spoil the result.

    `combine("prod", x)` is the plain product, and `combine("sum", x)` the sum of the same runs. Each vector lane
    multiplies its own share of a run, so for [2, 0.5, 2, 0.5, ...] one lane overflows and the next underflows. A sum of
    logarithms cannot, but is less exact. It is used only where the plain product disagrees with it.
    """
    is_safe = length <= (2 if x.type.dtype is DType.f64 else _SAFE_FACTORS)
    x = b.cast(x, DType.f64)
    plain = combine("prod", x)
    if is_safe:
        return plain
    logarithm = combine("sum", b.pointwise("log2", b.pointwise("abs", x)))
    sign = combine("prod", b.pointwise("where", is_negative(b, x), b.constant(-1, DType.f64), 1))
    estimate = b.pointwise("mul", sign, b.pointwise("exp", b.pointwise("mul", logarithm, math.log(2))))
    error = b.pointwise("abs", b.pointwise("sub", b.pointwise("div", plain, estimate), 1))
    return b.pointwise("where", b.pointwise("lt", error, _ESTIMATE_ERROR), plain, estimate)


def is_safe_product(reductions: Collection[Node]) -> bool:
    """Says whether these are the three reductions of one `safe_product`, of which a schedule means the first."""
    functions = [getattr(node.op, "function", "") for node in reductions]
    return functions == ["prod", "sum", "prod"] and len({node.location for node in reductions}) == 1


@statistic
def amax(b: Builder, x: Value, dims: Dims) -> Value:
    return b.reduce("max", x, dims)


@statistic
def amin(b: Builder, x: Value, dims: Dims) -> Value:
    return b.reduce("min", x, dims)


@statistic
def any_(b: Builder, x: Value, dims: Dims) -> Value:
    return b.reduce("max", b.cast(x, DType.bool), dims)


@statistic
def all_(b: Builder, x: Value, dims: Dims) -> Value:
    return b.reduce("min", b.cast(x, DType.bool), dims)


@statistic
def mean(b: Builder, x: Value, dims: Dims) -> Value:
    x, dtype = upcast(b, x)
    return b.narrow(b.pointwise("div", b.reduce("sum", x, dims), reduced_count(x, dims)), dtype)


def _exact_mean(b: Builder, x: Value, dims: Dims, dtype: DType) -> Value:
    """Computes the mean in f32 or f64, such that equal elements give exactly their value and so have no variance.

    A plain sum can be off by a few units in the last place, which a norm would scale up to about 1. In f64, a sum of
    equal f32 numbers is exact. f64 numbers have no wider type, so a second pass adds what the first one missed.
    """
    if x.type.dtype is DType.f64:
        rough = b.pointwise("mul", mean(b, b.pointwise("mul", x, 1 / HEADROOM), dims), HEADROOM)
        return finite_or(b, b.pointwise("add", rough, mean(b, _subtract_centre(b, x, rough, dims), dims)), rough)
    if dtype is DType.f64:
        return mean(b, b.cast(x, dtype), dims)
    # Dividing in f64 takes a GPU a hundred instructions, and rounding to f32 hides the difference.
    share = b.pointwise("div", 1, coerce(b, reduced_count(x, dims), DType.f64, ()))
    return b.cast(b.pointwise("mul", b.reduce("sum", b.cast(x, DType.f64), dims), share), dtype)


def _subtract_centre(b: Builder, x: Value, centre: Value, dims: Dims) -> Value:
    return b.pointwise("sub", x, keep_dims(b, centre, dims))


def _variance_around(b: Builder, x: Value, centre: Value, dims: Dims, correction: Scalar) -> Value:
    """Computes the variance in the type of `x` by the two-pass method, which subtracts the given mean first."""
    deviation = _subtract_centre(b, x, centre, dims)
    squares = b.reduce("sum", b.pointwise("mul", deviation, deviation), dims)
    freedom = b.pointwise("max", b.pointwise("sub", coerce(b, reduced_count(x, dims), x.type.dtype, ()), correction), 0)
    return b.pointwise("div", squares, freedom)


def var_mean(b: Builder, x: Value, dims: Dims, correction: Scalar) -> tuple[Value, Value]:
    """Computes the variance and the mean in f64, as torch does on a CPU. No square of an f32 overflows there."""
    x, _ = upcast(b, x)
    centre = _exact_mean(b, x, dims, DType.f64)
    return _variance_around(b, b.cast(x, DType.f64), centre, dims, correction), centre


@statistic
def var(b: Builder, x: Value, dims: Dims, correction: Scalar = 1) -> Value:
    return _from_f64(b, var_mean(b, x, dims, correction)[0], promote(x, 1.0))


def _arg_extreme(b: Builder, function: str, x: Value, dims: Dims) -> Value:
    """Finds the first position of the maximum or minimum, counted through `dims` in order. NaN is the most extreme."""
    extreme, size = b.reduce(function, x, dims), reduced_count(x, dims)
    if size == 0:
        raise GraphError(f"an empty dimension has no arg{function}")
    hit = b.pointwise("eq", x, keep_dims(b, extreme, dims))
    if x.type.dtype.kind is DTypeKind.FLOAT:
        hit = b.pointwise("or", hit, b.pointwise("ne", x, x))
    reduced = {dim % x.type.rank for dim in dims}
    places = b.reshape(b.iota(size), [n if dim in reduced else 1 for dim, n in enumerate(x.type.shape)])
    places = b.cast(places, DType.i32 if size < 1 << 31 else DType.i64)
    return b.cast(b.reduce("min", b.pointwise("where", hit, places, size - 1), dims), DType.i64)


@statistic
def argmax(b: Builder, x: Value, dims: Dims) -> Value:
    return _arg_extreme(b, "max", x, dims)


@statistic
def argmin(b: Builder, x: Value, dims: Dims) -> Value:
    return _arg_extreme(b, "min", x, dims)


def _subtract_maximum(b: Builder, x: Value, dims: Dims) -> Value:
    return b.pointwise("sub", x, keep_dims(b, b.reduce("max", x, dims), dims))


@statistic
def softmax(b: Builder, x: Value, dims: Dims) -> Value:
    x, dtype = upcast(b, x)
    powers = b.pointwise("exp", _subtract_maximum(b, x, dims))
    scale = b.pointwise("div", 1, b.reduce("sum", powers, dims))
    return b.narrow(b.pointwise("mul", powers, keep_dims(b, scale, dims)), dtype)


def _finite_maximum(b: Builder, x: Value, dims: Dims) -> Value:
    """Computes the maximum, or 0 where that is infinite, since subtracting an infinity from itself gives NaN."""
    maximum = b.reduce("max", x, dims)
    return b.pointwise("where", isinf(b, maximum), 0, maximum)


def masked_softmax(b: Builder, x: Value, dims: Dims) -> tuple[Value, Value]:
    """Computes softmax and logsumexp in f32 or f64. Both are 0 for a row that is all -inf, as attention needs."""
    x, _ = upcast(b, x)
    maximum = b.reduce("max", x, dims)
    shift = b.pointwise("where", b.pointwise("eq", maximum, -math.inf), 0, maximum)
    powers = b.pointwise("exp", b.pointwise("sub", x, keep_dims(b, shift, dims)))
    total = b.pointwise("max", b.reduce("sum", powers, dims), 1)  # any other row holds exp(0)
    weights = b.pointwise("mul", powers, keep_dims(b, b.pointwise("div", 1, total), dims))
    return weights, b.pointwise("add", shift, b.pointwise("log", total))


@statistic
def logsumexp(b: Builder, x: Value, dims: Dims) -> Value:
    x, dtype = upcast(b, x)
    shift = _finite_maximum(b, x, dims)
    total = b.reduce("sum", b.pointwise("exp", b.pointwise("sub", x, keep_dims(b, shift, dims))), dims)
    return b.narrow(b.pointwise("add", b.pointwise("log", total), shift), dtype)


@statistic
def log_softmax(b: Builder, x: Value, dims: Dims) -> Value:
    x, dtype = upcast(b, x)
    shifted = _subtract_maximum(b, x, dims)
    log_sum = b.pointwise("log", b.reduce("sum", b.pointwise("exp", shifted), dims))
    return b.narrow(b.pointwise("sub", shifted, keep_dims(b, log_sum, dims)), dtype)


def normalize(b: Builder, x: Value, dims: Dims, eps: Scalar) -> tuple[Value, Value, Value]:
    """Returns (x - mean) / sqrt(variance + eps), the mean, and 1 / sqrt(variance + eps), all in f32 or f64."""
    x, _ = upcast(b, x)
    centre = _exact_mean(b, x, dims, x.type.dtype)
    scale = b.pointwise("rsqrt", b.pointwise("add", _variance_around(b, x, centre, dims, 0), eps))
    return standardize(b, x, centre, scale, dims), centre, scale


def standardize(b: Builder, x: Value, centre: Value, scale: Value, dims: Dims) -> Value:
    """Computes (x - centre) * scale, where `centre` and `scale` come from reducing `dims`."""
    return b.pointwise("mul", _subtract_centre(b, x, centre, dims), keep_dims(b, scale, dims))


@statistic
def layer_norm(b: Builder, x: Value, dims: Dims, eps: Scalar = 1e-5) -> Value:
    return b.narrow(normalize(b, x, dims, eps)[0], promote(x, 1.0))


def rms_normalize(b: Builder, x: Value, dims: Dims, eps: Scalar) -> tuple[Value, Value]:
    """Returns x / sqrt(mean square + eps) and 1 / sqrt(mean square + eps), both in f32 or f64."""
    x, _ = upcast(b, x)
    scale = b.pointwise("rsqrt", b.pointwise("add", mean(b, b.pointwise("mul", x, x), dims), eps))
    return b.pointwise("mul", x, keep_dims(b, scale, dims)), scale


@statistic
def rms_norm(b: Builder, x: Value, dims: Dims, eps: Scalar = 1e-6) -> Value:
    return b.narrow(rms_normalize(b, x, dims, eps)[0], promote(x, 1.0))
