"""Defines the graph's element types, tensor types and memory layouts."""

from __future__ import annotations

import ctypes
import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch

from perfboard.compiler.errors import GraphError, StaticSizeError, UnsupportedError
from perfboard.compiler.index.sizes import Size, Symbolic, is_size, product, total, typical_value

Scalar = bool | int | float
Dims = tuple[int, ...]
Shape = tuple[Size, ...]

_T = TypeVar("_T")

ALIGNMENT = 64  # bytes: the widest register of any target, and what torch aligns its allocations to
MAX_RANK = 64  # torch's own limit
MAX_ELEMENTS = 1 << 56  # keeps every byte offset inside 64 bits


class DType(enum.Enum):
    """Lists the element types that the compiler supports. Each member's value is the torch dtype."""

    f64 = torch.float64
    f32 = torch.float32
    f16 = torch.float16
    bf16 = torch.bfloat16
    i64 = torch.int64
    i32 = torch.int32
    i8 = torch.int8
    u8 = torch.uint8
    bool = torch.bool

    __hash__ = object.__hash__  # an enum's own runs in Python

    @classmethod
    def of(cls, dtype: DType | torch.dtype | str) -> DType:
        """Converts a torch dtype or a name such as "f32". Raises UnsupportedError for any other type."""
        try:
            return cls[dtype] if isinstance(dtype, str) else cls(dtype)
        except (KeyError, ValueError):
            raise UnsupportedError(
                f"unknown element type {dtype}; the types are {', '.join(cls.__members__)}"
            ) from None

    @cached_property
    def size(self) -> int:
        """Returns the size of one element in bytes."""
        return self.value.itemsize

    @cached_property
    def kind(self) -> DTypeKind:
        if self.value.is_floating_point:
            return DTypeKind.FLOAT
        return DTypeKind.BOOL if self is DType.bool else DTypeKind.INT

    @cached_property
    def compute_type(self) -> DType:
        """Returns the type that kernels compute in: f32 for f16 and bf16, and otherwise the type itself."""
        return DType.f32 if self in (DType.f16, DType.bf16) else self

    @cached_property
    def limits(self) -> tuple[Scalar, Scalar]:
        """Returns the least and the greatest finite number that converts to this type. Any number converts to bool."""
        if self.kind is DTypeKind.BOOL:
            return -math.inf, math.inf
        found = torch.finfo(self.value) if self.kind is DTypeKind.FLOAT else torch.iinfo(self.value)
        return found.min, found.max

    def convert(self, value: Scalar) -> Scalar:
        """Returns `value` as this type would hold it: rounded, truncated or wrapped around."""
        if self.kind is DTypeKind.BOOL:
            return bool(value)
        if isinstance(value, int) and not -(1 << 63) <= value < 1 << 64:
            raise GraphError(f"{value} does not fit in 64 bits")
        if self is DType.f32:
            return ctypes.c_float(float(value)).value
        if self.kind is DTypeKind.FLOAT:
            return torch.tensor(float(value), dtype=torch.float64).to(self.value).item()
        if not math.isfinite(value):
            raise GraphError(f"{value} is not a value of {self}")
        least = torch.iinfo(self.value).min
        return (int(value) - least) % (1 << (8 * self.size)) + least

    def __str__(self) -> str:
        return self.name


class DTypeKind(enum.IntEnum):
    """Lists the categories of torch's type promotion, weakest first."""

    BOOL = 0
    INT = 1
    FLOAT = 2


def truncation_type(source: DType, dtype: DType) -> DType:
    """Returns the integer type that a float is truncated to, before it wraps around into the integer type `dtype`.

    torch converts to u8 through i64. An f32 too large for i32 is a multiple of 256, so the faster i32 gives the same
    byte.
    """
    if dtype.size > 1:
        return dtype
    return DType.i64 if (source, dtype) == (DType.f64, DType.u8) else DType.i32


@dataclass(frozen=True)
class TensorType:
    """Describes a value by its element type and shape. It says nothing about memory."""

    dtype: DType
    shape: Shape

    def __post_init__(self) -> None:
        if len(self.shape) > MAX_RANK:
            raise GraphError(f"a tensor has at most {MAX_RANK} dimensions, not {len(self.shape)}")
        if not all(isinstance(size, (int, Symbolic)) for size in self.shape):
            raise GraphError(f"the sizes of {self} must be whole numbers")
        if any(size < 0 for size in self.shape):
            raise GraphError(f"{self} has a negative size")
        if unsure := [size for size in self.shape if not is_size(size)]:
            raise StaticSizeError(f"size {unsure[0]} shrinks as a symbol grows")
        if product(size or 1 for size in self.shape) > MAX_ELEMENTS:
            raise GraphError(f"{self} has more than 2^56 elements")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return product(self.shape)

    def shaped(self, shape: Sequence[Size]) -> TensorType:
        """Returns the type with the same elements and another shape."""
        return TensorType(self.dtype, tuple(shape))

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Layout:
    """Describes how a tensor lies in memory.

    `strides` count elements. `offset` is the number of elements by which the tensor starts past an `ALIGNMENT`
    boundary.
    """

    strides: Shape
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape, order: Sequence[int] | None = None) -> Layout:
        """Returns a layout without gaps, with the dimensions in `order` from outermost; row-major by default."""
        order = range(len(shape)) if order is None else order
        require_permutation(order, len(shape), "order")
        strides: list[Size] = [0] * len(shape)
        step: Size = 1
        for dim in reversed(order):
            strides[dim] = step
            step *= shape[dim] or 1
        return cls(tuple(strides))

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        """Returns a tensor's layout. A meta tensor's storage is taken to be aligned."""
        if tensor.is_neg():
            raise UnsupportedError("a tensor is a lazily negated view; call resolve_neg() on it first")
        address = tensor.storage_offset() * tensor.itemsize if tensor.is_meta else tensor.data_ptr()
        return cls(tuple(tensor.stride()), int(address) % ALIGNMENT // tensor.itemsize)

    @property
    def order(self) -> Dims:
        """Returns the dimensions from outermost to innermost."""
        return tuple(sorted(range(len(self.strides)), key=lambda dim: -typical_value(self.strides[dim])))

    def span(self, shape: Shape) -> Size:
        """Returns the number of elements from the first to the last, gaps included."""
        if 0 in shape:
            return 0
        return 1 + total((size - 1) * stride for size, stride in zip(shape, self.strides, strict=True))


def as_tuple(given: Iterable[_T], name: str) -> tuple[_T, ...]:
    """Converts a user's list argument to a tuple. Raises GraphError for a single number, which torch would accept."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise GraphError(f"{name} must be a list, not {given!r}")
    return tuple(given)


def require_permutation(dims: Sequence[int], rank: int, name: str) -> None:
    if not isinstance(dims, Sequence):
        raise GraphError(f"{name} must be a list of dimensions, not {dims!r}")
    if not all(type(dim) is int for dim in dims) or sorted(dims) != list(range(rank)):
        raise GraphError(f"{name} {list(dims)} must name each of the {rank} dimensions once")


def require_dims(dims: Sequence[int], rank: int, name: str) -> None:
    if len(set(dims)) != len(dims) or not all(0 <= dim < rank for dim in dims):
        raise GraphError(f"{name} {list(dims)} must be different dimensions of a tensor of rank {rank}")
