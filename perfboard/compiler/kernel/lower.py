"""Lowers a scheduled nest into scopes of plain nests, which a back end can write one by one.

Scratch is temporary memory inside a kernel. A tile is the inner part of a loop that was split, and is partial if it
reaches past the end of the tensor. The domain of a nest is the condition that masks those extra iterations.

A schedule only splits, reorders and marks the loops of one nest, and lists the operands to copy. Lowering walks these
loops from the outside in, and stops at the first one that needs code around it:

- where a `ScratchCopy` belongs, it adds a nest that fills the scratch, or empties it if the copy is of the result;
- where reducing loops start, it adds accumulators, with a nest that sets them and one that uses their totals;
- at a peeled loop, it makes one version of the inside for whole tiles, and others for partial tiles.

It then goes on with the loops further in. Afterwards a `Contract` has become a `MultiplyAdd`, and a `Reduction` is left
only to combine the lanes of one vector. Accumulators that cover only unrolled and vector loops end up in registers.

For example, the sums of three rows of 10 elements, scheduled with four lanes along the row:

    for i0 < 3:
      reducing for r0o < 3:
        reducing vector for r0i < 4:
          if r0o * 4 + r0i < 10:
            v0 = x[i0 * 10 + r0o * 4 + r0i]
            v1 = reduce add(v0)
            out0[i0] = v1

`_pad_with_identity` first moves the mask onto the load, and has the idle lanes add zero. The walk then passes i0 and
stops at r0o, where `accumulate` gives each lane an accumulator:

    for i0 < 3:
      scratch acc0: f32[4]
      vector for r0i < 4:
        v0 = 0.0
        acc0[r0i] = v0
      for r0o < 3:
        vector for r0i < 4:
          v0 = x[i0 * 10 + r0o * 4 + r0i] if r0o * 4 + r0i < 10
          v1 = 0.0
          v2 = v0 if r0o * 4 + r0i < 10 else v1
          v3 = acc0[r0i]
          v4 = add(v2, v3)
          acc0[r0i] = v4
      reducing vector for r0i < 4:
        v0 = acc0[r0i]
        v1 = reduce add(v0)
        out0[i0] = v1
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
    Contract,
    Literal,
    Load,
    Lookup,
    MultiplyAdd,
    Operand,
    Reducing,
    Reduction,
    Select,
    Statement,
    Storage,
    renumber_args,
    vars_used,
)
from perfboard.compiler.kernel.nest import Loop, LoopKind, LoopScope, Nest, Part, Store, assume
from perfboard.compiler.kernel.schedule import match_loops_to_maps, restart
from perfboard.compiler.kernel.verify import CompilerStage, verify

_REGISTER_KINDS = (LoopKind.UNROLLED, LoopKind.VECTOR)


@dataclass(frozen=True)
class ScratchCopy:
    """Asks lowering to pass an operand through scratch memory, which BLIS calls packing.

    The copy is made inside the nest's first `depth` loops, and covers all of the loops further in.
    """

    operand: int | None  # None for the result
    depth: int
    tile_depth: int  # the loops from this one on make up a tile, which the copy pads to its full size
    order: tuple[Var, ...] = ()  # the scratch's dimensions, outermost first; by default the order of the loops
    transposition: Dims = ()  # as the user gave it; `order` is worked out from it


def lower(nest: Nest, copies: Sequence[ScratchCopy] = (), prefix: str = "") -> LoopScope:
    """Returns the lowered form of a scheduled nest. The names of its scratch buffers start with `prefix`."""
    verify(nest, CompilerStage.SCHEDULING, is_fragment=True)
    if any(var.extent != 1 for var in nest.reduced):  # a loop that runs once needs no accumulators
        nest = nest.with_loops([_set_reduces(loop.reduces and not _runs_once(loop), loop) for loop in nest.loops])
    tile = {var for copy in copies for var in nest.vars[copy.tile_depth :]}
    tile |= {loop.var for loop in _register_loops(nest.loops)}
    function = next((reduction.function for reduction in nest.reductions.values()), "add")

    # A copy of the result that lies around a reducing loop is the same thing as accumulators for that loop.
    for copy in [copy for copy in copies if copy.operand is None]:
        if first := next((var for var in nest.vars[copy.depth :] if var in nest.reduced), None):
            nest = restart(nest, first)
            copies = [other for other in copies if other != copy]

    nest = _pad_with_identity(nest, tile)
    part = _Lowering(tile, nest.reduced, function, prefix).lower(nest, copies, 0)
    if isinstance(part, Nest):
        tasks = tuple(loop for loop in part.loops if loop.kind is LoopKind.PARALLEL)
        part = LoopScope(tasks, (part.with_loops(part.loops[len(tasks) :]),))
    verify(part, CompilerStage.LOWERING, is_fragment=True, is_lowered=True)
    return part


@dataclass
class _Lowering:
    """Holds what stays the same while one nest is lowered.

    Each method takes the nest with only the loops that are still to be lowered, and the copies that are still to be
    made. `depth` is the number of loops that lie outside it, by which a copy finds its place.
    """

    tile: set[Var]  # the loops of a tile; a nest that writes only scratch runs them in full, without masks
    reduced: list[Var]
    function: str  # the reduction's combining function, whose identity element fills the padding
    prefix: str
    scratch_count: int = 0

    def lower(self, nest: Nest, copies: Sequence[ScratchCopy], depth: int) -> Part:
        """Finds the outermost loop that needs code around it, and lowers the nest from there inwards."""
        for at, loop in enumerate([*nest.loops, None]):  # None stands for the body
            outer, inner = nest.loops[:at], nest.with_loops(nest.loops[at:])
            is_parallel = loop is not None and loop.kind is LoopKind.PARALLEL
            if not is_parallel and any(other.peeled for other in outer):
                return self.peel_parallel_loops(outer, inner, copies, depth + at)

            # The last copy is made first, since a gather's index must be ready before its source is copied.
            due = [copy for copy in copies if copy.depth == depth + at]
            part: Part
            if due:
                others = [copy for copy in copies if copy != due[-1]]
                make_copy = self.copy_result if due[-1].operand is None else self.copy_operand
                part = make_copy(inner, due[-1], others, depth + at)
            elif _starts_reducing(nest, loop):
                part = self.accumulate(inner, copies, depth + at)
            elif loop and loop.peeled and not is_parallel:
                part = self.peel(inner, copies, depth + at)
            else:
                continue

            around = tuple(map(_clear_marks, outer))
            if isinstance(part, Nest) or part.loops or part.domain != ALWAYS:
                return LoopScope(around, (part,)) if around else part
            # The new scope takes the outer loops as its own, and skips the tiles that lie wholly outside the domain.
            reached = nest.domain.without(nest.reduced).for_some(inner.vars)
            return LoopScope(around, part.parts, part.scratch, reached)
        return self.widen_to_whole_tiles(nest)

    def new_scratch(self, kind: str, dtype: DType, loops: Sequence[Var]) -> tuple[Buffer, Expr]:
        """Returns a new buffer with an element for each point of the loops, and the index of that element."""
        name = f"{self.prefix}{kind}{self.scratch_count}"
        self.scratch_count += 1
        return Buffer.over(name, dtype.compute_type, loops, Storage.TILE)

    def widen_to_whole_tiles(self, nest: Nest) -> Nest:
        """Drops the masks of partial tiles from a nest that writes only scratch, which has room for whole tiles.

        This comes last, because copies and peeled loops have to know where the tiles' edges are.
        """
        if all(store.buffer.storage is Storage.TILE for store in nest.stores):
            return dataclasses.replace(nest, domain=nest.domain.for_some(self.tile))
        return nest

    def copy_operand(self, nest: Nest, copy: ScratchCopy, others: Sequence[ScratchCopy], depth: int) -> LoopScope:
        """Returns a scope that computes an operand into padded scratch, and then runs the nest on that scratch."""
        at, marker = _find_operand(nest, copy.operand)
        used = vars_used(nest.body)[at]
        loops = [var for var in copy.order or nest.vars if var in used and var in nest.vars]
        buffer, index = self.new_scratch("pad", marker.dtype, loops)

        # The filling nest runs on whole tiles. It loads only inside the edges, and stores the identity outside them.
        domain = nest.domain.for_some(var for var in nest.vars if var not in loops)
        edges, fill = domain.touching(self.tile), Body()
        (value,) = fill.copy(_guard_loads(nest.body, edges), marker.args)
        unpadded_edges = edges.without(self.reduced)  # `_pad_with_identity` has handled the reducing loops
        value = _fill_with_identity(fill, unpadded_edges, value, self.function, buffer.type.dtype)
        stores = [Store(buffer, index, value)]
        filling = Nest.of(_make_copy_loops(loops), fill.statements, stores, domain.for_some(self.tile))

        body = Body()
        from_scratch = body.add(dataclasses.replace(marker, args=(body.load(buffer, index),)))
        rest = self.lower(nest.with_replaced(body, {at: from_scratch}), others, depth)
        return LoopScope((), (match_loops_to_maps(filling, f"{buffer.name}_"), rest), (buffer,))

    def copy_result(self, nest: Nest, copy: ScratchCopy, others: Sequence[ScratchCopy], depth: int) -> LoopScope:
        """Returns a scope that runs the nest on whole tiles into scratch, and then copies the valid part out."""
        loops = [var for var in copy.order or nest.vars if var in nest.vars]
        body, to_scratch, to_tensors = Body(), [], []
        for store in nest.stores:
            buffer, index = self.new_scratch("pad", store.buffer.type.dtype, loops)
            to_scratch.append(Store(buffer, index, store.value))
            to_tensors.append(dataclasses.replace(store, value=body.load(buffer, index)))
        scratch = tuple(store.buffer for store in to_scratch)

        guarded = _guard_loads(nest.body, nest.domain.touching(self.tile))
        computing = self.lower(Nest.of(nest.loops, guarded, to_scratch, nest.domain), others, depth)
        emptying = Nest.of(_make_copy_loops(loops), body.statements, to_tensors, nest.domain)
        return LoopScope((), (computing, match_loops_to_maps(emptying, f"{scratch[0].name}_")), scratch)

    def accumulate(self, nest: Nest, copies: Sequence[ScratchCopy], depth: int) -> LoopScope:
        """Gives accumulators to the run of reducing loops with which the nest starts.

        Returns a scope of three parts. The first sets the accumulators to the identity. The second has all the loops,
        and adds one term to the accumulators at each point. The third runs the epilogue on the totals.

        The run ends at a loop that is not reduced, or is marked to restart. If more reducing loops follow, the term is
        the reduction over those, and lowering the second part gives them accumulators in turn.
        """
        # There is an accumulator for each point of the loops that are not reduced, and for each lane of a vector.
        lanes = [loop for loop in nest.loops if loop.reduces and loop.kind is LoopKind.VECTOR]
        kept = [loop for loop in nest.loops if not (loop.reduces or _runs_once(loop))]
        covered = [_clear_marks(loop) for loop in kept + lanes]

        ends = (at for at, loop in enumerate(nest.loops) if at > 0 and (loop.restarts or loop in kept))
        run_length = min(next(ends, len(nest.loops)), len(nest.loops) - len(lanes))
        inner_reducing = [loop for loop in nest.loops[run_length:] if loop.reduces]
        is_nested = any(loop not in lanes for loop in inner_reducing)

        # The lanes are combined only once, by the outermost accumulators. Inner ones pass theirs on as they are.
        outer_accumulators = [store for store in nest.stores if store.buffer.storage is Storage.TILE]
        combines_lanes = bool(lanes) and not any(lanes[0].var in store.index.vars for store in outer_accumulators)

        initial, update, final = Body(), Body(), Body()
        initial_stores, update_stores, totals = [], [], {}
        for at, reduction in nest.reductions.items():
            function, dtype = reduction.function, reduction.accumulator_type
            buffer, index = self.new_scratch("acc", dtype, [loop.var for loop in covered])
            initial_stores.append(Store(buffer, index, initial.add(Literal(identity_element(function, dtype), dtype))))

            terms = update.copy(nest.body, [at] if is_nested else reduction.args)
            so_far = update.load(buffer, index)
            step: Statement
            if isinstance(reduction, Contract) and not is_nested:
                step = MultiplyAdd((terms[0], terms[1], so_far), reduction.input_type, dtype)
            else:
                step = Apply(function, (terms[0], so_far), dtype)
            update_stores.append(Store(buffer, index, update.add(step)))

            totals[at] = final.load(buffer, index)
            if combines_lanes:
                totals[at] = final.add(Reduction(function, (totals[at],), dtype))

        update_loops = [_set_reduces(is_nested and loop in inner_reducing, loop) for loop in nest.loops]
        parts = (
            Nest.of(covered, initial.statements, initial_stores),
            self.lower(Nest.of(update_loops, update.statements, update_stores, nest.domain), copies, depth),
            self.make_epilogue(nest, covered, final, totals),
        )
        return LoopScope((), parts, tuple(store.buffer for store in initial_stores))

    def make_epilogue(self, nest: Nest, loops: Sequence[Loop], body: Body, totals: dict[int, int]) -> Nest:
        """Returns the nest that runs after the reductions. `totals` maps each reduction to its result in `body`."""
        unreduced = dataclasses.replace(nest, domain=nest.domain.without(nest.reduced))
        epilogue = unreduced.with_replaced(body, totals)
        if epilogue.reductions:  # across the lanes
            return epilogue.with_loops([_set_reduces(loop.var in nest.reduced, loop) for loop in loops])
        return self.widen_to_whole_tiles(epilogue.with_loops(loops))

    def peel(self, nest: Nest, copies: Sequence[ScratchCopy], depth: int) -> Part:
        """Cuts the nest's first loop into one loop over its whole tiles, and further ones over its partial tiles."""
        loop = dataclasses.replace(nest.loops[0], peeled=False)
        inner = nest.with_loops(nest.loops[1:])
        cases = _tile_cases(loop.var, inner)
        if cases[0][0] == ALWAYS:  # there is only one case, so the loop stays in one piece
            return self.lower(inner.with_loops([loop, *inner.loops]), copies, depth)
        parts = []
        for guard, case in cases:
            first, last = guard.ranges.get(loop.var, (0, loop.var.extent - 1))
            var = Var(loop.var.name, last - first + 1)
            scope = LoopScope((), (self.lower(case, copies, depth + 1),), domain=guard)
            parts.append(scope.substitute({loop.var: Expr.of(var) + first}, [_clear_marks(loop.over(var))]))
        return LoopScope((), tuple(parts))

    def peel_parallel_loops(
        self, outer: Sequence[Loop], inner: Nest, copies: Sequence[ScratchCopy], depth: int
    ) -> LoopScope:
        """Peels parallel loops, which cannot be cut. Each task tests which kind of tile it has, and runs that code."""
        cases = [(ALWAYS, inner)]
        for var in (loop.var for loop in outer if loop.peeled):
            cases = [(known & guard, case) for known, nest in cases for guard, case in _tile_cases(var, nest)]
        parts = [
            LoopScope((), (self.lower(case, copies, depth),), domain=guard) for guard, case in cases if guard != NEVER
        ]
        return LoopScope(tuple(map(_clear_marks, outer)), tuple(parts))


