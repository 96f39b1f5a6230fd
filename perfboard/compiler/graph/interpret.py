"""Runs a graph op by op in plain torch. Tests compare every later stage of the compiler with this."""

import torch

from perfboard.compiler.graph.graph import Graph, require_graph
from perfboard.compiler.graph.inputs import bind_arguments, require_readable_symbols
from perfboard.compiler.graph.symbols import specialize
from perfboard.compiler.graph.types import Shape


def interpret(graph: Graph, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Returns the graph's outputs, computed op by op in plain torch.

    The inputs must have the types that the graph declares. For a more exact reference, floating-point ones may be f64.
    """
    require_graph(graph)
    require_readable_symbols(graph)
    graph = specialize(graph, bind_arguments(graph, inputs, allow_f64=True))
    values = {port.value: tensor for port, tensor in zip(graph.inputs, inputs, strict=True)}
    for node in graph.nodes:
        values[node.result] = node.op.evaluate(*(values[operand] for operand in node.operands))
    return tuple(_as_stored(values[port.value], port.layout.strides) for port in graph.outputs)


def _as_stored(result: torch.Tensor, strides: Shape) -> torch.Tensor:
    """Returns what an output with these strides would hold: only the first element along a dimension of stride 0."""
    return result[tuple(slice(None if stride else 1) for stride in strides)].expand(result.shape)
