"""Defines the layout ops, which move elements without changing them: slice, pad, cat, reshape and the like.

Each is an index map, from an index of its result to the index of the operand's element that belongs there, with a guard
that says where this applies. For a result index `i`:

    slice(x, start=[3], stop=[9], step=[2])  reads  x[i * 2 + 3]
    pad(x: f32[4], low=[2], high=[2])        reads  x[i - 2]  where i >= 2 and i < 6, else the fill value
    reshape(x: f32[2, 4], shape=[8])         reads  x[i // 4, i % 4]

Fusion composes these maps, so a chain of layout ops costs no more than one load.
"""

from __future__ import annotations

import itertools
from abc import abstractmethod
from dataclasses import dataclass

import torch

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.ops import Op, require_count, require_representable, static_shape
from perfboard.compiler.graph.types import Dims, Layout, Scalar, Shape, TensorType, require_dims, require_permutation
from perfboard.compiler.index.expr import Expr, weighted_sum
from perfboard.compiler.index.guard import ALWAYS, Guard, within
from perfboard.compiler.index.sizes import Size, ceil_div, product, total, typical_value

Index = tuple[Expr, ...]


@dataclass(frozen=True)
class Read:
    """Says that, where `guard` holds, the result's element is element `index` of operand number `operand`."""

    operand: int
    index: Index
    guard: Guard = ALWAYS


@dataclass(frozen=True)
class LayoutOp(Op):
    """Defines an op by its index map, `reads`."""

    @abstractmethod
    def reads(self, index: Index, *operands: TensorType) -> list[Read]:
        """Returns the places that the result's element `index` can come from. No two of their guards hold at once."""

    @property
    def fill(self) -> Scalar | None:
        """Returns the result's value where no read applies, or None if one always does."""
        return None


@dataclass(frozen=True)
class UnaryLayoutOp(LayoutOp):
    """Defines a layout op with one operand, whose element type it keeps."""

    @abstractmethod
    def result_shape(self, shape: Shape) -> Shape:
        """Returns the result's shape. Raises GraphError where the attributes do not fit the operand's."""

    @abstractmethod
    def source_index(self, index: Index, shape: Shape) -> Index:
        """Maps an index of the result to the operand's. It may point outside only if the op has a fill value."""

    @abstractmethod
    def apply(self, x: torch.Tensor) -> torch.Tensor:
        """Computes the result in plain torch."""

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 1)
        if self.fill is not None:
            require_representable(self.fill, operands[0].dtype)
        return operands[0].shaped(self.result_shape(operands[0].shape))

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return self.apply(operands[0])

    def reads(self, index: Index, *operands: TensorType) -> list[Read]:
        shape = operands[0].shape
        if 0 in shape:
            return []
        source, guard = self.source_index(index, shape), ALWAYS
        if self.fill is not None:
            # Only what this op itself can put out of range needs a condition.
            corners = tuple(Expr.of(0) for _ in index), tuple(Expr.of(size - 1) for size in self.result_shape(shape))
            first, last = (self.source_index(corner, shape) for corner in corners)
            for i, size, least, most in zip(source, shape, first, last, strict=True):
                conditions = []
                if not least.const >= 0:
                    conditions.append(i)
                if not most.const < size:
                    conditions.append(-i + (size - 1))
                guard &= Guard.of(conditions)
        return [Read(0, source, guard)]


def _require_rank(shape: Shape, **attributes: Shape) -> None:
    for name, values in attributes.items():
        if len(values) != len(shape):
            raise GraphError(f"{name} has {len(values)} entries, but the operand has {len(shape)} dimensions")


@dataclass(frozen=True)
class Slice(UnaryLayoutOp):
    """Takes `start:stop:step` of every dimension."""

    name = "slice"
    start: Shape
    stop: Shape
    step: Dims

    def result_shape(self, shape: Shape) -> Shape:
        _require_rank(shape, start=self.start, stop=self.stop, step=self.step)
        for dim, (start, stop, step, size) in enumerate(zip(self.start, self.stop, self.step, shape, strict=True)):
            if start < 0 or start > stop or stop > size:
                raise GraphError(f"{start}:{stop} is not a range inside dimension {dim}, of size {size}")
            if step < 1:
                raise GraphError(f"step {step} is not positive")
        return tuple(
            ceil_div(stop - start, step) for start, stop, step in zip(self.start, self.stop, self.step, strict=True)
        )

    def source_index(self, index: Index, shape: Shape) -> Index:
        return tuple(i * step + start for i, start, step in zip(index, self.start, self.step, strict=True))

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        return x[tuple(map(slice, self.start, self.stop, self.step))]


