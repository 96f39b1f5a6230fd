"""The kernel IR: loop nests with a scalar body, and the dispatches that hold them."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.types import DType, Layout, Scalar, TensorType
from perfboard.compiler.index.expr import Expr, Var, weighted_sum
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard


@dataclass(frozen=True)
class Buffer:
    name: str
    type: TensorType
    layout: Layout

    def address(self, index: Sequence[Expr]) -> Expr:
        """In elements, from the tensor's first."""
        return weighted_sum(zip(index, self.layout.strides, strict=True))


# A body is a list of statements; a statement refers to earlier ones by position. f16 and bf16 values are held in f32.


@dataclass(frozen=True)
class Load:
    """Touches memory only where the guard holds. Elsewhere its value is arbitrary, and a `Select` discards it."""

    buffer: Buffer
    index: Expr
    guard: Guard

    @property
    def dtype(self) -> DType:
        return self.buffer.type.dtype


@dataclass(frozen=True)
class Literal:
    value: Scalar
    dtype: DType


@dataclass(frozen=True)
class Position:
    """An index as a value."""

    index: Expr
    dtype: DType = DType.i64


@dataclass(frozen=True)
class Apply:
    function: str
    args: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Convert:
    """Rounds to `dtype`."""

    args: tuple[int]
    dtype: DType


@dataclass(frozen=True)
class Select:
    """The first argument where the guard holds, the second elsewhere."""

    guard: Guard
    args: tuple[int, int]
    dtype: DType


Statement = Load | Literal | Position | Apply | Convert | Select


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    index: Expr
    value: int


class Body:
    """Collects statements, sharing equal ones."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._positions: dict[object, int] = {}

    def add(self, statement: Statement) -> int:
        # 0.0 and -0.0 are equal as numbers, but not as text.
        key = repr(statement) if isinstance(statement, Literal) else statement
        if key not in self._positions:
            self._positions[key] = len(self.statements)
            self.statements.append(statement)
        return self._positions[key]

    def load(self, buffer: Buffer, index: Expr, guard: Guard) -> int:
        dtype = buffer.type.dtype
        return self.add(
            Literal(dtype.convert(0), dtype) if guard == NEVER else Load(buffer, guard.refine(index), guard)
        )


class LoopKind(enum.Enum):
    SERIAL = "for"
    PARALLEL = "parallel for"
    UNROLLED = "unrolled for"
    VECTOR = "vector for"


@dataclass(frozen=True)
class Loop:
    var: Var
    kind: LoopKind = LoopKind.SERIAL


@dataclass(frozen=True)
class Nest:
    """Runs its body and stores at every point of its loops, outermost first, at which `domain` holds."""

    loops: tuple[Loop, ...]
    body: tuple[Statement, ...]
    stores: tuple[Store, ...]
    domain: Guard = ALWAYS

    @property
    def vars(self) -> list[Var]:
        return [loop.var for loop in self.loops]

    @property
    def points(self) -> int:
        return math.prod(var.extent for var in self.vars)

    @property
    def loads(self) -> list[Load]:
        return [statement for statement in self.body if isinstance(statement, Load)]

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys([load.buffer for load in self.loads] + [store.buffer for store in self.stores]))

    @property
    def cost(self) -> int:
        """Roughly, the vector instructions that one point takes."""
        return len(self.stores) + sum(FUNCTIONS[s.function].cost if isinstance(s, Apply) else 1 for s in self.body)

    def guards(self) -> set[Guard]:
        return {self.domain} | {s.guard for s in self.body if isinstance(s, Load | Select)}

    def expressions(self) -> Iterator[Expr]:
        yield from (store.index for store in self.stores)
        yield from (s.index for s in self.body if isinstance(s, Load | Position))
        yield from (c for s in self.body if isinstance(s, Load | Select) for c in s.guard.conditions)

    def substitute(self, values: Mapping[Var, Expr], loops: Sequence[Loop]) -> Nest:
        """The nest over other loops. What the new indices decide is folded, and what that leaves unused is dropped."""
        live = {store.value for store in self.stores}
        guards: dict[int, Guard] = {}
        for position in reversed(range(len(self.body))):
            statement = self.body[position]
            if position in live and isinstance(statement, Select):
                guard = guards[position] = statement.guard.substitute(values)
                live.update(arg for arg, unless in zip(statement.args, (NEVER, ALWAYS), strict=True) if guard != unless)
            elif position in live and isinstance(statement, Apply | Convert):
                live.update(statement.args)

        body, moved = Body(), dict[int, int]()
        for position in sorted(live):
            match statement := self.body[position]:
                case Load(buffer, index, guard):
                    new = body.load(buffer, index.substitute(values), guard.substitute(values))
                case Position(index):
                    new = body.add(Position(index.substitute(values)))
                case Select(_, (inside, outside), _) if guards[position] in (ALWAYS, NEVER):
                    new = moved[inside if guards[position] == ALWAYS else outside]
                case Select(_, (inside, outside), dtype):
                    new = body.add(Select(guards[position], (moved[inside], moved[outside]), dtype))
                case Apply(function, args, dtype):
                    new = body.add(Apply(function, tuple(moved[arg] for arg in args), dtype))
                case Convert((arg,), dtype):
                    new = body.add(Convert((moved[arg],), dtype))
                case _:
                    new = body.add(statement)
            moved[position] = new
        stores = tuple(Store(s.buffer, s.index.substitute(values), moved[s.value]) for s in self.stores)
        return Nest(tuple(loops), tuple(body.statements), stores, self.domain.substitute(values))

    def with_loops(self, loops: Sequence[Loop]) -> Nest:
        return dataclasses.replace(self, loops=tuple(loops))


@dataclass(frozen=True)
class Kernel:
    """One dispatch. Its nests do not depend on each other; there are several when its results differ in shape."""

    name: str
    nests: tuple[Nest, ...]
    ops: tuple[str, ...]  # the graph nodes fused into it

    @property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for nest in self.nests for buffer in nest.buffers))
