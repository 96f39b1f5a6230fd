"""The rules that give a value a buffer of its own. Every other value is computed where it is needed."""

from collections.abc import Collection

from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.graph import Node
from perfboard.compiler.graph.layout_ops import Index
from perfboard.compiler.graph.ops import Pointwise
from perfboard.compiler.graph.reduce_ops import Contraction, ReducingOp, TiledMatmul
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import ceil_div, typical_value
from perfboard.compiler.kernel.fusion.drafts import Need, Place
from perfboard.compiler.kernel.fusion.value_facts import Facts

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
    facts: Facts | None,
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
    if Place.IN_CONTRACTION in places and (facts.cost > MAX_PROLOGUE_COST or (facts.cost and len(needs) > 1)):
        return "a contraction reads each of its elements many times"
    repeats = sum(typical_value(need.draft.points) for need in needs) // numel
    if facts.own_cost >= KEPT_FROM_COST and repeats >= SHARED_FROM_REPEATS and len({n.draft for n in needs}) > 1:
        return f"it is costly, and several loop nests would compute it {repeats} times an element"
    is_costly = isinstance(node.op, Pointwise) and FUNCTIONS[node.op.function].cost >= KEPT_FROM_COST
    passes = {need.index for need in needs if need.place is Place.IN_REDUCTION}
    if keeps_rows and is_costly and len(passes) == 1 and len(needs) + is_output > 1:
        return "a reduction and its users all need it, and it is costly"
    return None


def _why_not_an_epilogue(node: Node, stands_for: Node, needs: Collection[Need], facts: Facts) -> str | None:
    """A value that follows from a reduction goes into its user's nest only if that computes each element once."""
    need, *others = needs
    if others:
        return f"it comes from a reduction, and is needed in {len(needs)} places"
    if need.place is not Place.OUTSIDE:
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
    if isinstance(op, Contraction) and (need.guard != ALWAYS or not draft.separates(_untiled(node, need.index))):
        return "its user's loops cut across its rows and columns"
    return None


def _untiled(node: Node, index: Index) -> Index:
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
    is_free = need.draft.reduced is None and need.draft.owner is None and need.place is Place.OUTSIDE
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
