"""Defines the structure of the loop-nest IR: nests, scopes and kernels.

A `Nest` is a perfect loop nest around one body. A `LoopScope` runs several nests or scopes inside shared loops. Either
is called a part, and a `Kernel` is a list of independent parts. All are immutable. The relu of a matmul is one nest:

    for i0 < 24:
      reducing for r0 < 768:
        for i1 < 64:
          v0 = a[i0 * 768 + r0]
          v1 = b[r0 * 64 + i1]
          v2 = v0 as operand 0
          v3 = v1 as operand 1
          v4 = contract(v2, v3): f32 into f32
          v5 = 0.0
          v6 = max(v4, v5)
          out0[i0 * 64 + i1] = v6

The statements that a reduction needs, here v0 to v3, are its prologue. Those that use its result are its epilogue, and
run once for each point of the loops that are not reduced. A point is one combination of values of the loop variables.
"""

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
    """Writes the value of the statement at position `value` to an element of a buffer."""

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
    """Says how a loop's iterations run. Each value is the loop's keyword in a listing."""

    SERIAL = "for"
    PARALLEL = "parallel for"
    UNROLLED = "unrolled for"
    VECTOR = "vector for"


@dataclass(frozen=True)
class Loop:
    """Runs `var` from 0 up to its extent. If it `reduces`, the nest's reductions combine its iterations."""

    var: Var
    kind: LoopKind = LoopKind.SERIAL
    reduces: bool = False
    # Marks that lowering carries out:
    peeled: bool = False  # the partial tiles get code of their own
    restarts: bool = False  # this reducing loop gets accumulators of its own, which keeps a long sum accurate
    # The loop belongs to a copy to or from scratch that lowering made, and the back end is free to schedule it.
    is_copy: bool = False

    def over(self, var: Var) -> Loop:
        """Returns a loop with the same marks over another variable."""
        return dataclasses.replace(self, var=var)


