"""Simplifies a graph by peephole rewrite rules, common subexpression elimination and dead code elimination.

A rule is a function marked with `@rule`. It looks at one node and at the nodes that feed it, and returns a `Rewrite` or
None. Its name and its reason are shown by `explain`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from perfboard.compiler.errors import GraphError, ScheduleError
from perfboard.compiler.graph import layout_ops as layout
from perfboard.compiler.graph.graph import Graph, Node, Port, Value
from perfboard.compiler.graph.ops import Assert, Cast, Constant, Narrow, Op, Pointwise
from perfboard.compiler.graph.pack_ops import Pack, Tiling, Unpack
from perfboard.compiler.graph.types import DType, DTypeKind, Scalar
from perfboard.results.programs.decisions import Decision, DecisionKind


@dataclass(frozen=True)
class Rewrite:
    """Says what replaces a node's result: an existing value, or another op applied to existing `operands`."""

    reason: str
    to: Value | Op
    operands: tuple[Value, ...] = ()


Producers = Mapping[Value, Node]
Rule = Callable[[Node, Producers], Rewrite | None]
RULES: list[Rule] = []


def rule(function: Rule) -> Rule:
    RULES.append(function)
    return function


def _first_producer(node: Node, producers: Producers) -> tuple[Op | None, tuple[Value, ...]]:
    """Returns the op and operands of the node that makes this node's first operand, or (None, ())."""
    inner = producers.get(node.operands[0]) if node.operands else None
    return (inner.op, inner.operands) if inner else (None, ())


def _constant(value: Value, producers: Producers) -> Scalar | None:
    op = producers[value].op if value in producers else None
    return op.value if isinstance(op, Constant) else None


@rule
def fold_constants(node: Node, producers: Producers) -> Rewrite | None:
    """Computes an op whose operands are all constants."""
    values = [value for operand in node.operands if (value := _constant(operand, producers)) is not None]
    if not values or len(values) < len(node.operands) or not isinstance(node.op, layout.LayoutOp | Pointwise | Cast):
        return None
    if isinstance(node.op, layout.LayoutOp):
        if len({repr(value) for value in [*values, node.op.fill] if value is not None}) > 1:
            return None
        value = values[0]
    else:
        scalars = (torch.tensor(v, dtype=x.type.dtype.value) for v, x in zip(values, node.operands, strict=True))
        try:
            value = node.op.evaluate(*scalars).item()
        except RuntimeError as error:  # an integer division by zero
            raise GraphError(f"{node.op.label} of constants fails: {error}", node.where) from None
    return Rewrite("every operand is constant", Constant(value, node.result.type.dtype, node.result.type.shape))


@rule
def drop_neutral_operand(node: Node, producers: Producers) -> Rewrite | None:
    """Removes `x * 1`, `x + 0` and the like, and a `where` with a constant condition."""
    if not isinstance(node.op, Pointwise):
        return None
    function = node.op.function
    if function == "where" and (condition := _constant(node.operands[0], producers)) is not None:
        return Rewrite("the condition is constant", node.operands[1 if condition else 2])
    # In floating point only -0.0 is neutral for a sum: -0.0 + 0.0 is 0.0.
    is_float = node.result.type.dtype.kind is DTypeKind.FLOAT
    neutral = {"add": -0.0, "sub": 0.0, "mul": 1.0, "div": 1.0} if is_float else {"add": 0, "sub": 0, "mul": 1}
    for position in (1, 0) if function in ("add", "mul") else (1,):
        if function in neutral and repr(_constant(node.operands[position], producers)) == repr(neutral[function]):
            return Rewrite(f"{function} with {neutral[function]} changes nothing", node.operands[1 - position])
    return None


@rule
def drop_passing_check(node: Node, producers: Producers) -> Rewrite | None:
    if isinstance(node.op, Assert) and _constant(node.operands[1], producers):
        return Rewrite("its condition is always true", node.operands[0])
    return None


@rule
def drop_needless_cast(node: Node, producers: Producers) -> Rewrite | None:
    """Removes a cast to the same type, and a round trip from f32 through a deferred `Narrow`."""
    if not isinstance(node.op, Cast):
        return None
    inner, sources = _first_producer(node, producers)
    if node.op.dtype is node.operands[0].type.dtype is node.op.dtype.compute_type:
        return Rewrite("the type stays the same", node.operands[0])
    if isinstance(inner, Narrow) and node.op.dtype is DType.f32:
        return Rewrite("f16 and bf16 intermediates stay in f32", sources[0])
    return None


@rule
def drop_identity(node: Node, producers: Producers) -> Rewrite | None:
    """Removes a layout op that leaves every element where it is."""
    op = node.op
    if not isinstance(op, layout.LayoutOp) or node.result.type != node.operands[0].type:
        return None
    shape = node.result.type.shape
    if isinstance(op, layout.Relayout):
        return Rewrite("the layout of an intermediate limits nothing", node.operands[0])
    if (
        isinstance(op, layout.Slice | layout.ReshapeLike | layout.Broadcast | layout.Cat)
        or (isinstance(op, layout.Pad) and not any(op.low))
        or (isinstance(op, layout.Permute) and op.dims == tuple(range(len(shape))))
        or (isinstance(op, layout.Flip) and all(shape[dim] == 1 for dim in op.dims))
    ):
        return Rewrite("it moves no element", node.operands[0])
    return None


