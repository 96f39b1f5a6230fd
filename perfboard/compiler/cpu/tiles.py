"""Writes the body of a nest for one tile: every statement becomes a vector for each of the tile's rows."""

from perfboard.compiler.cpu import functions
from perfboard.compiler.cpu.memory import Memory, each
from perfboard.compiler.cpu.values import I32, I64, Vec, held_type
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import Guard
from perfboard.compiler.index.sizes import static
from perfboard.compiler.kernel.body import (
    Apply,
    Convert,
    Literal,
    Load,
    Lookup,
    Operand,
    Position,
    Reduction,
    Select,
    Storage,
    dependencies,
)
from perfboard.compiler.kernel.nest import LoopKind, Nest


def write_tile(nest: Nest, memory: Memory, hot: bool) -> None:
    kinds = {loop.kind: loop.var for loop in nest.loops}
    row, lane = kinds.get(LoopKind.UNROLLED, Var("row", 1)), kinds.get(LoopKind.VECTOR, Var("lane", 1))
    builder, indices = memory.builder, memory.indices
    lookups = [statement.var for statement in nest.body if isinstance(statement, Lookup)]

    def guard_of(load: Load) -> Guard:
        is_inside = load.buffer.storage is Storage.TILE and load.index.hi < load.buffer.type.numel
        return load.guard if is_inside else nest.domain & load.guard

    tiles = {
        load: memory.load_tile(load.buffer, load.index, guard_of(load), row, lane)
        for load in nest.loads
        if (load.index.vars | load.guard.vars).isdisjoint(lookups)
    }
    used, done = dependencies(nest.body), dict[int, Vec]()
    rows: list[list[Vec]] = []
    for number, at in enumerate(each(row)):
        own = {var: Var(f"{var}_{number}", var.extent) for var in lookups}
        at |= {var: Expr.of(renamed) for var, renamed in own.items()}
        values: list[Vec] = []
        for position, given in enumerate(nest.body):
            if position in done:
                values.append(done[position])
                continue
            match given:
                case Load() if given in tiles:
                    value = functions.from_memory(tiles[given][number], given.dtype)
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
                case Reduction(function, args):
                    value = functions.across_lanes(function, values[args[0]])
                case Lookup(var, (arg,), guard):
                    value = _checked(
                        given, values[arg], indices.mask((nest.domain & guard).substitute(at), lane), memory
                    )
                    indices.bind(own[var], value, is_uniform=lane not in used[arg])
            values.append(value)
            if (
                row not in used[position]
                and not lookups
                and not isinstance(given, Load)
                and row not in nest.domain.vars
            ):
                done[position] = value
        rows.append(values)
    for store in nest.stores:
        stored = [functions.to_memory(values[store.value], store.buffer.type.dtype) for values in rows]
        memory.store_tile(store.buffer, store.index, nest.domain, row, lane, stored)


def _checked(lookup: Lookup, index: Vec, wanted: Vec, memory: Memory) -> Vec:
    builder = memory.builder
    size = Vec.splat(builder, memory.indices.size(lookup.var.extent), index.lanes)
    is_bad = Vec(builder, index.value, signed=False).compare(">=", size)
    with builder.if_then((is_bad & wanted).any(), likely=False):
        builder.store(I32(1), builder.gep(memory.pointers[lookup.status], [I64(lookup.slot)], source_etype=I32))
    return index.unless(is_bad, 0)
