"""Defines the scalar statements of the loop-nest IR, and the buffers that they read.

A body is a list of statements in SSA form. A statement refers to earlier ones by their positions in the list, which are
printed as v0, v1 and so on. f16 and bf16 values are held in f32, and are rounded only by a `Convert` or a store.

A guard is a set of inequalities on the loop variables, such as `i0 < 10`. A contraction is a sum of products, such as a
matmul or a convolution. `nest.py` defines the nests and scopes that hold the loops around a body.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from perfboard.compiler.graph.types import DType, Layout, Scalar, TensorType
from perfboard.compiler.index.expr import Expr, Var, weighted_sum
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard
from perfboard.compiler.index.sizes import Size


class Storage(enum.Enum):
    """Says where a buffer lives.

    `ROW` and `TILE` are scratch: temporary memory inside one kernel. The other kinds are the kernel's arguments.
    """

    TENSOR = "tensor"  # an argument of the kernel
    PACKED = "packed"  # an argument that holds a constant, laid out for the contraction that reads it
    STREAMED = "streamed"  # an argument that is only written, and too large to be worth caching
    ROW = "row"  # scratch through which the nests of one scope pass values
    TILE = "tile"  # scratch with room for whole tiles, so that it is read without masks: accumulators and copies


@dataclass(frozen=True)
class Buffer:
    """Describes memory that a kernel loads or stores. It is indexed by a flat offset, in elements."""

    name: str
    type: TensorType
    layout: Layout
    storage: Storage = Storage.TENSOR

    def __hash__(self) -> int:
        return hash(self.name)  # names differ within a program, and a type is slow to hash

    @staticmethod
    def over(name: str, dtype: DType, variables: Sequence[Var], storage: Storage) -> tuple[Buffer, Expr]:
        """Returns a dense buffer with an element for each point of these loops, and the index of that element."""
        shape = tuple(var.extent for var in variables)
        buffer = Buffer(name, TensorType(dtype, shape), Layout.dense(shape), storage)
        return buffer, buffer.address([Expr.of(var) for var in variables])

    @property
    def is_scratch(self) -> bool:
        return self.storage in (Storage.ROW, Storage.TILE)

    @property
    def bytes(self) -> Size:
        return self.layout.span(self.type.shape) * self.type.dtype.size

    def address(self, index: Sequence[Expr]) -> Expr:
        """Returns the flat index of the element with this index in each dimension."""
        return weighted_sum(zip(index, self.layout.strides, strict=True))


@dataclass(frozen=True)
class Load:
    """Reads an element where the guard holds.

    Elsewhere it touches no memory and has an arbitrary value, which a `Select` discards.
    """

    buffer: Buffer
    index: Expr
    guard: Guard
    # The name of the graph's value that it is loaded for. It is only for explanations, so it is in no key of a cache.
    reader: str = dataclasses.field(default="", compare=False, repr=False)

    @property
    def dtype(self) -> DType:
        return self.buffer.type.dtype


@dataclass(frozen=True)
class Literal:
    """Gives a constant."""

    value: Scalar
    dtype: DType


@dataclass(frozen=True)
class Position:
    """Gives the value of an index expression, as `arange` needs."""

    index: Expr
    dtype: DType = DType.i64


@dataclass(frozen=True)
class Apply:
    """Applies one of the graph's scalar `FUNCTIONS` to its arguments."""

    function: str
    args: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Convert:
    """Converts its argument to `dtype`, and rounds it to that type's precision."""

    args: tuple[int]
    dtype: DType


@dataclass(frozen=True)
class Select:
    """Gives its first argument where the guard holds, and its second elsewhere."""

    guard: Guard
    args: tuple[int, int]
    dtype: DType


@dataclass(frozen=True)
class Lookup:
    """Turns an i64 value into an index variable, `var`, which later loads can use as they use a loop's.

    This is how a gather is written.

    A value outside the variable's range is replaced by 0. If that happens where the guard and the nest's domain hold,
    the kernel writes 1 to element `slot` of `status`, and the call raises an error.
    """

    var: Var
    args: tuple[int]
    guard: Guard
    status: Buffer
    slot: int
    dtype: DType = DType.i64


@dataclass(frozen=True)
class Operand:
    """Marks its argument as operand `number` of a contraction, or of an op that has a user's schedule.

    It computes nothing. The mark lets lowering find the operand, to copy it into scratch.
    """

    number: int
    args: tuple[int]
    dtype: DType


@dataclass(frozen=True)
class Reduction:
    """Combines its argument with `function` over all of the nest's reducing loops. No reduction feeds another."""

    function: str
    args: tuple[int]
    dtype: DType

    @property
    def accumulator_type(self) -> DType:
        return self.dtype.compute_type


@dataclass(frozen=True)
class Contract:
    """Sums the products of two `Operand` statements over all of the nest's reducing loops, as a matmul does.

    The operands have `input_type`, the sum is kept in `accumulator_type`, and `dtype` is the type of the result. The
    first two are what decides which matrix instructions a back end can use. A nest that has a contraction has no other
    reduction.
    """

    function: ClassVar[str] = "add"

    args: tuple[int, int]
    input_type: DType
    accumulator_type: DType
    dtype: DType


