"""Prints a graph in the text form that `parse` reads."""

import dataclasses
import json

import numpy as np

from perfboard.compiler.graph.graph import Graph, Node, Port, require_graph
from perfboard.compiler.graph.ops import Op, Pointwise
from perfboard.compiler.graph.steps import ScheduleStep
from perfboard.compiler.graph.symbols import symbols_in
from perfboard.compiler.graph.types import DType, Layout, Scalar
from perfboard.compiler.index.sizes import Symbol


def to_text(graph: Graph) -> str:
    """Returns the graph in the text form, one statement a line, which `parse` reads back."""
    require_graph(graph)
    lines = [_symbol(symbol) for symbol in symbols_in(graph)]
    lines += [_input(port) for port in graph.inputs]
    for node in graph.nodes:
        lines += [_node(node), *(f"schedule {node.result.name} {step_text(step)}" for step in node.schedule)]
    lines += [_output(port) for port in graph.outputs]
    return "\n".join(lines) + "\n"


def number_text(value: Scalar, dtype: DType) -> str:
    """Returns the shortest text that reads back as `value` in `dtype`."""
    if isinstance(value, float) and dtype.compute_type is DType.f32:
        short = float(str(np.float32(value)))
        value = short if dtype.convert(short) == value else value
    return repr(value).lower()


def step_text(step: ScheduleStep) -> str:
    return f"{step.name}({', '.join(_attributes(step, DType.i64))})"


def attribute_texts(node: Node) -> list[str]:
    """Returns the attributes of a node's op as the text form spells them, such as `dims=[1, 0]`."""
    return [] if isinstance(node.op, Pointwise) else _attributes(node.op, node.result.type.dtype)


def _symbol(symbol: Symbol) -> str:
    text = f"symbol {symbol.name}"
    if symbol.multiple > 1:
        text += f" multiple={symbol.multiple}"
    if symbol.least != 1:
        text += f" least={'-inf' if symbol.least is None else symbol.least}"
    return text


def _input(port: Port) -> str:
    value, layout = port.value, port.layout
    text = f"input {value.name}: {value.type}"
    if layout.strides != Layout.dense(value.type.shape).strides:
        text += f" strides={list(layout.strides)}"
    if layout.offset:
        text += f" offset={layout.offset}"
    if port.constant:
        text += " constant=true"
    return text


def _output(port: Port) -> str:
    shape, layout, text = port.value.type.shape, port.layout, f"output {port.value.name}"
    if layout.strides == Layout.dense(shape).strides:
        return text
    if layout.strides == Layout.dense(shape, layout.order).strides:
        return f"{text} order={list(layout.order)}"
    return f"{text} strides={list(layout.strides)}"


def _node(node: Node) -> str:
    arguments = [*(operand.name for operand in node.operands), *attribute_texts(node)]
    return f"{node.result.name}: {node.result.type} = {node.op.label}({', '.join(arguments)})"


def _attributes(owner: Op | ScheduleStep, dtype: DType) -> list[str]:
    """Returns `name=value` for each field, except those that are None or at a default of () or False."""
    texts = []
    for field in dataclasses.fields(owner):
        value = getattr(owner, field.name)
        is_unset = value is None or ((value == () or value is False) and value == field.default)
        if not is_unset:
            texts.append(f"{field.name}={_attribute(value, dtype)}")
    return texts


def _attribute(value: object, dtype: DType) -> str:
    if isinstance(value, str) and not value.isidentifier():
        return json.dumps(value)
    if isinstance(value, tuple):
        return f"[{', '.join(_attribute(item, dtype) for item in value)}]"
    return number_text(value, dtype) if isinstance(value, bool | float) else str(value)
