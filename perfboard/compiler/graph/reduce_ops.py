"""Defines the ops that combine many elements into each result: reductions, matrix products and convolutions."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from dataclasses import dataclass

import torch

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.layout_ops import Index, Read, window_count
from perfboard.compiler.graph.ops import Op, require_count
from perfboard.compiler.graph.types import Dims, DType, DTypeKind, Scalar, Shape, TensorType, require_dims
from perfboard.compiler.index.guard import ALWAYS, within

# By reduction: the function that combines two numbers, and the one that combines two truth values.
COMBINERS = {"sum": ("add", "or"), "prod": ("mul", "and"), "max": ("max", "or"), "min": ("min", "and")}


def identity_element(function: str, dtype: DType) -> Scalar:
    """Returns the value that a combining function ignores, such as 0 for "add" and -inf for "max"."""
    if function in ("max", "min"):
        sign = -1 if function == "max" else 1
        if dtype.kind is DTypeKind.FLOAT:
            return sign * math.inf
        return torch.iinfo(dtype.value).min if sign < 0 else torch.iinfo(dtype.value).max
    return dtype.convert(function in ("mul", "and"))


@dataclass(frozen=True)
class ReducingOp(Op):
    """Describes an op as loops: first the dimensions of its result, then the reduced ones.

    Fusion needs nothing else to generate its code. f16 and bf16 are accumulated in f32.
    """

    @abstractmethod
    def reduced_shape(self, *operands: TensorType) -> Shape: ...

    @abstractmethod
    def reads(self, index: Index, reduced: Index, *operands: TensorType) -> list[Read]:
        """Returns each operand's element for one iteration. Where a guard does not hold, the operand reads as zero."""

    def combiner(self, dtype: DType) -> str:
        """Returns the name of the primitive function that adds one more element to the accumulator."""
        return "add"

    def loop_names(self, *operands: TensorType) -> list[str]:
        """Returns a name for each loop, for listings."""
        kept, reduced = self.infer(*operands).rank, len(self.reduced_shape(*operands))
        return [*(f"d{k}" for k in range(kept)), *(f"r{k}" for k in range(reduced))]


@dataclass(frozen=True)
class Reduce(ReducingOp):
    """Removes `dims` by combining the elements along them. On bools, `max` is torch's `any` and `min` its `all`."""

    name = "reduce"
    function: str
    dims: Dims

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 1)
        if self.function not in COMBINERS:
            raise GraphError(f"unknown function {self.function}; expected {' or '.join(COMBINERS)}")
        require_dims(self.dims, operands[0].rank, "dims")
        return operands[0].shaped([size for dim, size in enumerate(operands[0].shape) if dim not in self.dims])

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        (x,), dtype = operands, DType.of(operands[0].dtype)
        kept = [dim for dim in range(x.dim()) if dim not in self.dims]
        rows = x.permute([*kept, *self.dims])[..., None].flatten(len(kept)).to(dtype.compute_type.value)
        if not rows.shape[-1]:
            return x.new_full(rows.shape[:-1], identity_element(self.combiner(dtype), dtype))
        method = {"max": "amax", "min": "amin"}.get(self.function, self.function)
        return torch.Tensor.to(getattr(rows, method)(-1), x.dtype)

    def reduced_shape(self, *operands: TensorType) -> Shape:
        return tuple(operands[0].shape[dim] for dim in sorted(self.dims))

    def reads(self, index: Index, reduced: Index, *operands: TensorType) -> list[Read]:
        kept, removed = iter(index), iter(reduced)
        return [Read(0, tuple(next(removed if dim in self.dims else kept) for dim in range(operands[0].rank)))]

    def combiner(self, dtype: DType) -> str:
        of_numbers, of_truth_values = COMBINERS[self.function]
        return of_truth_values if dtype is DType.bool else of_numbers


@dataclass(frozen=True, kw_only=True)
class Contraction(ReducingOp):
    """Sums the products of two operands' elements. With `library` set, torch computes it instead of a kernel."""

    library: bool = False

    @abstractmethod
    def result_shape(self, left: Shape, right: Shape) -> Shape: ...

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 2)
        left, right = operands
        if left.dtype is not right.dtype or left.dtype is DType.bool:
            raise GraphError(f"needs numbers of one type, not {left.dtype} and {right.dtype}")
        return left.shaped(self.result_shape(left.shape, right.shape))


@dataclass(frozen=True)
class Matmul(Contraction):
    """Multiplies [..., m, k] by [..., k, n]. Broadcasting the leading dimensions is a separate op."""

    name = "matmul"

    def result_shape(self, left: Shape, right: Shape) -> Shape:
        if min(len(left), len(right)) < 2 or (*left[:-2], left[-1]) != right[:-1]:
            raise GraphError(f"needs shapes [..., m, k] and [..., k, n], not {list(left)} and {list(right)}")
        return (*left[:-1], right[-1])

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return torch.matmul(*operands)

    def reduced_shape(self, *operands: TensorType) -> Shape:
        return operands[0].shape[-1:]

    def reads(self, index: Index, reduced: Index, *operands: TensorType) -> list[Read]:
        return [Read(0, (*index[:-1], *reduced)), Read(1, (*index[:-2], *reduced, index[-1]))]

    def loop_names(self, *operands: TensorType) -> list[str]:
        return [*(f"b{k}" for k in range(operands[0].rank - 2)), "m", "n", "k"]


