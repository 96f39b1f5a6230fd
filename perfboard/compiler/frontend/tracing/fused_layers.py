"""Decomposes the single operators that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` use for inference.

They occur only under torch.compile. Without these decompositions, a whole layer would be one call of eager torch.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_KEY_PADDING = 1  # the type of a mask of shape [batch, keys]; the other types broadcast with the scores as they are


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Computes multi-head attention with its projections, and returns the result and the attention weights."""
    projected = (
        F.linear(query, qkv_weight, qkv_bias).chunk(3, -1)
        if query is key is value
        else map(F.linear, (query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    )
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
        scores = scores.masked_fill(hidden.bool(), -math.inf)
    weights = scores.softmax(-1)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_weights else weights


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    """Computes self-attention and then a feed-forward network, each with a residual connection and a layer norm."""

    def attend(y: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _attention(y, y, y, width, heads, *weights, mask, need_weights=False, mask_type=mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        y = F.linear(y, up_weight, up_bias)
        return F.linear(F.gelu(y) if use_gelu else y.relu(), down_weight, down_bias)

    for layer, scale, shift in (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift):
        if norm_first:
            x = x + layer(F.layer_norm(x, [width], scale, shift, eps))
        else:
            x = F.layer_norm(x + layer(x), [width], scale, shift, eps)
    return x.contiguous()


FUSED_LAYERS: dict[Any, Any] = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
