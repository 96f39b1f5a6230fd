"""Applies the steps of a user's `Schedule` to the nest of one op, and lowers it.

Fusion calls this for each op that has a schedule. A step applies in full, or raises `ScheduleError` with the cause.
Users refer to an op's loops by number: first the dimensions of its result, then the reduced ones.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from perfboard.compiler.errors import ScheduleError
from perfboard.compiler.graph import steps
from perfboard.compiler.graph.graph import Node
from perfboard.compiler.graph.printer import step_text
from perfboard.compiler.graph.reduce_ops import ReducingOp
from perfboard.compiler.graph.types import Dims
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import next_power_of_two, product, static
from perfboard.compiler.kernel import schedule
from perfboard.compiler.kernel.body import Operand
from perfboard.compiler.kernel.lower import ScratchCopy, lower
from perfboard.compiler.kernel.nest import Loop, LoopKind, LoopScope, Nest
from perfboard.compiler.kernel.printer import nest_text
from perfboard.results.programs.decisions import Decision, DecisionKind

MAX_LANES = 64  # elements of one vector; `vectorize` splits a longer loop
MAX_ROWS = 16  # `vectorize` also unrolls a second loop if it is at most this long
MAX_UNROLLED = 64  # copies of the body that unrolling may make
MAX_PEELED = 6  # loops whose partial tiles get code of their own; each doubles the code


def apply_user_schedule(nest: Nest, node: Node, kept: Sequence[Var], decisions: list[Decision]) -> LoopScope:
    """Returns the node's nest, scheduled and lowered. `kept` has the nest's loop for each dimension of the result.

    The nest is lowered after every step, so that an error names the step at fault and the listing shows each step's
    effect.
    """
    state, history = _Scheduler(nest, node, kept), []
    for step in node.schedule:
        try:
            outcome = getattr(state, step.name)(step)
            lowered = state.lower()
        except ScheduleError as error:
            raise ScheduleError(f"{step_text(step)} on {node.result.name}: {error.cause}", node.where) from None
        history.append((step_text(step), nest_text(lowered)))
        fields = {"op": node.op.label, "value": node.result.name, "step": step_text(step)}
        decisions.append(DecisionKind.USER_STEP.decision(outcome, **fields))
    return dataclasses.replace(lowered, steps=tuple(history))


def _loop_numbers(node: Node, kept: int, loops: int) -> list[list[list[int]]]:
    """Returns the numbers of the loops that index each dimension of each tensor, as `result[tensor][dimension]`.

    The tensors are the op's operands, and then its result.
    """
    op, types = node.op, [operand.type for operand in node.operands]
    index = tuple(Expr.of(Var(str(number), 2)) for number in range(loops))
    reads = op.reads(index[:kept], index[kept:], *types) if isinstance(op, ReducingOp) else None
    operands = [read.index for read in reads] if reads else [index] * len(types)

    def numbers(entry: Expr) -> list[int]:
        return sorted(int(var.name) for var in entry.vars)

    return [list(map(numbers, tensor)) for tensor in (*operands, index[:kept])]


class _Scheduler:
    """Holds a nest while a user's steps are applied to it.

    It has a method named after each step, which returns in words what it did. The op's own loops, `op_loops`, are
    always the innermost pieces of the loops that it started with: tiling shrinks them to one tile, and puts loops over
    the tiles around them.
    """

    def __init__(self, nest: Nest, node: Node, kept: Sequence[Var]) -> None:
        self.node = node
        op, types = node.op, [operand.type for operand in node.operands]
        given = [*kept, *nest.reduced]
        self.names = op.loop_names(*types) if isinstance(op, ReducingOp) else [f"d{k}" for k in range(len(kept))]
        if len(given) != len(self.names) or (nest.reduced and not nest.reductions):
            raise ScheduleError(f"{node.result.name} has a schedule, but it reduces no element", node.where)
        self.op_loops = [Var(name, var.extent) for name, var in zip(self.names, given, strict=True)]
        loops = [Loop(var, reduces=number >= len(kept)) for number, var in enumerate(self.op_loops)]
        self.nest = nest.substitute({old: Expr.of(new) for old, new in zip(given, self.op_loops, strict=True)}, loops)
        # For each of the op's loops, the loops that it was split into, outermost first.
        self.pieces = [[var] for var in self.op_loops]
        self.newest: dict[int, Var] = {}  # the loops over tiles that the last `tile` made, by loop number
        self.depth = 0  # how many loops over tiles lie around the op
        self.copies: list[ScratchCopy] = []
        self.is_vectorized = False
        self.dims = _loop_numbers(node, len(kept), len(given))

    def lower(self) -> LoopScope:
        copies = [dataclasses.replace(copy, order=self.scratch_order(copy)) for copy in self.copies]
        return lower(self.nest, copies, f"{self.node.result.name}_")

    def scratch_order(self, copy: ScratchCopy) -> tuple[Var, ...]:
        """Returns the loops that index a copy's scratch buffer, outermost first.

        First come the loops that the copy was hoisted out of. The tile's loops follow, in the order of the operand's
        dimensions, or in the order that the user's `transpose` gives.
        """
        dims = self.dims[-1 if copy.operand is None else copy.operand]
        numbers = [number for dim in copy.transposition or range(len(dims)) for number in dims[dim]]
        tile = self.nest.vars[copy.tile_depth :]
        ordered = [var for number in dict.fromkeys(numbers) for var in self.pieces[number] if var in tile]
        return (*self.nest.vars[copy.depth : copy.tile_depth], *(v for v in tile if v not in ordered), *ordered)

    def check_loop_numbers(self, numbers: Sequence[int]) -> Sequence[int]:
        if len(set(numbers)) != len(numbers) or not all(0 <= number < len(self.op_loops) for number in numbers):
            raise ScheduleError(f"{list(numbers)} must be different loops among {self.legend}")
        return numbers

    @property
    def legend(self) -> str:
        """Returns the loops' numbers and names, for an error message."""
        return ", ".join(f"{number} ({name})" for number, name in enumerate(self.names)) or "none"

    @property
    def unrolled_copies(self) -> int:
        """Returns the number of times that unrolling writes the body out."""
        return static(product(loop.var.extent for loop in self.nest.loops if loop.kind is LoopKind.UNROLLED))

    def loop(self, var: Var) -> Loop:
        return self.nest.loops[self.nest.vars.index(var)]

    def split_loop(self, number: int, size: int) -> Var:
        """Splits one of the op's loops into tiles of `size`, and returns the new loop over the tiles."""
        var, name = self.op_loops[number], self.names[number]
        nest, outer, inner = schedule.split(self.nest, var, var.extent if size > var.extent else size)
        names = {outer: Var(f"{name}{len(self.pieces[number])}", outer.extent), inner: Var(name, inner.extent)}
        values = {old: Expr.of(new) for old, new in names.items()}
        self.nest = nest.substitute(values, [loop.over(names.get(loop.var, loop.var)) for loop in nest.loops])
        self.op_loops[number] = names[inner]
        self.pieces[number][-1:] = [names[outer], names[inner]]
        return names[outer]

    def check_not_vectorized(self) -> None:
        if self.is_vectorized:
            raise ScheduleError("the op is vectorized already, and has no loops of its own left")

    def tile(self, step: steps.Tile) -> str:
        self.check_not_vectorized()
        if len(step.sizes) != len(self.op_loops) or min(step.sizes, default=0) < 0 or not any(step.sizes):
            raise ScheduleError(f"give a size, or 0 for no tiling, for each of the loops {self.legend}; not all 0")
        order = sorted(range(len(self.op_loops)), key=lambda number: self.nest.vars.index(self.op_loops[number]))
        self.newest = {number: self.split_loop(number, step.sizes[number]) for number in order if step.sizes[number]}
        inner = [var for var in self.nest.vars[self.depth :] if var not in self.newest.values()]
        self.nest = schedule.reorder(self.nest, inner)
        self.depth += len(self.newest)
        made = ", ".join(f"{var} < {var.extent}" for var in self.newest.values())
        return f"loops {made}" + (f"; {self.peel(steps.Peel(step.peel))}" if step.peel else "")

    def interchange(self, step: steps.Interchange) -> str:
        self.check_not_vectorized()
        if len(self.check_loop_numbers(step.order)) != len(self.op_loops):
            raise ScheduleError(f"the order must name all of the loops {self.legend}")
        inner = self.nest.vars[self.depth :]
        self.nest = schedule.reorder(self.nest, [v for n in step.order for v in self.pieces[n] if v in inner])
        return f"the order is {', '.join(self.names[number] for number in step.order)}"

    def peel(self, step: steps.Peel) -> str:
        if not step.loops:
            raise ScheduleError("name at least one loop")
        for number in self.check_loop_numbers(step.loops):
            if number not in self.newest:
                raise ScheduleError(f"the last tile step did not tile loop {number} ({self.names[number]})")
        loops = [self.newest[number] for number in step.loops]
        self.nest = self.nest.with_loops(
            [dataclasses.replace(loop, peeled=loop.peeled or loop.var in loops) for loop in self.nest.loops]
        )
        partial = [n for n in step.loops if self.nest.domain.touching(self.pieces[n][-1:]) != ALWAYS]
        cut = [loop for loop in self.nest.loops if loop.peeled and self.nest.domain.touching([loop.var]) != ALWAYS]
        if len(cut) > MAX_PEELED:
            raise ScheduleError(f"at most {MAX_PEELED} loops with partial tiles can be peeled")
        groups = ("peeled", partial), ("only whole tiles in", [n for n in step.loops if n not in partial])
        return "; ".join(f"{text} {', '.join(str(self.newest[n]) for n in found)}" for text, found in groups if found)

    def pad(self, step: steps.PadOperands) -> str:
        self.check_not_vectorized()
        count = len(self.dims)
        if not self.depth:
            raise ScheduleError("there is no tile to pad; tile first")
        if self.copies:
            raise ScheduleError("the op is padded already")
        for name in "operands", "copy", "hoist", "transpose":
            if len(getattr(step, name)) not in (0, count):
                raise ScheduleError(f"{name} needs {count} entries: one for each operand, and one for the result")
        if not {*step.operands, *step.copy} <= {0, 1} or not any(step.operands or (1,)):
            raise ScheduleError("operands and copy take 0 or 1 for each entry, and some operand must be padded")
        if unsure := [var for var in self.op_loops if not isinstance(var.extent, int)]:
            raise ScheduleError(f"loop {unsure[0]} has no fixed size to pad to; tile it first")
        chosen = step.operands or (1,) * count
        forced = step.copy or (0,) * count
        hoists = step.hoist or (0,) * count
        transpositions = step.transpose or ((),) * count
        return "; ".join(map(self.pad_operand, range(count), chosen, forced, hoists, transpositions))

    def pad_operand(self, number: int, is_chosen: int, is_forced: int, hoist: int, transposition: Dims) -> str:
        """Applies the entries of a `pad` step for one operand, or for the result if `number` is the last."""
        is_result = number == len(self.dims) - 1
        name, dims = "the result" if is_result else f"operand {number}", self.dims[number]
        if not is_chosen:
            if is_forced or hoist or transposition:
                raise ScheduleError(f"{name} is not padded, so it cannot be copied, hoisted or transposed")
            return f"{name} left alone"
        if not 0 <= hoist <= self.depth:
            raise ScheduleError(f"{name} cannot be hoisted out of {hoist} loops: {self.depth} lie around it")
        if transposition and sorted(transposition) != list(range(len(dims))):
            raise ScheduleError(f"{list(transposition)} must name each of the {len(dims)} dimensions of {name} once")
        if not is_result and not any(isinstance(s, Operand) and s.number == number for s in self.nest.body):
            raise ScheduleError(f"no element of {name} is read")
        is_partial = self.nest.domain.touching(self.op_loops[n] for dim in dims for n in dim) != ALWAYS
        if not (is_partial or is_forced or hoist or transposition):
            return f"{name} has only whole tiles, and is used in place"
        self.copies.append(
            ScratchCopy(None if is_result else number, self.depth - hoist, self.depth, transposition=transposition)
        )
        self.check_copies_are_private()
        outcome = f"{name} {'padded' if is_partial else 'copied'}"
        return f"{outcome} {hoist} loops further out" if hoist else outcome

    def check_copies_are_private(self) -> None:
        """Refuses a copy that several threads would share, since each thread has only scratch of its own."""
        for copy in self.copies:
            if shared := [loop.var for loop in self.nest.loops[copy.depth :] if loop.kind is LoopKind.PARALLEL]:
                raise ScheduleError(f"a padded copy cannot lie outside parallel loop {shared[0]}")

    def vectorize(self, step: steps.Vectorize) -> str:
        """Vectorizes one loop. Of the other loops that are not reduced, it unrolls the last if that is short."""
        self.check_not_vectorized()
        free = [n for n, var in enumerate(self.op_loops) if self.loop(var).kind is LoopKind.SERIAL]
        if step.loop is not None:
            (number,) = self.check_loop_numbers([step.loop])
        elif free:  # the last loop that runs more than once, and one that is not reduced if there is any
            number = max(free, key=lambda n: (self.op_loops[n].extent != 1, not self.loop(self.op_loops[n]).reduces, n))
        else:
            raise ScheduleError("the op has no loop left to put lanes along")
        if number not in free:
            raise ScheduleError(
                f"loop {self.op_loops[number]} is already {self.loop(self.op_loops[number]).kind.name.lower()}"
            )
        lanes = self.resize_loop(number, min(MAX_LANES, next_power_of_two(self.op_loops[number].extent)))
        self.nest = schedule.mark(schedule.move(self.nest, lanes, None), lanes, LoopKind.VECTOR)
        outcome = f"{lanes.extent} lanes along {self.names[number]}"

        others = [self.op_loops[n] for n in free if n != number]
        row_loops = [var for var in others if var.extent != 1 and not self.loop(var).reduces]
        if row_loops and row_loops[-1].extent <= min(MAX_ROWS, MAX_UNROLLED // self.unrolled_copies):
            rows = row_loops[-1]
            self.nest = schedule.mark(schedule.move(self.nest, rows, lanes), rows, LoopKind.UNROLLED)
            outcome += f", {rows.extent} rows along {rows}"
        self.is_vectorized = True
        return outcome

    def resize_loop(self, number: int, size: int) -> Var:
        """Gives one of the op's loops exactly this extent, and returns it.

        A longer loop is split, and a shorter one is extended and masked.
        """
        var = self.op_loops[number]
        if not size > var.extent:
            if size != var.extent:
                self.split_loop(number, size)
            return self.op_loops[number]
        nest, outer, inner = schedule.split(self.nest, var, size)
        wide = self.op_loops[number] = self.pieces[number][-1] = Var(var.name, size)
        loops = [loop.over(wide) if loop.var == inner else loop for loop in nest.loops if loop.var != outer]
        self.nest = nest.substitute({inner: Expr.of(wide)}, loops)
        return wide

    def unroll(self, step: steps.Unroll) -> str:
        (number,) = self.check_loop_numbers([step.loop])
        if step.factor is not None and step.factor < 1:
            raise ScheduleError(f"the factor must be positive, not {step.factor}")
        if step.factor is not None and not step.factor >= self.op_loops[number].extent:
            self.split_loop(number, step.factor)
        self.nest = schedule.mark(self.nest, self.op_loops[number], LoopKind.UNROLLED)
        if self.unrolled_copies > MAX_UNROLLED:
            raise ScheduleError(
                f"it would write the body out {self.unrolled_copies} times, and the limit is {MAX_UNROLLED}"
            )
        return f"{self.op_loops[number].extent} iterations of {self.names[number]} written out"

    def parallel(self, step: steps.Parallel) -> str:
        if not step.loops:
            raise ScheduleError("name at least one loop")
        loops = sorted(
            (self.pieces[number][0] for number in self.check_loop_numbers(step.loops)), key=self.nest.vars.index
        )
        for var in loops:
            # Parallel loops must be outermost, so an outer loop that runs once is made parallel too.
            for outer in self.nest.loops[: self.nest.vars.index(var)]:
                if outer.var.extent == 1 and outer.kind is LoopKind.SERIAL:
                    once = dataclasses.replace(outer, kind=LoopKind.PARALLEL, reduces=False)
                    self.nest = self.nest.with_loops([once if loop == outer else loop for loop in self.nest.loops])
            self.nest = schedule.mark(self.nest, var, LoopKind.PARALLEL)
        self.check_copies_are_private()
        return f"{product(var.extent for var in loops)} tasks along {', '.join(map(str, loops))}"
