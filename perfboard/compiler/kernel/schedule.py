"""Schedule steps: functions from nest to nest that keep its meaning. Each applies in full or says why it cannot."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

from perfboard.compiler.errors import ScheduleError
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import within
from perfboard.compiler.kernel.nest import Loop, LoopKind, Nest


def split(nest: Nest, var: Var, size: int) -> tuple[Nest, Var, Var]:
    """Replaces a loop by an outer one over tiles of `size` and an inner one, and returns these as well."""
    at = _serial_position(nest, var)
    if size < 1:
        raise ScheduleError(f"cannot split {var} into tiles of {size}")
    outer, inner = Var(f"{var}o", -(-var.extent // size)), Var(f"{var}i", size)
    joined = Expr.of(outer) * size + Expr.of(inner)
    nest = nest.substitute({var: joined}, [*nest.loops[:at], Loop(outer), Loop(inner), *nest.loops[at + 1 :]])
    return dataclasses.replace(nest, domain=nest.domain & within(joined, 0, var.extent)), outer, inner


def merge(nest: Nest, outer: Var, inner: Var) -> Nest:
    at = _serial_position(nest, outer)
    if _serial_position(nest, inner) != at + 1:
        raise ScheduleError(f"cannot merge {outer} and {inner}: {inner} is not the next loop inside {outer}")
    merged = Var(f"{outer}{inner}", outer.extent * inner.extent)
    values = {outer: Expr.of(merged) // inner.extent, inner: Expr.of(merged) % inner.extent}
    return nest.substitute(values, [*nest.loops[:at], Loop(merged), *nest.loops[at + 2 :]])


def move(nest: Nest, var: Var, before: Var | None) -> Nest:
    """Interchange: puts a loop just outside another, or innermost."""
    loops = list(nest.loops)
    loop = loops.pop(_position(nest, var))
    loops.insert(len(loops) if before is None else _position(nest.with_loops(loops), before), loop)
    return _checked(nest, loops)


def mark(nest: Nest, var: Var, kind: LoopKind) -> Nest:
    """Makes a loop parallel, unrolled or the vector lanes."""
    loops = list(nest.loops)
    loops[_serial_position(nest, var)] = Loop(var, kind)
    if kind is LoopKind.VECTOR and var.extent & (var.extent - 1):
        raise ScheduleError(f"cannot vectorize {var}: its extent {var.extent} is not a power of two")
    return _checked(nest, loops)


def match_loops_to_maps(nest: Nest) -> Nest:
    """Merges the loops that can merge, and splits those that a quotient or remainder cuts evenly."""
    nest = _renamed(nest)
    while better := next(_improvements(nest), None):
        nest = _renamed(better)
    return nest


def _improvements(nest: Nest) -> Iterator[Nest]:
    """A merge removes a loop and adds no division, and a split removes a division, so they cannot go on for ever."""
    divisions = _divisions(nest)
    for outer, inner in itertools.pairwise(nest.vars):
        if _divisions(merged := merge(nest, outer, inner)) <= divisions:
            yield merged
    cuts = {
        (var, atom.divisor // math.gcd(c, atom.divisor)): None
        for expr in nest.expressions()
        for atom in expr.nested()
        for var, c in atom.operand.terms
        if isinstance(var, Var)
    }
    for var, size in cuts:
        if size < var.extent and var.extent % size == 0 and _divisions(cut := split(nest, var, size)[0]) < divisions:
            yield cut


def _divisions(nest: Nest) -> int:
    return sum(expr.divisions for expr in nest.expressions())


def _renamed(nest: Nest) -> Nest:
    names = {var: Var(f"i{depth}", var.extent) for depth, var in enumerate(nest.vars)}
    return nest.substitute({old: Expr.of(new) for old, new in names.items()}, [Loop(new) for new in names.values()])


def _position(nest: Nest, var: Var) -> int:
    if var not in nest.vars:
        raise ScheduleError(f"there is no loop {var} among {', '.join(map(str, nest.vars))}")
    return nest.vars.index(var)


def _serial_position(nest: Nest, var: Var) -> int:
    at = _position(nest, var)
    if nest.loops[at].kind is not LoopKind.SERIAL:
        raise ScheduleError(f"loop {var} is already {nest.loops[at].kind.name.lower()}")
    return at


def _checked(nest: Nest, loops: Sequence[Loop]) -> Nest:
    order = [LoopKind.PARALLEL, LoopKind.SERIAL, LoopKind.UNROLLED, LoopKind.VECTOR]
    for outer, inner in itertools.pairwise(loops):
        repeats = outer.kind is inner.kind and inner.kind in (LoopKind.UNROLLED, LoopKind.VECTOR)
        if repeats or order.index(outer.kind) > order.index(inner.kind):
            inside, outside = (f"{loop.kind.name.lower()} loop {loop.var}" for loop in (inner, outer))
            raise ScheduleError(f"{inside} cannot be inside {outside}")
    return nest.with_loops(loops)
