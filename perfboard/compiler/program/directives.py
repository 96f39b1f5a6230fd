"""Applies `compile`'s arguments `output_order` and `schedule` to a traced graph."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from perfboard.compiler.errors import GraphError, ScheduleError
from perfboard.compiler.graph.graph import Graph, Node, Port, output_name
from perfboard.compiler.graph.reduce_ops import ReducingOp
from perfboard.compiler.graph.simplify import prune
from perfboard.compiler.graph.statistics import is_safe_product
from perfboard.compiler.graph.steps import Schedule
from perfboard.compiler.graph.types import Layout

OutputOrder = Sequence[int] | Sequence[Sequence[int] | None] | Mapping[str, Sequence[int]]
Schedules = Schedule | Mapping[str, Schedule]


def with_output_order(graph: Graph, given: OutputOrder | None, count: int) -> Graph:
    """Applies the given dimension orders to the first `count` outputs, which are the function's results."""
    if given is None:
        return graph
    names = [output_name(position) for position in range(count)]
    orders: Mapping[str, Any]
    if isinstance(given, Mapping):
        orders = given
    else:
        is_one_order = not isinstance(given, Sequence) or all(isinstance(dim, int) for dim in given)
        listed = [given] if is_one_order else given
        if len(listed) != len(names):
            raise GraphError(f"output_order gives {len(listed)} orders for {len(names)} outputs")
        orders = dict(zip(names, listed, strict=True))
    if unknown := [name for name in orders if name not in names]:
        raise GraphError(f"output_order names {unknown[0]}, but the outputs are {', '.join(names) or 'none'}")
    outputs = (
        port if orders.get(name) is None else Port(port.value, Layout.dense(port.value.type.shape, orders[name]))
        for name, port in zip(names, graph.outputs, strict=False)
    )
    return dataclasses.replace(graph, outputs=(*outputs, *graph.outputs[count:]))


def with_schedules(graph: Graph, given: Schedules | None) -> Graph:
    """Returns the graph with each schedule's steps attached to the node that it is for."""
    if given is None:
        return graph
    keyed: Mapping[Any, object] = given if isinstance(given, Mapping) else {None: given}
    nodes = {node.result: node for node in graph.nodes}
    for name, schedule in keyed.items():
        if not isinstance(schedule, Schedule):
            raise ScheduleError(f"a schedule must be a Schedule, or a dict of them, not {type(schedule).__name__}")
        node = nodes[(_only_candidate(graph) if name is None else _node_named(graph, name)).result]
        nodes[node.result] = dataclasses.replace(node, schedule=node.schedule + schedule._steps)
    return dataclasses.replace(graph, nodes=tuple(nodes.values()))


def _candidates(graph: Graph) -> dict[str, Node]:
    """Returns the nodes that an unnamed schedule may be for: reductions and contractions, or else the outputs."""
    reducing = {node.result.name: node for node in prune(graph, []).nodes if isinstance(node.op, ReducingOp)}
    return reducing or _output_nodes(graph)


def _output_nodes(graph: Graph) -> dict[str, Node]:
    nodes = {node.result: node for node in graph.nodes}
    return {output_name(k): nodes[port.value] for k, port in enumerate(graph.outputs) if port.value in nodes}


def _format_nodes(nodes: Mapping[str, Node]) -> str:
    texts = []
    for name, node in nodes.items():
        place = f" at {node.where}" if node.where else ""
        texts.append(f"{name} ({node.op.label} {node.result.type}{place})")
    return ", ".join(texts)


def _only_candidate(graph: Graph) -> Node:
    candidates = _candidates(graph)
    if not candidates:
        raise ScheduleError("every output is an input, so there are no loops to schedule")
    if len(candidates) > 1 and not is_safe_product(candidates.values()):
        raise ScheduleError(f"the schedule could be for {_format_nodes(candidates)}; give a dict keyed by these names")
    return next(iter(candidates.values()))


def _node_named(graph: Graph, name: str) -> Node:
    named = {node.result.name: node for node in graph.nodes} | _output_nodes(graph)
    if name not in named:
        choices = _format_nodes(_candidates(graph) | _output_nodes(graph)) or "none"
        raise ScheduleError(f"no op makes a value named {name!r}; the likely ones are {choices}")
    return named[name]
