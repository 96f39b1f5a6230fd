"""Cuts loops where a guard changes, so that interiors need no masks and borders get constant ones.

Where the place depends on a symbolic size, a test at run time chooses between an interior and a masked border.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard, solution_range
from perfboard.compiler.index.sizes import static, typical_value
from perfboard.compiler.kernel.body import Buffer, Lookup
from perfboard.compiler.kernel.nest import Loop, LoopKind, Nest, Part, Scope, assume, symbols_of_part

# Borders multiply from loop to loop. Past this much code, only the interior is cut out, or at worst nothing.
BASE_STATEMENTS, COPIES = 1500, 8


@dataclass(frozen=True, eq=False)
class Leaf:
    """A nest with only a vector loop and the unrolled rows around it left, which runs about `trips` times."""

    nest: Nest
    trips: int

    @property
    def size(self) -> int:
        rows = (static(loop.var.extent) for loop in self.nest.loops if loop.kind is LoopKind.UNROLLED)
        prefetching = 2 * len(self.nest.prefetches)  # an address and an instruction each
        return (len(self.nest.body) + len(self.nest.stores) + prefetching) * next(rows, 1)


@dataclass(frozen=True)
class Segment:
    """The iterations from `start` on, counted by `var`."""

    start: int
    var: Var
    inside: Tree


@dataclass(frozen=True)
class LoopNode:
    """The loop ends early at the first iteration at which a condition of `until` fails."""

    loop: Loop
    segments: tuple[Segment, ...]
    until: Guard = ALWAYS


@dataclass(frozen=True)
class SequenceNode:
    scratch: tuple[Buffer, ...] = ()
    parts: tuple[Tree, ...] = ()


@dataclass(frozen=True)
class IfNode:
    guard: Guard
    inside: Tree
    outside: Tree = SequenceNode()


Tree = Leaf | LoopNode | SequenceNode | IfNode


class _TooLargeError(Exception):
    pass


def partition(part: Part) -> Tree:
    is_dynamic, sizes = bool(symbols_of_part(part)), [Leaf(nest, 1).size for nest in part.nests]
    budget = BASE_STATEMENTS + COPIES * max(sizes) + 2 * sum(sizes)
    for partitioner in _Partitioner(budget, True, is_dynamic), _Partitioner(2 * budget, False, is_dynamic):
        with contextlib.suppress(_TooLargeError):
            return partitioner.cut(part, 1, True)
    return _Partitioner(math.inf, False, is_dynamic).cut(part, 1, False)


def leaves(tree: Tree) -> Iterator[Leaf]:
    match tree:
        case Leaf():
            yield tree
        case LoopNode():
            yield from (leaf for segment in tree.segments for leaf in leaves(segment.inside))
        case SequenceNode():
            yield from (leaf for part in tree.parts for leaf in leaves(part))
        case IfNode():
            yield from (*leaves(tree.inside), *leaves(tree.outside))


@dataclass
class _Partitioner:
    budget: float
    cuts_borders: bool
    is_dynamic: bool

    def cut(self, part: Part, trips: int, further: bool, known: Guard = ALWAYS) -> Tree:
        if part.domain == NEVER:
            return SequenceNode()
        is_shared_out = bool(part.loops) and part.loops[0].kind is LoopKind.PARALLEL
        if not is_shared_out and (choice := self.choice(part, trips, further, known)):
            return choice
        if isinstance(part, Scope) and not part.loops:
            return SequenceNode(part.scratch, tuple(self.cut(inner, trips, further) for inner in part.parts))
        if isinstance(part, Nest) and _is_tile(part):
            leaf = Leaf(part, trips)
            self.budget -= leaf.size
            if self.budget < 0:
                raise _TooLargeError
            return leaf

        loop, rest = part.loops[0], part.with_loops(part.loops[1:])
        extent, until = loop.var.extent, _symbolic_ends(part) if self.is_dynamic else ALWAYS
        if not isinstance(extent, int) or until != ALWAYS:
            tree = self.cut(assume(rest, until), trips * typical_value(extent), further)
            return LoopNode(loop, (Segment(0, loop.var, tree),), until)
        edges = {0, extent} | (_edges(part, loop, extent) if further else set())
        longest = max(itertools.pairwise(sorted(edges)), key=lambda span: span[1] - span[0])
        if loop.kind is LoopKind.UNROLLED:
            edges = set(range(extent + 1))
        elif not self.cuts_borders:
            edges = {0, *longest, extent}
        segments = []
        for start, stop in itertools.pairwise(sorted(edges)):
            var = Var(loop.var.name, stop - start)
            inside = rest if var == loop.var else rest.substitute({loop.var: Expr.of(var) + start}, rest.loops)
            deeper = further and (self.cuts_borders or longest[0] <= start < longest[1])
            if (tree := self.cut(inside, trips * (stop - start), deeper)) != SequenceNode():
                segments.append(Segment(start, var, tree))
        return LoopNode(loop, tuple(segments))

    def choice(self, part: Part, trips: int, further: bool, known: Guard) -> IfNode | None:
        """A test of what the loops outside the part decide. A guard can imply again what was tested, and is `known`."""
        if part.domain == ALWAYS and not self.is_dynamic:
            return None
        if (decided := part.domain.without(part.vars)) not in (ALWAYS, known):
            return IfNode(decided, self.cut(assume(part, decided), trips, further, decided))
        if not (self.is_dynamic and further):
            return None
        nests = part.nests
        lanes = {loop.var for nest in nests for loop in nest.loops if loop.kind in (LoopKind.UNROLLED, LoopKind.VECTOR)}
        unknown = {var for nest in nests for var in nest.vars} - lanes
        unknown |= {statement.var for nest in nests for statement in nest.body if isinstance(statement, Lookup)}
        for guards in [nest.domain for nest in nests], part.guards():
            conditions = {c for guard in guards for c in guard.conditions if c.symbols and c.vars.isdisjoint(unknown)}
            whole = Guard.of(conditions).for_all(lanes)
            if whole not in (ALWAYS, NEVER) and (interior := assume(part, whole)) != part:
                return IfNode(whole, self.cut(interior, trips, True), self.cut(part, 1, False))
        return None


def _is_tile(nest: Nest) -> bool:
    """The rows of a tile are computed side by side, so each must store to places of its own."""
    loops = nest.loops[:-1] if nest.loops and nest.loops[-1].kind is LoopKind.VECTOR else nest.loops
    if len(loops) == 1 and loops[0].kind is LoopKind.UNROLLED:
        return all(loops[0].var in store.index.vars for store in nest.stores)
    return not loops


def _symbolic_ends(part: Part) -> Guard:
    """The conditions that end the part's outermost loop at a place that is known only at run time."""
    loop, *inner = part.loops
    reached = (
        part.domain.for_some(other.var for other in inner).conditions if loop.kind is not LoopKind.UNROLLED else ()
    )
    return Guard(
        tuple(c for c in reached if c.symbols and isinstance(stride := c.stride(loop.var), int) and stride < 0)
    )


def _edges(part: Part, loop: Loop, extent: int) -> set[int]:
    """Where a condition starts or stops being certain, whatever the other variables are.

    A condition with a quotient seldom becomes so, and an operand's copy is too small a part of the work to try.
    """
    edges, var = set(), loop.var
    for condition in {c for guard in part.guards() for c in guard.conditions if not (loop.is_copy and c.divisions)}:
        if (stride := condition.stride(var)) and isinstance(stride, int):
            rest = condition - Expr.of(var) * stride
            for bound in (bound for bound in (rest.lo, rest.hi) if isinstance(bound, int)):
                first, last = solution_range(extent, stride, bound)
                edges |= {first, last + 1}
    return {edge for edge in edges if 0 < edge < extent}
