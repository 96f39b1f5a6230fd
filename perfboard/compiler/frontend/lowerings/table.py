"""Holds the table that maps torch operators to their lowerings, and the helpers that lowerings share.

A lowering is a function that builds the graph ops for one operator. It takes a `Call` and then the operator's own
arguments, with a graph `Value` in place of each tensor. It returns a `Value` for each result, which must have exactly
the type that torch gives it:

    @lowers("expand")
    def _expand(call: Call, x: Value, *args: Any, **options: Any) -> Value:
        return call.b.broadcast(x, call.result.shape)

A lowering that raises `UnsupportedError` leaves that call to eager torch.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.types import Dims, DType, DTypeKind, Shape, TensorType
from perfboard.compiler.index.sizes import Size, static
from perfboard.compiler.torch_internals import OpOverload, schema_of

MEAN, SUM = 1, 2  # torch's codes for these reductions of a loss
GRAPH_DTYPES = {dtype.value for dtype in DType}  # the element types of torch that a graph has


@dataclass(frozen=True)
class Call:
    """Describes the call that is being lowered.

    `b` builds the graph. `results` are the types that torch gives the call's results, and `order` lists the dimensions
    of the first result from the outermost in memory to the innermost.
    """

    b: Builder
    results: tuple[TensorType, ...]
    order: Dims

    @property
    def result(self) -> TensorType:
        return self.results[0]

    def finish(self, *values: Value) -> list[Value]:
        """Reshapes and casts the computed values to the shapes and element types that torch gives the results."""
        return [_conform(self.b, value, wanted) for value, wanted in zip(values, self.results, strict=True)]

    def finish_one(self, value: Value) -> Value:
        return _conform(self.b, value, self.result)


def _conform(b: Builder, x: Value, wanted: TensorType) -> Value:
    x = b.narrow(x, wanted.dtype) if x.type.dtype is wanted.dtype.compute_type else b.cast(x, wanted.dtype)
    return x if x.type.shape == wanted.shape else b.reshape(x, wanted.shape)


def replace_dim(shape: Shape, dim: int, *sizes: Size) -> Shape:
    """Returns the shape with `sizes` in place of dimension `dim`."""
    dim %= len(shape)
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def lay_along(b: Builder, x: Value, dim: int, rank: int) -> Value:
    """Reshapes `x` so that all its elements lie along `dim`, for broadcasting with a tensor of this rank."""
    return b.reshape(x, replace_dim((1,) * rank, dim, x.type.numel))


def positions(b: Builder, shape: Shape, dim: int) -> Value:
    """Returns each element's index along `dim`, shaped for broadcasting with a tensor of this shape."""
    return lay_along(b, b.iota(shape[dim]), dim, len(shape))


def per_dim(values: int | Sequence[Size], rank: int) -> Dims:
    """Returns a stride, padding or window size for each dimension. torch lets a single one stand for all."""
    given = (values,) if isinstance(values, int) else tuple(map(static, values))
    return given * rank if len(given) == 1 else given


def has_number_out_of_range(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: torch.dtype) -> bool:
    """Tells whether a number such as a fill value is too large for `dtype`, as -1e9 is for f16.

    Most eager kernels then raise, and a few wrap or round the number. So such a call is left to eager torch.
    """
    names = number_arguments(target)
    if not names or dtype not in GRAPH_DTYPES:
        return False
    positional_names = (argument.name for argument in schema_of(target).arguments)
    given = {**dict(zip(positional_names, args, strict=False)), **kwargs}
    held = DType.of(dtype)
    low, high = (held.compute_type if target is torch.ops.aten.scalar_tensor.default else held).limits

    def fits(number: float) -> bool:
        return low <= number <= high if math.isfinite(number) else held.kind is not DTypeKind.INT

    return not all(fits(given[name]) for name in names if isinstance(given.get(name), int | float))


@functools.cache
def number_arguments(target: Any) -> list[str]:
    """Returns the names of the numbers that an operator converts to its result's type.

    The plain operands `self` and `other` are left out, since their range is not checked.
    """
    if target.overloadpacket is torch.ops.aten.arange:  # its end need not fit
        return []
    kind = "float" if target.overloadpacket is torch.ops.aten.nan_to_num else "number"
    numbers = (argument.name for argument in schema_of(target).arguments if kind in str(argument.type))
    return [name for name in numbers if name not in ("self", "other")]


Lowering = Callable[..., Any]
_LOWERINGS: dict[str, Lowering] = {}

_L = TypeVar("_L", bound=Lowering)


def lowers(*names: str) -> Callable[[_L], _L]:
    """Registers a lowering for every overload of the named operators. A name without a namespace is in aten."""

    def register(lowering: _L) -> _L:
        _LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def lowering_of(target: object) -> Lowering | None:
    """Returns the lowering for the target of an FX node, or None if it has none."""
    if not isinstance(target, OpOverload):
        return None
    name = target.overloadpacket.__name__
    return _LOWERINGS.get(name if target.namespace == "aten" else f"{target.namespace}.{name}")
