"""The kernel IR: loop nests, scopes that share loops among nests, and the dispatches that hold them."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, Guard
from perfboard.compiler.index.sizes import Size, Symbol, product, symbols_of
from perfboard.compiler.kernel.body import (
    Apply,
    Body,
    Buffer,
    Contract,
    Load,
    Lookup,
    Position,
    Reducing,
    Select,
    Statement,
    map_indices,
    reachable,
)


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    index: Expr
    value: int


@dataclass(frozen=True)
class Prefetch:
    """Asks for the cache line that holds an element of a tensor, ahead of the loads that will need it.

    It is a hint that changes no result, and it cannot fault, so its index may lie outside the tensor. The CPU's
    schedules add prefetches as their last step. The GPU back end ignores them, since Triton pipelines loads by itself.
    """

    buffer: Buffer
    index: Expr


class LoopKind(enum.Enum):
    SERIAL = "for"
    PARALLEL = "parallel for"
    UNROLLED = "unrolled for"
    VECTOR = "vector for"


@dataclass(frozen=True)
class Loop:
    """`peeled` and `restarts` are marks that `lower` carries out."""

    var: Var
    kind: LoopKind = LoopKind.SERIAL
    reduces: bool = False
    peeled: bool = False  # its partial tiles get code of their own
    restarts: bool = False  # a reducing loop with accumulators of its own, which keeps a long sum accurate
    is_copy: bool = False  # it belongs to a copy that `lower` made, and is the back end's to schedule

    def over(self, var: Var) -> Loop:
        return dataclasses.replace(self, var=var)


@dataclass(frozen=True)
class Nest:
    """Runs its body and stores at every point of its loops, outermost first, at which `domain` holds.

    The reducing loops are those of its `Reduction` statements, wherever they stand; the stores do not repeat for them.
    A condition of the domain that involves a reducing loop leaves elements out of the reductions.
    """

    loops: tuple[Loop, ...]
    body: tuple[Statement, ...]
    stores: tuple[Store, ...]
    domain: Guard = ALWAYS
    prefetches: tuple[Prefetch, ...] = ()

    @staticmethod
    def of(
        loops: Sequence[Loop],
        body: Sequence[Statement],
        stores: Sequence[Store],
        domain: Guard = ALWAYS,
        prefetches: Iterable[Prefetch] = (),
    ) -> Nest:
        """Builds a nest without the statements that no store needs, and without repeats."""
        kept = Body()
        values = kept.copy(body, [store.value for store in stores])
        stores = [Store(store.buffer, store.index, value) for store, value in zip(stores, values, strict=True)]
        return Nest(tuple(loops), tuple(kept.statements), tuple(stores), domain, tuple(dict.fromkeys(prefetches)))

    @property
    def vars(self) -> list[Var]:
        return [loop.var for loop in self.loops]

    @property
    def reduced(self) -> list[Var]:
        return [loop.var for loop in self.loops if loop.reduces]

    @property
    def kept(self) -> list[Var]:
        return [loop.var for loop in self.loops if not loop.reduces]

    @property
    def points(self) -> Size:
        return product(var.extent for var in self.vars)

    @property
    def loads(self) -> list[Load]:
        return [statement for statement in self.body if isinstance(statement, Load)]

    @property
    def lookups(self) -> list[Lookup]:
        return [statement for statement in self.body if isinstance(statement, Lookup)]

    @property
    def accesses(self) -> list[Load | Store]:
        """The loads in the order of the body, and then the stores. An access is known by its position here."""
        return [*self.loads, *self.stores]

    @property
    def reductions(self) -> dict[int, Reducing]:
        """By position."""
        return {at: statement for at, statement in enumerate(self.body) if isinstance(statement, Reducing)}

    @property
    def contraction(self) -> Contract | None:
        return next((statement for statement in self.body if isinstance(statement, Contract)), None)

    def operand_loads(self, *operands: int) -> list[Load]:
        """Returns the loads from which these operands of the nest's contraction, 0 or 1, are computed."""
        contraction = self.contraction
        return self.loads_under([contraction.args[number] for number in operands]) if contraction else []

    def loads_under(self, roots: Sequence[int]) -> list[Load]:
        return [load for at in reachable(self.body, roots) if isinstance(load := self.body[at], Load)]

    @property
    def nests(self) -> list[Nest]:
        return [self]

    @property
    def buffers(self) -> list[Buffer]:
        accessed = [access.buffer for access in self.accesses] + [prefetch.buffer for prefetch in self.prefetches]
        return list(dict.fromkeys(accessed + [lookup.status for lookup in self.lookups]))

    @property
    def cost(self) -> int:
        """Roughly, the vector instructions that one point takes."""
        inner = reachable(self.body, list(self.reductions)) if self.reductions else range(len(self.body))
        steps = (self.body[at] for at in inner)
        return len(self.stores) + sum(
            FUNCTIONS[s.function].cost if isinstance(s, Apply) and s.function in FUNCTIONS else 1 for s in steps
        )

    def guards(self) -> set[Guard]:
        return {self.domain} | {s.guard for s in self.body if isinstance(s, Load | Select | Lookup)}

    def expressions(self) -> Iterator[Expr]:
        yield from (store.index for store in self.stores)
        yield from (prefetch.index for prefetch in self.prefetches)
        yield from (s.index for s in self.body if isinstance(s, Load | Position))
        yield from (c for s in self.body if isinstance(s, Load | Select | Lookup) for c in s.guard.conditions)

    def map_indices(self, index: Callable[[Expr], Expr], guard: Callable[[Guard], Guard]) -> Nest:
        """What the new indices and guards decide is folded, and what that leaves unused is dropped."""
        stores = [Store(store.buffer, index(store.index), store.value) for store in self.stores]
        prefetches = [Prefetch(prefetch.buffer, index(prefetch.index)) for prefetch in self.prefetches]
        body = [map_indices(statement, index, guard) for statement in self.body]
        return Nest.of(self.loops, body, stores, guard(self.domain), prefetches)

    def substitute(self, values: Mapping[Var, Expr], loops: Sequence[Loop]) -> Nest:
        """The nest over other loops."""
        return substitute_vars(self.with_loops(loops), values)

    def with_replaced(self, body: Body, replaced: Mapping[int, int]) -> Nest:
        """With statements of `body` in the place of those at these positions. The rest of the nest is added to it."""
        values = body.copy(self.body, [store.value for store in self.stores], replaced)
        stores = [dataclasses.replace(store, value=value) for store, value in zip(self.stores, values, strict=True)]
        return Nest.of(self.loops, body.statements, stores, self.domain, self.prefetches)

    def with_loops(self, loops: Sequence[Loop]) -> Nest:
        return dataclasses.replace(self, loops=tuple(loops))


