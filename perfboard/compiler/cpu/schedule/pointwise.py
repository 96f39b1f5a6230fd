"""Chooses the CPU schedule of a loop nest without reductions.

One loop is vectorized, and its iterations become the lanes of a vector. If a load has to be transposed or a store
interleaved, a second loop is unrolled into rows, which together with the lanes make a tile. If a load jumps between
distant addresses, two outer loops are also blocked for the cache.
"""

from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.sizes import ceil_div, known_divisor, next_power_of_two, static, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Load
from perfboard.compiler.kernel.nest import LoopKind, Nest
from perfboard.compiler.kernel.vector_analysis import lane_axes
from perfboard.results.programs.decisions import Choice, DecisionKind

Notes = list[Choice]  # the scheduling choices so far; they become `Decision`s once the buffers are named

REGISTERS_PER_VALUE = 4  # the narrowest type fills a register, unless the widest would then take more than this many
CONFLICT_STRIDE_BYTES = 2048  # addresses that are a multiple of this apart compete for one or two cache sets
# Pairs of a limit on `Nest.cost` and the most registers for one value up to that limit. A costlier nest gets one: more
# would spill, and it has enough independent instructions to overlap anyway.
REGISTERS_BY_COST = (40, 4), (200, 2)
MAX_TILE_ROWS = 16
MAX_TILE_COST = 1024  # a tile's rows are unrolled, so a large body gets fewer
MAX_INTERLEAVE = 4  # the longest innermost loop that is interleaved on storing

BLOCK_RUN_BYTES = 4096  # reads this long keep the prefetcher busy
BLOCK_STEPS = 8  # one cache block reads from this many distant addresses
BLOCK_ABOVE_BYTES = 16 << 10  # less than this stays in the first-level cache anyway


def schedule_pointwise(nest: Nest, vector_bytes: int, notes: Notes) -> Nest:
    """Returns the nest vectorized for registers of `vector_bytes`, and blocked for the cache if a load needs that.

    Each choice that it makes is appended to `notes`.
    """
    return _cache_block(_vectorize(nest, vector_bytes, notes), notes) if nest.loops else nest


def vectorize_loop(nest: Nest, along: Var, width: int, notes: Notes) -> tuple[Nest, Var, Var]:
    """Splits a vector loop off `along` and puts it innermost.

    Returns the nest, the loop over the vectors, and the vector loop.
    """
    nest, outer, lanes = schedule.split(nest, along, width)
    rest = along.extent % width
    tail = "no tail" if not rest else f"the last {rest} are masked" if isinstance(rest, int) else "a tail is masked"
    notes.append(DecisionKind.LANES.choice(f"{along} has {along.extent} elements; {tail}", lanes=width))
    return schedule.mark(schedule.move(nest, lanes, None), lanes, LoopKind.VECTOR), outer, lanes


def has_set_conflicts(index: Expr, dtype: DType, var: Var) -> bool:
    """Tells whether the steps of a loop all fall into the same one or two sets of the first-level cache."""
    return var in index.vars and known_divisor(index.usual_stride(var)) * dtype.size % CONFLICT_STRIDE_BYTES == 0


