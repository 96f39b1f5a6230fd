"""Holds the table of decompositions, which rewrite operators into simpler ones during a trace.

Most are torch's own, and apply only to operators that have no lowering, which is a direct translation into graph ops.
A decomposition that returns `NotImplemented` leaves its operator in the graph. `opaque_operator` does the opposite of a
decomposition: it keeps an operator in one piece.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from perfboard.compiler.frontend.lowerings import as_strided
from perfboard.compiler.frontend.lowerings.table import has_number_out_of_range, lowering_of, number_arguments
from perfboard.compiler.frontend.tracing.resizing import RESIZE_DECOMPOSITIONS
from perfboard.compiler.torch_internals import (
    DispatchKey,
    OpOverload,
    core_decompositions,
    decomposition_table,
    operators_with_kernel_for,
    python_kernels,
    schema_of,
)

_library = torch.library.Library("perfboard", "FRAGMENT")
_originals: dict[Any, OpOverload] = {}


def opaque_operator(operator: OpOverload, results: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a stand-in for an operator, which torch will neither decompose nor apply its own shape rule to.

    The stand-in is never run. `results` takes the operator's arguments, and makes empty results with the wanted types
    and layouts. After the trace, `restore_operators` puts the real operator back.
    """
    name = operator.overloadpacket.__name__
    _library.define(f"{name}({str(schema_of(operator)).partition('(')[2]}")
    torch.library.register_fake(f"perfboard::{name}", results, lib=_library)
    stand_in: OpOverload = getattr(torch.ops.perfboard, name).default
    _originals[stand_in] = operator
    return stand_in


def restore_operators(graph: fx.Graph) -> None:
    """Replaces the stand-ins from `opaque_operator` in a finished trace with torch's own operators."""
    for node in graph.nodes:
        node.target = _originals.get(node.target, node.target)


aten = torch.ops.aten

# torch rewrites these into scatters, sorts or other random draws. The original is faster, and draws as eager does.
_NOT_DECOMPOSED = {
    aten._unsafe_index_put,
    aten._unsafe_masked_index_put_accumulate,
    aten.bernoulli,
    aten.col2im,
    aten.embedding_dense_backward,
    aten.index_add,
    aten.index_copy,
    aten.index_fill,
    aten.isin,
    aten.max_unpool2d,
    aten.max_unpool3d,
    aten.unfold_backward,
}


@functools.cache
def decompositions() -> dict[Any, Any]:
    """Returns the decompositions by operator: torch's where there is no lowering, and a few of ours."""
    rewrites: dict[Any, Any] = {op: op.decompose for op in _composites_with_kernels()}
    rewrites |= core_decompositions()
    table = {
        op: rewrites[op] for op in rewrites if lowering_of(op) is None and op.overloadpacket not in _NOT_DECOMPOSED
    }
    table |= {op: _unless_out_of_range(op, rewrite) for op, rewrite in table.items() if number_arguments(op)}
    ours = {
        aten._grouped_mm.default: _grouped_mm,
        aten.as_strided_scatter.default: as_strided.scatter,
        aten.bernoulli_.float: bernoulli_in_place,
        aten.native_batch_norm.default: _batch_norm,
        aten.roll.default: _roll,
    }
    return table | RESIZE_DECOMPOSITIONS | ours


def _unless_out_of_range(op: Any, rewrite: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a decomposition so that it leaves a call to eager torch if a number does not fit the tensor's type."""

    def rewrite_if_in_range(*args: Any, **kwargs: Any) -> Any:
        if torch.is_tensor(args[0]) and has_number_out_of_range(op, args, kwargs, args[0].dtype):
            return NotImplemented
        return rewrite(*args, **kwargs)

    return rewrite_if_in_range


def _composites_with_kernels() -> list[Any]:
    """Returns the composite operators that also have a kernel of their own, and do not alias an operand.

    Tracing decomposes every other composite operator by itself. torch has a list of them all, but takes 0.2 s to make
    it.
    """
    with_kernels = {name for key in ("CPU", "CUDA", "Meta") for name in operators_with_kernel_for(key)}
    names = with_kernels.intersection(operators_with_kernel_for("CompositeImplicitAutograd"))
    parts = (name.removeprefix("aten::").partition(".") for name in sorted(names) if name.startswith("aten::"))
    found = [getattr(getattr(aten, name), overload or "default") for name, _, overload in parts]
    found += [op for op in decomposition_table if DispatchKey.CompositeImplicitAutograd in python_kernels(op)]
    return [op for op in found if not any(argument.alias_info for argument in schema_of(op).arguments)]


def _roll(x: torch.Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> torch.Tensor:
    """Decomposes `roll` into a `cat`, as eager torch does. torch's version gathers, with other strides."""
    if not dims or not x.dim():
        return _roll(x.reshape(-1), shifts, [0]).view(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        # A remainder would hide the parts' lengths where the size is symbolic.
        cut = -shift if abs(shift) < x.shape[dim] else -shift % max(x.shape[dim], 1)
        x = torch.cat(x.tensor_split([cut], dim)[::-1], dim)
    return x


def bernoulli_in_place(x: torch.Tensor, p: float = 0.5, generator: torch.Generator | None = None) -> Any:
    """Draws in memory order, as dropout does in eager torch. torch's own decomposition draws in row-major order."""
    return x.copy_(as_strided.in_memory_order(lambda old: aten.bernoulli.p(old, p, generator=generator), x))


def _grouped_mm(left: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Lets a grouped matrix product, as in a Mixtral's experts, be traced in f32 and f16.

    Eager torch runs it in those types, but its shape rule accepts only bf16.
    """
    return NotImplemented if left.dtype is torch.bfloat16 else _OPAQUE_GROUPED_MM(left, *args, **kwargs)


def _grouped_result(left: Any, right: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """Makes the empty result of a grouped matrix product.

    An operand of rank 3 has a matrix for each group, and one of rank 2 is cut into groups at the offsets.
    """
    groups = (left if offs is None else offs).shape[:1] if left.dim() == right.dim() else ()
    return left.new_empty((*groups, left.shape[-2], right.shape[-1]), dtype=out_dtype)


_OPAQUE_GROUPED_MM = opaque_operator(aten._grouped_mm.default, _grouped_result)


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *numbers: float) -> Any:
    """Replaces `native_batch_norm` by operators whose schemas say whether they change the running statistics."""
    if mean is None:
        return aten._native_batch_norm_legit.no_stats(x, weight, bias, training, *numbers)
    if training:
        return aten._native_batch_norm_legit.default(x, weight, bias, mean, variance, training, *numbers)
    return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, *numbers)