@rule
def join_chain(node: Node, producers: Producers) -> Rewrite | None:
    """Merges two consecutive reshapes, permutes, broadcasts, flips or slices into one."""
    outer, (inner, sources) = node.op, _first_producer(node, producers)
    shape = node.result.type.shape
    joined: Op
    if isinstance(outer, layout.ReshapeLike) and isinstance(inner, layout.ReshapeLike):
        joined = layout.Reshape(shape)
    elif isinstance(outer, layout.Permute) and isinstance(inner, layout.Permute):
        joined = layout.Permute(tuple(inner.dims[dim] for dim in outer.dims))
    elif isinstance(outer, layout.Broadcast) and isinstance(inner, layout.Broadcast):
        joined = outer
    elif isinstance(outer, layout.Flip) and isinstance(inner, layout.Flip):
        joined = layout.Flip(tuple(sorted(set(outer.dims) ^ set(inner.dims))))
    elif isinstance(outer, layout.Slice) and isinstance(inner, layout.Slice) and 0 not in shape:
        start = tuple(a + b * k for a, b, k in zip(inner.start, outer.start, inner.step, strict=True))
        step = tuple(a * b for a, b in zip(inner.step, outer.step, strict=True))
        stop = tuple(a + (size - 1) * k + 1 for a, size, k in zip(start, shape, step, strict=True))
        joined = layout.Slice(start, stop, step)
    else:
        return None
    return Rewrite(f"it follows a {inner.label}", joined, sources)


@rule
def drop_padding_value(node: Node, producers: Producers) -> Rewrite | None:
    """Removes a pack's padding value where no tile needs padding, so that its loads need no mask."""
    op = node.op
    if not isinstance(op, Pack) or op.padding_value is None or op.ragged_dims(node.operands[0].type.shape):
        return None
    return Rewrite("every tile divides its dimension", dataclasses.replace(op, padding_value=None), node.operands)


@rule
def cancel_pack_and_unpack(node: Node, producers: Producers) -> Rewrite | None:
    """Removes a pack and an unpack that undo each other, in either order."""
    outer, (inner, sources) = node.op, _first_producer(node, producers)
    if not (isinstance(outer, Tiling) and isinstance(inner, Tiling)) or type(outer) is type(inner):
        return None
    rank = (node.result if isinstance(outer, Unpack) else node.operands[0]).type.rank
    first, second = ((op.inner_dims_pos, op.inner_tiles, op.outer_order(rank)) for op in (inner, outer))
    # A padding value would overwrite what the source holds past the end.
    if first != second or sources[0].type != node.result.type or outer.fill is not None:
        return None
    return Rewrite(f"it undoes the {inner.label} before it", sources[0])


Pass = Callable[[Graph, list[Decision]], Graph]


def simplify(graph: Graph, decisions: list[Decision]) -> Graph:
    """Applies the rules to every node, and merges nodes that compute the same thing.

    One sweep is enough, because a node's operands are final before the rules look at it.
    """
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


def _first_match(node: Node, producers: Producers) -> tuple[Rule, Rewrite] | None:
    for rule in RULES:
        if rewrite := rule(node, producers):
            return rule, rewrite
    return None


def _rewrite(node: Node, producers: dict[Value, Node], decisions: list[Decision]) -> Node | Value:
    """Applies rules to one node until none matches. Returns the final node, or the value that replaces it."""
    while found := _first_match(node, producers):
        rule, rewrite = found
        fields = {"op": node.op.label, "value": node.result.name, "rule": rule.__name__.replace("_", " ")}
        decisions.append(DecisionKind.REWRITE.decision(rewrite.reason, **fields))
        if isinstance(rewrite.to, Value):
            return rewrite.to
        node = dataclasses.replace(node, op=rewrite.to, operands=rewrite.operands)
    if isinstance(node.op, Pack) and node.op.padding_value is not None:
        shape = node.operands[0].type.shape
        reason = node.op.why_ragged(shape, node.op.ragged_dims(shape)[0])
        decisions.append(DecisionKind.KEEP_PADDING.decision(reason, op=node.op.label, value=node.result.name))
    return node


def prune(graph: Graph, decisions: list[Decision]) -> Graph:
    """Removes the nodes that no output and no effect depends on."""
    live = {port.value for port in graph.outputs}
    for node in reversed(graph.nodes):
        if node.result in live or node.op.has_effects:
            live.update((node.result, *node.operands))
        elif node.schedule:
            raise ScheduleError(f"{node.result.name} has a schedule, but no output needs it", node.where)
    return dataclasses.replace(graph, nodes=tuple(node for node in graph.nodes if node.result in live))


PASSES: tuple[Pass, ...] = (simplify, prune)
