"""Lowers `as_strided`, which addresses its operand's storage directly.

A value in a graph has no storage. So the lowering works from the strides that eager torch would have given the operand,
and reads them from its example: the fake tensor that FX keeps for each node. That is more than the operator's
arguments, so `Lowerer` calls this module directly and not through the table of lowerings.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import statically_known_true

from perfboard.compiler.frontend.lowerings.table import positions
from perfboard.compiler.frontend.symbolic.expressions import TraceNumbers, expression
from perfboard.compiler.graph.builder import Builder, coerce
from perfboard.compiler.graph.graph import Value
from perfboard.compiler.graph.types import DType
from perfboard.compiler.torch_internals import OpOverload, base_of

AS_STRIDED = torch.ops.aten.as_strided.default


def is_view(node: fx.Node) -> bool:
    """Tells whether the node's result shares the storage of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    target = node.target
    return isinstance(target, OpOverload) and (target.is_view or target is torch.ops.aten._unsafe_view.default)


def source_of(node: fx.Node, offsets_hold: bool = False) -> fx.Node | None:
    """Returns the node whose value holds every element of an `as_strided`, or None if no node is known to.

    An offset counts from the start of the storage, and a user's input may lie elsewhere in its storage on each call.
    `offsets_hold` says that this cannot happen, as in a compiled region of a torch.compile graph.
    """
    source, view = node.all_input_nodes[0], node.meta["val"]
    has_offset = (node.args[3] if len(node.args) > 3 else node.kwargs.get("storage_offset")) is not None
    owner = source
    while is_view(owner):
        owner = owner.all_input_nodes[0]
    is_input = owner.op != "call_function"
    if (has_offset and is_input and not offsets_hold) or "val" not in owner.meta:
        return None
    if _is_same_view(view, source.meta["val"]):
        return source
    whole = owner.meta["val"]
    if whole.dtype != view.dtype or not _is_dense(whole):
        return None
    reach = view.storage_offset() + sum((n - 1) * step for n, step in zip(view.shape, view.stride(), strict=True))
    is_inside = _covers(view, whole) or statically_known_true(reach < whole.storage_offset() + whole.numel())
    return owner if is_inside or not is_input else None


def lower(b: Builder, x: Value, whole: torch.Tensor, view: torch.Tensor, numbers: TraceNumbers) -> Value:
    """Returns the elements of `x` that `view` selects. `x` is the value of `source_of`'s node, and `whole` its example.

    A view that holds each element once becomes a reshape between two permutations. Any other becomes a gather.
    """
    shape = numbers.shape(view.shape)
    if _is_same_view(view, whole):
        return x
    if 0 in shape:
        return b.constant(0, x.type.dtype, shape)
    flat = b.reshape(b.permute(x, memory_order(whole)), [x.type.numel])
    if _covers(view, whole):
        order = memory_order(view)
        return b.permute(b.reshape(flat, [shape[dim] for dim in order]), [order.index(k) for k in range(len(shape))])
    index = coerce(b, numbers.number(view.storage_offset() - whole.storage_offset()), DType.i64, shape)
    for dim, stride in enumerate(numbers.shape(view.stride())):
        index = b.pointwise("add", index, b.pointwise("mul", positions(b, shape, dim), stride))
    return b.reshape(b.gather(flat, [0], b.reshape(index, [index.type.numel])), shape)


def scatter(
    whole: torch.Tensor, source: torch.Tensor, size: Sequence[int], stride: Sequence[int], offset: int | None = None
) -> Any:
    """Decomposes an `as_strided_scatter` that replaces every element, as in the gradient of a channels-last pool."""
    with disable_proxy_modes_tracing():
        view = whole.as_strided(size, stride, offset)
    # A view may lie elsewhere in its storage in another call, and then an offset means other elements.
    if not _covers(view, whole) or (offset is not None and base_of(whole) is not None):
        return NotImplemented
    elements = source.permute(memory_order(view))
    return torch.ops.aten.copy(whole, in_memory_order(lambda old: elements.reshape(old.shape), whole))


def memory_order(x: torch.Tensor) -> tuple[int, ...]:
    """Returns the dimensions from the outermost in memory to the innermost."""
    steps = [step.node.hint if isinstance(step, torch.SymInt) else step for step in x.stride()]
    return tuple(sorted(range(x.dim()), key=lambda dim: -(steps[dim] or 0)))


def in_memory_order(function: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """Applies a function that keeps the shape, so that it meets the elements of `x` as they lie in memory."""
    order = memory_order(x)
    return function(x.permute(order)).movedim(tuple(range(x.dim())), order)


def _covers(view: torch.Tensor, whole: torch.Tensor) -> bool:
    """Tells whether the view holds each element of `whole` exactly once."""
    gaps = view.storage_offset() - whole.storage_offset(), view.numel() - whole.numel()
    return all(sympy.expand(expression(gap)) == 0 for gap in gaps) and _is_dense(view) and _is_dense(whole)


def _is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Tells whether two tensors have the same shape, offset and strides, ignoring strides of dimensions of size 1."""

    def geometry(x: torch.Tensor) -> list[object]:
        steps = [step for n, step in zip(x.shape, x.stride(), strict=True) if expression(n) != 1]
        return [x.dim(), *map(expression, (*x.shape, *steps, x.storage_offset()))]

    return geometry(a) == geometry(b)


def _is_dense(x: torch.Tensor) -> bool:
    """Tells whether the elements fill their memory without gaps or overlaps, in any order of the dimensions.

    It compares expressions, because comparing symbolic sizes would add a guard after the guards have been collected.
    """
    left = [(expression(n), expression(step)) for n, step in zip(x.shape, x.stride(), strict=True)]
    left, reach = [(n, step) for n, step in left if n != 1], expression(1)
    while found := next((pair for pair in left if pair[1] == reach), None):
        left.remove(found)
        reach *= found[0]
    return not left
