"""Rewrites of torch operators into simpler ones, which are applied while tracing."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions

from perfboard.compiler.frontend import aten_layout, aten_pointwise  # noqa: F401 (they register the lowerings)
from perfboard.compiler.frontend.lowerings import lowering_of


@functools.cache
def decompositions() -> dict[Any, Any]:
    """torch's own rewrites of operators into simpler ones, for the operators that have no lowering."""
    table = {op: rewrite for op, rewrite in core_aten_decompositions().items() if lowering_of(op) is None}
    return table | {torch.ops.aten.roll.default: _roll}


def _roll(x: torch.Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> torch.Tensor:
    """By `cat`, as eager does it. torch's own rewrite gathers, and gives other strides."""
    if not dims or not x.dim():
        return _roll(x.reshape(-1), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        x = torch.cat(x.tensor_split([-shift % max(x.shape[dim], 1)], dim)[::-1], dim)
    return x
