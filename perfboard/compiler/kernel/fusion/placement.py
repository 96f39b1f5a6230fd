"""What fusion needs to know about a value's past, gathered in one forward sweep."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from perfboard.compiler.graph.call_ops import CallResult, TorchCall
from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.gather_ops import Gather
from perfboard.compiler.graph.graph import Graph, Node, Value
from perfboard.compiler.graph.layout_ops import Broadcast, Index, LayoutOp, Window
from perfboard.compiler.graph.ops import Assert, Cast, Op, Pointwise
from perfboard.compiler.graph.pack_ops import Tiling
from perfboard.compiler.graph.reduce_ops import Contraction, Reduce, ReducingOp, TiledMatmul
from perfboard.compiler.graph.types import Dims, Layout, Shape
from perfboard.compiler.index.expr import Expr, Var, weighted_sum
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import ceil_div, typical_value
from perfboard.compiler.kernel.fusion.drafts import Need, NeedContext

MAX_TRACKED = 8  # the shares of older reductions are forgotten, which keeps the sweep linear
GATHER_COST, MAX_COST = 8, 1 << 10


@dataclass(frozen=True)
class ValueFacts:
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


def is_extern(op: Op) -> bool:
    return isinstance(op, TorchCall) or (isinstance(op, Contraction) and op.library)


def gather_facts(graph: Graph) -> dict[Value, ValueFacts]:
    """Empty for a graph of pointwise and layout ops alone, which needs none."""
    if not any(isinstance(node.op, ReducingOp | Gather | TorchCall) or node.schedule for node in graph.nodes):
        return {}
    uses = Counter([operand for node in graph.nodes for operand in node.operands] + [p.value for p in graph.outputs])
    facts = {port.value: ValueFacts(port.layout.strides) for port in graph.inputs}
    for node in graph.nodes:
        op, operands = node.op, [facts[operand] for operand in node.operands]
        step = _step_cost(op)
        is_far = isinstance(op, ReducingOp | Gather | Assert | TorchCall)
        since_reductions = sum(operand.own_cost for operand in operands if not operand.ends_reduction)
        facts[node.result] = ValueFacts(
            strides=_without_gaps(_strides(node, operands), node.result.type.shape),
            cost=math.inf if is_far else step + sum(operand.cost for operand in operands),
            own_cost=min(MAX_COST, step + since_reductions),
            follows_contraction=isinstance(op, Contraction) or any(operand.follows_contraction for operand in operands),
            shares=_shares(node, facts, uses),
            depth=max((operand.depth for operand in operands), default=0) + int(isinstance(op, ReducingOp)),
        )
    return facts


def latest_reduction(value: Value, facts: Mapping[Value, ValueFacts]) -> int:
    """The depth of the deepest reduction whose epilogue the value ends."""
    shares = facts[value].shares if facts else {}
    return max((facts[source].depth for source, share in shares.items() if share == 1), default=0)


def _step_cost(op: Op) -> int:
    if isinstance(op, Pointwise):
        return FUNCTIONS[op.function].cost
    return GATHER_COST if isinstance(op, Gather | Assert) else 0


def _shares(node: Node, facts: Mapping[Value, ValueFacts], uses: Mapping[Value, int]) -> dict[Value, Fraction]:
    op = node.op
    if node.schedule or (isinstance(op, ReducingOp) and not is_extern(op)):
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


def _strides(node: Node, operands: list[ValueFacts]) -> Shape:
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


# These limits stop growth that would otherwise be polynomial or exponential in the length of a chain.
MAX_RECOMPUTES = 16
MAX_COPIES = 128
MAX_DIVISIONS = 48

MAX_PROLOGUE_COST = 8  # a contraction may compute an element of its operand several times
KEPT_FROM_COST = 16  # what a reduction and its users both need is kept if it costs as much as `exp`
SHARED_FROM_REPEATS = 8
IDLE_POINTS = 16  # a reduction may run for this many points that do not need it, besides as many as do


def reason_to_store(
    node: Node,
    stands_for: Node,
    needs: Collection[Need],
    is_output: bool,
    is_view: bool,
    facts: ValueFacts | None,
    keeps_rows: bool,
) -> str | None:
    """The unpack of a tiled matmul `stands_for` that matmul, which is then never stored in tiles.

    `keeps_rows` says that passing a row through scratch is cheap, as on a CPU.
    """
    if any(sum(i.divisions for i in need.index) > MAX_DIVISIONS for need in needs):
        return f"its users index it with more than {MAX_DIVISIONS} divisions"
    if node.schedule:
        return _why_not_scheduled_in_place(node, needs, is_output)
    if facts and facts.ends_reduction and is_output:
        return "it is an output"
    if is_view or not needs:
        return None
    if facts and facts.ends_reduction and (reason := _why_not_an_epilogue(node, stands_for, needs, facts)):
        return reason
    if len(needs) > MAX_COPIES:
        return f"its code would be written out {len(needs)} times, and the limit is {MAX_COPIES}"
    numel = typical_value(node.result.type.numel)
    reached = (typical_value(need.guard.points(need.vars)) for need in needs)
    times = ceil_div(sum(min(points, numel) for points in reached), numel)
    if times > MAX_RECOMPUTES:
        return f"it would be computed {times} times an element, and the limit is {MAX_RECOMPUTES}"
    if facts is None:
        return None
    places = [need.place for need in needs]
    if NeedContext.IN_CONTRACTION in places and (facts.cost > MAX_PROLOGUE_COST or (facts.cost and len(needs) > 1)):
        return "a contraction reads each of its elements many times"
    repeats = sum(typical_value(need.draft.points) for need in needs) // numel
    if facts.own_cost >= KEPT_FROM_COST and repeats >= SHARED_FROM_REPEATS and len({n.draft for n in needs}) > 1:
        return f"it is costly, and several loop nests would compute it {repeats} times an element"
    is_costly = isinstance(node.op, Pointwise) and FUNCTIONS[node.op.function].cost >= KEPT_FROM_COST
    passes = {need.index for need in needs if need.place is NeedContext.IN_REDUCTION}
    if keeps_rows and is_costly and len(passes) == 1 and len(needs) + is_output > 1:
        return "a reduction and its users all need it, and it is costly"
    return None


def _why_not_an_epilogue(node: Node, stands_for: Node, needs: Collection[Need], facts: ValueFacts) -> str | None:
    """A value that follows from a reduction goes into its user's nest only if that computes each element once."""
    need, *others = needs
    if others:
        return f"it comes from a reduction, and is needed in {len(needs)} places"
    if need.place is not NeedContext.OUTSIDE:
        return "it comes from one reduction and goes into another"
    if not need.vars <= set(need.draft.vars):
        return "it comes from a reduction and goes into a gather"
    numel, points = typical_value(node.result.type.numel), typical_value(need.draft.points)
    if typical_value(need.guard.points(need.draft.vars)) > numel or points > 2 * numel + IDLE_POINTS:
        return "it comes from a reduction, and is used in a larger shape"
    op, draft = stands_for.op, need.draft
    if not isinstance(op, ReducingOp):
        return None
    reduced = [size for size in op.reduced_shape(*(operand.type for operand in stands_for.operands)) if size != 1]
    if draft.owner or (draft.reduced is not None and isinstance(op, Contraction)):
        return "its user has a reduction already"
    if isinstance(op, Contraction) and facts.depth < draft.wanted_depth:
        return "its user waits longer for another reduction"
    if draft.reduced is not None and [var.extent for var in draft.reduced] != reduced:
        return "its user has a reduction of another shape already"
    if isinstance(op, Contraction) and (need.guard != ALWAYS or not draft.separates(_matrix_index(node, need.index))):
        return "its user's loops cut across its rows and columns"
    return None


def _matrix_index(node: Node, index: Index) -> Index:
    if not isinstance(node.op, TiledMatmul):
        return index
    *batch, rows, columns, row, column = index
    height, width = node.result.type.shape[-2:]
    return (*batch, rows * height + row, columns * width + column)


def _why_not_scheduled_in_place(node: Node, needs: Collection[Need], is_output: bool) -> str | None:
    if is_output or len(needs) != 1:
        return "it has a schedule"
    (need,) = needs
    loops = loops_of(node, need.index)
    is_free = need.draft.reduced is None and need.draft.owner is None and need.place is NeedContext.OUTSIDE
    if is_free and need.guard == ALWAYS and loops and {var for var in loops if var.extent != 1} == set(need.draft.vars):
        return None
    return "it has a schedule, and its user has other loops"


def loops_of(node: Node, index: Index) -> list[Var] | None:
    """The loop that runs over each of the node's dimensions, if every entry of the index is just that."""
    loops = []
    for dim, (i, size) in enumerate(zip(index, node.result.type.shape, strict=True)):
        var = next(iter(i.vars), Var(f"unit{dim}", 1))
        if i != Expr.of(var) or var.extent != size or var in loops:
            return None
        loops.append(var)
    return loops
