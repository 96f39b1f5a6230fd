"""A graph: named inputs, a flat list of immutable nodes, and outputs."""

from __future__ import annotations

from dataclasses import dataclass, field

from perfboard.compiler.graph.ops import Op
from perfboard.compiler.graph.steps import Step
from perfboard.compiler.graph.types import Layout, TensorType


@dataclass(frozen=True)
class Value:
    name: str
    type: TensorType


@dataclass(frozen=True)
class Node:
    result: Value
    op: Op
    operands: tuple[Value, ...]
    origin: str | None = field(default=None, compare=False)  # the user's `file:line`
    schedule: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Port:
    """An input or an output. Only these have a layout: that of an intermediate is the compiler's to choose."""

    value: Value
    layout: Layout
    constant: bool = False  # an input that seldom changes between calls, such as a weight


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Port, ...]


def output_name(position: int) -> str:
    return f"out{position}"
