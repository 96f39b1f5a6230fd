"""Writes the body of a nest for one tile: every statement becomes a vector for each of the tile's rows."""

from perfboard.compiler.cpu.emit import bf16, functions
from perfboard.compiler.cpu.emit.memory import Memory, iterations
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
    Storage,
    vars_used,
)
from perfboard.compiler.kernel.nest import LoopKind, Nest, Store


def write_tile(nest: Nest, memory: Memory, hot: bool) -> None:
    kinds = {loop.kind: loop.var for loop in nest.loops}
    row, lane = kinds.get(LoopKind.UNROLLED, Var("row", 1)), kinds.get(LoopKind.VECTOR, Var("lane", 1))
    builder, indices = memory.builder, memory.indices
    for prefetch in nest.prefetches if hot else ():
        memory.prefetch(prefetch, row, lane)
    lookups = [statement.var for statement in nest.body if isinstance(statement, Lookup)]

    def guard_of(load: Load) -> Guard:
        is_inside = load.buffer.storage is Storage.TILE and load.index.hi < load.buffer.type.numel
        return load.guard if is_inside else nest.domain & load.guard

    in_pairs = bf16.may_pair(nest, lane, memory.target.vector_bytes)
    tiles = {
        load: memory.load_tile(load.buffer, load.index, guard_of(load), row, lane)
        for load in nest.loads
        if (load.index.vars | load.guard.vars).isdisjoint(lookups)
    }
    used, done = vars_used(nest.body), dict[int, Vec]()
    rows_can_share = not lookups and row not in nest.domain.vars
    rows: list[list[Vec]] = []
    for number, at in enumerate(iterations(row)):
        own = {var: Var(f"{var}_{number}", var.extent) for var in lookups}
        at |= {var: Expr.of(renamed) for var, renamed in own.items()}
        values: list[Vec] = []
        for position, given in enumerate(nest.body):
            if position in done:
                values.append(done[position])
                continue
            match given:
                case Load() if given in tiles:
                    value = _from_memory(tiles[given][number], given.dtype, in_pairs)
                case Load(buffer, index):
                    loaded = memory.load(buffer, index.substitute(at), guard_of(given).substitute(at), lane)
                    value = functions.from_memory(loaded, given.dtype)
                case Literal(constant, dtype):
                    value = functions.as_type(Vec.full(builder, held_type(dtype), static(lane.extent), constant), dtype)
                case Position(index):
                    value = indices.vector(index.substitute(at), lane, I64)
                case Apply(function, args):
                    value = functions.apply(function, [values[arg] for arg in args], inline=hot)
                case Convert((arg,), dtype):
                    value = functions.convert(values[arg], dtype)
                case Select(guard, (inside, outside)):
                    value = values[outside].unless(indices.mask(guard.substitute(at), lane), values[inside])
                case Operand(_, (arg,)):
                    value = values[arg]
                case MultiplyAdd((left, right, total)):
                    value = functions.multiply_add(values[left], values[right], values[total])
                case Reduction(function, (arg,)):
                    value = functions.across_lanes(function, values[arg])
                case Lookup(var, (arg,), guard):
                    wanted = indices.mask((nest.domain & guard).substitute(at), lane)
                    value = _check_index(given, values[arg], wanted, memory)
                    indices.bind(own[var], value, is_uniform=lane not in used[arg])
            values.append(value)
            if rows_can_share and row not in used[position] and not isinstance(given, Load):
                done[position] = value
        rows.append(values)
    for store in nest.stores:
        stored = [_to_memory(values[store.value], store, nest, in_pairs) for values in rows]
        memory.store_tile(store.buffer, store.index, nest.domain, row, lane, stored)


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
    builder = memory.builder
    size = Vec.splat(builder, memory.indices.size(lookup.var.extent), index.lanes)
    is_bad = Vec(builder, index.value, signed=False).compare(">=", size)
    with builder.if_then((is_bad & wanted).any(), likely=False):
        builder.store(I32(1), builder.gep(memory.pointers[lookup.status], [I64(lookup.slot)], source_etype=I32))
    return index.unless(is_bad, 0)
