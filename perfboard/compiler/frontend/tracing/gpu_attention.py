"""Chooses how a GPU runs scaled dot-product attention.

It is left to torch where torch has a fused kernel, which never stores the matrix of scores. Otherwise it is compiled
from its parts. The conditions are those of torch's flash and memory-efficient kernels from sm_80 on.
"""

import math
from typing import Any

import torch
from torch import Tensor

from perfboard.compiler.frontend.tracing.decompositions import opaque_operator

aten = torch.ops.aten

_MAX_FLASH_FEATURES = 256
_ALIGNED_BYTES = 16


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Decomposes attention into torch's fused operator if a kernel suits, or else into its parts."""
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = torch.where(attn_mask, 0.0, query.new_full((), -math.inf))
    is_flash = _suits_flash(query, key, value, attn_mask, is_causal)
    suits_fused = _suits_fused_kernels(query, key, value, attn_mask, enable_gqa)
    if not (suits_fused and (is_flash or _are_aligned(query, value))):
        parts = aten._scaled_dot_product_attention_math
        return parts(query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa)[0]
    if enable_gqa and not is_flash:  # only the flash kernel can share a key among several heads
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    settings = {"scale": scale, "enable_gqa": enable_gqa and is_flash}
    return _FUSED(query, key, value, attn_mask, dropout_p, is_causal, **settings)


def _suits_fused_kernels(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, shares_heads: bool) -> bool:
    """Tells whether the call meets the conditions that all of torch's fused kernels share."""
    cuda, operands = torch.backends.cuda, (query, key, value)
    return (
        (cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled())
        and query.dtype in (torch.float16, torch.bfloat16, torch.float32)
        and all(x.dim() == 4 and x.dtype is query.dtype and x.numel() > 0 and x.stride(-1) == 1 for x in operands)
        and key.shape[:3] == value.shape[:3]
        and (query.shape[0], query.shape[3]) == (key.shape[0], key.shape[3])
        and (query.shape[1] % key.shape[1] == 0 if shares_heads else query.shape[1] == key.shape[1])
        and (mask is None or (mask.dim() >= 2 and mask.dtype is query.dtype and mask.stride(-1) == 1))
    )


def _suits_flash(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool) -> bool:
    return (
        query.itemsize == 2
        and mask is None
        and query.shape[-1] == value.shape[-1] <= _MAX_FLASH_FEATURES
        and (not is_causal or query.shape[-2] == key.shape[-2])
    )


def _are_aligned(*operands: Tensor) -> bool:
    """Tells whether the rows are aligned for the memory-efficient kernel, the alternative to flash."""
    return all(x.shape[-1] * x.itemsize % _ALIGNED_BYTES == 0 for x in operands)


def _fused_result(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    _: float = 0,
    is_causal: bool = False,
    **__: Any,
) -> Tensor:
    """Makes an empty result with the layout that the fused kernel gives it."""
    if _suits_flash(query, key, value, mask, is_causal):
        return torch.empty_like(query)
    batch, heads, length = query.shape[:3]
    return query.new_empty(batch, length, heads, value.shape[-1]).transpose(1, 2)


_FUSED = opaque_operator(aten.scaled_dot_product_attention.default, _fused_result)
