"""Runs a graph op by op in plain torch: the oracle for everything downstream."""

import torch

from perfboard.compiler.graph.graph import Graph


def interpret(graph: Graph, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
    values = {port.value: tensor for port, tensor in zip(graph.inputs, inputs, strict=True)}
    for node in graph.nodes:
        values[node.result] = node.op.evaluate(*(values[operand] for operand in node.operands))
    return tuple(values[port.value] for port in graph.outputs)
