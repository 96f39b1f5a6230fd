"""Lowers scaled dot-product attention on the CPU, and its gradient. Tensors are [batch, heads, length, features]."""

import math

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.lowerings.table import Call, lowers, positions, replace_dim
from perfboard.compiler.graph import statistics
from perfboard.compiler.graph.builder import Builder, coerce, keep_dims
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.promotion import Operand
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.sizes import Size

_HEADS, _KEYS = 1, 3


def _transpose(b: Builder, x: Value) -> Value:
    return b.permute(x, [0, 1, 3, 2])


def _repeat_heads(b: Builder, x: Value, heads: Size) -> Value:
    """Repeats each head of the keys or values for the query heads that share it, as in grouped-query attention."""
    shape, own = x.type.shape, x.type.shape[_HEADS]
    if own == heads:
        return x
    unsqueezed = b.reshape(x, replace_dim(shape, _HEADS, own, 1))
    grouped = b.broadcast(unsqueezed, replace_dim(shape, _HEADS, own, heads // own))
    return b.reshape(grouped, replace_dim(shape, _HEADS, heads))


def _sum_over_groups(b: Builder, x: Value, own: Size) -> Value:
    """Adds up the gradients of the heads that `_repeat_heads` made of each of the `own` original ones."""
    heads = x.type.shape[_HEADS]
    if own == heads:
        return x
    return b.reduce("sum", b.reshape(x, replace_dim(x.type.shape, _HEADS, own, heads // own)), [_HEADS + 1])


def _scale(b: Builder, query: Value, given: float | None) -> Operand:
    """Returns the factor of the scores, which by default is 1 / sqrt(features)."""
    features = query.type.shape[-1]
    if given is not None:
        return given
    if isinstance(features, int):
        return 1 / math.sqrt(features or 1)
    return b.pointwise("rsqrt", coerce(b, features, query.type.dtype.compute_type, ()))


def _wide_product(b: Builder, left: Value, right: Value) -> Value:
    """Multiplies in at least f32. In bf16, a score of 100 could be off by 0.25, and its weight by a quarter."""
    return b.matmul(*(b.cast(x, x.type.dtype.compute_type) for x in (left, right)))


def _scores(b: Builder, query: Value, key: Value, causal: bool, mask: Value | None, scale: Operand) -> Value:
    """Returns the scaled product of queries and keys, with the mask applied. Hidden keys get minus infinity."""
    scores = b.pointwise("mul", _wide_product(b, query, _transpose(b, key)), scale)
    if mask is not None and mask.type.dtype is DType.bool:
        scores = b.pointwise("where", mask, scores, -math.inf)
    elif mask is not None:
        scores = b.pointwise("add", scores, b.cast(mask, scores.type.dtype))
    if causal:
        row, column = (positions(b, scores.type.shape, dim) for dim in (2, _KEYS))
        scores = b.pointwise("where", b.pointwise("ge", row, column), scores, -math.inf)
    return scores


def _refuse_dropout(dropout: float) -> None:
    if dropout:
        raise UnsupportedError("attention with dropout is not supported")


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    dropout: float = 0,
    causal: bool = False,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    """Lowers the forward pass, which also returns each row's logsumexp for the backward pass."""
    _refuse_dropout(dropout)
    b, heads = call.b, query.type.shape[_HEADS]
    scores = _scores(b, query, _repeat_heads(b, key, heads), causal, attn_mask, _scale(b, query, scale))
    weights, logsumexp = statistics.masked_softmax(b, scores, (_KEYS,))
    return call.finish(b.matmul(b.narrow(weights, value.type.dtype), _repeat_heads(b, value, heads)), logsumexp)


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(
    call: Call,
    gradient: Value,
    query: Value,
    key: Value,
    value: Value,
    output: Value,
    logsumexp: Value,
    dropout: float,
    causal: bool,
    attn_mask: Value | None = None,
    scale: float | None = None,
) -> list[Value]:
    """Returns the gradients of query, key and value. It computes the weights again from the saved logsumexp."""
    _refuse_dropout(dropout)
    b, dtype, heads, own = call.b, query.type.dtype, query.type.shape[_HEADS], key.type.shape[_HEADS]
    key, value, factor = _repeat_heads(b, key, heads), _repeat_heads(b, value, heads), _scale(b, query, scale)
    scores = _scores(b, query, key, causal, attn_mask, factor)
    weights = b.pointwise("exp", b.pointwise("sub", scores, keep_dims(b, logsumexp, [_KEYS])))

    # A row's weighted mean of the weights' gradients equals gradient . output, which is the shorter sum.
    mean = b.reduce("sum", b.pointwise("mul", *(b.cast(x, dtype.compute_type) for x in (gradient, output))), [_KEYS])
    centred = b.pointwise("sub", _wide_product(b, gradient, _transpose(b, value)), keep_dims(b, mean, [_KEYS]))
    of_scores = b.narrow(b.pointwise("mul", b.pointwise("mul", weights, centred), factor), dtype)
    return call.finish(
        b.matmul(of_scores, key),
        _sum_over_groups(b, b.matmul(_transpose(b, of_scores), query), own),
        _sum_over_groups(b, b.matmul(_transpose(b, b.narrow(weights, dtype)), gradient), own),
    )
