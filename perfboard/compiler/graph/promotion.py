"""Implements torch's type promotion and broadcasting, which give the type and shape of a pointwise result."""

import functools
import itertools
from collections.abc import Sequence

import torch

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.types import DType, Scalar, Shape
from perfboard.compiler.index.sizes import Symbolic

Operand = Value | Scalar | Symbolic


def promote(*operands: Operand) -> DType:
    """Returns the type that torch computes these operands in.

    Tensors outrank tensors of rank 0, which outrank numbers. A lower rank wins only if its kind is higher, as a float
    is above an integer.
    """
    tiers = (
        [x.type.dtype.value for x in operands if isinstance(x, Value) and x.type.rank],
        [x.type.dtype.value for x in operands if isinstance(x, Value) and not x.type.rank],
        [_type_of_number(x).value for x in operands if not isinstance(x, Value)],
    )
    joined = (DType.of(functools.reduce(torch.promote_types, tier)) for tier in tiers if tier)
    return max(joined, key=lambda dtype: dtype.kind)  # of equal kinds, the first


def _type_of_number(number: Scalar | Symbolic) -> DType:
    if not isinstance(number, bool | int | float | Symbolic):
        raise GraphError(f"{number!r} is neither a value of the graph nor a real number")
    if isinstance(number, float):
        return DType.of(torch.get_default_dtype())
    return DType.bool if isinstance(number, bool) else DType.i64


def broadcast_shape(operands: Sequence[Operand]) -> Shape:
    return common_shape([x.type.shape for x in operands if isinstance(x, Value)])


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """Returns the shape that all the shapes broadcast to, or raises GraphError."""
    sizes = [set(column) - {1} for column in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)]
    if any(len(column) > 1 for column in sizes):
        raise GraphError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
    return tuple(column.pop() if column else 1 for column in reversed(sizes))
