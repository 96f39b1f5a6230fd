"""Defines the op that indexes a tensor by the values of other tensors."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.ops import Op
from perfboard.compiler.graph.types import Dims, DType, TensorType, require_dims


@dataclass(frozen=True)
class Gather(Op):
    """Takes a source and an i64 index for each of `dims`, all of one rank. The result has the indices' shape.

    Its element `i` is the source's element `i`, with the entries `dims` of `i` replaced by the indices' elements `i`.
    An index below 0 or past the end is an IndexError.
    """

    name = "gather"
    dims: Dims

    def infer(self, *operands: TensorType) -> TensorType:
        if not self.dims or len(operands) != 1 + len(self.dims):
            raise GraphError("takes a source, and an index for each of dims")
        source, first, *others = operands
        require_dims(self.dims, source.rank, "dims")
        if first.dtype is not DType.i64 or first.rank != source.rank or any(other != first for other in others):
            raise GraphError(f"needs i64 indices of one shape and of rank {source.rank}, not {first}")
        if any(dim not in self.dims and first.shape[dim] != size for dim, size in enumerate(source.shape)):
            raise GraphError(f"{source} and {first} must differ only in dimensions {list(self.dims)}")
        if first.numel and not source.numel:
            raise GraphError(f"{source} has no element to take")
        return source.shaped(first.shape)

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        source, given = operands[0], dict(zip(self.dims, operands[1:], strict=True))
        if any(bool((index < 0).any()) for index in given.values()):
            raise IndexError("an index is negative")
        ranges = (torch.arange(n).view(n, *[1] * (source.dim() - 1 - dim)) for dim, n in enumerate(source.shape))
        return source[tuple(given.get(dim, whole) for dim, whole in enumerate(ranges))]
