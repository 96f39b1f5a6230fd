"""Decides which values get a buffer of their own. Every other value is computed where it is needed.

`gather_facts` first finds, in one forward pass, what each value costs and which reductions it follows from. The
backward sweep then calls `reason_to_store` for each node. The reasons appear in `explain`.

A value that gets no buffer is fused into its users. Ops that are fused before a reduction are its prologue, and those
after it its epilogue. A need says that some loop nest, still a draft, requires an element of a value. A contraction is
a matmul or a convolution. Costs are rough counts of instructions for one element.
"""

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

MAX_TRACKED = 8  # a value keeps only this many of its largest `ValueFacts.shares`, so that the pass is linear
GATHER_COST = 8
MAX_COST = 1 << 10  # `ValueFacts.own_cost` is capped at this

# These limits stop growth that would otherwise be polynomial or exponential in the length of a chain.
MAX_RECOMPUTES = 16  # times that one element is computed
MAX_COPIES = 128  # copies of a value's code
MAX_DIVISIONS = 48  # quotients and remainders in one index

MAX_PROLOGUE_COST = 8  # a costlier operand of a contraction is stored, or each element would be computed many times
KEPT_FROM_COST = 16  # a value that a reduction and its users both need is stored if it costs as much as `exp`
SHARED_FROM_REPEATS = 8  # such a costly value is also stored if several nests would compute it this often
IDLE_POINTS = 16  # a reduction of n results is fused only into a nest of at most 2 * n + this many iterations


@dataclass(frozen=True)
class ValueFacts:
    """Holds what placement needs to know about how a value is computed.

    `shares` finds where a reduction's epilogue can end. A reduction's result starts with a share of 1, which is divided
    evenly among its uses, added up where they meet again, and lost at a broadcast. So all uses of the reduction lead
    through a value with a whole share. With `s = sum(x)`, the values `s + 1` and `s * 2` have half each, and their
    product has a whole share again.
    """

    strides: Shape  # what its layout would be if it followed its operands', with 0 where it is broadcast
    cost: float = 0  # the cost of computing one element from buffers; infinite after a reduction, a gather or a check
    own_cost: int = 0  # like `cost`, but counted from the results of reductions, and with gathers
    follows_contraction: bool = False
    shares: dict[Value, Fraction] = field(default_factory=dict)  # by the result of a reduction
    depth: int = 0  # the most reductions on one path to it

    @property
    def ends_reduction(self) -> bool:
        """Tells whether all uses of some reduction lead through this value, so that an epilogue can end here."""
        return 1 in self.shares.values()

    @property
    def order(self) -> Dims:
        return _order(self.strides)


def is_extern(op: Op) -> bool:
    """Tells whether torch computes the op."""
    return isinstance(op, TorchCall) or (isinstance(op, Contraction) and op.library)


def gather_facts(graph: Graph) -> dict[Value, ValueFacts]:
    """Returns the facts of every value, or nothing for a graph of only pointwise and layout ops, which needs none."""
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
    """Returns the depth of the deepest reduction whose epilogue can end at the value, or 0."""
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
    """Returns the dimensions from outermost to innermost, starting with those that are broadcast."""
    distances = [typical_value(abs(stride)) or math.inf for stride in strides]
    return tuple(sorted(range(len(strides)), key=lambda dim: -distances[dim]))


@functools.lru_cache(maxsize=1 << 10)
def _without_gaps(strides: Shape, sizes: Shape) -> Shape:
    """Returns dense strides with the same order of dimensions.

    A later reshape can then tell the memory order of the dimensions that it makes.
    """
    shape = tuple(size if stride else 1 for size, stride in zip(sizes, strides, strict=True))
    dense = Layout.dense(shape, _order(strides)).strides
    return tuple(new if old else 0 for new, old in zip(dense, strides, strict=True))


def _strides(node: Node, operands: list[ValueFacts]) -> Shape:
    """Returns the strides that the node's result would have if it followed the layout of its operands."""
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


def reason_to_store(
    node: Node,
    stands_for: Node,
    needs: Collection[Need],
    is_output: bool,
    is_view: bool,
    facts: ValueFacts | None,
    keeps_rows: bool,
) -> str | None:
    """Returns why the node's result must get a buffer, or None if it can be computed at each of its `needs`.

    `stands_for` is the node itself, or the tiled matmul that it unpacks. `is_view` says that the node costs nothing to
    repeat, and `keeps_rows` that passing a row through scratch is cheap, as on a CPU.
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
    return _why_too_costly(node, needs, is_output, facts, keeps_rows) if facts else None


def _why_too_costly(
    node: Node, needs: Collection[Need], is_output: bool, facts: ValueFacts, keeps_rows: bool
) -> str | None:
    """Returns why a value takes too much arithmetic to be computed at each of its uses, or None."""
    numel = typical_value(node.result.type.numel)
    contexts = [need.context for need in needs]
    if NeedContext.IN_CONTRACTION in contexts and (facts.cost > MAX_PROLOGUE_COST or (facts.cost and len(needs) > 1)):
        return "a contraction reads each of its elements many times"
    repeats = sum(typical_value(need.draft.points) for need in needs) // numel
    if facts.own_cost >= KEPT_FROM_COST and repeats >= SHARED_FROM_REPEATS and len({n.draft for n in needs}) > 1:
        return f"it is costly, and several loop nests would compute it {repeats} times an element"
    is_costly = isinstance(node.op, Pointwise) and FUNCTIONS[node.op.function].cost >= KEPT_FROM_COST
    passes = {need.index for need in needs if need.context is NeedContext.IN_REDUCTION}
    if keeps_rows and is_costly and len(passes) == 1 and len(needs) + is_output > 1:
        return "a reduction and its users all need it, and it is costly"
    return None


def _why_not_an_epilogue(node: Node, stands_for: Node, needs: Collection[Need], facts: ValueFacts) -> str | None:
    """Returns why a value that follows from a reduction cannot go into its user's nest, or None.

    It can only if that nest computes each element once, and has room for the reduction's loops.
    """
    need, *others = needs
    if others:
        return f"it comes from a reduction, and is needed in {len(needs)} places"
    if need.context is not NeedContext.OUTSIDE:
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
    """Returns the index of a tiled matmul's element as a row and a column. Any other index is returned as it is."""
    if not isinstance(node.op, TiledMatmul):
        return index
    *batch, rows, columns, row, column = index
    height, width = node.result.type.shape[-2:]
    return (*batch, rows * height + row, columns * width + column)


def _why_not_scheduled_in_place(node: Node, needs: Collection[Need], is_output: bool) -> str | None:
    """Returns why an op with a user's schedule needs a nest of its own, or None.

    It can go into the nest of its only user if that nest has exactly the op's loops.
    """
    if is_output or len(needs) != 1:
        return "it has a schedule"
    (need,) = needs
    loops = loops_of(node, need.index)
    is_free = need.draft.reduced is None and need.draft.owner is None and need.context is NeedContext.OUTSIDE
    if is_free and need.guard == ALWAYS and loops and {var for var in loops if var.extent != 1} == set(need.draft.vars):
        return None
    return "it has a schedule, and its user has other loops"


def loops_of(node: Node, index: Index) -> list[Var] | None:
    """Returns the loop over each of the node's dimensions, or None unless each entry of the index is one whole loop."""
    loops = []
    for dim, (i, size) in enumerate(zip(index, node.result.type.shape, strict=True)):
        var = next(iter(i.vars), Var(f"unit{dim}", 1))
        if i != Expr.of(var) or var.extent != size or var in loops:
            return None
        loops.append(var)
    return loops
