"""Decomposes the operators behind `F.interpolate`, where torch's own decompositions differ from its eager kernels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from perfboard.compiler.torch_internals import decomposition_table, suggest_memory_format

aten = torch.ops.aten

NEAREST = [getattr(aten, f"{name}{n}d") for name in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)]
LINEAR = [aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d]

Scales = Sequence[float | None]


def _depends_on_the_kernel(x: Tensor, sizes: Sequence[int], scales: Scales) -> bool:
    """Tells whether a fractional scale, such as 1.05, leaves a size the same or exactly doubles it.

    Some eager kernels then ignore the scale and some do not. Which one runs depends on the device, the layout and the
    sizes, so such a call is left to eager torch.
    """
    return any(
        scale is not None and scale % 1 != 0 and times < scale < times + 1 and new == old * times
        for old, new, scale in zip(x.shape[2:], sizes, scales, strict=False)
        for times in (1, 2)
    )


def _nearest(by_torch: Callable[..., Tensor], x: Tensor, sizes: Sequence[int], *scales: float | None) -> Any:
    """Uses torch's decomposition of nearest-neighbour resizing, except where eager kernels disagree with each other."""
    # For f64, some kernels compute the source's index in f32 and some in f64, and a fractional ratio shows it.
    is_unsure = x.dtype is torch.float64 and any(new % old for old, new in zip(x.shape[2:], sizes, strict=True))
    return NotImplemented if is_unsure or _depends_on_the_kernel(x, sizes, scales) else by_torch(x, sizes, *scales)


def _linear(
    by_torch: Callable[..., Tensor], x: Tensor, sizes: Sequence[int], align_corners: bool, *scales: float | None
) -> Any:
    """Interpolates each dimension as `left * (1 - w) + right * w`.

    torch's decomposition scales `right - left` instead, which can overflow and turns infinities into NaN.
    """
    if not align_corners and _depends_on_the_kernel(x, sizes, scales):
        return NotImplemented
    if not x.is_floating_point():
        return by_torch(x, sizes, align_corners, *scales)
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for dim in reversed(range(2, x.dim())):
        old, new, scale = x.shape[dim], sizes[dim - 2], scales[dim - 2] if dim - 2 < len(scales) else None
        place = torch.arange(new, device=x.device).to(y.dtype)
        if align_corners:
            place = place * ((old - 1) / torch.sym_max(new - 1, 1))
        else:
            place = ((place + 0.5) * (1 / scale if scale and scale > 0 else old / new) - 0.5).clamp(min=0)
        before = place.long().clamp(max=old - 1)
        weight = (place - before).clamp(0, 1).view(-1, *[1] * (x.dim() - 1 - dim))
        left, right = y.index_select(dim, before), y.index_select(dim, (before + 1).clamp(max=old - 1))
        y = left * (1 - weight) + right * weight
    return y.to(x.dtype).contiguous(memory_format=suggest_memory_format(x))


RESIZE_DECOMPOSITIONS: dict[Any, Any] = {
    packet.default: functools.partial(rewrite, decomposition_table[packet.default])
    for packets, rewrite in ((NEAREST, _nearest), (LINEAR, _linear))
    for packet in packets
}
