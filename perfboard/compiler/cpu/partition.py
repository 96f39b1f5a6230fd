"""Cuts loops where a guard changes, so that interiors need no masks and borders get constant ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import NEVER, threshold
from perfboard.compiler.kernel.nest import Loop, LoopKind, Nest

# Borders multiply from loop to loop. Past this much code, only the interior is cut out.
BASE_STATEMENTS, COPIES = 1500, 8


@dataclass(frozen=True, eq=False)
class Leaf:
    """A nest with only its unrolled and vector loops left, which runs `trips` times."""

    nest: Nest
    trips: int

    @property
    def size(self) -> int:
        rows = (loop.var.extent for loop in self.nest.loops if loop.kind is LoopKind.UNROLLED)
        return (len(self.nest.body) + len(self.nest.stores)) * next(rows, 1)


@dataclass(frozen=True)
class Segment:
    """The iterations from `start` on, counted by `var`."""

    start: int
    var: Var
    inside: Tree


@dataclass(frozen=True)
class Branch:
    loop: Loop
    segments: tuple[Segment, ...]


Tree = Leaf | Branch


class _TooLargeError(Exception):
    pass


def partition(nest: Nest) -> Tree:
    try:
        return _Partitioner(BASE_STATEMENTS + COPIES * Leaf(nest, 1).size).cut(nest, 1, True)
    except _TooLargeError:
        return _Partitioner(None).cut(nest, 1, True)


def leaves(tree: Tree) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    else:
        for segment in tree.segments:
            yield from leaves(segment.inside)


@dataclass
class _Partitioner:
    budget: int | None  # None: cut out the interior only

    def cut(self, nest: Nest, trips: int, further: bool) -> Tree:
        if not nest.loops or nest.loops[0].kind in (LoopKind.UNROLLED, LoopKind.VECTOR):
            leaf = Leaf(nest, trips)
            if self.budget is not None:
                self.budget -= leaf.size
                if self.budget < 0:
                    raise _TooLargeError
            return leaf

        loop, rest = nest.loops[0], nest.loops[1:]
        edges = {0, loop.var.extent} | (_edges(nest, loop.var) if further else set())
        longest = max(itertools.pairwise(sorted(edges)), key=lambda span: span[1] - span[0])
        if self.budget is None:
            edges = {0, *longest, loop.var.extent}
        segments = []
        for start, stop in itertools.pairwise(sorted(edges)):
            var = Var(loop.var.name, stop - start)
            inside = nest.substitute({loop.var: Expr.of(var) + start}, rest)
            if inside.domain != NEVER:
                deeper = further and (self.budget is not None or (start, stop) == longest)
                segments.append(Segment(start, var, self.cut(inside, trips * var.extent, deeper)))
        return Branch(loop, tuple(segments))


def _edges(nest: Nest, var: Var) -> set[int]:
    """Where a condition starts or stops being certain, whatever the other variables are."""
    edges = set()
    for condition in {condition for guard in nest.guards() for condition in guard.conditions}:
        if stride := condition.stride(var):
            rest = condition - Expr.of(var) * stride
            for bound in rest.lo, rest.hi:
                first, last = threshold(var.extent, stride, bound)
                edges |= {first, last + 1}
    return {edge for edge in edges if 0 < edge < var.extent}
