"""The loop nests that fusion is still writing, and the requests that they make of the graph's values."""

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
    """A nest that stores the elements `index` of one or more values, for each point of the loops `vars`."""

    index: Index
    vars: list[Var]
    reduced: list[Var] | None = None
    owner: Node | None = None  # a contraction or an op with a schedule, which shares the nest with no other reduction
    owner_vars: list[Var] = field(default_factory=list)  # the loop of each of a scheduled op's dimensions
    wanted_depth: int = 0  # of the reduction that it is kept for: earlier ones can run beside something else
    body: Body = field(default_factory=Body)
    stores: list[Store] = field(default_factory=list)
    ops: dict[str, None] = field(default_factory=dict)

    @staticmethod
    def over(buffer: Buffer) -> NestDraft:
        shape, order = iteration_space(buffer)
        variables = {dim: Var(f"d{dim}", shape[dim]) for dim in order}
        return NestDraft(tuple(Expr.of(variables.get(dim, 0)) for dim in range(len(shape))), list(variables.values()))

    @property
    def points(self) -> Size:
        return product(var.extent for var in self.vars)

    def nest(self) -> Nest:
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
        """Whether its loops can be cut so that each of them moves only one entry of the index."""
        if any(i.divisions for i in index):
            stores = tuple(Store(_DUMMY_BUFFER, Expr(), at) for at in range(len(index)))
            probe = match_loops_to_maps(Nest(tuple(map(Loop, self.vars)), tuple(map(Position, index)), stores))
            index = tuple(statement.index for statement in probe.body if isinstance(statement, Position))
        return all(count == 1 for count in Counter(var for i in index for var in i.vars).values())


class NeedContext(enum.Enum):
    """Where in a nest an element is needed."""

    OUTSIDE = enum.auto()
    IN_REDUCTION = enum.auto()
    IN_CONTRACTION = enum.auto()


@dataclass(frozen=True)
class Need:
    """A nest needs a value's element `index`, wherever `guard` holds."""

    draft: NestDraft
    index: Index
    guard: Guard = ALWAYS
    place: NeedContext = NeedContext.OUTSIDE

    @cached_property
    def vars(self) -> frozenset[Var]:
        return frozenset().union(*(i.vars for i in self.index))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.draft, self.index, self.guard, self.place))


def iteration_space(buffer: Buffer) -> tuple[Shape, Dims]:
    """The extents that cover each stored element once, and the dimensions that need a loop, in memory order."""
    shape = tuple(size if stride else 1 for size, stride in zip(buffer.type.shape, buffer.layout.strides, strict=True))
    return shape, tuple(dim for dim in buffer.layout.order if shape[dim] != 1)


_DUMMY_BUFFER = Buffer.over("nowhere", DType.i64, [], Storage.TENSOR)[0]
