"""Runs a graph op by op in plain torch: the oracle for everything downstream."""

import torch

from perfboard.compiler.graph.graph import Graph, require_graph
from perfboard.compiler.graph.inputs import bind_arguments, require_readable_symbols
from perfboard.compiler.graph.symbols import specialize
from perfboard.compiler.graph.types import Shape


def interpret(graph: Graph, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The graph's outputs, computed op by op in plain torch.

    The inputs have the types that it declares. For a more exact reference, floating-point ones may be f64.
    """
    require_graph(graph)
    require_readable_symbols(graph)
    graph = specialize(graph, bind_arguments(graph, inputs, allow_f64=True))
    values = {port.value: tensor for port, tensor in zip(graph.inputs, inputs, strict=True)}
    for node in graph.nodes:
        values[node.result] = node.op.evaluate(*(values[operand] for operand in node.operands))
    return tuple(_as_stored(values[port.value], port.layout.strides) for port in graph.outputs)


def _as_stored(result: torch.Tensor, strides: Shape) -> torch.Tensor:
    """Along a dimension of stride 0 an output holds only the first element."""
    return result[tuple(slice(None if stride else 1) for stride in strides)].expand(result.shape)
