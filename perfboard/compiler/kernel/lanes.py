"""Chooses the loop that a nest's lanes run along, and tells the roles of a contraction's loops apart."""

import dataclasses
from dataclasses import dataclass

from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.sizes import ceil_div, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Load, Storage, vars_used
from perfboard.compiler.kernel.nest import Nest, Part, Scope

MIN_ROW = 4  # a shorter run of reduced elements leaves most lanes idle
MIN_WINDOW_ROW = 8  # likewise where there are several such runs, and so a better loop is likely to exist
FULL_LANES = 16


@dataclass(frozen=True)
class LoopRoles:
    """The loops of a contraction that are not reduced, by which operands move along them."""

    batch: list[Var]  # both
    own: tuple[list[Var], list[Var]]  # only the first, only the second


def loop_roles(nest: Nest) -> LoopRoles | None:
    """None unless the nest is a contraction in which each operand is used again along a loop of the other."""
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
    """The load that moves along most of the nest's loops; of the loads under its reductions, if it has any."""
    loads = nest.loads_under(list(nest.reductions)) if nest.reduced else nest.loads
    moving = (load for load in loads if not load.index.vars.isdisjoint(nest.vars))
    return max(moving, key=lambda load: (not load.buffer.is_scratch, _elements_read(load, nest)), default=None)


def _elements_read(load: Load, nest: Nest) -> int:
    points = typical_value(load.guard.points(var for var in nest.vars if var in load.index.vars))
    return points if load.buffer.is_scratch else min(points, typical_value(load.buffer.type.numel))


def distance(index: Expr, var: Var) -> float:
    """How far apart the elements along a loop lie; infinite if they are all the same one."""
    return typical_value(abs(index.usual_stride(var))) or float("inf")


def order_reducing_loops(nest: Nest) -> Nest:
    """With the reducing loops innermost, in the order in which the main load lies in memory."""
    load = main_load(nest)
    if loop_roles(nest):
        load = next(iter(nest.operand_loads(0)), None)
    order = sorted(nest.reduced, key=lambda var: -distance(load.index, var)) if load else nest.reduced
    return schedule.reorder(nest, order)


def lane_loop(nest: Nest) -> Var | None:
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
        least = MIN_WINDOW_ROW if var in nest.reduced and len(nest.reduced) > 1 else MIN_ROW
        return distance(load.index, var) * (1 if typical_value(var.extent) >= least else 2 * MIN_ROW)

    return min(candidates, key=gap, default=None)


def _lane_score(nest: Nest, var: Var) -> float:
    """Of lanes along a loop of a contraction: a score for adjacent elements, times the share of lanes that work."""
    loads = [load for load in nest.operand_loads(0, 1) if var in load.index.vars]
    adjacent = all(distance(load.index, var) == 1 for load in loads)
    packed = any(load.buffer.storage is Storage.PACKED for load in loads)
    stored = distance(nest.stores[0].index, var) == 1
    extent = typical_value(var.extent)
    score = 2 + adjacent + 1.5 * stored + 2 * (packed and adjacent)
    return score * extent / (ceil_div(extent, FULL_LANES) * FULL_LANES)


def move_lanes_innermost(nest: Nest) -> Nest:
    """With its lanes' loop innermost. Reducing loops go if their reduction folded away, as one over padding does."""
    if nest.reduced and not nest.reductions:
        loops = tuple(loop for loop in nest.loops if not loop.reduces)
        nest = dataclasses.replace(nest, loops=loops, domain=nest.domain.without(nest.reduced))
    lanes = lane_loop(nest)
    return nest if lanes is None else schedule.move(nest, lanes, None)


def standalone_nests(part: Part) -> list[Nest]:
    """The part's nests as vector analysis sees them: with the loops around them, and their lanes' loop innermost."""
    if isinstance(part, Scope) and not part.steps:
        return [move_lanes_innermost(nest) for nest in part.nests]
    return part.nests