@dataclass(frozen=True)
class Nest:
    """Runs its prefetches, its body and its stores at each point of its loops at which `domain` holds.

    The loops are listed outermost first. Every reduction in the body is over all of the reducing loops, wherever they
    stand, and each store runs once, after those loops. `domain` is a set of inequalities on the loop variables. One
    that involves a reducing loop leaves elements out of the reductions.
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
        """Returns the variables of the reducing loops."""
        return [loop.var for loop in self.loops if loop.reduces]

    @property
    def kept(self) -> list[Var]:
        """Returns the variables of the loops that are not reduced, and so index the results."""
        return [loop.var for loop in self.loops if not loop.reduces]

    @property
    def points(self) -> Size:
        """Returns the number of iterations of all the loops together, whatever the domain."""
        return product(var.extent for var in self.vars)

    @property
    def loads(self) -> list[Load]:
        return [statement for statement in self.body if isinstance(statement, Load)]

    @property
    def lookups(self) -> list[Lookup]:
        return [statement for statement in self.body if isinstance(statement, Lookup)]

    @property
    def accesses(self) -> list[Load | Store]:
        """Returns the loads in the order of the body, and then the stores.

        An access is identified by its position in this list.
        """
        return [*self.loads, *self.stores]

    @property
    def reductions(self) -> dict[int, Reducing]:
        """Returns the reductions, or the contraction, by position in the body."""
        return {at: statement for at, statement in enumerate(self.body) if isinstance(statement, Reducing)}

    @property
    def contraction(self) -> Contract | None:
        return next((statement for statement in self.body if isinstance(statement, Contract)), None)

    def operand_loads(self, *operands: int) -> list[Load]:
        """Returns the loads from which these operands of the nest's contraction, 0 or 1, are computed."""
        contraction = self.contraction
        return self.loads_under([contraction.args[number] for number in operands]) if contraction else []

    def loads_under(self, roots: Sequence[int]) -> list[Load]:
        """Returns the loads from which the statements at these positions are computed."""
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
        """Returns a rough count of the vector instructions for one point.

        An epilogue is left out, since it runs less often.
        """
        inner = reachable(self.body, list(self.reductions)) if self.reductions else range(len(self.body))
        statements = [self.body[at] for at in inner]
        return len(self.stores) + sum(FUNCTIONS[s.function].cost if isinstance(s, Apply) else 1 for s in statements)

    def guards(self) -> set[Guard]:
        return {self.domain} | {s.guard for s in self.body if isinstance(s, Load | Select | Lookup)}

    def expressions(self) -> Iterator[Expr]:
        """Yields every index, and every condition of a statement's guard. The domain is left out."""
        yield from (store.index for store in self.stores)
        yield from (prefetch.index for prefetch in self.prefetches)
        yield from (s.index for s in self.body if isinstance(s, Load | Position))
        yield from (c for s in self.body if isinstance(s, Load | Select | Lookup) for c in s.guard.conditions)

    def map_indices(self, index: Callable[[Expr], Expr], guard: Callable[[Guard], Guard]) -> Nest:
        """Applies one function to every index and another to every guard, and drops statements that become unused."""
        stores = [Store(store.buffer, index(store.index), store.value) for store in self.stores]
        prefetches = [Prefetch(prefetch.buffer, index(prefetch.index)) for prefetch in self.prefetches]
        body = [map_indices(statement, index, guard) for statement in self.body]
        return Nest.of(self.loops, body, stores, guard(self.domain), prefetches)

    def substitute(self, values: Mapping[Var, Expr], loops: Sequence[Loop]) -> Nest:
        """Returns the nest with these loops, and with `values` in the place of the old loops' variables."""
        return substitute_vars(self.with_loops(loops), values)

    def with_replaced(self, body: Body, replaced: Mapping[int, int]) -> Nest:
        """Returns the nest with some statements replaced: `replaced` maps their positions to positions in `body`.

        The rest of the nest's statements are added to `body`.
        """
        values = body.copy(self.body, [store.value for store in self.stores], replaced)
        stores = [dataclasses.replace(store, value=value) for store, value in zip(self.stores, values, strict=True)]
        return Nest.of(self.loops, body.statements, stores, self.domain, self.prefetches)

    def with_loops(self, loops: Sequence[Loop]) -> Nest:
        return dataclasses.replace(self, loops=tuple(loops))


@dataclass(frozen=True)
class LoopScope:
    """Runs its parts in order, at each point of its loops at which `domain` holds.

    Fusion makes a scope of nests that work on the same rows, and lowering makes scopes of a scheduled nest.
    """

    loops: tuple[Loop, ...]
    parts: tuple[Part, ...]
    scratch: tuple[Buffer, ...] = ()  # temporary buffers, whose contents last for one iteration
    domain: Guard = ALWAYS
    # If a user scheduled it: the text of each of their steps, with the text of the loop nests after that step.
    steps: tuple[tuple[str, str], ...] = dataclasses.field(default=(), compare=False)

    @property
    def vars(self) -> list[Var]:
        return [loop.var for loop in self.loops]

    @property
    def nests(self) -> list[Nest]:
        """Returns all nests inside it, each with the loops and domains around it, as if it stood alone."""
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

    def map_indices(self, index: Callable[[Expr], Expr], guard: Callable[[Guard], Guard]) -> LoopScope:
        parts = tuple(part.map_indices(index, guard) for part in self.parts)
        return dataclasses.replace(self, parts=parts, domain=guard(self.domain))

    def substitute(self, values: Mapping[Var, Expr], loops: Sequence[Loop]) -> LoopScope:
        return substitute_vars(self.with_loops(loops), values)

    def with_loops(self, loops: Sequence[Loop]) -> LoopScope:
        return dataclasses.replace(self, loops=tuple(loops))


Part = Nest | LoopScope
AnyPart = TypeVar("AnyPart", Nest, LoopScope, Nest | LoopScope)


