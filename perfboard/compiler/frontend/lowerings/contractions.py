"""Lowers matrix products and convolutions."""

from collections.abc import Sequence

from perfboard.compiler.errors import CompileError, UnsupportedError
from perfboard.compiler.frontend.lowerings.table import Call, lowers, per_dim
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.types import Scalar
from perfboard.compiler.index.sizes import Size


def _require_one_type(left: Value, right: Value) -> None:
    """Refuses operands of different types. Eager torch does so too, but its shape rules, which a trace runs, do not."""
    if left.type.dtype is not right.type.dtype:
        raise CompileError(f"the operands of a matrix product must have one type, not {left.type} and {right.type}")


@lowers("mm", "bmm")
def _matmul(call: Call, left: Value, right: Value, out_dtype: object = None) -> Value:
    _require_one_type(left, right)
    return call.b.matmul(call.b.cast(left, call.result.dtype), call.b.cast(right, call.result.dtype))


@lowers("mv", "dot", "vdot")
def _vector_product(call: Call, left: Value, right: Value) -> Value:
    """Lowers a product with a vector to a plain sum. No matrix element is used twice, so tiling gains nothing."""
    _require_one_type(left, right)
    b, wide = call.b, call.result.dtype.compute_type
    return call.finish_one(b.reduce("sum", b.pointwise("mul", b.cast(left, wide), b.cast(right, wide)), [-1]))


def _scale_and_add(call: Call, addend: Value, product: Value, beta: Scalar, alpha: Scalar) -> Value:
    """Returns `beta * addend + alpha * product`."""
    b, wide = call.b, call.result.dtype.compute_type

    def scale(x: Value, factor: Scalar) -> Value:
        return b.cast(x, wide) if factor == 1 else b.pointwise("mul", b.cast(x, wide), wide.convert(factor))

    # A factor of 0 drops the addend, even where it is NaN.
    total = b.pointwise("add", scale(product, alpha), scale(addend, beta)) if beta else scale(product, alpha)
    return call.finish_one(total)


@lowers("addmm", "baddbmm")
def _add_matmul(
    call: Call, addend: Value, left: Value, right: Value, out_dtype: object = None, beta: Scalar = 1, alpha: Scalar = 1
) -> Value:
    return _scale_and_add(call, addend, _matmul(call, left, right), beta, alpha)


@lowers("addmv")
def _add_vector_product(
    call: Call, addend: Value, left: Value, right: Value, beta: Scalar = 1, alpha: Scalar = 1
) -> Value:
    return _scale_and_add(call, addend, _vector_product(call, left, right), beta, alpha)


@lowers("addbmm")
def _add_batch(call: Call, addend: Value, left: Value, right: Value, beta: Scalar = 1, alpha: Scalar = 1) -> Value:
    """Lowers `addbmm` to one matrix product, whose summed dimension includes the batch."""
    b, columns = call.b, right.type.shape[2]
    batch, rows, depth = left.type.shape
    left = b.reshape(b.permute(left, [1, 0, 2]), [rows, batch * depth])
    return _scale_and_add(call, addend, b.matmul(left, b.reshape(right, [batch * depth, columns])), beta, alpha)


@lowers("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Sequence[Size],
    padding: Sequence[Size],
    dilations: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: int,
) -> Value:
    """Lowers a convolution to the graph's `conv`, which has the channels last where torch has them first."""
    if transposed:
        raise UnsupportedError("a transposed convolution is not supported")
    b, rank = call.b, x.type.rank - 2
    places = range(2, 2 + rank)
    geometry = per_dim(strides, rank), per_dim(dilations, rank), per_dim(padding, rank)
    y = b.conv(b.permute(x, [0, *places, 1]), b.permute(weight, [*places, 1, 0]), *geometry, groups)
    y = y if bias is None else b.pointwise("add", y, bias)
    return call.finish_one(b.permute(y, [0, rank + 1, *range(1, rank + 1)]))