def _vectorize(nest: Nest, vector_bytes: int, notes: Notes) -> Nest:
    """Chooses the number of lanes, and adds unrolled rows if a load must be transposed or a store interleaved."""
    loads, stores = lane_axes(nest)
    narrowest = min((buffer.type.dtype.size for buffer, axis in loads + stores if axis), default=4)
    widest = max(statement.dtype.compute_type.size for statement in nest.body)
    width = min(vector_bytes // narrowest, REGISTERS_PER_VALUE * vector_bytes // widest)

    # The lanes run `along` one loop. A tile also has `rows` unrolled steps of the loop `across`.
    along, across, rows = nest.vars[-1], None, 1
    transposed = [(buffer, axis) for buffer, axis in loads if axis is not None and axis != along]
    if _is_short(nest, narrowest, width):
        along, across, rows = nest.vars[-2], along, static(along.extent)
        notes.append(DecisionKind.INTERLEAVED_STORES.choice(f"{across} has only {rows} elements", loop=along))
    elif transposed:
        buffer, across = transposed[0]
        affordable = next_power_of_two(max(2, MAX_TILE_COST // nest.cost // 2))
        rows = min(width, *map(next_power_of_two, (along.extent, across.extent)), MAX_TILE_ROWS, affordable)
        notes.append(DecisionKind.REGISTER_TRANSPOSE.choice(f"{buffer.name} is adjacent along {across}", rows=rows))
    elif isinstance(along.extent, int):
        width = _widen(along.extent, width, widest * width // vector_bytes, nest.cost)

    nest, _, lanes = vectorize_loop(nest, along, min(width, next_power_of_two(along.extent)), notes)
    if across is not None:
        nest, tiles, row = schedule.split(nest, across, rows)
        nest = schedule.mark(schedule.move(nest, row, lanes), row, LoopKind.UNROLLED)
        sources = [load for load in nest.loads if load.index.stride(row) == 1]
        is_cached = all(store.buffer.is_scratch for store in nest.stores)
        if sources and (is_cached or any(has_set_conflicts(load.index, load.dtype, lanes) for load in sources)):
            nest = schedule.move(nest, tiles, row)  # so that each line of the source is finished at once
    return nest


def _widen(extent: int, width: int, registers: int, cost: int) -> int:
    """Returns `width`, the number of lanes, doubled as often as that pays for a loop of `extent` steps.

    At `width` lanes a value takes `registers` registers, and `cost` is `Nest.cost`. With several registers per value,
    one step covers a whole cache line, and the CPU has independent instructions to overlap.
    """
    most = next((count for limit, count in REGISTERS_BY_COST if cost <= limit), 1)
    while registers < most and (extent % (2 * width) == 0 or extent >= 8 * width):
        width, registers = 2 * width, 2 * registers
    return width


def _is_short(nest: Nest, itemsize: int, width: int) -> bool:
    """Tells whether the innermost loop fills so little of a register that the loop around it should be vectorized."""
    if len(nest.loops) < 2:
        return False
    outer, inner = nest.vars[-2:]
    dense = all((store.index.stride(outer), store.index.stride(inner)) == (inner.extent, 1) for store in nest.stores)
    return (
        dense
        and inner.extent <= min(MAX_INTERLEAVE, width)
        and inner.extent * itemsize < 16
        and typical_value(outer.extent) >= width
    )


def _cache_block(nest: Nest, notes: Notes) -> Nest:
    """Tiles two loops if a load would take a few bytes from many distant places before it came back for more."""
    for load in sorted(nest.loads, key=lambda load: -typical_value(load.buffer.type.numel)):
        if found := _find_jump(nest, load):
            continuing, jumping, run = found
            runs = min(typical_value(continuing.extent), ceil_div(BLOCK_RUN_BYTES, run))
            nest, _, ahead = schedule.split(nest, continuing, runs)
            nest, _, steps = schedule.split(nest, jumping, min(typical_value(jumping.extent), BLOCK_STEPS))
            reason = f"{load.buffer.name} is read {run} bytes at a time"
            notes.append(DecisionKind.CACHE_BLOCKS.choice(reason, rows=ahead.extent, columns=steps.extent))
            return schedule.move(nest, ahead, steps)
    return nest


def _find_jump(nest: Nest, load: Load) -> tuple[Var, Var, int] | None:
    """Finds a load's run of adjacent bytes that an inner loop leaves and an outer loop continues.

    Returns the continuing loop, the jumping loop and the run's bytes, or None if blocking would not pay.
    """
    size = load.dtype.size
    strides = {
        loop.var: typical_value(abs(load.index.usual_stride(loop.var))) * size
        for loop in nest.loops
        if loop.var.extent != 1
    }
    run = inside = size  # the bytes of the adjacent run so far, and of all that the loops so far read
    jumping = None
    for loop in reversed(nest.loops):
        stride = strides.get(loop.var, 0)
        if 0 < stride <= run and jumping is not None and loop.kind is LoopKind.SERIAL:
            return (loop.var, jumping, run) if inside > BLOCK_ABOVE_BYTES and run < BLOCK_RUN_BYTES else None
        if 0 < stride <= run:
            run = max(run, stride * typical_value(loop.var.extent))
        elif stride and jumping is None and loop.kind is LoopKind.SERIAL:
            jumping = loop.var
        inside *= typical_value(loop.var.extent) if stride else 1
    return None
