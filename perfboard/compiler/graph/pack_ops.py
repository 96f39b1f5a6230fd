"""Defines pack and unpack, with the meaning that MLIR's linalg dialect gives them.

A pack cuts some dimensions into tiles, and moves the tiles' own dimensions to the end. Packing [6, 8] with
`inner_dims_pos=[1]` and `inner_tiles=[4]` gives [6, 2, 4], whose element (i, j, k) is the operand's (i, j * 4 + k).
With `outer_dims_perm=[1, 0]` as well, it gives [2, 6, 4].
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.layout_ops import Index, Pad, UnaryLayoutOp
from perfboard.compiler.graph.ops import static_shape
from perfboard.compiler.graph.types import Dims, Scalar, Shape, as_tuple, require_dims, require_permutation
from perfboard.compiler.index.sizes import Size, ceil_div


@dataclass(frozen=True)
class Tiling(UnaryLayoutOp):
    """Holds the attributes that pack and unpack share.

    `inner_tiles[i]` is the tile size of dimension `inner_dims_pos[i]`. Outer dimension `j` of the packed tensor is
    dimension `outer_dims_perm[j]` of the unpacked one.
    """

    inner_dims_pos: Dims
    inner_tiles: Dims
    outer_dims_perm: Dims = ()

    def outer_order(self, rank: int) -> Dims:
        return self.outer_dims_perm or tuple(range(rank))

    def tile(self, dim: int) -> int:
        """Returns the tile size of an unpacked dimension, which is 1 if it is not tiled."""
        return self.inner_tiles[self.inner_dims_pos.index(dim)] if dim in self.inner_dims_pos else 1

    def ragged_dims(self, shape: Shape) -> list[int]:
        """Returns the dimensions of the unpacked shape that their tile size is not known to divide."""
        return [dim for dim in self.inner_dims_pos if shape[dim] % self.tile(dim)]

    def why_ragged(self, shape: Shape, dim: int) -> str:
        return f"tile {self.tile(dim)} {'does' if isinstance(shape[dim], int) else 'may'} not divide size {shape[dim]}"

    def packed_shape(self, shape: Shape) -> Shape:
        require_dims(self.inner_dims_pos, len(shape), "inner_dims_pos")
        require_permutation(self.outer_order(len(shape)), len(shape), "outer_dims_perm")
        if len(self.inner_tiles) != len(self.inner_dims_pos) or any(tile < 1 for tile in self.inner_tiles):
            raise GraphError(f"inner_tiles {list(self.inner_tiles)} must give a positive size for each tiled dimension")
        return (*(ceil_div(shape[dim], self.tile(dim)) for dim in self.outer_order(len(shape))), *self.inner_tiles)

    def _counts(self, shape: Shape) -> list[Size]:
        return [ceil_div(size, self.tile(dim)) for dim, size in enumerate(shape)]

    def _interleaving(self, rank: int) -> list[int]:
        """Returns the packed dimensions in unpacked order, each tile right after the dimension that counts it."""
        order = []
        for dim in range(rank):
            order.append(self.outer_order(rank).index(dim))
            if dim in self.inner_dims_pos:
                order.append(rank + self.inner_dims_pos.index(dim))
        return order


def tiling_of(
    inner_dims_pos: Sequence[int], inner_tiles: Sequence[int], outer_dims_perm: Sequence[int] | None
) -> tuple[Dims, Dims, Dims]:
    """Checks a user's arguments, and returns them as the attributes of a `Tiling`."""
    order = () if outer_dims_perm is None else as_tuple(outer_dims_perm, "outer_dims_perm")
    dims, tiles = as_tuple(inner_dims_pos, "inner_dims_pos"), as_tuple(inner_tiles, "inner_tiles")
    for number in (*dims, *tiles, *order):
        if isinstance(number, float):
            raise GraphError(f"dimensions and tiles must be whole numbers, not {number!r}")
    return dims, tiles, order


@dataclass(frozen=True)
class Pack(Tiling):
    """Cuts dimensions into tiles. `padding_value` fills the last tile where its size does not divide the dimension."""

    name = "pack"
    padding_value: Scalar | None = None

    @property
    def fill(self) -> Scalar | None:
        return self.padding_value

    def result_shape(self, shape: Shape) -> Shape:
        packed = self.packed_shape(shape)
        if self.padding_value is None and (ragged := self.ragged_dims(shape)):
            raise GraphError(f"{self.why_ragged(shape, ragged[0])}; give a padding_value")
        return packed

    def source_index(self, index: Index, shape: Shape) -> Index:
        rank = len(shape)
        source = [index[self.outer_order(rank).index(dim)] * self.tile(dim) for dim in range(rank)]
        for dim, inner in zip(self.inner_dims_pos, index[rank:], strict=True):
            source[dim] += inner
        return tuple(source)

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        shape = tuple(x.shape)
        packed, order = static_shape(self.result_shape(shape)), self._interleaving(x.dim())
        if self.padding_value is not None and self.ragged_dims(shape):
            missing = tuple(-size % self.tile(dim) for dim, size in enumerate(shape))
            x = Pad((0,) * x.dim(), missing, self.padding_value).apply(x)
        tiled = x.reshape([packed[dim] for dim in order]).permute([order.index(dim) for dim in range(len(order))])
        return tiled.clone(memory_format=torch.contiguous_format)


@dataclass(frozen=True)
class Unpack(Tiling):
    """Undoes a pack, and truncates the result to `shape`."""

    name = "unpack"
    shape: Shape = ()

    def result_shape(self, shape: Shape) -> Shape:
        if (packed := self.packed_shape(self.shape)) != shape:
            raise GraphError(f"a result of shape {list(self.shape)} comes from {list(packed)}, not {list(shape)}")
        return self.shape

    def source_index(self, index: Index, shape: Shape) -> Index:
        outer = (index[dim] // self.tile(dim) for dim in self.outer_order(len(index)))
        return (*outer, *(index[dim] % self.tile(dim) for dim in self.inner_dims_pos))

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        shape = self.result_shape(tuple(x.shape))
        whole = [count * self.tile(dim) for dim, count in enumerate(self._counts(shape))]
        joined = x.permute(self._interleaving(len(shape))).reshape(static_shape(whole))
        return joined[tuple(slice(size) for size in shape)].clone(memory_format=torch.contiguous_format)