@dataclass(frozen=True)
class MultiplyAdd:
    """Computes `a * b + sum` for one step of a contraction. Lowering turns each `Contract` into this.

    `a` and `b` have `input_type`, and `dtype` is the accumulator's.
    """

    args: tuple[int, int, int]
    input_type: DType
    dtype: DType


Reducing = Reduction | Contract
Statement = Load | Literal | Position | Apply | Convert | Select | Lookup | Operand | Reduction | Contract | MultiplyAdd


def arguments(statement: Statement) -> tuple[int, ...]:
    """Returns the positions of the statements whose values a statement takes."""
    return () if isinstance(statement, (Load, Literal, Position)) else statement.args


def own_vars(statement: Statement) -> frozenset[Var]:
    """Returns the variables in a statement's own index and guard."""
    found = statement.index.vars if isinstance(statement, Load | Position) else frozenset()
    if isinstance(statement, Load | Select | Lookup):
        found |= statement.guard.vars
    return found


def direct_inputs(body: Sequence[Statement]) -> list[tuple[int, ...]]:
    """Returns, for each statement, the positions of its arguments and of the lookups whose variables it uses."""
    lookups = {statement.var: at for at, statement in enumerate(body) if isinstance(statement, Lookup)}
    if not lookups:
        return [arguments(statement) for statement in body]
    inputs = []
    for statement in body:
        defining = sorted(lookups[var] for var in own_vars(statement) if var in lookups)
        inputs.append((*arguments(statement), *defining))
    return inputs


def vars_used(body: Sequence[Statement]) -> list[frozenset[Var]]:
    """Returns, for each statement, the variables that it uses, directly or through its inputs."""
    found: list[frozenset[Var]] = []
    for statement, needed in zip(body, direct_inputs(body), strict=True):
        found.append(own_vars(statement).union(*(found[at] for at in needed)))
    return found


def reachable(body: Sequence[Statement], roots: Iterable[int], stop: Iterable[int] = ()) -> list[int]:
    """Returns the positions of the roots and of all that they need, in order.

    It does not follow the inputs of those in `stop`.
    """
    live, needs, ends = set(roots), direct_inputs(body), set(stop)
    for at in reversed(range(len(body))):
        if at in live and at not in ends:
            live.update(needs[at])
    return sorted(live)


def map_indices(statement: Statement, index: Callable[[Expr], Expr], guard: Callable[[Guard], Guard]) -> Statement:
    """Returns the statement with one function applied to its index, and another to its guard."""
    match statement:
        case Load():
            return Load(statement.buffer, index(statement.index), guard(statement.guard), statement.reader)
        case Position():
            return Position(index(statement.index))
        case Select() | Lookup():
            return dataclasses.replace(statement, guard=guard(statement.guard))
    return statement


class Body:
    """Builds a body, and gives equal statements the same position (local value numbering)."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._positions: dict[object, int] = {}

    def add(self, statement: Statement) -> int:
        """Returns the position of the statement, after appending it if it is new."""
        # 0.0 and -0.0 are equal as numbers, but not as text.
        key = repr(statement) if isinstance(statement, Literal) else statement
        position = self._positions.setdefault(key, len(self.statements))
        if position == len(self.statements):
            self.statements.append(statement)
        return position

    def load(self, buffer: Buffer, index: Expr, guard: Guard = ALWAYS, reader: str = "") -> int:
        """Adds a load, with its index simplified by its guard. A load that never happens becomes a zero."""
        if guard == NEVER:
            return self.add(Literal(buffer.type.dtype.convert(0), buffer.type.dtype))
        return self.add(Load(buffer, guard.refine(index), guard, reader))

    def copy(
        self, source: Sequence[Statement], roots: Sequence[int], replaced: Mapping[int, int] | None = None
    ) -> list[int]:
        """Adds the roots of another body, with the statements that they need, and returns the roots' new positions.

        `replaced` maps positions in the source to statements of this body that take their place. A `Select` whose guard
        always or never holds is replaced by the argument that it takes.
        """
        moved = dict(replaced or {})  # from positions in the source to positions here
        needs, live = direct_inputs(source), set(roots)
        for at in reversed(range(len(source))):
            if at in live and at not in moved:
                arm = _constant_arm(source[at])
                live.update(needs[at] if arm is None else [arm])
        for at in sorted(live - moved.keys()):
            statement = source[at]
            if (arm := _constant_arm(statement)) is not None:
                moved[at] = moved[arm]
            elif isinstance(statement, Load):
                moved[at] = self.load(statement.buffer, statement.index, statement.guard, statement.reader)
            else:
                moved[at] = self.add(renumber_args(statement, moved))
        return [moved[root] for root in roots]


def renumber_args(statement: Statement, moved: Mapping[int, int]) -> Statement:
    """Returns the statement with the positions of its arguments mapped through `moved`."""
    if isinstance(statement, (Load, Literal, Position)):
        return statement
    args = tuple(moved[arg] for arg in statement.args)
    return statement if args == statement.args else dataclasses.replace(statement, args=args)  # type: ignore[arg-type]


def _constant_arm(statement: Statement) -> int | None:
    """Returns the argument that a `Select` always takes, or None if it is no such statement."""
    if isinstance(statement, Select) and statement.guard in (ALWAYS, NEVER):
        inside, outside = statement.args
        return inside if statement.guard == ALWAYS else outside
    return None