def _tile_cases(var: Var, nest: Nest) -> list[tuple[Guard, Nest]]:
    """Sorts the iterations of a loop over tiles into disjoint cases, each with the nest that it runs.

    The first case has the whole tiles, and its nest has lost their masks. Then comes a case for each condition of the
    domain, with the tiles for which it is the first to fail somewhere. For 10 elements in tiles of 4, the domain is
    `var * 4 + i < 10`, and the cases are `var < 2` and `var >= 2`.
    """
    edges = nest.domain.touching([var])
    whole, reached = edges.for_all(nest.vars), edges.for_some(nest.vars)
    if whole in (ALWAYS, NEVER):
        return [(ALWAYS, nest)]
    cases = [(whole, assume(nest, whole))]
    for at, condition in enumerate(whole.conditions):
        negated = -condition - 1
        partial = Guard.of([*whole.conditions[:at], negated]) & reached
        if partial != NEVER:
            cases.append((partial, nest))
    return cases


def _pad_with_identity(nest: Nest, tile: set[Var]) -> Nest:
    """Prepares the reductions' arguments to be computed on whole tiles.

    Their loads are masked at the tensor's edges, and past the end of a reducing loop they give the identity element.
    """
    edges = nest.domain.touching(tile)
    if edges == ALWAYS or not nest.reductions:
        return nest
    guarded, inside = _guard_loads(nest.body, edges), edges.touching(nest.reduced)
    body = Body()

    def pad(arg: int, reduction: Reducing) -> int:
        """Pads one argument. An operand's marker stays on top, so that a copy of the operand includes the padding."""
        statement = nest.body[arg]
        (value,) = body.copy(guarded, statement.args if isinstance(statement, Operand) else [arg])
        value = _fill_with_identity(body, inside, value, reduction.function, statement.dtype)
        return body.add(dataclasses.replace(statement, args=(value,))) if isinstance(statement, Operand) else value

    padded = {}
    for at, reduction in nest.reductions.items():
        padded[at] = body.add(renumber_args(reduction, {arg: pad(arg, reduction) for arg in reduction.args}))
    return nest.with_replaced(body, padded)


