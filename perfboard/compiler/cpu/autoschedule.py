"""Chooses a CPU schedule for a nest, from rules that depend on the target alone."""

import math

from perfboard.compiler.index.expr import Var
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.nest import Load, LoopKind, Nest
from perfboard.compiler.kernel.vector import analyse

REGISTERS_PER_VALUE = 4  # narrow types get a full register, unless that makes the wide ones spill
MAX_TILE_ROWS = 16
MAX_TILE_COST = 1024  # a tile's rows are unrolled, so a large body gets fewer
MAX_INTERLEAVE = 4

BLOCK_RUN_BYTES = 1024  # reads this long keep the prefetcher busy
BLOCK_STEPS = 16
BLOCK_ABOVE_BYTES = 16 << 10  # less than this stays in the first-level cache anyway

WORK_PER_THREAD = 1 << 16  # in units of Nest.cost; about what waking a thread takes
MIN_TASKS, MAX_TASKS, TASKS_PER_THREAD = 32, 1024, 8


def autoschedule(nest: Nest, vector_bytes: int) -> tuple[Nest, list[tuple[str, str]]]:
    """The scheduled nest, and each choice with its reason."""
    notes: list[tuple[str, str]] = []
    if nest.loops:
        threads = useful_threads(nest)
        nest = _block(_vectorize(nest, vector_bytes, notes), notes)
        if threads > 1:
            nest = _parallelize(nest, min(MAX_TASKS, max(MIN_TASKS, TASKS_PER_THREAD * threads)))
            notes.append((f"{task_count(nest)} parallel tasks", f"there is work for up to {threads} threads"))
        else:
            notes.append(("one thread", "a second would cost more than it saves"))
    return nest, notes


def useful_threads(nest: Nest) -> int:
    return max(1, min(MAX_TASKS, nest.points * nest.cost // WORK_PER_THREAD))


def task_count(nest: Nest) -> int:
    return math.prod(loop.var.extent for loop in nest.loops if loop.kind is LoopKind.PARALLEL)


def _ceil_power_of_two(number: int) -> int:
    return 1 << (number - 1).bit_length()


def _vectorize(nest: Nest, vector_bytes: int, notes: list[tuple[str, str]]) -> Nest:
    accesses = analyse(nest, vector_bytes)
    narrowest = min(access.buffer.type.dtype.size for access in accesses if access.axis)
    widest = max(statement.dtype.computed.size for statement in nest.body)
    width = min(vector_bytes // narrowest, REGISTERS_PER_VALUE * vector_bytes // widest)

    along, across, rows = nest.vars[-1], None, 1
    transposed = [access for access in accesses if access.axis not in (None, along) and not access.is_store]
    if _is_short(nest, narrowest, width):
        along, across, rows = nest.vars[-2], along, along.extent
        notes.append((f"lanes along {along}, interleaved on storing", f"{across} has only {rows} elements"))
    elif transposed:
        across = transposed[0].axis
        assert across is not None
        affordable = _ceil_power_of_two(max(2, MAX_TILE_COST // nest.cost // 2))
        rows = min(width, _ceil_power_of_two(min(along.extent, across.extent)), MAX_TILE_ROWS, affordable)
        notes.append(
            (f"{rows} rows transposed in registers", f"{transposed[0].buffer.name} is adjacent along {across}")
        )

    width = min(width, _ceil_power_of_two(along.extent))
    nest, _, lanes = schedule.split(nest, along, width)
    nest = schedule.mark(schedule.move(nest, lanes, None), lanes, LoopKind.VECTOR)
    if across is not None:
        nest, _, row = schedule.split(nest, across, rows)
        nest = schedule.mark(schedule.move(nest, row, lanes), row, LoopKind.UNROLLED)
    tail = f"the last {along.extent % width} are masked" if along.extent % width else "no tail"
    notes.append((f"{width} lanes", f"{along} has {along.extent} elements; {tail}"))
    return nest


def _is_short(nest: Nest, itemsize: int, width: int) -> bool:
    """Whether the innermost loop fills so little of a register that the next one should have the lanes."""
    if len(nest.loops) < 2:
        return False
    outer, inner = nest.vars[-2:]
    dense = all((store.index.stride(outer), store.index.stride(inner)) == (inner.extent, 1) for store in nest.stores)
    return (
        dense and inner.extent <= min(MAX_INTERLEAVE, width) and inner.extent * itemsize < 16 and outer.extent >= width
    )


def _block(nest: Nest, notes: list[tuple[str, str]]) -> Nest:
    """Tiles two loops when a load would take a few bytes from many distant places before it came back for more."""
    for load in sorted(nest.loads, key=lambda load: -load.buffer.type.numel):
        if found := _jump(nest, load):
            continuing, jumping, run = found
            nest, _, ahead = schedule.split(nest, continuing, min(continuing.extent, -(-BLOCK_RUN_BYTES // run)))
            nest, _, steps = schedule.split(nest, jumping, min(jumping.extent, BLOCK_STEPS))
            notes.append(
                (
                    f"cache blocks of {ahead.extent} x {steps.extent}",
                    f"{load.buffer.name} is read {run} bytes at a time",
                )
            )
            return schedule.move(nest, ahead, steps)
    return nest


def _jump(nest: Nest, load: Load) -> tuple[Var, Var, int] | None:
    """The loop that continues the load's run of adjacent bytes, the inner one that jumps away, and the run's length."""
    size = load.dtype.size
    strides = {loop.var: abs(load.index.usual_stride(loop.var)) * size for loop in nest.loops if loop.var.extent > 1}
    run, jumping, inside = size, None, size
    for loop in reversed(nest.loops):
        stride = strides.get(loop.var, 0)
        if 0 < stride <= run and jumping is not None:
            return (loop.var, jumping, run) if inside > BLOCK_ABOVE_BYTES and run < BLOCK_RUN_BYTES else None
        if 0 < stride <= run:
            run = max(run, stride * loop.var.extent)
        elif stride and jumping is None and loop.kind is LoopKind.SERIAL:
            jumping = loop.var
        inside *= loop.var.extent if stride else 1
    return None


def _parallelize(nest: Nest, tasks: int) -> Nest:
    """Makes about `tasks` tasks of the outer loops. Each thread takes a run of them."""
    for var in [loop.var for loop in nest.loops if loop.kind is LoopKind.SERIAL]:
        wanted = -(-tasks // task_count(nest))
        if wanted == 1:
            break
        if var.extent >= 4 * wanted:
            # A chunk that divides the loop spares the code for a last, shorter one.
            even = (var.extent // count for count in range(wanted, 4 * wanted) if var.extent % count == 0)
            nest, var, _ = schedule.split(nest, var, next(even, var.extent // wanted))
        nest = schedule.mark(nest, var, LoopKind.PARALLEL)
    return nest