@dataclass(frozen=True)
class TiledMatmul(Contraction):
    """Multiplies packed matrices, like MLIR's mmt4d: [..., M, k, m] by [..., N, k, n] gives [..., M, N, m, n]."""

    name = "tiled_matmul"

    def result_shape(self, left: Shape, right: Shape) -> Shape:
        if min(len(left), len(right)) < 3 or (*left[:-3], left[-2]) != (*right[:-3], right[-2]):
            raise GraphError(f"needs shapes [..., M, k, m] and [..., N, k, n], not {list(left)} and {list(right)}")
        return (*left[:-2], right[-3], left[-1], right[-1])

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return operands[0].mT.unsqueeze(-3) @ operands[1].unsqueeze(-4)

    def reduced_shape(self, *operands: TensorType) -> Shape:
        return operands[0].shape[-2:-1]

    def reads(self, index: Index, reduced: Index, *operands: TensorType) -> list[Read]:
        *batch, rows, columns, row, column = index
        return [Read(0, (*batch, rows, *reduced, row)), Read(1, (*batch, columns, *reduced, column))]


@dataclass(frozen=True)
class Conv(Contraction):
    """Convolves an input [n, *places, c] with a filter [*window, c / groups, f] to give [n, *places, f].

    There are 1 to 3 spatial dimensions. With one, this is MLIR's conv_1d_nwc_wcf. `padding` adds zeros at both ends of
    each.
    """

    name = "conv"
    strides: Dims = ()
    dilations: Dims = ()
    padding: Dims = ()
    groups: int = 1

    def geometry(self, rank: int) -> tuple[Dims, Dims, Dims]:
        """Returns the strides, dilations and padding for `rank` spatial dimensions, with the defaults filled in."""
        return self.strides or (1,) * rank, self.dilations or (1,) * rank, self.padding or (0,) * rank

    def result_shape(self, left: Shape, right: Shape) -> Shape:
        if len(left) != len(right) or not 3 <= len(left) <= 5:
            raise GraphError(
                f"needs an input and a filter of one rank, from 3 to 5, not {list(left)} and {list(right)}"
            )
        geometry = self.geometry(len(left) - 2)
        if any(len(entries) != len(left) - 2 for entries in geometry) or min(geometry[2]) < 0:
            raise GraphError(f"strides, dilations and padding need {len(left) - 2} entries each, none negative")
        if self.groups < 1 or right[-1] % self.groups or left[-1] != right[-2] * self.groups:
            raise GraphError(
                f"input {list(left)} and filter {list(right)} do not make {self.groups} groups of channels"
            )
        places = zip(left[1:-1], right[:-2], *geometry, strict=True)
        counts = (window_count(size + 2 * pad, window, step, gap) for size, window, step, gap, pad in places)
        return (left[0], *counts, right[-1])

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        # torch has every kind of convolution for i64, but not for narrower integers.
        x, weight = (operand if operand.is_floating_point() else operand.long() for operand in operands)
        rank = x.dim() - 2
        strides, dilations, padding = self.geometry(rank)
        convolve = functools.partial(torch.convolution, transposed=False, output_padding=[0] * rank, groups=self.groups)
        weight = weight.permute(rank + 1, rank, *range(rank))
        channels_first = convolve(x.movedim(-1, 1), weight, None, strides, padding, dilations)
        return channels_first.movedim(1, -1).to(operands[0].dtype)

    def reduced_shape(self, *operands: TensorType) -> Shape:
        return operands[1].shape[:-1]

    def reads(self, index: Index, reduced: Index, *operands: TensorType) -> list[Read]:
        x, weight = operands
        places, guard = [], ALWAYS
        geometry = self.geometry(x.rank - 2)
        for i, k, size, step, gap, pad in zip(index[1:], reduced, x.shape[1:-1], *geometry, strict=False):
            places.append(i * step + k * gap - pad)
            guard &= within(places[-1], 0, size) if pad else ALWAYS
        channel = reduced[-1]
        if self.groups > 1:
            channel += index[-1] // (weight.shape[-1] // self.groups) * weight.shape[-2]
        return [Read(0, (index[0], *places, channel), guard), Read(1, (*reduced, index[-1]))]

    def loop_names(self, *operands: TensorType) -> list[str]:
        places = "dhw"[-(operands[0].rank - 2) :]
        return ["n", *places, "f", *(f"k{place}" for place in places), "c"]
