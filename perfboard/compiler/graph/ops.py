"""Defines `Op`, the base class of all graph ops, and the ops that make values or compute element by element.

The other ops are in `layout_ops`, `pack_ops`, `reduce_ops`, `gather_ops` and `call_ops`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.types import DType, Scalar, Shape, TensorType
from perfboard.compiler.index.sizes import Size, static


@dataclass(frozen=True)
class Op(ABC):
    """Defines an operation by its type rule and its meaning.

    A subclass's fields are the op's attributes. The text form prints and parses them by name and annotation.
    """

    name: ClassVar[str]

    @abstractmethod
    def infer(self, *operands: TensorType) -> TensorType:
        """Returns the result's type. Raises GraphError where the operands and attributes do not fit together."""

    @abstractmethod
    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        """Computes the result in plain torch. This defines the op's meaning."""

    @property
    def label(self) -> str:
        """Returns the name by which the text form and messages call the op."""
        return self.name

    @property
    def has_effects(self) -> bool:
        """Says whether the op must run exactly once and in order, even if its result is unused."""
        return False


def static_shape(shape: Sequence[Size]) -> tuple[int, ...]:
    """Returns a shape as plain numbers, for `evaluate`, which only sees ops whose symbols have been replaced."""
    return tuple(map(static, shape))


def require_count(operands: Sequence[object], count: int) -> None:
    if len(operands) != count:
        raise GraphError(arity_message(count, len(operands)))


def arity_message(wanted: int, given: int) -> str:
    return f"takes {wanted} operand{'' if wanted == 1 else 's'}, not {given}"


def require_representable(value: Scalar, dtype: DType) -> None:
    """Raises GraphError unless `dtype` holds the value exactly."""
    if repr(dtype.convert(value)) != repr(value):
        raise GraphError(f"{dtype} does not hold {value!r}; the nearest value is {dtype.convert(value)!r}")


@dataclass(frozen=True)
class Constant(Op):
    """Makes a tensor with the same value in every element."""

    name = "constant"
    value: Scalar
    dtype: DType
    shape: Shape = ()

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 0)
        require_representable(self.value, self.dtype)
        return TensorType(self.dtype, self.shape)

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return torch.tensor(self.value, dtype=self.dtype.value).expand(static_shape(self.shape))


@dataclass(frozen=True)
class Iota(Op):
    """Makes the i64 vector 0, 1, ..., size - 1."""

    name = "iota"
    size: Size

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 0)
        return TensorType(DType.i64, (self.size,))

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return torch.arange(static(self.size))


@dataclass(frozen=True)
class SizeValue(Op):
    """Makes an i64 of rank 0 from a size, so that a program can compute with a symbol's value."""

    name = "size"
    size: Size

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 0)
        return TensorType(DType.i64, ())

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return torch.tensor(static(self.size))


@dataclass(frozen=True)
class Pointwise(Op):
    """Applies one of `FUNCTIONS` to operands of one shape and type. Promotion and broadcasting are separate ops."""

    name = "pointwise"
    function: str

    def infer(self, *operands: TensorType) -> TensorType:
        if self.function not in FUNCTIONS:
            raise GraphError("is not a known function")
        function = FUNCTIONS[self.function]
        require_count(operands, function.arity)
        last = operands[-1]
        expected = [last] * function.arity
        if self.function == "where":
            expected[0] = TensorType(DType.bool, last.shape)
        if list(operands) != expected:
            raise GraphError(f"needs operands {', '.join(map(str, expected))}, not {', '.join(map(str, operands))}")
        if last.dtype.kind not in function.kinds:
            raise GraphError(f"is not defined for {last.dtype}")
        return TensorType(DType.bool, last.shape) if function.compares else last

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return FUNCTIONS[self.function].reference(*operands)

    @property
    def label(self) -> str:
        return self.function


@dataclass(frozen=True)
class Assert(Op):
    """Returns its first operand, and raises RuntimeError with `message` where its second, a condition, is false."""

    name = "check"
    message: str

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 2)
        value, condition = operands
        if condition != TensorType(DType.bool, value.shape):
            raise GraphError(f"needs a condition of type {TensorType(DType.bool, value.shape)}, not {condition}")
        return value

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        if not operands[1].all():
            raise RuntimeError(self.message)
        return operands[0]


@dataclass(frozen=True)
class Cast(Op):
    """Converts to another element type. Unlike `Narrow`, it always rounds at this point."""

    name = "cast"
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 1)
        return TensorType(self.dtype, operands[0].shape)

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return operands[0].to(self.dtype.value)


@dataclass(frozen=True)
class Narrow(Cast):
    """Converts f32 to f16 or bf16 at the end of a computation. Rounding may wait until the value is stored."""

    name = "narrow"

    def infer(self, *operands: TensorType) -> TensorType:
        result = super().infer(*operands)
        if self.dtype.compute_type is self.dtype or operands[0].dtype is not DType.f32:
            raise GraphError(f"goes from f32 to f16 or bf16, not from {operands[0].dtype} to {self.dtype}")
        return result
