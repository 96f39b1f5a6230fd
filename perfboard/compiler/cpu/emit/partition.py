"""Cuts loops where a mask's condition changes, so that a loop's interior needs no mask and its borders constant ones.

This is index-set splitting, which Halide calls loop partitioning. A tensor of 60 elements that is padded by two on each
side, with eight lanes:

    for i0o < 8:
      vector for i0i < 8:
        v0 = x[i0o * 8 + i0i - 2] if i0o * 8 + i0i >= 2 and i0o * 8 + i0i < 62

The first condition is certain from i0o = 1 on, and the second up to i0o = 6. So the loop is cut into three segments,
each of which counts from 0 again:

    i0o < 1, from 0:    v0 = x[i0i - 2] if i0i >= 2
    i0o < 6, from 1:    v0 = x[i0o * 8 + i0i + 6]
    i0o < 1, from 7:    v0 = x[i0i + 54] if i0i < 6

Where the place of a cut depends on a symbolic size, a test at run time chooses between an interior and a masked border.
The result is a tree of loops, tests and sequences, whose leaves `tiles` writes.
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
from perfboard.compiler.kernel.nest import Loop, LoopKind, LoopScope, Nest, Part, assume, symbols_of_part

# The number of borders multiplies with each nested loop, so `partition` limits the code. Its budget starts from this
# many statements, plus this many copies of the largest nest.
BASE_STATEMENTS, COPIES = 1500, 8


@dataclass(frozen=True, eq=False)
class Leaf:
    """Holds a nest with at most a vector loop and one unrolled loop around that. It runs about `trips` times."""

    nest: Nest
    trips: int

    @property
    def size(self) -> int:
        """Returns a rough count of the instructions that it is written as."""
        rows = (static(loop.var.extent) for loop in self.nest.loops if loop.kind is LoopKind.UNROLLED)
        prefetching = 2 * len(self.nest.prefetches)  # an address and an instruction each
        return (len(self.nest.body) + len(self.nest.stores) + prefetching) * next(rows, 1)


@dataclass(frozen=True)
class Segment:
    """Holds the iterations of a loop from `start` on, which `var` counts from 0."""

    start: int
    var: Var
    inside: Tree


@dataclass(frozen=True)
class LoopNode:
    """Runs a loop's segments in turn.

    The loop ends early at the first iteration at which a condition of `until` fails.
    """

    loop: Loop
    segments: tuple[Segment, ...]
    until: Guard = ALWAYS


@dataclass(frozen=True)
class SequenceNode:
    """Runs its parts in order, with scratch that they share. An empty one stands for no code."""

    scratch: tuple[Buffer, ...] = ()
    parts: tuple[Tree, ...] = ()


@dataclass(frozen=True)
class IfNode:
    """Tests a guard at run time, and runs one of two trees."""

    guard: Guard
    inside: Tree
    outside: Tree = SequenceNode()


Tree = Leaf | LoopNode | SequenceNode | IfNode


class _TooLargeError(Exception):
    """Ends an attempt that has used up its budget of code."""


def partition(part: Part) -> Tree:
    """Returns the part's tree, with as many cuts as a budget of code allows.

    It first tries to make every cut. If that gives too much code, it only separates the interior from the borders. If
    that is still too much, it cuts nothing.
    """
    is_dynamic = bool(symbols_of_part(part))
    sizes = [Leaf(nest, 1).size for nest in part.nests]
    budget = BASE_STATEMENTS + COPIES * max(sizes) + 2 * sum(sizes)
    with contextlib.suppress(_TooLargeError):
        return _Partitioner(budget, cuts_borders=True, is_dynamic=is_dynamic).cut(part, 1, further=True)
    with contextlib.suppress(_TooLargeError):
        return _Partitioner(2 * budget, cuts_borders=False, is_dynamic=is_dynamic).cut(part, 1, further=True)
    return _Partitioner(math.inf, cuts_borders=False, is_dynamic=is_dynamic).cut(part, 1, further=False)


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
    """Makes one attempt at cutting a part."""

    budget: float  # the statements that may still be written
    cuts_borders: bool  # the inner loops of borders are cut too, and not only those of the interior
    is_dynamic: bool  # the part has symbolic sizes

    def cut(self, part: Part, trips: int, further: bool, known: Guard = ALWAYS) -> Tree:
        """Returns the tree of a part that runs about `trips` times. Its loops are cut only if `further` is set."""
        if part.domain == NEVER:
            return SequenceNode()
        is_parallel = bool(part.loops) and part.loops[0].kind is LoopKind.PARALLEL
        if not is_parallel and (test := self.make_runtime_test(part, trips, further, known)):
            return test
        if isinstance(part, LoopScope) and not part.loops:
            return SequenceNode(part.scratch, tuple(self.cut(inner, trips, further) for inner in part.parts))
        if isinstance(part, Nest) and _is_tile(part):
            leaf = Leaf(part, trips)
            self.budget -= leaf.size
            if self.budget < 0:
                raise _TooLargeError
            return leaf
        return self.cut_loop(part, trips, further)

    def cut_loop(self, part: Part, trips: int, further: bool) -> LoopNode:
        """Cuts the part's outermost loop into segments, and goes on inside each. The longest is the interior."""
        loop, rest = part.loops[0], part.with_loops(part.loops[1:])
        extent, until = loop.var.extent, _symbolic_ends(part) if self.is_dynamic else ALWAYS
        if not isinstance(extent, int) or until != ALWAYS:
            tree = self.cut(assume(rest, until), trips * typical_value(extent), further)
            return LoopNode(loop, (Segment(0, loop.var, tree),), until)
        edges = {0, extent} | (_find_cut_points(part, loop, extent) if further else set())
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

    def make_runtime_test(self, part: Part, trips: int, further: bool, known: Guard) -> IfNode | None:
        """Returns a test of conditions that the loops outside the part decide, or None if there are none.

        `known` is the guard that was tested last. The domain can imply it again, and testing it again would never end.
        """
        if part.domain == ALWAYS and not self.is_dynamic:
            return None
        if (decided := part.domain.without(part.vars)) not in (ALWAYS, known):
            return IfNode(decided, self.cut(assume(part, decided), trips, further, decided))
        if not (self.is_dynamic and further):
            return None
        # Test for a tile that is whole, by the symbolic conditions that involve none of the loops further in.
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
    """Tells whether the nest can be a leaf.

    The rows of a tile are computed side by side, so each must store to places of its own.
    """
    loops = nest.loops[:-1] if nest.loops and nest.loops[-1].kind is LoopKind.VECTOR else nest.loops
    if len(loops) == 1 and loops[0].kind is LoopKind.UNROLLED:
        return all(loops[0].var in store.index.vars for store in nest.stores)
    return not loops


