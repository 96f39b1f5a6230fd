"""Chooses the CPU schedule of a reduction: its lanes, its accumulators, and cascade summation for long sums."""

from perfboard.compiler.cpu.schedule.pointwise import Notes, vectorize_loop
from perfboard.compiler.graph.types import DTypeKind
from perfboard.compiler.index.sizes import next_power_of_two, previous_power_of_two, product, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.lanes import distance, main_load
from perfboard.compiler.kernel.nest import LoopKind, Nest
from perfboard.compiler.targets import CpuTarget
from perfboard.results.programs.decisions import DecisionKind

ACCUMULATORS = 4  # independent vector accumulators, which hide the latency of each addition
MAX_COST_IN_FLIGHT = 64  # limits the accumulators times `Nest.cost`, so that a costly body gets fewer
MAX_STEPS = 64  # the most additions into one floating-point accumulator, since its rounding error grows with them
LONG_RUN = 512  # `cascade_sums` gives a loop of symbolic length enough levels for at least this many steps
STRIP_BYTES, STRIP_ROWS = 4096, 8  # a column reduction walks strips this wide, so that it reads long runs
MIN_STRIPS = 8  # strips are narrowed to leave at least this many


def schedule_reduction(nest: Nest, target: CpuTarget, notes: Notes) -> Nest:
    """Schedules a nest whose innermost loop is the one chosen for the lanes. The result is still to be lowered."""
    along, load = nest.vars[-1], main_load(nest)
    widest = max(statement.dtype.compute_type.size for statement in nest.body)
    width = target.vector_bytes // widest
    registers = max(1, min(ACCUMULATORS // len(nest.reductions), MAX_COST_IN_FLIGHT // nest.cost))
    is_contiguous = load is None or distance(load.index, along) == 1
    lanes = width * previous_power_of_two(registers) if is_contiguous else width
    while lanes > width and typical_value(along.extent) < 4 * lanes and along.extent % lanes:
        lanes //= 2
    lanes = min(lanes, next_power_of_two(along.extent))

    if along in nest.reduced:  # the lanes hold parts of one result
        nest = vectorize_loop(schedule.reorder(nest, nest.reduced), along, lanes, notes)[0]
        return cascade_sums(nest, MAX_STEPS, notes)

    # The lanes hold different results, as in the sums of columns.
    reduced = nest.reduced
    nest, vectors, lane = vectorize_loop(schedule.reorder(nest, reduced), along, lanes, notes)
    others = typical_value(product(var.extent for var in nest.kept if var not in (vectors, lane)))
    strip = min(
        STRIP_BYTES // (lanes * widest),
        typical_value(vectors.extent) * others // MIN_STRIPS,
        typical_value(vectors.extent),
    )
    if strip > 1 and typical_value(reduced[-1].extent) > 8 * STRIP_ROWS:
        nest, _, inside = schedule.split(nest, vectors, strip)
        nest, _, rows = schedule.split(nest, reduced[-1], STRIP_ROWS)
        nest = schedule.reorder(nest, [inside, rows, lane])
        reason = "the elements of one result lie far apart"
        notes.append(DecisionKind.RESULT_STRIPS.choice(reason, results=strip * lanes))
    return cascade_sums(nest, MAX_STEPS, notes)


def cascade_sums(nest: Nest, most: int, notes: Notes) -> Nest:
    """Sums a long run of floating-point numbers in blocks of about `most`, and the blocks' sums in blocks again.

    This is cascade summation, whose rounding error grows with the number of levels and not with the length. With `most`
    = 64, a loop of 4096 steps becomes two of 64, of which the inner is marked to restart.
    """
    if not any(r.function == "add" and r.dtype.kind is DTypeKind.FLOAT for r in nest.reductions.values()):
        return nest
    # From the inside out: the steps that the current accumulator takes so far, and the outermost loop among them.
    steps, inner, levels = 1, None, 1
    for loop in reversed(nest.loops):
        if loop.kind is LoopKind.VECTOR or not loop.reduces:
            steps, inner = 1, None
            continue
        var = loop.var
        covered = 1  # a symbolic extent may be of any size, and gets levels until they cover a long run
        while not steps * var.extent <= 2 * most and (isinstance(var.extent, int) or covered < LONG_RUN):
            covered *= most
            if inner is None or steps * 4 <= most:
                nest, var, inner = schedule.split(nest, var, most // steps)
            nest = schedule.restart(nest, inner)
            steps, inner = 1, None
            levels += 1
        steps *= var.extent if isinstance(var.extent, int) else most
        inner = var
    if levels > 1:
        reason = "rounding errors grow with the length of a running sum"
        notes.append(DecisionKind.SUM_LEVELS.choice(reason, levels=levels))
    return nest