@dataclass(frozen=True)
class Scope:
    """At every point of its loops at which `domain` holds, runs its parts in order. `scratch` lasts for one point.

    Fusion makes a scope of nests that work on the same rows. `lower` makes scopes of a scheduled nest; `steps` then
    holds the text of each step that a user gave, with the loop nest after it.
    """

    loops: tuple[Loop, ...]
    parts: tuple[Part, ...]
    scratch: tuple[Buffer, ...] = ()
    domain: Guard = ALWAYS
    steps: tuple[tuple[str, str], ...] = dataclasses.field(default=(), compare=False)

    @property
    def vars(self) -> list[Var]:
        return [loop.var for loop in self.loops]

    @property
    def nests(self) -> list[Nest]:
        """Each with the loops and domains around it, as if it stood alone."""
        return [
            dataclasses.replace(nest, loops=self.loops + nest.loops, domain=nest.domain & self.domain)
            for part in self.parts
            for nest in part.nests
        ]

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for part in self.parts for buffer in part.buffers))

    def guards(self) -> set[Guard]:
        return {self.domain}.union(*(part.guards() for part in self.parts))

    def map_indices(self, index: Callable[[Expr], Expr], guard: Callable[[Guard], Guard]) -> Scope:
        parts = tuple(part.map_indices(index, guard) for part in self.parts)
        return dataclasses.replace(self, parts=parts, domain=guard(self.domain))

    def substitute(self, values: Mapping[Var, Expr], loops: Sequence[Loop]) -> Scope:
        return substitute_vars(self.with_loops(loops), values)

    def with_loops(self, loops: Sequence[Loop]) -> Scope:
        return dataclasses.replace(self, loops=tuple(loops))


