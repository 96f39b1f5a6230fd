"""Chooses the loop that a nest is vectorized along, and sorts a contraction's loops into batch, rows and columns.

A lane is one element of a SIMD vector, so the lanes "run along" the vectorized loop. Fusion moves that loop innermost,
where vector analysis and both back ends expect it. A contraction is a sum of products, such as a matmul.
"""

import dataclasses
from dataclasses import dataclass

from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.sizes import ceil_div, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Load, Storage, vars_used
from perfboard.compiler.kernel.nest import LoopScope, Nest, Part, has_user_schedule

MIN_ROW = 4  # a loop with fewer iterations leaves most lanes idle
MIN_WINDOW_ROW = 8  # the same limit for one of several reducing loops, as in pooling, where a better loop is likely
FULL_LANES = 16  # the vector width that is assumed when estimating the share of idle lanes


@dataclass(frozen=True)
class LoopRoles:
    """Sorts the loops of a contraction that are not reduced, by which operands' indices depend on them."""

    batch: list[Var]  # both operands depend on these
    own: tuple[list[Var], list[Var]]  # for each operand, the loops that only it depends on: the rows and the columns


def loop_roles(nest: Nest) -> LoopRoles | None:
    """Returns the roles of a contraction's loops.

    Returns None unless each operand is reused along a loop of the other, as in a matmul but not in a dot product.
    """
    if nest.contraction is None or not nest.reduced:
        return None
    used = vars_used(nest.body)
    left, right = (used[arg] for arg in nest.contraction.args)
    first = [var for var in nest.kept if var in left and var not in right]
    second = [var for var in nest.kept if var in right and var not in left]
    if not (first and second):
        return None
    return LoopRoles([var for var in nest.kept if var not in first + second], (first, second))


def main_load(nest: Nest) -> Load | None:
    """Returns the load that reads the most elements, preferring tensors to scratch.

    In a reduction, only the loads that feed the reduction count.
    """
    loads = nest.loads_under(list(nest.reductions)) if nest.reduced else nest.loads
    moving = (load for load in loads if not load.index.vars.isdisjoint(nest.vars))
    return max(moving, key=lambda load: (not load.buffer.is_scratch, _elements_read(load, nest)), default=None)


def _elements_read(load: Load, nest: Nest) -> int:
    points = typical_value(load.guard.points(var for var in nest.vars if var in load.index.vars))
    return points if load.buffer.is_scratch else min(points, typical_value(load.buffer.type.numel))


def distance(index: Expr, var: Var) -> float:
    """Returns how many elements apart the steps of a loop lie, or infinity if the index does not move along it."""
    return typical_value(abs(index.usual_stride(var))) or float("inf")


def order_reducing_loops(nest: Nest) -> Nest:
    """Moves the reducing loops innermost, in the order in which the main load, or a matmul's first operand, lies in
    memory.
    """
    load = main_load(nest)
    if loop_roles(nest):
        load = next(iter(nest.operand_loads(0)), None)
    order = sorted(nest.reduced, key=lambda var: -distance(load.index, var)) if load else nest.reduced
    return schedule.reorder(nest, order)


def lane_loop(nest: Nest) -> Var | None:
    """Returns the loop that is best for the lanes, or None if no loop runs more than once.

    In a matmul it is the row or column loop with the best `_lane_score`. In a reduction it is the loop along which the
    main load is closest to adjacent, and in a pointwise nest the one along which the store is.
    """
    candidates = [var for var in reversed(nest.vars) if var.extent != 1]
    if (found := loop_roles(nest)) is not None:
        return max(
            (var for var in candidates if var not in found.batch + nest.reduced), key=lambda v: _lane_score(nest, v)
        )
    load = main_load(nest)
    if not nest.reduced:
        stored = next((store for store in nest.stores if not store.buffer.is_scratch), None)
        leading = stored or load or nest.stores[0]
        return min(candidates, key=lambda var: distance(leading.index, var), default=None)
    if load is None:
        return next(iter(candidates), None)

    def gap(var: Var) -> float:
        """Returns the distance between lanes, with a penalty for a loop that is too short to fill them."""
        least = MIN_WINDOW_ROW if var in nest.reduced and len(nest.reduced) > 1 else MIN_ROW
        return distance(load.index, var) * (1 if typical_value(var.extent) >= least else 2 * MIN_ROW)

    return min(candidates, key=gap, default=None)


def _lane_score(nest: Nest, var: Var) -> float:
    """Scores a loop of a contraction as the one to vectorize.

    Contiguous loads and stores raise the score, which is then multiplied by the share of lanes that do useful work.
    """
    loads = [load for load in nest.operand_loads(0, 1) if var in load.index.vars]
    adjacent = all(distance(load.index, var) == 1 for load in loads)
    packed = any(load.buffer.storage is Storage.PACKED for load in loads)
    stored = distance(nest.stores[0].index, var) == 1
    extent = typical_value(var.extent)
    score = 2 + adjacent + 1.5 * stored + 2 * (packed and adjacent)
    return score * extent / (ceil_div(extent, FULL_LANES) * FULL_LANES)


def move_lanes_innermost(nest: Nest) -> Nest:
    """Moves the loop that `lane_loop` chooses innermost.

    It also drops reducing loops that no reduction is left for, as when one that read only padding became a constant.
    """
    if nest.reduced and not nest.reductions:
        loops = tuple(loop for loop in nest.loops if not loop.reduces)
        nest = dataclasses.replace(nest, loops=loops, domain=nest.domain.without(nest.reduced))
    lanes = lane_loop(nest)
    return nest if lanes is None else schedule.move(nest, lanes, None)


def standalone_nests(part: Part) -> list[Nest]:
    """Returns a part's nests as vector analysis sees them: inside the outer loops, with the lanes' loop innermost."""
    if isinstance(part, LoopScope) and not has_user_schedule(part):
        return [move_lanes_innermost(nest) for nest in part.nests]
    return part.nests
