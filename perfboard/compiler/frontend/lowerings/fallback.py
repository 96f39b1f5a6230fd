"""Turns an operator that has no lowering into a call of eager torch inside the graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.graph.builder import Builder
from perfboard.compiler.graph.call_ops import TorchCall, encode_arguments
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.types import Shape
from perfboard.compiler.torch_internals import OpOverload

aten = torch.ops.aten

_ATTENTION = ("scaled_dot_product_", "flash_attention_", "efficient_attention_", "cudnn_attention_")
_RECURRENT = (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
# These address an operand's storage, and an intermediate has none.
_ON_STORAGE = (aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten.resize, aten.set, aten.is_set_to)


def is_library_call(target: Any) -> bool:
    """Tells whether an operator is left to torch on purpose, and so does not count as a fallback.

    torch's kernels for attention never store the matrix of scores, and those for recurrent layers run all time steps in
    one call.
    """
    if not isinstance(target, OpOverload):
        return False
    return target.__name__.lstrip("_").startswith(_ATTENTION) or target.overloadpacket in _RECURRENT


def reads_storage(target: OpOverload) -> bool:
    return target.overloadpacket in _ON_STORAGE


@dataclass(frozen=True)
class TensorArgument:
    """Pairs a tensor argument of a call with the strides that eager torch would have given it."""

    value: Value
    strides: Shape


def call_torch(b: Builder, target: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
    """Adds the call to the graph. Each of its results must then be taken out with a `CallResult`."""
    if reads_storage(target):
        raise UnsupportedError(f"{target} depends on how a tensor is stored, which is not supported")
    name = str(_copying_variant(target) if target.is_view else target)
    try:
        arguments, operands, sizes = encode_arguments(args, kwargs, TensorArgument)
    except UnsupportedError as error:
        raise UnsupportedError(f"{target}: {error.cause}") from None
    call = TorchCall(name, arguments, sizes, is_library_call(target), tuple(operand.strides for operand in operands))
    return b._draft.add(call, *(operand.value for operand in operands))


def _copying_variant(view: OpOverload) -> OpOverload:
    """Returns the `_copy` form of a view operator. A real view would point into a buffer that is later reused."""
    packet = getattr(aten, f"{view.overloadpacket.__name__}_copy", None) if view.namespace == "aten" else None
    found: OpOverload | None = getattr(packet, view.__name__.partition(".")[2], None)
    if found is None:
        raise UnsupportedError(f"{view} is not supported")
    return found
