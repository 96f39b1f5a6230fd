"""Checks that a graph is well formed: names are defined once and before use, and types and layouts fit."""

import re

from perfboard.compiler.errors import GraphError, with_location
from perfboard.compiler.graph.call_ops import CallResult, TorchCall
from perfboard.compiler.graph.graph import Graph, Port, Value
from perfboard.compiler.graph.ops import Op
from perfboard.compiler.graph.types import MAX_ELEMENTS, Layout, TensorType
from perfboard.compiler.index.sizes import Size

RESERVED = re.compile(r"true|false|inf|nan|none|out\d+|tmp\d+")


def verify(graph: Graph) -> None:
    """Raises GraphError for the first fault, with the line that the faulty node came from."""
    defined: dict[str, Value] = {}
    calls: set[Value] = set()

    def define(value: Value) -> None:
        if not value.name.isidentifier():
            raise GraphError(f"{value.name!r} is not a name")
        if value.name in defined:
            raise GraphError(f"{value.name} is defined twice")
        defined[value.name] = value

    def use(value: Value, by_result: bool = False) -> None:
        if value.name not in defined:
            raise GraphError(f"{value.name} is used before it is defined")
        if defined[value.name] != value:
            raise GraphError(f"{value.name} is {defined[value.name].type}, but is used as {value.type}")
        if by_result and value not in calls:
            raise GraphError(f"{value.name} is not a call")
        if value in calls and not by_result:
            raise GraphError(f"{value.name} is a call; use a result of it")

    for port in graph.inputs:
        define(port.value)
        verify_input(port)
    for node in graph.nodes:
        try:
            for operand in node.operands:
                use(operand, by_result=isinstance(node.op, CallResult))
            if isinstance(node.op, CallResult):
                _verify_layout(node.result, node.op.layout)
            if isinstance(node.op, TorchCall):
                calls.add(node.result)
            if (inferred := infer(node.op, *node.operands)) != node.result.type:
                raise GraphError(f"{node.result.name} is declared {node.result.type}, but is {inferred}")
            define(node.result)
        except GraphError as error:
            raise with_location(error, node.where or f"node {node.result.name}") from None
    if not graph.outputs:
        raise GraphError("the graph has no output")
    for port in graph.outputs:
        use(port.value)
        verify_output(port)


def infer(op: Op, *operands: Value) -> TensorType:
    """Returns the type of an op's result. An error names the op."""
    try:
        return op.infer(*(operand.type for operand in operands))
    except GraphError as error:
        raise GraphError(f"{op.label}: {error.cause}") from None


def verify_input(port: Port) -> None:
    _verify_layout(port.value, port.layout)
    if RESERVED.fullmatch(port.value.name):
        raise GraphError(f"{port.value.name} cannot name an input: it is reserved")


def verify_output(port: Port) -> None:
    """Raises GraphError if two elements of an output share an address, except along a dimension of stride 0."""
    value, layout = port.value, port.layout
    _verify_layout(value, layout)
    if layout.offset:
        raise GraphError(f"output {value.name} cannot have an offset")
    reach: Size = 0
    for stride, size in ((layout.strides[dim], value.type.shape[dim]) for dim in reversed(layout.order)):
        if size > 1 and 0 < stride <= reach and value.type.numel:
            raise GraphError(f"strides {list(layout.strides)} make elements of output {value.name} overlap")
        reach += stride * (size - 1)


def _verify_layout(value: Value, layout: Layout) -> None:
    if len(layout.strides) != value.type.rank:
        raise GraphError(f"{value.name} has {value.type.rank} dimensions, but {len(layout.strides)} strides")
    if layout.offset < 0 or any(stride < 0 for stride in layout.strides):
        raise GraphError(f"{value.name} has a negative stride or offset")
    if layout.span(value.type.shape) > MAX_ELEMENTS:
        raise GraphError(f"the strides of {value.name} span more than 2^56 elements")
