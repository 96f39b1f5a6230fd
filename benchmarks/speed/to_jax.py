"""Turns a torch function into a jax one, by way of perfboard's graph as traced, with no op rewritten."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import lax

from perfboard.compiler.frontend.function_source import FunctionSource
from perfboard.compiler.graph import gather_ops, layout_ops, ops, reduce_ops
from perfboard.compiler.graph.graph import Node
from perfboard.compiler.graph.simplify import prune
from perfboard.compiler.graph.types import DType, DTypeKind

FUNCTIONS = {
    **{
        name: getattr(operator, name)
        for name in ("add", "sub", "mul", "neg", "xor", "eq", "ne", "lt", "le", "gt", "ge")
    },
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "quot": lax.div,
    "sigmoid": lax.logistic,
    "round": jnp.round,
}  # the others have the same name in lax or jax.numpy


@dataclass(frozen=True)
class Twin:
    """Holds a graph's translation to jax. jax has no strides, so each array has its dimensions in memory order."""

    function: Callable
    arrays: list[np.ndarray]
    output_orders: list[tuple[int, ...]]

    def tensors(self, results: Sequence[object]) -> list[torch.Tensor]:
        arrays = (np.asarray(result) for result in results)
        widened = (array.astype(np.float32) if array.dtype == jnp.bfloat16 else array for array in arrays)
        ordered = zip(widened, self.output_orders, strict=True)
        return [torch.tensor(array.transpose(np.argsort(order))) for array, order in ordered]


def twin_of(function: Callable, inputs: Sequence[torch.Tensor]) -> Twin:
    trace = FunctionSource(function, None, constants=True).trace(inputs, False)  # so that it marks the weights
    graph = prune(trace.graph, [])
    given = {port.value: x.detach() for port, x in zip(graph.inputs, [*inputs, *trace.captured], strict=True)}
    orders = {port.value: port.layout.order for port in graph.inputs}

    # A model written for jax would keep its weights in the order in which it uses them.
    weights, nodes = {port.value for port in graph.inputs if port.constant}, []
    for node in graph.nodes:
        if isinstance(node.op, layout_ops.Permute) and node.operands[0] in weights:
            given[node.result] = node.op.apply(given[node.operands[0]])
            orders[node.result] = tuple(range(node.result.type.rank))
        else:
            nodes.append(node)
    used = {operand for node in nodes for operand in node.operands} | {port.value for port in graph.outputs}
    parameters = [value for value in given if value in used]

    def main(*arrays):
        values = {value: x.transpose(np.argsort(orders[value])) for value, x in zip(parameters, arrays, strict=True)}
        for node in nodes:
            values[node.result] = _apply(node, *(values[operand] for operand in node.operands))
        return [values[port.value].transpose(port.layout.order) for port in graph.outputs]

    arrays = [_array(given[value].permute(orders[value])) for value in parameters]
    return Twin(main, arrays, [port.layout.order for port in graph.outputs])


def _dtype(dtype: DType) -> np.dtype:
    """Returns the jax type for an element type. As usual in jax, 64 bits become 32."""
    return jax.dtypes.canonicalize_dtype(jnp.dtype(str(dtype.value).removeprefix("torch.")))


def _array(x: torch.Tensor) -> np.ndarray:
    host = (x.float() if x.dtype == torch.bfloat16 else x).contiguous().numpy()
    return host.astype(_dtype(DType.of(x.dtype)), copy=False)


def _apply(node: Node, x=None, *others):
    op, shape, dtype = node.op, node.result.type.shape, _dtype(node.result.type.dtype)
    match op:
        case ops.Constant() if op.dtype.kind is DTypeKind.INT:
            return jnp.full(shape, min(max(op.value, np.iinfo(dtype).min), np.iinfo(dtype).max), dtype)
        case ops.Constant():
            return jnp.full(shape, op.value, dtype)
        case ops.Iota():
            return lax.iota(dtype, op.size)
        case ops.Pointwise(name):
            return (FUNCTIONS.get(name) or getattr(lax, name, None) or getattr(jnp, name))(x, *others)
        case ops.Cast():
            return x.astype(dtype)
        case layout_ops.Slice():
            return lax.slice(x, op.start, op.stop, op.step)
        case layout_ops.Pad():
            return lax.pad(x, dtype.type(op.value), [(*widths, 0) for widths in zip(op.low, op.high, strict=True)])
        case layout_ops.Cat():
            return jnp.concatenate([x, *others], op.dim)
        case layout_ops.Permute():
            return x.transpose(op.dims)
        case layout_ops.ReshapeLike():
            return x.reshape(shape)
        case layout_ops.Broadcast():
            return jnp.broadcast_to(x, shape)
        case layout_ops.Flip():
            return lax.rev(x, op.dims)
        case layout_ops.Relayout():
            return x
        case layout_ops.Window():
            return functools.reduce(_unfolded, zip(op.dims, op.sizes, op.strides, op.dilations, strict=True), x)
        case gather_ops.Gather(dims=(dim,)):
            return jnp.take_along_axis(x, others[0], dim, mode="promise_in_bounds")
        case gather_ops.Gather():
            given = dict(zip(op.dims, others, strict=True))
            return x[tuple(given.get(dim, whole) for dim, whole in enumerate(jnp.indices(shape, sparse=True)))]
        case reduce_ops.Reduce():
            return getattr(jnp, op.function)(x, op.dims).astype(dtype)
        case reduce_ops.Matmul():
            return x @ others[0]
        case reduce_ops.Conv():
            strides, dilations, padding = op.geometry(x.ndim - 2)
            places = "DHW"[5 - x.ndim :]
            numbers = f"N{places}C", f"{places}IO", f"N{places}C"
            widths = [(width, width) for width in padding]
            return lax.conv_general_dilated(x, others[0], strides, widths, None, dilations, numbers, op.groups)
    raise NotImplementedError(f"{op.label} has no translation to jax")


def _unfolded(x, window: tuple[int, int, int, int]):
    dim, size, stride, gap = window
    reach = x.shape[dim] - (size - 1) * gap
    return jnp.stack([lax.slice_in_dim(x, k * gap, k * gap + reach, stride, dim) for k in range(size)], -1)
