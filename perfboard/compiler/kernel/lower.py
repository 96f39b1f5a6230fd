"""Turns a scheduled nest into scopes of plain nests: accumulators, padded copies and peeled loops become explicit.

What is left of a `Reduction` runs across the lanes of one vector loop. Accumulators that cover only unrolled and
vector loops end up in registers.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from perfboard.compiler.errors import ScheduleError
from perfboard.compiler.graph.reduce_ops import identity_element
from perfboard.compiler.graph.types import Dims, DType
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard
from perfboard.compiler.kernel.body import (
    Apply,
    Body,
    Buffer,
    Literal,
    Load,
    Lookup,
    Operand,
    Reduction,
    Select,
    Statement,
    Storage,
    vars_used,
)
from perfboard.compiler.kernel.nest import Loop, LoopKind, Nest, Part, Scope, Store, assume
from perfboard.compiler.kernel.schedule import match_loops_to_maps, restart

_REGISTER_KINDS = (LoopKind.UNROLLED, LoopKind.VECTOR)


@dataclass(frozen=True)
class ScratchCopy:
    """Puts an operand, or with None the result, into scratch that covers all loops from `depth` on.

    The loops from `tile_depth` on make up a tile, which is padded to its full size. `order` lays the scratch out.
    """

    operand: int | None
    depth: int
    tile_depth: int
    order: tuple[Var, ...] = ()
    transposition: Dims = ()


def lower(nest: Nest, copies: Sequence[ScratchCopy] = (), prefix: str = "") -> Scope:
    """The names of the scratch buffers start with `prefix`."""
    if any(var.extent != 1 for var in nest.reduced):  # a loop that runs once needs no accumulators
        nest = nest.with_loops([dataclasses.replace(k, reduces=k.reduces and not _runs_once(k)) for k in nest.loops])
    tile = {var for copy in copies for var in nest.vars[copy.tile_depth :]}
    tile |= {loop.var for loop in _register_loops(nest.loops)}
    function = next((reduction.function for reduction in nest.reductions.values()), "add")

    # Around a reducing loop, the result's copy is that loop's accumulators.
    for copy in [copy for copy in copies if copy.operand is None]:
        if first := next((var for var in nest.vars[copy.depth :] if var in nest.reduced), None):
            nest = restart(nest, first)
            copies = [other for other in copies if other != copy]
    nest = _pad_with_neutral(nest, tile)
    part = _Lowering(tile, nest.reduced, function, prefix).lowered(nest, copies, 0)
    if isinstance(part, Scope):
        return part
    tasks = tuple(loop for loop in part.loops if loop.kind is LoopKind.PARALLEL)
    return Scope(tasks, (part.with_loops(part.loops[len(tasks) :]),))


def _runs_once(loop: Loop) -> bool:
    return loop.var.extent == 1 and loop.kind is not LoopKind.VECTOR


def _register_loops(loops: Sequence[Loop]) -> list[Loop]:
    return list(itertools.takewhile(lambda loop: loop.kind in _REGISTER_KINDS, reversed(loops)))[::-1]


def _guard_loads(body: Sequence[Statement], guard: Guard) -> list[Statement]:
    """With the loads guarded by the conditions that concern them, so that the rest can run on whole tiles."""
    used = vars_used(body)
    return [
        dataclasses.replace(s, guard=s.guard & guard.touching(used[at]))
        if isinstance(s, Lookup) or (isinstance(s, Load) and s.buffer.storage is not Storage.TILE)
        else s
        for at, s in enumerate(body)
    ]


def _pad_with_neutral(nest: Nest, tile: set[Var]) -> Nest:
    """Makes the reductions' arguments safe to compute on whole tiles, and neutral past the end of a reducing loop."""
    edges = nest.domain.touching(tile)
    if edges == ALWAYS or not nest.reductions:
        return nest
    guarded, inside = _guard_loads(nest.body, edges), edges.touching(nest.reduced)
    body, reductions = Body(), {}
    for at, reduction in nest.reductions.items():
        args = []
        for arg in reduction.args:
            marker = nest.body[arg]
            (value,) = body.copy(guarded, [marker.args[0] if isinstance(marker, Operand) else arg])
            if inside != ALWAYS:
                fill = body.add(Literal(identity_element(reduction.function, marker.dtype), marker.dtype))
                value = body.add(Select(inside, (value, fill), marker.dtype))
            args.append(body.add(dataclasses.replace(marker, args=(value,))) if isinstance(marker, Operand) else value)
        reductions[at] = body.add(dataclasses.replace(reduction, args=tuple(args)))
    return nest.with_replaced(body, reductions)


def _starts_reducing(nest: Nest, loop: Loop | None) -> bool:
    """A reduction over one element may have no loop left, and then starts right inside the parallel ones."""
    if nest.reduced:
        return bool(nest.reductions) and (loop is None or loop.reduces)
    return bool(nest.reductions) and (loop is None or loop.kind is not LoopKind.PARALLEL)


