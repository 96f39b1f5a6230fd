"""The graph passes: rewriting with common subexpressions shared, and removing dead code."""

import dataclasses
from collections.abc import Callable

from perfboard.compiler.decisions import Decision
from perfboard.compiler.errors import ScheduleError
from perfboard.compiler.graph.graph import Graph, Node, Port, Value
from perfboard.compiler.graph.pack_ops import Pack
from perfboard.compiler.graph.rules import RULES

Pass = Callable[[Graph, list[Decision]], Graph]


def simplify(graph: Graph, decisions: list[Decision]) -> Graph:
    """One sweep is enough: a node's operands are final before the rules look at it."""
    nodes: list[Node] = []
    producers: dict[Value, Node] = {}
    replaced: dict[Value, Value] = {}
    seen: dict[tuple[str, tuple[Value, ...]], Value] = {}
    for original in graph.nodes:
        operands = tuple(replaced.get(operand, operand) for operand in original.operands)
        given = dataclasses.replace(original, operands=operands)
        if given.schedule or given.op.has_effects:  # the rules neither change it nor look through it
            nodes.append(given)
            continue
        node = _rewrite(given, producers, decisions)
        # Keyed by text, in which 0.0 and -0.0 differ and NaN equals itself.
        result = node if isinstance(node, Value) else seen.setdefault((repr(node.op), node.operands), node.result)
        if result != original.result:
            replaced[original.result] = result
        elif isinstance(node, Node):
            producers[result] = node
            nodes.append(node)
    outputs = tuple(Port(replaced.get(port.value, port.value), port.layout) for port in graph.outputs)
    return Graph(graph.inputs, tuple(nodes), outputs)


def _rewrite(node: Node, producers: dict[Value, Node], decisions: list[Decision]) -> Node | Value:
    while found := next(((rule, rewrite) for rule in RULES if (rewrite := rule(node, producers))), None):
        rule, rewrite = found
        subject = f"{node.op.label} {node.result.name}"
        decisions.append(Decision("simplify", subject, rule.__name__.replace("_", " "), rewrite.reason))
        if isinstance(rewrite.to, Value):
            return rewrite.to
        node = dataclasses.replace(node, op=rewrite.to, operands=rewrite.operands)
    if isinstance(node.op, Pack) and node.op.padding_value is not None:
        shape = node.operands[0].type.shape
        reason = node.op.why_ragged(shape, node.op.ragged_dims(shape)[0])
        decisions.append(Decision("simplify", f"pack {node.result.name}", "keep padding value", reason))
    return node


def prune(graph: Graph, decisions: list[Decision]) -> Graph:
    live = {port.value for port in graph.outputs}
    for node in reversed(graph.nodes):
        if node.result in live or node.op.has_effects:
            live.update((node.result, *node.operands))
        elif node.schedule:
            raise ScheduleError(f"{node.result.name} has a schedule, but no output needs it", node.origin)
    return dataclasses.replace(graph, nodes=tuple(node for node in graph.nodes if node.result in live))


PASSES: tuple[Pass, ...] = (simplify, prune)