@dataclass(frozen=True)
class Pad(UnaryLayoutOp):
    """Adds `low` and `high` elements at the ends of each dimension. A negative width removes them."""

    name = "pad"
    low: Shape
    high: Shape
    value: Scalar = 0

    @property
    def fill(self) -> Scalar:
        return self.value

    def result_shape(self, shape: Shape) -> Shape:
        _require_rank(shape, low=self.low, high=self.high)
        for dim, (low, high, size) in enumerate(zip(self.low, self.high, shape, strict=True)):
            if size + total(width for width in (low, high) if width < 0) < 0:
                raise GraphError(f"widths {low} and {high} remove more than dimension {dim} has ({size})")
        return tuple(map(total, zip(self.low, self.high, shape, strict=True)))

    def source_index(self, index: Index, shape: Shape) -> Index:
        return tuple(i - low for i, low in zip(index, self.low, strict=True))

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        widths = [width for pair in zip(self.low[::-1], self.high[::-1], strict=True) for width in pair]
        return torch.constant_pad_nd(x, static_shape(widths), self.value)


@dataclass(frozen=True)
class Cat(LayoutOp):
    """Joins its operands along `dim`."""

    name = "cat"
    dim: int

    def infer(self, *operands: TensorType) -> TensorType:
        if not operands:
            raise GraphError("takes at least 1 operand")
        first = operands[0]
        require_dims([self.dim], first.rank, "dim")
        for other in operands:
            if other.rank != first.rank or self._sized(other, 0) != self._sized(first, 0):
                raise GraphError(f"{first} and {other} must differ only in dimension {self.dim}")
        return self._sized(first, total(operand.shape[self.dim] for operand in operands))

    def _sized(self, operand: TensorType, size: Size) -> TensorType:
        return operand.shaped((*operand.shape[: self.dim], size, *operand.shape[self.dim + 1 :]))

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return torch.cat(operands, self.dim)

    def reads(self, index: Index, *operands: TensorType) -> list[Read]:
        i = index[self.dim]
        edges: list[Size] = [0, *itertools.accumulate(operand.shape[self.dim] for operand in operands)]
        return [
            Read(
                number,
                (*index[: self.dim], i - start, *index[self.dim + 1 :]),
                within(i, start if start else i.lo, stop if stop != edges[-1] else i.hi + 1),
            )
            for number, (start, stop) in enumerate(itertools.pairwise(edges))
            if start != stop
        ]


@dataclass(frozen=True)
class Permute(UnaryLayoutOp):
    """Reorders dimensions: result dimension `j` is operand dimension `dims[j]`."""

    name = "permute"
    dims: Dims

    def result_shape(self, shape: Shape) -> Shape:
        require_permutation(self.dims, len(shape), "dims")
        return tuple(shape[dim] for dim in self.dims)

    def source_index(self, index: Index, shape: Shape) -> Index:
        return tuple(index[self.dims.index(dim)] for dim in range(len(shape)))

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        return x.permute(self.dims)


@dataclass(frozen=True)
class ReshapeLike(UnaryLayoutOp):
    """Defines an op that changes the shape and keeps the elements in row-major order."""

    def source_index(self, index: Index, shape: Shape) -> Index:
        # Runs of dimensions with equal products map onto each other, so no division reaches across runs.
        sizes, source = self.result_shape(shape), [Expr.of(0)] * len(shape)
        taken, given = ([dim for dim, size in enumerate(s) if size != 1] for s in (sizes, shape))
        while given and taken:
            run, source_run = [taken.pop()], [given.pop()]
            while difference := product(sizes[d] for d in run) - product(shape[d] for d in source_run):
                if taken and (not given or typical_value(difference) < 0):
                    run.append(taken.pop())
                else:
                    source_run.append(given.pop())
            flat = weighted_sum((index[d], product(sizes[e] for e in run[:k])) for k, d in enumerate(run))
            for dim in source_run[:-1]:
                source[dim], flat = flat % shape[dim], flat // shape[dim]
            source[source_run[-1]] = flat
        return tuple(source)

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(static_shape(self.result_shape(tuple(x.shape))))


@dataclass(frozen=True)
class Reshape(ReshapeLike):
    """Gives the operand any shape with the same number of elements."""

    name = "reshape"
    shape: Shape

    def result_shape(self, shape: Shape) -> Shape:
        if product(self.shape) != product(shape):
            raise GraphError(f"{list(shape)} has {product(shape)} elements, which do not fill {list(self.shape)}")
        return self.shape


def _collapse(shape: Shape, groups: tuple[Dims, ...]) -> Shape:
    flat = [dim for group in groups for dim in group]
    if not all(groups) or (flat != list(range(len(shape))) and (groups or product(shape) != 1)):
        raise GraphError(f"groups {[list(g) for g in groups]} must list the dimensions of {list(shape)} in order")
    return tuple(product(shape[dim] for dim in group) for group in groups)


