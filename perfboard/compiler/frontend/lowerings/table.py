"""The table from torch operators to graph ops, and what its entries share."""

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
    """One operator call, with the types that torch gives its results, and the memory order of the first."""

    b: Builder
    results: tuple[TensorType, ...]
    order: Dims

    @property
    def result(self) -> TensorType:
        return self.results[0]

    def finish(self, *values: Value) -> list[Value]:
        """The results, from values that have their elements but may have another shape or a wider type."""
        return [_conform(self.b, value, wanted) for value, wanted in zip(values, self.results, strict=True)]

    def finish_one(self, value: Value) -> Value:
        return _conform(self.b, value, self.result)


def _conform(b: Builder, x: Value, wanted: TensorType) -> Value:
    x = b.narrow(x, wanted.dtype) if x.type.dtype is wanted.dtype.compute_type else b.cast(x, wanted.dtype)
    return x if x.type.shape == wanted.shape else b.reshape(x, wanted.shape)


def replace_dim(shape: Shape, dim: int, *sizes: Size) -> Shape:
    """`shape` with `sizes` in place of dimension `dim`."""
    dim %= len(shape)
    return (*shape[:dim], *sizes, *shape[dim + 1 :])


def lay_along(b: Builder, x: Value, dim: int, rank: int) -> Value:
    """The elements of `x` in a row along `dim`, to be broadcast with a tensor of this rank."""
    return b.reshape(x, replace_dim((1,) * rank, dim, x.type.numel))


def positions(b: Builder, shape: Shape, dim: int) -> Value:
    """Each element's index along `dim`, to be broadcast with a tensor of this shape."""
    return lay_along(b, b.iota(shape[dim]), dim, len(shape))


def per_dim(values: int | Sequence[Size], rank: int) -> Dims:
    """torch lets one stride, width or window size stand for all."""
    given = (values,) if isinstance(values, int) else tuple(map(static, values))
    return given * rank if len(given) == 1 else given


def has_number_out_of_range(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: torch.dtype) -> bool:
    """Whether a number such as a fill value is too large for `dtype`, as -1e9 is for f16.

    Most eager kernels then raise, and a few wrap or round the number. Such a call is left to them.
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
    """The names of the numbers that an operator converts to its result's type. Plain operands are not checked."""
    if target.overloadpacket is torch.ops.aten.arange:  # its end need not fit
        return []
    kind = "float" if target.overloadpacket is torch.ops.aten.nan_to_num else "number"
    numbers = (argument.name for argument in schema_of(target).arguments if kind in str(argument.type))
    return [name for name in numbers if name not in ("self", "other")]


# Called with the Call, then the operator's own arguments, in which values stand for tensors.
Lowering = Callable[..., Any]
_LOWERINGS: dict[str, Lowering] = {}

_L = TypeVar("_L", bound=Lowering)


def lowers(*names: str) -> Callable[[_L], _L]:
    """Registers a lowering for every overload of the named operators."""

    def register(lowering: _L) -> _L:
        _LOWERINGS.update(dict.fromkeys(names, lowering))
        return lowering

    return register


def lowering_of(target: object) -> Lowering | None:
    if not isinstance(target, OpOverload):
        return None
    name = target.overloadpacket.__name__
    return _LOWERINGS.get(name if target.namespace == "aten" else f"{target.namespace}.{name}")
