"""Chooses a CPU schedule for each part of a kernel, by handing it to the rules for its kind of nest.

A part is a loop nest, or a scope of nests that share their outer loops. A task is one iteration of the parallel loops,
and each thread runs a contiguous range of tasks.

The rules depend on the target alone. In particular, the parallel loops make a fixed number of tasks, whatever the
number of cores.
"""

import dataclasses

from perfboard.compiler.cpu.schedule.cache_hints import add_prefetches, add_streaming_stores
from perfboard.compiler.cpu.schedule.contractions import schedule_contraction, tile_roles
from perfboard.compiler.cpu.schedule.operands import copies_of_scattered_operands
from perfboard.compiler.cpu.schedule.pointwise import Notes, schedule_pointwise
from perfboard.compiler.cpu.schedule.reductions import schedule_reduction
from perfboard.compiler.cpu.schedule.rows import block_rows
from perfboard.compiler.cpu.schedule.transposes import stage_transposes
from perfboard.compiler.index.sizes import Size, product, total, typical_value
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.lanes import loop_roles
from perfboard.compiler.kernel.lower import ScratchCopy, lower
from perfboard.compiler.kernel.nest import AnyPart, LoopKind, LoopScope, Nest, Part, has_user_schedule
from perfboard.compiler.kernel.verify import CompilerStage, verify
from perfboard.compiler.targets import CpuTarget
from perfboard.results.programs.decisions import DecisionKind

WORK_PER_THREAD = 1 << 16  # in units of Nest.cost; about what waking a thread takes
MIN_TASKS, MAX_TASKS, TASKS_PER_THREAD = 32, 1024, 8


def autoschedule(part: Part, target: CpuTarget) -> tuple[Part, Notes]:
    """Returns the part, scheduled and lowered, and each choice with its reason."""
    notes: Notes = []
    part = _schedule_copies(part, target) if has_user_schedule(part) else _schedule_part(part, target, notes)
    verify(part, CompilerStage.SCHEDULING, is_lowered=True)
    return part, notes


def _schedule_part(part: Part, target: CpuTarget, notes: Notes) -> Part:
    amount = work(part)
    threads = threads_for(amount) if isinstance(amount, int) else MAX_TASKS
    is_contraction = any(tile_roles(nest) for nest in part.nests)
    if isinstance(part, LoopScope):
        part = _schedule_scope(block_rows(part, notes), target, threads, notes)
    elif scope := stage_transposes(part, notes):
        part = _schedule_scope(scope, target, threads, notes)
    else:
        part = _schedule_nest(part, target, threads, notes)
    if is_contraction:  # it has prefetches of its own
        return part
    return add_prefetches(add_streaming_stores(part, target, notes), notes)


def _schedule_scope(scope: LoopScope, target: CpuTarget, threads: int, notes: Notes) -> LoopScope:
    """Makes tasks of a scope's own loops, and schedules each of its nests for one thread."""
    scope = _parallelize(scope, threads, len(scope.loops), notes)
    parts = tuple(_schedule_nest(nest, target, None, notes) for nest in scope.parts if isinstance(nest, Nest))
    return dataclasses.replace(scope, parts=parts)


def work(part: Part) -> Size:
    """Estimates a part's work, as its number of iterations times the instructions in each.

    An iteration of a matmul counts as half an instruction, since its operands are reused from registers.
    """
    return total(nest.points // 2 if loop_roles(nest) else nest.points * nest.cost for nest in part.nests)


def threads_for(amount: int) -> int:
    """Returns how many threads are worth waking for this amount of `work`."""
    return max(1, min(MAX_TASKS, amount // WORK_PER_THREAD))


def _schedule_nest(nest: Nest, target: CpuTarget, threads: int | None, notes: Notes) -> Part:
    """Schedules and lowers one nest. `threads` is None inside a scope, whose own loops are the parallel ones."""
    if found := tile_roles(nest):
        if threads == 1:
            notes.append(DecisionKind.ONE_THREAD.choice("a second would cost more than it saves"))
        is_parallel = threads is not None and threads > 1
        return _schedule_copies(schedule_contraction(nest, found, target, is_parallel, notes), target)
    copies: list[ScratchCopy] = []
    if nest.reduced:
        nest = schedule_reduction(nest, target, notes)
        copies = copies_of_scattered_operands(nest, notes)
    else:
        nest = schedule_pointwise(nest, target.vector_bytes, notes)
    if threads is not None and nest.loops:
        outside_copies = min((copy.depth for copy in copies), default=len(nest.loops))  # threads cannot share a copy
        nest = _parallelize(nest, threads, outside_copies, notes)
    return _schedule_copies(lower(nest, copies), target) if nest.reductions else nest


def _schedule_copies(part: Part, target: CpuTarget) -> Part:
    """Vectorizes the copies to and from scratch that lowering made."""
    if isinstance(part, LoopScope):
        return dataclasses.replace(part, parts=tuple(_schedule_copies(inner, target) for inner in part.parts))
    return schedule_pointwise(part, target.vector_bytes, []) if part.loops and part.loops[0].is_copy else part


def _parallelize(part: AnyPart, threads: int, depth: int, notes: Notes) -> AnyPart:
    """Marks as many of the first `depth` loops parallel as give enough tasks. Each thread takes a run of the tasks."""
    wanted = min(MAX_TASKS, max(MIN_TASKS, TASKS_PER_THREAD * threads))
    tasks: list[Size] = []  # the extent of each parallel loop
    for loop in part.loops[:depth] if threads > 1 else ():
        # A symbolic extent may turn out to be small.
        enough = typical_value(product(size if isinstance(size, int) else 2 for size in tasks)) >= wanted
        if enough or loop.reduces or loop.kind is not LoopKind.SERIAL:
            break
        part = schedule.mark(part, loop.var, LoopKind.PARALLEL)
        tasks.append(loop.var.extent)
    if product(tasks) != 1:
        limit = f"up to {threads} threads" if threads < MAX_TASKS else "many threads"
        notes.append(DecisionKind.PARALLEL_TASKS.choice(f"there is work for {limit}", tasks=product(tasks)))
    else:
        reason = "there is one task" if threads > 1 else "a second would cost more than it saves"
        notes.append(DecisionKind.ONE_THREAD.choice(reason))
    return part
