"""Lowers the operators that index one tensor by the values of another."""

from collections.abc import Sequence

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.lowerings.table import MEAN, Call, lay_along, lowers, positions, replace_dim
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.promotion import broadcast_shape
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.sizes import Size


def _at_least_1d(b: Builder, x: Value) -> Value:
    return x if x.type.rank else b.reshape(x, [1])


def _wrap_negative(b: Builder, index: Value, size: Size) -> Value:
    """Adds `size` to negative indices. An index below -size stays negative, and so remains an error."""
    index = b.cast(index, DType.i64)
    return b.pointwise("where", b.pointwise("lt", index, 0), b.pointwise("add", index, size), index)


def select_along(b: Builder, x: Value, dim: int, index: Value) -> Value:
    """Selects along `dim` at each element of `index`, in row-major order, as `torch.index_select` does."""
    return b.gather(x, [dim], lay_along(b, index, dim, x.type.rank))


@lowers("gather")
def _gather(call: Call, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    if index.type.numel == 0:  # then torch lets the ranks differ
        return call.b.constant(0, call.result.dtype, call.result.shape)
    b, x, index = call.b, _at_least_1d(call.b, x), _at_least_1d(call.b, index)
    for other, size in enumerate(index.type.shape):
        if other != dim % x.type.rank and size != x.type.shape[other]:
            x = b.slice(x, other, 0, size)
    return call.finish_one(b.gather(x, [dim], index))


@lowers("index_select")
def _index_select(call: Call, x: Value, dim: int, index: Value) -> Value:
    return call.finish_one(select_along(call.b, _at_least_1d(call.b, x), dim, index))


@lowers("embedding")
def _embedding(call: Call, table: Value, index: Value, *for_gradients: object) -> Value:
    return _index_select(call, table, 0, index)


@lowers("take")
def _take(call: Call, x: Value, index: Value) -> Value:
    return _index_select(call, call.b.reshape(x, [x.type.numel]), 0, _wrap_negative(call.b, index, x.type.numel))


@lowers("index", "_unsafe_index")
def _index(call: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    """Lowers advanced indexing, such as `x[i, :, j]`. `indices` has None for a dimension that is kept whole."""
    b, given = call.b, {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.type.dtype in (DType.bool, DType.u8) for index in given.values()):
        raise UnsupportedError("the shape of a result depends on a tensor's values")
    shape, first, rank = broadcast_shape(list(given.values())), min(given), x.type.rank
    rows = (b.broadcast(_wrap_negative(b, index, x.type.shape[dim]), shape) for dim, index in given.items())
    taken = b.gather(x, list(given), *(lay_along(b, row, first, rank) for row in rows))
    if max(given) - first >= len(given):  # as in NumPy, non-adjacent indices put their dimensions first
        taken = b.permute(taken, [first, *(dim for dim in range(rank) if dim != first)])
    return call.finish_one(taken)


@lowers("nll_loss_backward", "nll_loss2d_backward")
def _nll_loss_backward(
    call: Call,
    gradient: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: Size,
    total_weight: Value,
) -> Value:
    """Lowers the gradient of the NLL loss by comparing each class with the target, so that it needs no scatter."""
    b, shape, wide, dim = call.b, x.type.shape, x.type.dtype.compute_type, min(x.type.rank - 1, 1)
    target, gradient = b.reshape(target, replace_dim(shape, dim, 1)), b.pointwise("neg", b.cast(gradient, wide))
    if gradient.type.rank:
        gradient = b.reshape(gradient, target.type.shape)
    if reduction == MEAN:
        gradient = b.pointwise("div", gradient, b.cast(total_weight, wide))
    if weight is not None:
        gradient = b.pointwise("mul", gradient, lay_along(b, b.cast(weight, wide), dim, len(shape)))
    classes, target = positions(b, shape, dim), b.cast(target, DType.i64)
    hit = b.pointwise("and", b.pointwise("eq", classes, target), b.pointwise("ne", target, ignored))
    return call.finish_one(b.pointwise("where", hit, gradient, 0))
