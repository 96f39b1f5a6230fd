"""Defines a graph: named inputs, a flat list of immutable nodes in execution order, and outputs."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from perfboard.compiler.errors import GraphError
from perfboard.compiler.graph.ops import Op
from perfboard.compiler.graph.steps import ScheduleStep
from perfboard.compiler.graph.types import Layout, TensorType
from perfboard.results.programs.locations import SourceLocation


@dataclass(frozen=True)
class Value:
    """Names an input of the graph or the result of a node, with its type."""

    name: str
    type: TensorType

    def __hash__(self) -> int:
        return hash(self.name)  # names differ within a graph, and a type is slow to hash


@dataclass(frozen=True)
class Node:
    """Applies one op to earlier values. `schedule` holds the steps that the user has given it, if any."""

    result: Value
    op: Op
    operands: tuple[Value, ...]
    location: SourceLocation | None = field(
        default=None, compare=False, repr=False
    )  # graphs are compared by `repr` too
    schedule: tuple[ScheduleStep, ...] = ()

    @property
    def where(self) -> str | None:
        """Returns the user's `file:line`, for an error."""
        return self.location.file_and_line if self.location else None


@dataclass(frozen=True)
class Port:
    """Pairs an input or an output with its layout. Intermediate values have none: the compiler chooses theirs."""

    value: Value
    layout: Layout
    constant: bool = False  # an input that seldom changes between calls, such as a weight


@dataclass(frozen=True)
class Graph:
    """Holds a program in the compiler's own ops. `Builder`, `parse` and `read_graph` make one, and it never changes.

    Pass it to `compile` or `interpret`, and read it with `to_text`. The items of its three tuples are internal to the
    compiler, and may differ in another release.
    """

    inputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Port, ...]

    @cached_property
    def _positions(self) -> dict[Value, int]:
        """Maps each node's result to the node's position."""
        return {node.result: at for at, node in enumerate(self.nodes)}

    @cached_property
    def _input_positions(self) -> dict[Value, int]:
        return {port.value: at for at, port in enumerate(self.inputs)}


def require_graph(given: object) -> None:
    if not isinstance(given, Graph):
        raise GraphError(f"expected a Graph, as from `parse` or `Builder.finish`, found a {type(given).__name__}")


def subgraph_for(graph: Graph, output: Port) -> Graph:
    """Returns the graph that computes only `output`, with only the inputs and nodes that it needs."""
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
