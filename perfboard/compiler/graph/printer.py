"""Writes a graph as text that `parse` reads back."""

import dataclasses

import numpy as np

from perfboard.compiler.graph.graph import Graph, Node, Port
from perfboard.compiler.graph.ops import Pointwise
from perfboard.compiler.graph.types import DType, Layout, Scalar


def to_text(graph: Graph) -> str:
    lines = [f"input {port.value.name}: {port.value.type}{_layout(port, 'strides')}" for port in graph.inputs]
    lines += [_node(node) for node in graph.nodes]
    lines += [f"output {port.value.name}{_layout(port, 'order')}" for port in graph.outputs]
    return "\n".join(lines) + "\n"


def number_text(value: Scalar, dtype: DType) -> str:
    """The shortest spelling that `dtype` reads as `value`."""
    if isinstance(value, float) and dtype.computed is DType.f32:
        short = float(str(np.float32(value)))
        value = short if dtype.convert(short) == value else value
    return repr(value).lower()


def _layout(port: Port, prefer: str) -> str:
    shape, layout = port.value.type.shape, port.layout
    offset = f" offset={layout.offset}" if layout.offset else ""
    if layout.strides == Layout.dense(shape).strides:
        return offset
    if prefer == "order" and layout.strides == Layout.dense(shape, layout.order).strides:
        return f" order={list(layout.order)}"
    return f" strides={list(layout.strides)}{offset}"


def _node(node: Node) -> str:
    arguments = [operand.name for operand in node.operands]
    if not isinstance(node.op, Pointwise):
        for field in dataclasses.fields(node.op):
            value = getattr(node.op, field.name)
            if value is not None and not (value == () == field.default):
                arguments.append(f"{field.name}={_attribute(value, node.result.type.dtype)}")
    return f"{node.result.name}: {node.result.type} = {node.op.label}({', '.join(arguments)})"


def _attribute(value: object, dtype: DType) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(_attribute(item, dtype) for item in value)}]"
    return number_text(value, dtype) if isinstance(value, bool | float) else str(value)
