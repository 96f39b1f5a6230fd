"""A graph: named inputs, a flat list of immutable nodes, and outputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.ops import Op
from perfboard.compiler.graph.steps import ScheduleStep
from perfboard.compiler.graph.types import Layout, TensorType


@dataclass(frozen=True)
class Value:
    """An input, or the result of a node."""

    name: str
    type: TensorType

    def __hash__(self) -> int:
        return hash(self.name)  # names differ within a graph, and a type is slow to hash


@dataclass(frozen=True)
class Node:
    result: Value
    op: Op
    operands: tuple[Value, ...]
    origin: str | None = field(default=None, compare=False)  # the user's `file:line`
    schedule: tuple[ScheduleStep, ...] = ()


@dataclass(frozen=True)
class Port:
    """An input or an output. Only these have a layout: that of an intermediate is the compiler's to choose."""

    value: Value
    layout: Layout
    constant: bool = False  # an input that seldom changes between calls, such as a weight


@dataclass(frozen=True)
class Graph:
    """A program in the compiler's own ops. `Builder`, `parse` and `read_graph` make one; it never changes.

    Pass it to `compile` or `interpret`, and read it with `to_text`: the items of its three tuples are the compiler's
    own, and may differ in another release.
    """

    inputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Port, ...]

    @cached_property
    def _positions(self) -> dict[Value, int]:
        """Of the node that makes each value."""
        return {node.result: at for at, node in enumerate(self.nodes)}

    @cached_property
    def _input_positions(self) -> dict[Value, int]:
        return {port.value: at for at, port in enumerate(self.inputs)}


def require_graph(given: object) -> None:
    if not isinstance(given, Graph):
        raise GraphError(f"expected a Graph, as from `parse` or `Builder.finish`, found a {type(given).__name__}")


def subgraph_for(graph: Graph, output: Port) -> Graph:
    """The part of the graph that one value needs."""
    needed, pending = {output.value}, [output.value]
    while pending:
        if (at := graph._positions.get(pending.pop())) is not None:
            pending += [operand for operand in graph.nodes[at].operands if operand not in needed]
            needed.update(graph.nodes[at].operands)
    nodes = tuple(graph.nodes[at] for at in sorted(graph._positions[v] for v in needed if v in graph._positions))
    inputs = sorted(graph._input_positions[v] for v in needed if v in graph._input_positions)
    return Graph(tuple(graph.inputs[at] for at in inputs), nodes, (output,))


def output_name(position: int) -> str:
    return f"out{position}"
