"""Writes the body of a nest for one tile: every statement becomes a vector for each of the tile's rows.

A tile is what a nest's two innermost loops cover. The vector loop gives the lanes, which are the elements of a vector,
and the unrolled loop around it gives the rows.
"""

from perfboard.compiler.cpu.emit import bf16, functions
from perfboard.compiler.cpu.emit.memory import Memory
from perfboard.compiler.cpu.emit.vectors import I16, I32, I64, Vec, held_type
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import Guard
from perfboard.compiler.index.sizes import static
from perfboard.compiler.kernel.body import (
    Apply,
    Convert,
    Literal,
    Load,
    Lookup,
    MultiplyAdd,
    Operand,
    Position,
    Reduction,
    Select,
    Statement,
    Storage,
    vars_used,
)
from perfboard.compiler.kernel.nest import LoopKind, Nest, Store


def write_tile(nest: Nest, memory: Memory, hot: bool) -> None:
    """Writes a nest that has at most an unrolled loop and a vector loop. It is `hot` if it runs often."""
    _TileWriter(nest, memory, hot).write()


class _TileWriter:
    """Writes one tile: first its prefetches and loads, then the statements of each row in turn, and last its stores."""

    def __init__(self, nest: Nest, memory: Memory, hot: bool) -> None:
        self.nest, self.memory, self.hot = nest, memory, hot
        by_kind = {loop.kind: loop.var for loop in nest.loops}
        self.row = by_kind.get(LoopKind.UNROLLED, Var("row", 1))
        self.lane = by_kind.get(LoopKind.VECTOR, Var("lane", 1))
        self.lookups = [statement.var for statement in nest.body if isinstance(statement, Lookup)]
        self.in_pairs = bf16.may_pair(nest, self.lane, memory.target.vector_bytes)
        self.used = vars_used(nest.body)
        self.loaded: dict[Load, list[Vec]] = {}  # a vector for each row
        self.shared: dict[int, Vec] = {}  # by position, the values that are the same in every row

    def write(self) -> None:
        nest, memory, row, lane = self.nest, self.memory, self.row, self.lane
        for prefetch in nest.prefetches if self.hot else ():
            memory.prefetch(prefetch, row, lane)
        # All rows are loaded together, so that they can be transposed. A gather has to wait for its index.
        for load in nest.loads:
            if (load.index.vars | load.guard.vars).isdisjoint(self.lookups):
                self.loaded[load] = memory.load_tile(load.buffer, load.index, self.guard_of(load), row, lane)
        rows = [self.write_row(number) for number in range(static(row.extent))]
        for store in nest.stores:
            stored = [_to_memory(values[store.value], store, nest, self.in_pairs) for values in rows]
            memory.store_tile(store.buffer, store.index, nest.domain, row, lane, stored)

    def guard_of(self, load: Load) -> Guard:
        """Returns where the load happens. Scratch with room for whole tiles needs no mask for the domain."""
        is_inside = load.buffer.storage is Storage.TILE and load.index.hi < load.buffer.type.numel
        return load.guard if is_inside else self.nest.domain & load.guard

    def write_row(self, number: int) -> list[Vec]:
        """Writes the body for one row, and returns the value of each statement."""
        rows_can_share = not self.lookups and self.row not in self.nest.domain.vars
        values: list[Vec] = []
        for position, statement in enumerate(self.nest.body):
            value = self.shared.get(position) or self.write_statement(statement, values, number)
            values.append(value)
            if rows_can_share and self.row not in self.used[position] and not isinstance(statement, Load):
                self.shared[position] = value
        return values

    def in_row(self, number: int) -> dict[Var, Expr]:
        """Returns the substitution that selects a row, which has its own copy of each looked-up variable."""
        return {self.row: Expr.of(number)} | {var: Expr.of(_row_copy(var, number)) for var in self.lookups}

    def write_statement(self, statement: Statement, values: list[Vec], number: int) -> Vec:
        memory, indices, lane = self.memory, self.memory.indices, self.lane
        match statement:
            case Load() if statement in self.loaded:
                return _from_memory(self.loaded[statement][number], statement.dtype, self.in_pairs)
            case Load(buffer, index):
                at = self.in_row(number)
                loaded = memory.load(buffer, index.substitute(at), self.guard_of(statement).substitute(at), lane)
                return functions.from_memory(loaded, statement.dtype)
            case Literal(constant, dtype):
                return functions.as_type(
                    Vec.full(memory.builder, held_type(dtype), static(lane.extent), constant), dtype
                )
            case Position(index):
                return indices.vector(index.substitute(self.in_row(number)), lane, I64)
            case Apply(function, args):
                return functions.apply(function, [values[arg] for arg in args], inline=self.hot)
            case Convert((arg,), dtype):
                return functions.convert(values[arg], dtype)
            case Select(guard, (inside, outside)):
                return values[outside].unless(indices.mask(guard.substitute(self.in_row(number)), lane), values[inside])
            case Operand(_, (arg,)):
                return values[arg]
            case MultiplyAdd((left, right, total)):
                return functions.multiply_add(values[left], values[right], values[total])
            case Reduction(function, (arg,)):
                return functions.across_lanes(function, values[arg])
            case Lookup(var, (arg,), guard):
                wanted = indices.mask((self.nest.domain & guard).substitute(self.in_row(number)), lane)
                value = _check_index(statement, values[arg], wanted, memory)
                indices.bind(_row_copy(var, number), value, is_uniform=lane not in self.used[arg])
                return value
        raise AssertionError(f"{statement} must be lowered first")


def _row_copy(var: Var, number: int) -> Var:
    return Var(f"{var}_{number}", var.extent)


def _from_memory(bits: Vec, dtype: DType, in_pairs: bool) -> Vec:
    return bf16.widen_pairs(bits) if in_pairs and dtype is DType.bf16 else functions.from_memory(bits, dtype)


def _to_memory(value: Vec, store: Store, nest: Nest, in_pairs: bool) -> Vec:
    if (dtype := store.buffer.type.dtype) is not DType.bf16:
        return functions.to_memory(value, dtype)
    if store.value in bf16.exact_values(nest):
        rounded = value.cast("bitcast", I32, signed=False)
    else:
        rounded = functions.round_to_bf16(value, keeps_nans=not bf16.has_short_nans(nest))
    return bf16.narrow_pairs(rounded) if in_pairs else (rounded >> 16).cast("trunc", I16)


def _check_index(lookup: Lookup, index: Vec, wanted: Vec, memory: Memory) -> Vec:
    """Writes a lookup's check, which sets its status if a `wanted` lane is out of range.

    Returns the index with 0 in such lanes.
    """
    builder = memory.builder
    size = Vec.splat(builder, memory.indices.size(lookup.var.extent), index.lanes)
    is_bad = Vec(builder, index.value, signed=False).compare(">=", size)
    with builder.if_then((is_bad & wanted).any(), likely=False):
        builder.store(I32(1), builder.gep(memory.pointers[lookup.status], [I64(lookup.slot)], source_etype=I32))
    return index.unless(is_bad, 0)
