"""Defines the data that fusion's two passes over the graph share: unfinished loop nests, and the elements they need.

The backward sweep records a `Need` for each element that a nest requires. The forward sweep then writes the statements
that compute those elements into the `NestDraft`.
"""

from __future__ import annotations

import enum
import graphlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from perfboard.compiler.graph.graph import Node
from perfboard.compiler.graph.layout_ops import Index
from perfboard.compiler.graph.types import Dims, DType, Shape
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, Guard
from perfboard.compiler.index.sizes import Size, product
from perfboard.compiler.kernel.body import (
    Body,
    Buffer,
    Lookup,
    Position,
    Statement,
    Storage,
    direct_inputs,
    renumber_args,
)
from perfboard.compiler.kernel.nest import Loop, Nest, Store
from perfboard.compiler.kernel.schedule import match_loops_to_maps


@dataclass(eq=False)
class NestDraft:
    """Holds a nest while fusion writes it.

    At each point of the loops `vars`, it stores element `index` of one or more values.
    """

    index: Index
    vars: list[Var]
    reduced: list[Var] | None = None  # the reducing loops, or None until a reduction is placed in the nest
    owner: Node | None = None  # the nest's matmul, convolution or op with a user's schedule, if it has one
    owner_vars: list[Var] = field(default_factory=list)  # the loop of each of a scheduled op's dimensions
    # The `ValueFacts.depth` of the reduction for which the nest exists. A contraction of lesser depth is kept out of
    # it, since it is ready sooner and can share an earlier dispatch.
    wanted_depth: int = 0
    body: Body = field(default_factory=Body)
    stores: list[Store] = field(default_factory=list)
    ops: dict[str, None] = field(default_factory=dict)  # the graph nodes fused into it, as an ordered set

    @staticmethod
    def over(buffer: Buffer) -> NestDraft:
        """Returns an empty draft whose loops visit each element of the buffer once, in memory order."""
        shape, order = iteration_space(buffer)
        variables = {dim: Var(f"d{dim}", shape[dim]) for dim in order}
        return NestDraft(tuple(Expr.of(variables.get(dim, 0)) for dim in range(len(shape))), list(variables.values()))

    @property
    def points(self) -> Size:
        return product(var.extent for var in self.vars)

    def nest(self) -> Nest:
        """Returns the finished nest."""
        loops = [*map(Loop, self.vars), *(Loop(var, reduces=True) for var in self.reduced or ())]
        body: Sequence[Statement] = self.body.statements
        stores = self.stores
        if any(isinstance(statement, Lookup) for statement in body):
            # A gather's source may have been written before its index.
            order = list(graphlib.TopologicalSorter(dict(enumerate(direct_inputs(body)))).static_order())
            moved = {old: new for new, old in enumerate(order)}
            body = [renumber_args(body[old], moved) for old in order]
            stores = [Store(store.buffer, store.index, moved[store.value]) for store in stores]
        return Nest(tuple(loops), tuple(body), tuple(stores))

    def separates(self, index: Index) -> bool:
        """Tells whether the loops can be split so that each appears in only one entry of the index."""
        if any(i.divisions for i in index):
            # A nest that computes just the index shows what splitting its loops can achieve.
            stores = tuple(Store(_DUMMY_BUFFER, Expr(), at) for at in range(len(index)))
            probe = match_loops_to_maps(Nest(tuple(map(Loop, self.vars)), tuple(map(Position, index)), stores))
            index = tuple(statement.index for statement in probe.body if isinstance(statement, Position))
        return all(count == 1 for count in Counter(var for i in index for var in i.vars).values())


class NeedContext(enum.Enum):
    """Says whether an element is needed to compute an operand of a reduction, of a contraction, or of neither."""

    OUTSIDE = enum.auto()
    IN_REDUCTION = enum.auto()
    IN_CONTRACTION = enum.auto()


@dataclass(frozen=True)
class Need:
    """Records that a nest needs element `index` of some value, wherever `guard` holds."""

    draft: NestDraft
    index: Index
    guard: Guard = ALWAYS
    context: NeedContext = NeedContext.OUTSIDE

    @cached_property
    def vars(self) -> frozenset[Var]:
        return frozenset().union(*(i.vars for i in self.index))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.draft, self.index, self.guard, self.context))


def iteration_space(buffer: Buffer) -> tuple[Shape, Dims]:
    """Returns the extents that cover each stored element once, and the dimensions that need a loop, in memory order.

    A dimension with stride 0 has extent 1.
    """
    shape = tuple(size if stride else 1 for size, stride in zip(buffer.type.shape, buffer.layout.strides, strict=True))
    return shape, tuple(dim for dim in buffer.layout.order if shape[dim] != 1)


_DUMMY_BUFFER = Buffer.over("nowhere", DType.i64, [], Storage.TENSOR)[0]
