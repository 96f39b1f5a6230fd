"""What fusion needs to know about a value's past, gathered in one forward sweep."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from perfboard.compiler.graph.call_ops import CallResult, TorchCall
from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.gather_ops import Gather
from perfboard.compiler.graph.graph import Graph, Node, Value
from perfboard.compiler.graph.layout_ops import Broadcast, LayoutOp, Window
from perfboard.compiler.graph.ops import Assert, Cast, Op, Pointwise
from perfboard.compiler.graph.pack_ops import Tiling
from perfboard.compiler.graph.reduce_ops import Contraction, Reduce, ReducingOp
from perfboard.compiler.graph.types import Dims, Layout, Shape
from perfboard.compiler.index.expr import Expr, Var, weighted_sum
from perfboard.compiler.index.sizes import typical_value

MAX_TRACKED = 8  # the shares of older reductions are forgotten, which keeps the sweep linear
GATHER_COST, MAX_COST = 8, 1 << 10


@dataclass(frozen=True)
class Facts:
    """`shares` follows each reduction's result, which is divided evenly among its uses and lost where it is repeated.

    So a value with a whole share is one that all uses of a reduction lead to: the end of its epilogue, so far.
    """

    strides: Shape  # what its layout would be if it followed its operands', with 0 where it is broadcast
    cost: float = 0  # of computing one element from buffers; infinite after a reduction, a gather or a check
    own_cost: int = 0  # the same, counted from the results of reductions, and with gathers
    follows_contraction: bool = False
    shares: dict[Value, Fraction] = field(default_factory=dict)
    depth: int = 0  # the most reductions on one path to it

    @property
    def ends_reduction(self) -> bool:
        return 1 in self.shares.values()

    @property
    def order(self) -> Dims:
        return _order(self.strides)


def is_handed_to_torch(op: Op) -> bool:
    return isinstance(op, TorchCall) or (isinstance(op, Contraction) and op.library)


def gather_facts(graph: Graph) -> dict[Value, Facts]:
    """Empty for a graph of pointwise and layout ops alone, which needs none."""
    if not any(isinstance(node.op, ReducingOp | Gather | TorchCall) or node.schedule for node in graph.nodes):
        return {}
    uses = Counter([operand for node in graph.nodes for operand in node.operands] + [p.value for p in graph.outputs])
    facts = {port.value: Facts(port.layout.strides) for port in graph.inputs}
    for node in graph.nodes:
        op, operands = node.op, [facts[operand] for operand in node.operands]
        step = _step_cost(op)
        is_far = isinstance(op, ReducingOp | Gather | Assert | TorchCall)
        since_reductions = sum(operand.own_cost for operand in operands if not operand.ends_reduction)
        facts[node.result] = Facts(
            strides=_without_gaps(_strides(node, operands), node.result.type.shape),
            cost=math.inf if is_far else step + sum(operand.cost for operand in operands),
            own_cost=min(MAX_COST, step + since_reductions),
            follows_contraction=isinstance(op, Contraction) or any(operand.follows_contraction for operand in operands),
            shares=_shares(node, facts, uses),
            depth=max((operand.depth for operand in operands), default=0) + int(isinstance(op, ReducingOp)),
        )
    return facts


def latest_reduction(value: Value, facts: Mapping[Value, Facts]) -> int:
    """The depth of the deepest reduction whose epilogue the value ends."""
    shares = facts[value].shares if facts else {}
    return max((facts[source].depth for source, share in shares.items() if share == 1), default=0)


def _step_cost(op: Op) -> int:
    if isinstance(op, Pointwise):
        return FUNCTIONS[op.function].cost
    return GATHER_COST if isinstance(op, Gather | Assert) else 0


def _shares(node: Node, facts: Mapping[Value, Facts], uses: Mapping[Value, int]) -> dict[Value, Fraction]:
    op = node.op
    if node.schedule or (isinstance(op, ReducingOp) and not is_handed_to_torch(op)):
        return {node.result: Fraction(1)}
    shares: dict[Value, Fraction] = {}
    if isinstance(op, Pointwise | Cast | Assert | LayoutOp) and not isinstance(op, Broadcast | Window):
        for operand in node.operands:
            for source, share in facts[operand].shares.items():
                shares[source] = shares.get(source, Fraction()) + share / uses[operand]
    return dict(sorted(shares.items(), key=lambda item: -item[1])[:MAX_TRACKED])


def _order(strides: Shape) -> Dims:
    """Outermost first, starting with the dimensions that are broadcast."""
    return tuple(sorted(range(len(strides)), key=lambda dim: -typical_value(abs(strides[dim])) or -math.inf))


@functools.lru_cache(maxsize=1 << 10)
def _without_gaps(strides: Shape, sizes: Shape) -> Shape:
    """A later reshape can then tell the order of the dimensions that it makes."""
    shape = tuple(size if stride else 1 for size, stride in zip(sizes, strides, strict=True))
    dense = Layout.dense(shape, _order(strides)).strides
    return tuple(new if old else 0 for new, old in zip(dense, strides, strict=True))


def _strides(node: Node, operands: list[Facts]) -> Shape:
    op, shape = node.op, node.result.type.shape
    if isinstance(op, CallResult):
        return op.layout.strides
    if not operands:
        return (0,) * len(shape) if len(shape) != 1 else (1,)
    if isinstance(op, Pointwise | Cast | Assert):
        return max(operands, key=lambda facts: (sum(map(bool, facts.strides)), facts.follows_contraction)).strides
    if isinstance(op, Reduce):
        return tuple(stride for dim, stride in enumerate(operands[0].strides) if dim not in op.dims)
    if isinstance(op, LayoutOp) and not isinstance(op, Tiling) and 0 not in shape:
        variables = [Var(f"d{dim}", size) for dim, size in enumerate(shape)]
        for read in op.reads(tuple(map(Expr.of, variables)), *(operand.type for operand in node.operands)):
            address = weighted_sum(zip(read.index, operands[read.operand].strides, strict=True))
            return tuple(address.usual_stride(var) for var in variables)
    return Layout.dense(shape).strides