def _unmarked(loop: Loop) -> Loop:
    return Loop(loop.var, loop.kind)


@dataclass
class _Lowering:
    tile: set[Var]
    reduced: list[Var]
    function: str  # whose neutral value fills the padding
    prefix: str
    buffers: int = 0

    def scratch(self, kind: str, dtype: DType, loops: Sequence[Var]) -> tuple[Buffer, Expr]:
        self.buffers += 1
        return Buffer.over(f"{self.prefix}{kind}{self.buffers - 1}", dtype.compute_type, loops, Storage.TILE)

    def lowered(self, nest: Nest, copies: Sequence[ScratchCopy], depth: int) -> Part:
        """`depth` is how many loops of the whole nest lie outside this part of it."""
        for at, loop in enumerate([*nest.loops, None]):
            here = [copy for copy in reversed(copies) if copy.depth == depth + at]  # a gather's index before its source
            outer, inner = nest.loops[:at], nest.with_loops(nest.loops[at:])
            if any(o.peeled for o in outer) and not (loop and loop.kind is LoopKind.PARALLEL):
                return self.peeled_in_parallel(outer, inner, copies, depth + at)
            if here:
                part: Part = self.copied(inner, here[0], [copy for copy in copies if copy != here[0]], depth + at)
            elif _starts_reducing(nest, loop):
                part = self.accumulated(inner, copies, depth + at)
            elif loop and loop.peeled and loop.kind is not LoopKind.PARALLEL:
                part = self.peeled(inner, copies, depth + at)
            else:
                continue
            around = tuple(map(_unmarked, outer))
            if isinstance(part, Nest) or part.loops or part.domain != ALWAYS:
                return Scope(around, (part,)) if around else part
            return Scope(around, part.parts, part.scratch, nest.domain.without(nest.reduced).for_some(inner.vars))
        return self.on_whole_tiles(nest)

    def on_whole_tiles(self, nest: Nest) -> Nest:
        """Only at the end can the domain let go of the tiles' edges: copies and peeled loops have to know them."""
        if all(store.buffer.storage is Storage.TILE for store in nest.stores):
            return dataclasses.replace(nest, domain=nest.domain.for_some(self.tile))
        return nest

    def copied(self, nest: Nest, copy: ScratchCopy, others: Sequence[ScratchCopy], depth: int) -> Scope:
        if copy.operand is None:
            return self.copied_out(nest, copy, others, depth)
        marked = ((k, s) for k, s in enumerate(nest.body) if isinstance(s, Operand) and s.number == copy.operand)
        if (found := next(marked, None)) is None:
            raise ScheduleError(f"operand {copy.operand} is read only by the copy of another, which lies further out")
        at, marker = found
        used = vars_used(nest.body)[at]
        loops = [var for var in copy.order or nest.vars if var in used and var in nest.vars]
        buffer, index = self.scratch("pad", marker.dtype, loops)

        domain = nest.domain.for_some(var for var in nest.vars if var not in loops)
        edges, body = domain.touching(self.tile), Body()
        (value,) = body.copy(_guard_loads(nest.body, edges), marker.args)
        if (unfilled := edges.without(self.reduced)) != ALWAYS:
            fill = identity_element(self.function, buffer.type.dtype)
            value = body.add(Select(unfilled, (value, body.add(Literal(fill, buffer.type.dtype))), buffer.type.dtype))
        stores = [Store(buffer, index, value)]
        filling = Nest.of([Loop(var, free=True) for var in loops], body.statements, stores, domain.for_some(self.tile))

        body = Body()
        loaded = body.add(dataclasses.replace(marker, args=(body.load(buffer, index),)))
        rest = self.lowered(nest.with_replaced(body, {at: loaded}), others, depth)
        return Scope((), (match_loops_to_maps(filling, f"{buffer.name}_"), rest), (buffer,))

    def copied_out(self, nest: Nest, copy: ScratchCopy, others: Sequence[ScratchCopy], depth: int) -> Scope:
        loops = [var for var in copy.order or nest.vars if var in nest.vars]
        body, inside, outside = Body(), [], []
        for store in nest.stores:
            buffer, index = self.scratch("pad", store.buffer.type.dtype, loops)
            inside.append(Store(buffer, index, store.value))
            outside.append(dataclasses.replace(store, value=body.load(buffer, index)))
        whole = Nest.of(nest.loops, _guard_loads(nest.body, nest.domain.touching(self.tile)), inside, nest.domain)
        emptying = Nest.of([Loop(var, free=True) for var in loops], body.statements, outside, nest.domain)
        parts = self.lowered(whole, others, depth), match_loops_to_maps(emptying, f"{inside[0].buffer.name}_")
        return Scope((), parts, tuple(store.buffer for store in inside))

    def accumulated(self, nest: Nest, copies: Sequence[ScratchCopy], depth: int) -> Scope:
        """The nest starts with a run of reducing loops. They get accumulators, which cover the other loops inside."""
        lanes = [loop for loop in nest.loops if loop.reduces and loop.kind is LoopKind.VECTOR]
        kept = [loop for loop in nest.loops if not (loop.reduces or _runs_once(loop))]
        covered = [_unmarked(loop) for loop in kept + lanes]
        ends = (k for k, loop in enumerate(nest.loops) if k and (loop.restarts or loop in kept))
        run = min(next(ends, len(nest.loops)), len(nest.loops) - len(lanes))
        deeper = any(loop.reduces and loop not in lanes for loop in nest.loops[run:])

        # Accumulators further out may take the lanes as they are, and then combine them themselves.
        tiles = [store for store in nest.stores if store.buffer.storage is Storage.TILE]
        combines_lanes = bool(lanes) and not any(lanes[0].var in store.index.vars for store in tiles)

        start, step, finish = Body(), Body(), Body()
        starts, steps, totals = [], [], {}
        for at, reduction in nest.reductions.items():
            function, dtype = reduction.function, reduction.dtype.compute_type
            buffer, index = self.scratch("acc", dtype, [loop.var for loop in covered])
            starts.append(Store(buffer, index, start.add(Literal(identity_element(function, dtype), dtype))))
            args = step.copy(nest.body, [at] if deeper else reduction.args)
            combined = Apply("fma" if len(args) == 2 else function, (*args, step.load(buffer, index)), dtype)
            steps.append(Store(buffer, index, step.add(combined)))
            totals[at] = finish.load(buffer, index)
            if combines_lanes:
                totals[at] = finish.add(Reduction(function, (totals[at],), dtype))

        loops = [
            dataclasses.replace(loop, reduces=deeper and loop.reduces and k >= run) for k, loop in enumerate(nest.loops)
        ]
        update = Nest.of(loops, step.statements, steps, nest.domain)
        ending = nest.with_loops([dataclasses.replace(loop, reduces=loop.var in nest.reduced) for loop in covered])
        ending = dataclasses.replace(ending, domain=nest.domain.without(nest.reduced)).with_replaced(finish, totals)
        if not ending.reductions:
            ending = self.on_whole_tiles(ending.with_loops(covered))
        parts = Nest.of(covered, start.statements, starts), self.lowered(update, copies, depth), ending
        return Scope((), parts, tuple(store.buffer for store in starts))

    def peeled(self, nest: Nest, copies: Sequence[ScratchCopy], depth: int) -> Part:
        loop = dataclasses.replace(nest.loops[0], peeled=False)
        inner = nest.with_loops(nest.loops[1:])
        cases = self.cases(loop.var, inner)
        if cases[0][0] == ALWAYS:
            return self.lowered(inner.with_loops([loop, *inner.loops]), copies, depth)
        parts = []
        for guard, case in cases:
            first, last = guard.ranges.get(loop.var, (0, loop.var.extent - 1))
            var = Var(loop.var.name, last - first + 1)
            scope = Scope((), (self.lowered(case, copies, depth + 1),), domain=guard)
            parts.append(scope.substitute({loop.var: Expr.of(var) + first}, [_unmarked(loop.over(var))]))
        return Scope((), tuple(parts))

    def peeled_in_parallel(
        self, outer: Sequence[Loop], inner: Nest, copies: Sequence[ScratchCopy], depth: int
    ) -> Scope:
        """The tasks stay one run of loops, and each takes the code for its kind of tile."""
        cases = [(ALWAYS, inner)]
        for loop in (loop for loop in outer if loop.peeled):
            cases = [(known & guard, case) for known, nest in cases for guard, case in self.cases(loop.var, nest)]
        parts = (
            Scope((), (self.lowered(case, copies, depth),), domain=guard) for guard, case in cases if guard != NEVER
        )
        return Scope(tuple(map(_unmarked, outer)), tuple(parts))

    @staticmethod
    def cases(var: Var, nest: Nest) -> list[tuple[Guard, Nest]]:
        """Where the tiles of a loop are whole, and where each condition in turn is the first to cut them."""
        whole = nest.domain.touching([var]).for_all(nest.vars)
        if whole in (ALWAYS, NEVER):
            return [(ALWAYS, nest)]
        conditions = whole.conditions
        reached = nest.domain.touching([var]).for_some(nest.vars)
        partial = (Guard.of([*conditions[:k], -condition - 1]) & reached for k, condition in enumerate(conditions))
        return [(whole, assume(nest, whole)), *((guard, nest) for guard in partial if guard != NEVER)]