Part = Nest | Scope
AnyPart = TypeVar("AnyPart", Nest, Scope, Nest | Scope)


def substitute_vars(part: AnyPart, values: Mapping[Var, Expr]) -> AnyPart:
    return part.map_indices(lambda index: index.substitute(values), lambda guard: guard.substitute(values))


def assume(part: AnyPart, known: Guard) -> AnyPart:
    """Without the conditions that follow from `known`."""
    return part.map_indices(lambda index: index, lambda guard: guard.given(known))


def map_accesses(part: AnyPart, moved: Callable[[Buffer, Expr], tuple[Buffer, Expr]]) -> AnyPart:
    """With each access sent to the buffer and index that `moved` gives for it."""
    if isinstance(part, Scope):
        parts = tuple(map_accesses(inner, moved) for inner in part.parts)
        return dataclasses.replace(part, parts=parts, scratch=tuple(moved(b, Expr())[0] for b in part.scratch))

    def redirect(statement: Statement) -> Statement:
        if isinstance(statement, Load):
            return Load(*moved(statement.buffer, statement.index), statement.guard)
        if isinstance(statement, Lookup):
            return dataclasses.replace(statement, status=moved(statement.status, Expr())[0])
        return statement

    body = tuple(map(redirect, part.body))
    stores = tuple(Store(*moved(store.buffer, store.index), store.value) for store in part.stores)
    prefetches = tuple(Prefetch(*moved(prefetch.buffer, prefetch.index)) for prefetch in part.prefetches)
    return dataclasses.replace(part, body=body, stores=stores, prefetches=prefetches)


def has_user_schedule(part: Part) -> bool:
    """Tells whether a part comes from an op with a user's schedule. Such a part is lowered already."""
    return isinstance(part, Scope) and bool(part.steps)


def tensors_of(part: Part) -> list[Buffer]:
    return [buffer for buffer in part.buffers if not buffer.is_scratch]


def stored_tensors(part: Part) -> list[Buffer]:
    stored = (store.buffer for nest in part.nests for store in nest.stores)
    return list(dict.fromkeys(buffer for buffer in stored if not buffer.is_scratch))


def symbols_of_part(part: Part) -> frozenset[Symbol]:
    found = frozenset[Symbol]().union(*(symbols_of(buffer.bytes) for buffer in part.buffers if buffer.is_scratch))
    for nest in part.nests:
        found = found.union(nest.domain.symbols, *(expr.symbols for expr in nest.expressions()))
        found = found.union(*(symbols_of(var.extent) for var in nest.vars))
        found = found.union(*(symbols_of(lookup.var.extent) for lookup in nest.lookups))
    return found


@dataclass(frozen=True)
class Kernel:
    """One dispatch. Its parts do not depend on each other."""

    name: str
    parts: tuple[Part, ...]
    ops: tuple[str, ...]  # the graph nodes fused into it

    @cached_property
    def nests(self) -> list[Nest]:
        return [nest for part in self.parts for nest in part.nests]

    @cached_property
    def buffers(self) -> list[Buffer]:
        """Its arguments: scratch is not among them."""
        return list(dict.fromkeys(buffer for part in self.parts for buffer in tensors_of(part)))

    @cached_property
    def written(self) -> set[Buffer]:
        statuses = {lookup.status for nest in self.nests for lookup in nest.lookups}
        return statuses | {buffer for part in self.parts for buffer in stored_tensors(part)}

    @cached_property
    def symbols(self) -> list[Symbol]:
        return sorted(frozenset[Symbol]().union(*map(symbols_of_part, self.parts)), key=lambda symbol: symbol.name)