def _symbolic_ends(part: Part) -> Guard:
    """Returns the conditions that end the part's outermost loop at a place that is known only at run time."""
    loop, *inner = part.loops
    if loop.kind is LoopKind.UNROLLED:
        return ALWAYS
    ends = []
    for condition in part.domain.for_some(other.var for other in inner).conditions:
        stride = condition.stride(loop.var)
        if condition.symbols and isinstance(stride, int) and stride < 0:
            ends.append(condition)
    return Guard(tuple(ends))


def _find_cut_points(part: Part, loop: Loop, extent: int) -> set[int]:
    """Returns the iterations at which a condition starts or stops being certain, whatever the other variables are.

    A condition with a quotient seldom becomes certain, so in an operand's copy, which is a small part of the work, it
    is not tried.
    """
    edges, var = set(), loop.var
    for condition in {c for guard in part.guards() for c in guard.conditions if not (loop.is_copy and c.divisions)}:
        if (stride := condition.stride(var)) and isinstance(stride, int):
            rest = condition - Expr.of(var) * stride
            for bound in (bound for bound in (rest.lo, rest.hi) if isinstance(bound, int)):
                first, last = solution_range(extent, stride, bound)
                edges |= {first, last + 1}
    return {edge for edge in edges if 0 < edge < extent}
