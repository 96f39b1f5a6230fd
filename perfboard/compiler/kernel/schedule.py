"""Defines the loop transformations from which schedules are made: split, merge, interchange and mark.

A schedule is a sequence of such steps, which changes the order of a computation but not its meaning. Each step takes a
loop nest or a scope of nests (see `nest.py`) and returns a new one, or raises `ScheduleError` with the cause. Users'
schedules and the automatic ones are built of the same steps.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

from perfboard.compiler.errors import ScheduleError
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import within
from perfboard.compiler.index.sizes import Size, ceil_div, known_divisor
from perfboard.compiler.kernel.nest import AnyPart, Loop, LoopKind, Nest, Part


def split(nest: AnyPart, var: Var, size: Size, count: Size | None = None) -> tuple[AnyPart, Var, Var]:
    """Strip-mines a loop into tiles of `size`. Returns the new part, the outer loop over tiles, and the inner loop.

    The domain masks a partial tile: `i < 10` in tiles of 4 becomes `io < 3` and `ii < 4`, under `io * 4 + ii < 10`.
    `count` may ask for more tiles than it takes to cover the loop.
    """
    at: int = _serial_position(nest, var)
    if size < 1:
        raise ScheduleError(f"cannot split {var} into tiles of {size}")
    outer, inner = Var(f"{var}o", count or ceil_div(var.extent, size)), Var(f"{var}i", size)
    joined = Expr.of(outer) * size + Expr.of(inner)
    loop: Loop = nest.loops[at]
    inner_loop = Loop(inner, reduces=loop.reduces, is_copy=loop.is_copy)
    nest = nest.substitute({var: joined}, [*nest.loops[:at], loop.over(outer), inner_loop, *nest.loops[at + 1 :]])
    return dataclasses.replace(nest, domain=nest.domain & within(joined, 0, var.extent)), outer, inner


def merge(nest: Nest, outer: Var, inner: Var) -> Nest:
    """Coalesces two adjacent loops into one, whose quotient and remainder give the old variables."""
    at = _serial_position(nest, outer)
    if _serial_position(nest, inner) != at + 1:
        raise ScheduleError(f"cannot merge {outer} and {inner}: {inner} is not the next loop inside {outer}")
    if nest.loops[at].reduces != nest.loops[at + 1].reduces:
        raise ScheduleError(f"cannot merge {outer} and {inner}: only one of them is reduced")
    merged = Var(f"{outer}{inner}", outer.extent * inner.extent)
    values = {outer: Expr.of(merged) // inner.extent, inner: Expr.of(merged) % inner.extent}
    return nest.substitute(values, [*nest.loops[:at], nest.loops[at].over(merged), *nest.loops[at + 2 :]])


def move(nest: AnyPart, var: Var, before: Var | None) -> AnyPart:
    """Moves a loop to just outside the loop `before`, or innermost if that is None."""
    loops = list(nest.loops)
    loop = loops.pop(_position(nest, var))
    loops.insert(len(loops) if before is None else _position(nest.with_loops(loops), before), loop)
    return _with_legal_order(nest, loops)


def mark(nest: AnyPart, var: Var, kind: LoopKind) -> AnyPart:
    """Makes a loop parallel, unrolled or the vector lanes."""
    loops = list(nest.loops)
    at = _serial_position(nest, var)
    loops[at] = dataclasses.replace(loops[at], kind=kind)
    if kind is LoopKind.PARALLEL:
        if loops[at].reduces:
            raise ScheduleError(f"loop {var} is reduced, so its iterations cannot run in parallel")
    elif not isinstance(var.extent, int):
        raise ScheduleError(f"the extent of loop {var}, {var.extent}, is not known when compiling; tile it first")
    elif kind is LoopKind.VECTOR and var.extent & (var.extent - 1):
        raise ScheduleError(f"cannot vectorize {var}: its extent {var.extent} is not a power of two")
    return _with_legal_order(nest, loops)


def reorder(nest: AnyPart, order: Sequence[Var]) -> AnyPart:
    """Puts these loops innermost, in this order."""
    inner = [nest.loops[_position(nest, var)] for var in order]
    return _with_legal_order(nest, [loop for loop in nest.loops if loop not in inner] + inner)


def restart(nest: Nest, var: Var) -> Nest:
    """Marks a reducing loop to get accumulators of its own, whose totals are then added to the outer ones."""
    loops = [dataclasses.replace(loop, restarts=loop.restarts or loop.var == var) for loop in nest.loops]
    return nest.with_loops(loops)


def match_loops_to_maps(nest: Nest, prefix: str = "") -> Nest:
    """Merges and splits loops for as long as that simplifies the indices, mainly by removing `//` and `%`.

    Two loops over a contiguous matrix merge, since `i * 8 + j` becomes the new variable. A loop `i < 32` with the index
    `i // 8 + i % 8 * 4`, which a reshaped transpose gives, splits into loops of 4 and 8. Loops that run once are
    dropped, and the rest are renamed.
    """
    nest = rename_loops(nest.with_loops([loop for loop in nest.loops if loop.var.extent != 1]), prefix)
    while better := next(_simpler_nests(nest), None):
        nest = rename_loops(better, prefix)
    return nest


def _simpler_nests(nest: Nest) -> Iterator[Nest]:
    """Yields each nest that one useful merge or split gives.

    A merge removes a loop and adds no division, and a split removes a division, so repeating this comes to an end.
    """
    divisions = _division_cost(nest)
    for outer, inner in itertools.pairwise(nest.loops):
        if outer.reduces == inner.reduces:
            merged = merge(nest, outer.var, inner.var)
            if _division_cost(merged) <= divisions:
                yield merged
    for var, size in dict.fromkeys(_split_candidates(nest)):
        if size not in (1, var.extent) and var.extent % size == 0:
            cut = split(nest, var, size)[0]
            if _division_cost(cut) < divisions:
                yield cut


def _split_candidates(nest: Nest) -> Iterator[tuple[Var, Size]]:
    """Yields each loop variable inside a `//` or `%`, with the tile size whose span is a multiple of the divisor."""
    for atom in (atom for expr in nest.expressions() for atom in expr.nested()):
        for var, stride in atom.operand.terms:
            if isinstance(var, Var) and var in nest.vars:
                divides = atom.divisor % stride == 0 and stride > 0
                common = stride if divides else math.gcd(known_divisor(stride), known_divisor(atom.divisor))
                yield var, atom.divisor // common


def _division_cost(nest: Nest) -> int:
    """Counts the quotients and remainders.

    Those in a contraction's operands weigh more, since they are loaded far more often.
    """
    inner = sum(load.index.divisions for load in nest.operand_loads(0, 1))
    return sum(expr.divisions for expr in (*nest.expressions(), *nest.domain.conditions)) + 64 * inner


def rename_loops(nest: Nest, prefix: str = "") -> Nest:
    """Names the loops i0, i1 and so on, and the reducing ones r0, r1, each after `prefix`."""
    names = {var: Var(f"{prefix}i{k}", var.extent) for k, var in enumerate(nest.kept)}
    names |= {var: Var(f"{prefix}r{k}", var.extent) for k, var in enumerate(nest.reduced)}
    values = {old: Expr.of(new) for old, new in names.items() if old != new}
    return nest.substitute(values, [loop.over(names[loop.var]) for loop in nest.loops]) if values else nest


def _position(nest: Part, var: Var) -> int:
    if var not in nest.vars:
        raise ScheduleError(f"there is no loop {var} among {', '.join(map(str, nest.vars))}")
    return nest.vars.index(var)


def _serial_position(nest: Part, var: Var) -> int:
    at = _position(nest, var)
    if nest.loops[at].kind is not LoopKind.SERIAL:
        raise ScheduleError(f"loop {var} is already {nest.loops[at].kind.name.lower()}")
    return at


def _with_legal_order(nest: AnyPart, loops: Sequence[Loop]) -> AnyPart:
    """Returns the part with these loops, after checking that parallel loops are outermost and a vector loop is
    innermost.
    """
    for outer, inner in itertools.pairwise(loops):
        starts_tasks_late = inner.kind is LoopKind.PARALLEL and outer.kind is not LoopKind.PARALLEL
        if outer.kind is LoopKind.VECTOR or starts_tasks_late:
            inside, outside = (f"{loop.kind.name.lower()} loop {loop.var}" for loop in (inner, outer))
            raise ScheduleError(f"{inside} cannot be inside {outside}")
    return nest.with_loops(loops)