def substitute_vars(part: AnyPart, values: Mapping[Var, Expr]) -> AnyPart:
    """Returns the part with `values` in the place of these variables in every index and guard.

    Its loops stay as they are.
    """
    return part.map_indices(lambda index: index.substitute(values), lambda guard: guard.substitute(values))


def assume(part: AnyPart, known: Guard) -> AnyPart:
    """Returns the part without the conditions that follow from `known`."""
    return part.map_indices(lambda index: index, lambda guard: guard.given(known))


def map_accesses(part: AnyPart, moved: Callable[[Buffer, Expr], tuple[Buffer, Expr]]) -> AnyPart:
    """Returns the part with the buffer and index of each access replaced by `moved(buffer, index)`."""
    if isinstance(part, LoopScope):
        parts = tuple(map_accesses(inner, moved) for inner in part.parts)
        return dataclasses.replace(part, parts=parts, scratch=tuple(moved(b, Expr())[0] for b in part.scratch))

    def redirect(statement: Statement) -> Statement:
        if isinstance(statement, Load):
            return Load(*moved(statement.buffer, statement.index), statement.guard, statement.reader)
        if isinstance(statement, Lookup):
            return dataclasses.replace(statement, status=moved(statement.status, Expr())[0])
        return statement

    body = tuple(map(redirect, part.body))
    stores = tuple(Store(*moved(store.buffer, store.index), store.value) for store in part.stores)
    prefetches = tuple(Prefetch(*moved(prefetch.buffer, prefetch.index)) for prefetch in part.prefetches)
    return dataclasses.replace(part, body=body, stores=stores, prefetches=prefetches)


def has_user_schedule(part: Part) -> bool:
    """Tells whether a part comes from an op with a user's schedule. Such a part is lowered already."""
    return isinstance(part, LoopScope) and bool(part.steps)


def tensors_of(part: Part) -> list[Buffer]:
    """Returns the buffers of a part that are not scratch."""
    return [buffer for buffer in part.buffers if not buffer.is_scratch]


def stored_tensors(part: Part) -> list[Buffer]:
    stored = (store.buffer for nest in part.nests for store in nest.stores)
    return list(dict.fromkeys(buffer for buffer in stored if not buffer.is_scratch))


def stored_names(part: Part) -> str:
    """Returns the names of the tensors that a part stores, by which a decision refers to the part."""
    return ", ".join(buffer.name for buffer in stored_tensors(part))


def symbols_of_part(part: Part) -> frozenset[Symbol]:
    """Returns the symbolic sizes whose values the part's code needs."""
    found = frozenset[Symbol]().union(*(symbols_of(buffer.bytes) for buffer in part.buffers if buffer.is_scratch))
    for nest in part.nests:
        found = found.union(nest.domain.symbols, *(expr.symbols for expr in nest.expressions()))
        found = found.union(*(symbols_of(var.extent) for var in nest.vars))
        found = found.union(*(symbols_of(lookup.var.extent) for lookup in nest.lookups))
    return found


@dataclass(frozen=True)
class Kernel:
    """Holds the loop nests that are compiled into one function and launched together. Its parts are independent."""

    name: str
    parts: tuple[Part, ...]
    ops: tuple[str, ...]  # the graph nodes fused into it

    @cached_property
    def nests(self) -> list[Nest]:
        return [nest for part in self.parts for nest in part.nests]

    @cached_property
    def buffers(self) -> list[Buffer]:
        """Returns the kernel's arguments, which are all of its buffers but scratch."""
        return list(dict.fromkeys(buffer for part in self.parts for buffer in tensors_of(part)))

    @cached_property
    def written(self) -> set[Buffer]:
        statuses = {lookup.status for nest in self.nests for lookup in nest.lookups}
        return statuses | {buffer for part in self.parts for buffer in stored_tensors(part)}

    @cached_property
    def symbols(self) -> list[Symbol]:
        return sorted(frozenset[Symbol]().union(*map(symbols_of_part, self.parts)), key=lambda symbol: symbol.name)
