"""The table from torch operators to graph ops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.types import Dims, TensorType


@dataclass(frozen=True)
class Call:
    """One operator call, with what torch says about its result (the first, if it has several)."""

    b: Builder
    result: TensorType
    order: Dims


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
    if not isinstance(target, torch._ops.OpOverload):
        return None
    name = target.overloadpacket.__name__
    return _LOWERINGS.get(name if target.namespace == "aten" else f"{target.namespace}.{name}")
