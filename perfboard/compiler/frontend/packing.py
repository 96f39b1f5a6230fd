"""Provides `pack` and `unpack`, which rearrange a torch tensor into tiles and back.

They run as plain torch code everywhere except under this compiler's tracer, which keeps each as one operator.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import handle_torch_function, has_torch_function_unary

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.pack_ops import Pack, Unpack, tiling_of
from perfboard.compiler.graph.types import Scalar, as_tuple


def pack(
    source: torch.Tensor,
    inner_dims_pos: Sequence[int],
    inner_tiles: Sequence[int],
    outer_dims_perm: Sequence[int] | None = None,
    padding_value: Scalar | None = None,
) -> torch.Tensor:
    """Cuts dimension `inner_dims_pos[i]` into tiles of `inner_tiles[i]`; the tile dimensions go last, in that order.

    Outer dimension `j` of the result is source dimension `outer_dims_perm[j]`, of size ceil(size / tile). Elements past
    the end read `padding_value`; without one, a tile that does not divide its dimension is an error.
    """
    _require_tensor(source)
    tiling = tiling_of(inner_dims_pos, inner_tiles, outer_dims_perm)
    if has_torch_function_unary(source) and not torch.compiler.is_compiling():
        return handle_torch_function(pack, (source,), source, *tiling, padding_value)
    return Pack(*tiling, padding_value).apply(source)


def unpack(
    source: torch.Tensor,
    shape: Sequence[int],
    inner_dims_pos: Sequence[int],
    inner_tiles: Sequence[int],
    outer_dims_perm: Sequence[int] | None = None,
) -> torch.Tensor:
    """Reverses `pack`, and truncates the result to `shape`."""
    _require_tensor(source)
    shape, tiling = as_tuple(shape, "shape"), tiling_of(inner_dims_pos, inner_tiles, outer_dims_perm)
    if has_torch_function_unary(source) and not torch.compiler.is_compiling():
        return handle_torch_function(unpack, (source,), source, shape, *tiling)
    return Unpack(*tiling, shape).apply(source)


def _require_tensor(source: object) -> None:
    if not isinstance(source, torch.Tensor | torch.fx.Proxy):
        raise GraphError(f"the source must be a torch tensor, not {type(source).__name__}")


# While tracing, these operators stand in for the functions, so that each stays one node. They are never run.
_library = torch.library.Library("perfboard", "DEF")
_library.define("pack(Tensor x, int[] dims, int[] tiles, int[] perm, Scalar? padding_value) -> Tensor")
_library.define("unpack(Tensor x, SymInt[] shape, int[] dims, int[] tiles, int[] perm) -> Tensor")


def _result(op: Pack | Unpack, x: torch.Tensor) -> torch.Tensor:
    shape: Any = op.result_shape(tuple(x.shape))  # torch's symbolic sizes pass through its arithmetic as ints do
    return x.new_empty(shape)


def _pack_shape(
    x: torch.Tensor, dims: list[int], tiles: list[int], perm: list[int], value: Scalar | None
) -> torch.Tensor:
    return _result(Pack(tuple(dims), tuple(tiles), tuple(perm), value), x)


def _unpack_shape(
    x: torch.Tensor, shape: list[int], dims: list[int], tiles: list[int], perm: list[int]
) -> torch.Tensor:
    return _result(Unpack(tuple(dims), tuple(tiles), tuple(perm), tuple(shape)), x)


torch.library.register_fake("perfboard::pack", _pack_shape, lib=_library)
torch.library.register_fake("perfboard::unpack", _unpack_shape, lib=_library)

# The functions that the tracer replaces, with their replacements. `lowerings/value_checks.py` adds `F.one_hot`.
STAND_INS: dict[Any, Any] = {pack: torch.ops.perfboard.pack, unpack: torch.ops.perfboard.unpack}
