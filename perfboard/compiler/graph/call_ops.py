"""Defines the ops that call a torch operator from inside a graph, where the compiler generates no code."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch

from perfboard.compiler.errors import GraphError, UnsupportedError
from perfboard.compiler.graph.ops import Op, require_count, static_shape
from perfboard.compiler.graph.types import DType, Layout, Shape, TensorType
from perfboard.compiler.index.sizes import Symbolic
from perfboard.compiler.torch_internals import OpOverload, pytree, schema_of

RESULTS = TensorType(DType.bool, (0,))  # the type of a call itself; `result` takes tensors out of it

_NAMED = torch.dtype | torch.layout | torch.memory_format


@dataclass(frozen=True)
class TorchCall(Op):
    """Runs an operator of `torch.ops`, such as "aten.cumsum.default", which must not change its operands.

    `arguments` is JSON for `[args, kwargs]`, in which {"$operand": k} and {"$size": k} stand for an operand and an
    entry of `sizes`. A `library` call is deliberate; any other is a fallback. Operands come in any layout, and are
    copied where `strides` asks for another: many kernels count on the strides that eager would have given them.
    """

    name = "call"
    operator: str
    arguments: str
    sizes: Shape = ()
    library: bool = False
    strides: tuple[Shape, ...] = ()  # for each operand, or for none

    @property
    def target(self) -> OpOverload:
        """Returns the operator that `operator` names."""
        return _operator(self.operator)

    @property
    def has_effects(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.target.tags or not schema_of(self.target).returns

    def infer(self, *operands: TensorType) -> TensorType:
        if schema_of(self.target).is_mutable:
            raise GraphError(f"{self.operator} changes an operand in place")
        if self.strides and [len(strides) for strides in self.strides] != [operand.rank for operand in operands]:
            raise GraphError("strides needs an entry for each dimension of each operand")
        self._decoded(operands)
        return RESULTS

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        if self.strides:
            operands = tuple(_with_strides(x, static_shape(s)) for x, s in zip(operands, self.strides, strict=True))
        args, kwargs = self._decoded(operands)
        return cast(torch.Tensor, pytree.tree_leaves(self.target(*args, **kwargs)))

    def _decoded(self, operands: Sequence[object]) -> tuple[list[Any], dict[str, Any]]:
        """Returns the call's args and kwargs, with the operands and sizes in their places."""

        def decode(found: dict[str, Any]) -> Any:
            match list(found.items()):
                case [("$operand", number)]:
                    return operands[number]
                case [("$size", number)]:
                    return self.sizes[number]
                case [("$device", name)]:
                    return torch.device(name)
                case [("$torch", name)] if isinstance(getattr(torch, name), _NAMED):
                    return getattr(torch, name)
            return found

        try:
            args, kwargs = json.loads(self.arguments, object_hook=decode)
            return list(args), dict(kwargs)
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError) as error:
            raise GraphError(f"its arguments cannot be read: {error}") from None


def _with_strides(x: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """Returns `x` with exactly these strides, and copies it only if its elements would have to move."""
    if x.stride() == strides:
        return x
    if all(size == 1 or found == wanted for size, found, wanted in zip(x.shape, x.stride(), strides, strict=True)):
        return x.as_strided(x.shape, strides)
    return copy_with_strides(x, strides)


def copy_with_strides(x: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """Copies `x` into new memory with these strides. A dimension of stride 0 keeps only its first element."""
    copy, stored = x.new_empty_strided(x.shape, strides), tuple(slice(None if stride else 1) for stride in strides)
    copy[stored] = x.detach()[stored]
    return copy


def encode_arguments(args: Sequence[Any], kwargs: dict[str, Any], operand: type) -> tuple[str, list[Any], Shape]:
    """Returns the `arguments`, operands and `sizes` of a `TorchCall`. Instances of `operand` stand for tensors."""
    operands: list[Any] = []
    sizes: list[Any] = []

    def encode(value: object) -> dict[str, Any]:
        for kind, key, found in (operand, "$operand", operands), (Symbolic, "$size", sizes):
            if isinstance(value, kind):
                found.append(value)
                return {key: len(found) - 1}
        if isinstance(value, torch.device):
            return {"$device": str(value)}
        if isinstance(value, _NAMED):
            return {"$torch": str(value).removeprefix("torch.")}
        raise UnsupportedError(f"an argument of type {type(value).__name__} is not supported")

    return json.dumps([args, kwargs], default=encode), operands, tuple(sizes)


@dataclass(frozen=True)
class CallResult(Op):
    """Takes result number `position` out of a call. `strides` are the expected ones; any others cost a copy."""

    name = "result"
    position: int
    dtype: DType
    shape: Shape
    strides: Shape = ()

    @property
    def layout(self) -> Layout:
        return Layout(self.strides) if self.strides else Layout.dense(self.shape)

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 1)
        if operands[0] != RESULTS or self.position < 0 or len(self.strides) not in (0, len(self.shape)):
            raise GraphError("takes a call, a position among its results, and a stride for each dimension or none")
        return TensorType(self.dtype, self.shape)

    def evaluate(self, *operands: torch.Tensor) -> torch.Tensor:
        return operands[0][self.position]


@functools.cache
def _operator(name: str) -> OpOverload:
    try:
        found = functools.reduce(getattr, name.split("."), torch.ops)
    except (AttributeError, RuntimeError):
        found = None
    if not isinstance(found, OpOverload):
        raise GraphError(f"torch has no operator {name!r}; name one as aten.cumsum.default")
    return found