def _fill_with_identity(body: Body, inside: Guard, value: int, function: str, dtype: DType) -> int:
    """Adds a statement that is `value` where `inside` holds, and the function's identity element elsewhere."""
    if inside == ALWAYS:
        return value
    identity = body.add(Literal(identity_element(function, dtype), dtype))
    return body.add(Select(inside, (value, identity), dtype))


def _guard_loads(body: Sequence[Statement], guard: Guard) -> list[Statement]:
    """Adds to each load and lookup the conditions of `guard` that involve its variables.

    The other statements then need no mask, and can run on whole tiles.
    """
    guarded = list(body)
    for at, (statement, used) in enumerate(zip(body, vars_used(body), strict=True)):
        if isinstance(statement, Load) and statement.buffer.storage is Storage.TILE:
            continue  # it has room for whole tiles
        if isinstance(statement, Load | Lookup):
            guarded[at] = dataclasses.replace(statement, guard=statement.guard & guard.touching(used))
    return guarded


def _find_operand(nest: Nest, number: int | None) -> tuple[int, Operand]:
    for at, statement in enumerate(nest.body):
        if isinstance(statement, Operand) and statement.number == number:
            return at, statement
    raise ScheduleError(f"operand {number} is read only by the copy of another, which lies further out")


def _starts_reducing(nest: Nest, loop: Loop | None) -> bool:
    """Tells whether accumulators belong just outside this loop, or outside the body if it is None."""
    if not nest.reductions:
        return False
    if loop is None:
        return True
    # A reduction over one element may have no loop left, and then starts right inside the parallel loops.
    return loop.reduces if nest.reduced else loop.kind is not LoopKind.PARALLEL


def _runs_once(loop: Loop) -> bool:
    return loop.var.extent == 1 and loop.kind is not LoopKind.VECTOR


def _register_loops(loops: Sequence[Loop]) -> list[Loop]:
    """Returns the unrolled and vector loops that are innermost, from the inside out."""
    return list(itertools.takewhile(lambda loop: loop.kind in _REGISTER_KINDS, reversed(loops)))


def _make_copy_loops(variables: Sequence[Var]) -> list[Loop]:
    return [Loop(var, is_copy=True) for var in variables]


def _set_reduces(reduces: bool, loop: Loop) -> Loop:
    return dataclasses.replace(loop, reduces=reduces)


def _clear_marks(loop: Loop) -> Loop:
    return Loop(loop.var, loop.kind)