@dataclass(frozen=True)
class ExpandShape(ReshapeLike):
    """Splits operand dimension `j` into the result dimensions `groups[j]`."""

    name = "expand_shape"
    groups: tuple[Dims, ...]
    shape: Shape

    def result_shape(self, shape: Shape) -> Shape:
        if (collapsed := _collapse(self.shape, self.groups)) != shape:
            raise GraphError(f"the groups of {list(self.shape)} make {list(collapsed)}, not {list(shape)}")
        return self.shape


@dataclass(frozen=True)
class CollapseShape(ReshapeLike):
    """Joins the operand dimensions `groups[j]` into result dimension `j`."""

    name = "collapse_shape"
    groups: tuple[Dims, ...]

    def result_shape(self, shape: Shape) -> Shape:
        return _collapse(shape, self.groups)


@dataclass(frozen=True)
class Broadcast(UnaryLayoutOp):
    """Repeats dimensions of size 1 and adds leading ones, as torch's `expand` does."""

    name = "broadcast"
    shape: Shape

    def result_shape(self, shape: Shape) -> Shape:
        pairs = zip(shape[::-1], self.shape[::-1], strict=False)
        if len(shape) > len(self.shape) or any(size not in (1, wanted) for size, wanted in pairs):
            raise GraphError(f"{list(shape)} does not broadcast to {list(self.shape)}")
        return self.shape

    def source_index(self, index: Index, shape: Shape) -> Index:
        kept = index[len(index) - len(shape) :]
        return tuple(Expr.of(0) if size == 1 else i for i, size in zip(kept, shape, strict=True))

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        return x.expand(static_shape(self.shape))


@dataclass(frozen=True)
class Flip(UnaryLayoutOp):
    """Reverses the order of the elements along each of `dims`."""

    name = "flip"
    dims: Dims

    def result_shape(self, shape: Shape) -> Shape:
        require_dims(self.dims, len(shape), "dims")
        return shape

    def source_index(self, index: Index, shape: Shape) -> Index:
        return tuple(-i + (shape[dim] - 1) if dim in self.dims else i for dim, i in enumerate(index))

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        return x.flip(self.dims)


@dataclass(frozen=True)
class Window(UnaryLayoutOp):
    """Slides a window along each of `dims`, as torch's `unfold` does. The windows' own dimensions go last."""

    name = "window"
    dims: Dims
    sizes: Shape
    strides: Dims
    dilations: Dims

    def result_shape(self, shape: Shape) -> Shape:
        require_dims(self.dims, len(shape), "dims")
        if {len(self.sizes), len(self.strides), len(self.dilations)} != {len(self.dims)}:
            raise GraphError("sizes, strides and dilations need an entry for each of dims")
        counts = list(shape)
        for dim, size, stride, dilation in zip(self.dims, self.sizes, self.strides, self.dilations, strict=True):
            counts[dim] = window_count(shape[dim], size, stride, dilation)
        return (*counts, *self.sizes)

    def source_index(self, index: Index, shape: Shape) -> Index:
        source = list(index[: len(shape)])
        for dim, i, stride, dilation in zip(self.dims, index[len(shape) :], self.strides, self.dilations, strict=True):
            source[dim] = source[dim] * stride + i * dilation
        return tuple(source)

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        for dim, size, stride, gap in zip(
            self.dims, static_shape(self.sizes), self.strides, self.dilations, strict=True
        ):
            x = x.unfold(dim, (size - 1) * gap + 1, stride)[..., ::gap]
        return x


def window_count(length: Size, size: Size, stride: int, dilation: int) -> Size:
    """Returns how many positions a sliding window has in a dimension of `length`."""
    if size < 1 or stride < 1 or dilation < 1:
        raise GraphError(f"a window's size, stride and dilation must be positive, not {size}, {stride} and {dilation}")
    if (reach := (size - 1) * dilation + 1) > length:
        raise GraphError(f"a window that spans {reach} elements does not fit in {length}")
    return (length - reach) // stride + 1


@dataclass(frozen=True)
class Relayout(UnaryLayoutOp):
    """Declares a memory order for an intermediate, as `contiguous()` does. It changes no value and limits nothing."""

    name = "relayout"
    order: Dims

    def result_shape(self, shape: Shape) -> Shape:
        require_permutation(self.order, len(shape), "order")
        return shape

    def source_index(self, index: Index, shape: Shape) -> Index:
        return index

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        return x.new_empty_strided(x.shape, static_shape(Layout.dense(tuple(x.shape), self.order).strides)).copy_(x)
