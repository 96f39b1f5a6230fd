"""Verifies the loop-nest IR, so that a broken nest is found at the stage that made it.

Like the verifiers of MLIR and xDSL, it has a few rules for each kind of statement, and then rules for loops, scopes and
the whole plan. It runs in every compilation: after fusion, before and after lowering, and after the CPU's automatic
schedule. A failure is always a fault in the compiler, so a rule rejects only what is certainly wrong.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NoReturn

from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.reduce_ops import COMBINERS
from perfboard.compiler.graph.types import DType
from perfboard.compiler.index.expr import Div, Expr, Var
from perfboard.compiler.index.guard import solution_range
from perfboard.compiler.index.sizes import Size, static
from perfboard.compiler.kernel.body import (
    Apply,
    Buffer,
    Contract,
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
    arguments,
    own_vars,
)
from perfboard.compiler.kernel.nest import (
    Kernel,
    Loop,
    LoopKind,
    LoopScope,
    Nest,
    Part,
    Prefetch,
    Store,
    has_user_schedule,
)
from perfboard.compiler.kernel.plan import Plan
from perfboard.compiler.kernel.printer import effect_text, loop_text, nest_text, statement_text

_COMBINING_FUNCTIONS = {function for pair in COMBINERS.values() for function in pair}


class CompilerStage(enum.Enum):
    """Names the stage of the compiler whose output is verified."""

    FUSION = "fusion"
    SCHEDULING = "scheduling"
    LOWERING = "lowering"


class InvalidNestError(RuntimeError):
    """Reports that a stage of the compiler made a broken nest. It is no `CompileError`, since no user is to blame."""

    def __init__(self, stage: CompilerStage, subject: str, problem: str, listing: str) -> None:
        super().__init__(stage, subject, problem, listing)
        self.stage, self.subject, self.problem, self.listing = stage, subject, problem, listing

    def __str__(self) -> str:
        found = f"after {self.stage.value}, `{self.subject}` {self.problem}"
        return f"a fault in perfboard's compiler: {found}\n\n{self.listing}"


def verify(part: Part, stage: CompilerStage, *, is_fragment: bool = False, is_lowered: bool = False) -> None:
    """Raises `InvalidNestError` if a nest or scope breaks a rule of the IR.

    A fragment may stand inside a scope that is not given, so it may use loops and scratch that it does not declare. A
    lowered part must be ready for a back end: without contractions, peeled loops, or reductions over other loops than
    the lanes.
    """
    _Verifier(part, stage, is_fragment, is_lowered).check_part(part, (), ())


def verify_plan(plan: Plan) -> None:
    """Verifies each part that fusion made, and that kernels write no input and read only what is ready."""
    given = {*plan.inputs, *(packing.buffer for packing in plan.packing)}
    ready = set(given)
    for kernel in plan.kernels:
        for part in kernel.parts if isinstance(kernel, Kernel) else ():
            verifier = _Verifier(part, CompilerStage.FUSION, is_fragment=False, is_lowered=has_user_schedule(part))
            verifier.check_part(part, (), ())
            verifier.check_tensors(given, ready)
        ready.update(kernel.written)


@dataclass
class _Verifier:
    """Checks one part, which is a nest or a scope of nests, in the order in which it runs."""

    root: Part
    stage: CompilerStage
    is_fragment: bool
    is_lowered: bool
    # For each scratch buffer in scope, the lowest and highest index of each store to it so far.
    written: dict[Buffer, list[tuple[Size, Size]]] = field(default_factory=dict)
    # What is being checked, for the message. It is turned into text only on a failure.
    subject: tuple[int, Statement] | Store | Prefetch | Loop | str = ""

    def fail(self, problem: str) -> NoReturn:
        """Raises the error for a problem with the current subject."""
        match self.subject:
            case (position, statement):
                text = statement_text(position, statement)
            case Store() | Prefetch():
                text = effect_text(self.subject)
            case Loop():
                text = loop_text(self.subject)
            case _:
                text = str(self.subject)
        raise InvalidNestError(self.stage, text, problem, nest_text(self.root))

    def check_tensors(self, read_only: set[Buffer], ready: set[Buffer]) -> None:
        """Checks that the part loads only tensors that are `ready`, and stores none that is `read_only`."""
        for nest in self.root.nests:
            for position, statement in enumerate(nest.body):
                if isinstance(statement, Load) and not statement.buffer.is_scratch and statement.buffer not in ready:
                    self.subject = position, statement
                    self.fail("reads a tensor that no earlier dispatch has written")
            for store in nest.stores:
                if store.buffer in read_only:
                    self.subject = store
                    self.fail("writes to an input")

    def check_part(self, part: Part, outer: tuple[Loop, ...], domain: tuple[Expr, ...]) -> None:
        """Checks a nest or scope. `outer` and `domain` are the loops and the conditions of the scopes around it."""
        loops, domain = outer + part.loops, domain + part.domain.conditions
        for depth in range(len(outer), len(loops)):
            self.check_loop(loops[depth], loops[:depth], part)
        if part.domain.conditions:
            self.subject = f"if {part.domain}:"
            self.check_in_scope(part.domain.vars, {loop.var for loop in loops})
        if isinstance(part, LoopScope):
            self.check_scope(part, loops, domain)
        else:
            self.check_nest(part, loops, domain)

    def check_loop(self, loop: Loop, outer: tuple[Loop, ...], owner: Part) -> None:
        """Checks that a loop's marks suit its extent, the loops around it, and the stage."""
        self.subject, extent = loop, loop.var.extent
        if any(other.var == loop.var for other in outer):
            self.fail("repeats the variable of a loop around it")
        if outer and outer[-1].kind is LoopKind.VECTOR:
            self.fail("stands inside a vector loop")
        if isinstance(owner, LoopScope) and (loop.reduces or loop.kind is LoopKind.VECTOR):
            self.fail("belongs to a scope, but only a nest can have a vector loop or a reducing one")
        if loop.kind in (LoopKind.UNROLLED, LoopKind.VECTOR) and not isinstance(extent, int):
            self.fail("has an extent that is not known when compiling")
        if loop.kind is LoopKind.VECTOR and static(extent).bit_count() != 1:
            self.fail("has a number of lanes that is not a power of two")
        if loop.kind is LoopKind.PARALLEL:
            if loop.reduces:
                self.fail("is both parallel and reducing")
            # Serial loops may stand between parallel ones, as those over the pieces of a matmul's long sum do.
            if outer and outer[0].kind is not LoopKind.PARALLEL:
                self.fail("is parallel, but the outermost loop is not")
        if self.is_lowered:
            if loop.peeled:
                self.fail("is still marked to be peeled")
            if loop.reduces and loop.kind is not LoopKind.VECTOR and extent != 1:
                self.fail("still reduces, though it is not the vector loop")
        elif loop.restarts and not loop.reduces:
            self.fail("is marked to restart a sum, but does not reduce")

    def check_scope(self, scope: LoopScope, loops: tuple[Loop, ...], domain: tuple[Expr, ...]) -> None:
        if not scope.parts:
            self.subject = scope.loops[-1] if scope.loops else "scope"
            self.fail("has nothing inside")
        for buffer in scope.scratch:
            self.subject = f"scratch {buffer.name}"
            if not buffer.is_scratch:
                self.fail("is a tensor")
            if buffer in self.written:
                self.fail("is declared twice")
            self.written[buffer] = []
        for part in scope.parts:
            self.check_part(part, loops, domain)
        for buffer in scope.scratch:
            del self.written[buffer]

    def check_nest(self, nest: Nest, loops: tuple[Loop, ...], domain: tuple[Expr, ...]) -> None:
        """Checks a nest's prefetches, statements and stores, in the order in which they run."""
        if not (nest.stores or nest.prefetches):
            self.subject = nest.loops[-1] if nest.loops else "nest"
            self.fail("neither stores nor prefetches")
        in_scope = {loop.var for loop in loops}
        for prefetch in nest.prefetches:
            self.subject = prefetch
            self.check_in_scope(prefetch.index.vars, in_scope)  # it runs before the body, and so before any lookup
            if prefetch.buffer.is_scratch:
                self.fail("asks for scratch, which is in the cache already")

        for position, statement in enumerate(nest.body):
            self.subject = position, statement
            for arg in arguments(statement):
                if not 0 <= arg < position:
                    self.fail(f"uses v{arg} before it is defined")
            self.check_in_scope(own_vars(statement), in_scope)
            self.check_statement(statement, nest.body)
            if isinstance(statement, Load):
                self.check_load(statement, domain)
            elif isinstance(statement, Lookup):
                if statement.var in in_scope:
                    self.fail(f"defines {statement.var} a second time")
                in_scope.add(statement.var)

        for store in nest.stores:
            self.subject = store
            self.check_in_scope(store.index.vars, in_scope)
            self.check_store(store, nest.body, loops, domain)
        if nest.reductions or nest.reduced:
            self.check_reductions(nest)

    def check_in_scope(self, used: frozenset[Var], in_scope: set[Var]) -> None:
        if not (self.is_fragment or used <= in_scope):
            var = min(used - in_scope, key=str)
            self.fail(f"uses {var} < {var.extent}, which no loop around it and no earlier lookup defines")

    def check_statement(self, statement: Statement, body: tuple[Statement, ...]) -> None:
        """Checks the types of a statement's arguments, and what else is particular to its kind."""
        match statement:
            case Load() | Literal() | Convert():
                pass
            case Apply():
                self.check_apply(statement, body)
            case Position():
                if statement.dtype is not DType.i64:
                    self.fail(f"has type {statement.dtype}, but an index is an i64")
            case Select() | Operand():
                self.check_types(statement.args, statement.dtype, body)
            case Lookup():
                self.check_types(statement.args, DType.i64, body)
                if not 0 <= statement.slot < statement.status.type.numel:
                    self.fail(f"reports to slot {statement.slot}, which {statement.status.name} lacks")
            case Reduction():
                if statement.function not in _COMBINING_FUNCTIONS:
                    self.fail(f"reduces with {statement.function}, which has no identity element")
                self.check_types(statement.args, statement.dtype, body)
            case Contract():
                if self.is_lowered:
                    self.fail("is a contraction that was not lowered")
                for number, arg in enumerate(statement.args):
                    operand = body[arg]
                    if not (isinstance(operand, Operand) and operand.number == number):
                        self.fail(f"takes v{arg}, which is not marked as operand {number}")
                self.check_products(statement, statement.accumulator_type, body)
                if statement.accumulator_type is not statement.dtype.compute_type:
                    self.fail(f"cannot give a result of type {statement.dtype}")
            case MultiplyAdd():
                self.check_products(statement, statement.dtype, body)
                self.check_types(statement.args[2:], statement.dtype, body)

    def check_types(self, args: Iterable[int], dtype: DType, body: tuple[Statement, ...]) -> None:
        """Checks the arguments' types. f16, bf16 and f32 count as one here, since a kernel holds them all in f32."""
        for arg in args:
            if body[arg].dtype.compute_type is not dtype.compute_type:
                self.fail(f"needs {dtype}, but v{arg} is {body[arg].dtype}")

    def check_apply(self, apply: Apply, body: tuple[Statement, ...]) -> None:
        function = FUNCTIONS.get(apply.function)
        if function is None:
            self.fail("calls an unknown function")
        if len(apply.args) != function.arity:
            self.fail(f"has {len(apply.args)} arguments, but {apply.function} takes {function.arity}")
        args, dtype = apply.args, body[apply.args[-1]].dtype
        if apply.function == "where":
            self.check_types(args[:1], DType.bool, body)
            args = args[1:]
        self.check_types(args, dtype, body)
        if dtype.kind not in function.kinds:
            self.fail(f"applies {apply.function} to {dtype}")
        result = DType.bool if function.compares else dtype
        if apply.dtype.compute_type is not result.compute_type:
            self.fail(f"has type {apply.dtype}, but gives {result}")

    def check_products(self, statement: Contract | MultiplyAdd, sum_type: DType, body: tuple[Statement, ...]) -> None:
        input_type = statement.input_type
        for arg in statement.args[:2]:
            if body[arg].dtype is not input_type:  # exactly, since it decides which instructions may be used
                self.fail(f"needs {input_type}, but v{arg} is {body[arg].dtype}")
        if sum_type is not input_type.compute_type:
            self.fail(f"cannot sum products of {input_type} in {sum_type}")

    def check_reductions(self, nest: Nest) -> None:
        """Checks that stores depend on reducing loops only through reductions, and that no reduction feeds another."""
        reducing = frozenset(nest.reduced)
        moving_lookups: set[Var] = set()
        moves: list[bool] = []  # for each statement, whether its value changes along a reducing loop
        follows: list[bool] = []  # and whether it depends on the result of a reduction
        for position, statement in enumerate(nest.body):
            self.subject, args = (position, statement), arguments(statement)
            is_reduction = isinstance(statement, Reduction | Contract)
            after_reduction = any(follows[arg] for arg in args)
            if is_reduction and after_reduction:
                self.fail("reduces the result of another reduction")
            if isinstance(statement, Contract) and len(nest.reductions) > 1:
                self.fail("shares its nest with another reduction")
            moves_itself = not own_vars(statement).isdisjoint(reducing | moving_lookups)
            moves.append(not is_reduction and (moves_itself or any(moves[arg] for arg in args)))
            follows.append(is_reduction or after_reduction)
            if isinstance(statement, Lookup) and moves[-1]:
                moving_lookups.add(statement.var)
        for store in nest.stores:
            self.subject = store
            if moves[store.value] or not store.index.vars.isdisjoint(reducing):
                self.fail("depends on a reducing loop, other than through a reduction")

    def check_load(self, load: Load, domain: tuple[Expr, ...]) -> None:
        """Checks a load's range, and for scratch that it lies within what earlier nests have written."""
        conditions = domain + load.guard.conditions
        self.check_access(load.buffer, load.index, conditions)
        stores = self.written.get(load.buffer)
        if stores is None:
            return
        if not stores:
            self.fail("reads scratch that nothing has written")
        if all(isinstance(bound, int) for bounds in stores for bound in bounds):
            first, last = min(static(low) for low, _ in stores), max(static(high) for _, high in stores)
            if (found := _value_outside(load.index, conditions, first, last)) is not None:
                self.fail(f"reads element {found} of scratch of which only elements {first} to {last} are written")

    def check_store(
        self, store: Store, body: tuple[Statement, ...], loops: tuple[Loop, ...], domain: tuple[Expr, ...]
    ) -> None:
        """Checks a store's value and range, and that parallel tasks do not race for it."""
        if not 0 <= store.value < len(body):
            self.fail(f"stores v{store.value}, which is not defined")
        self.check_types([store.value], store.buffer.type.dtype, body)
        self.check_access(store.buffer, store.index, domain)
        if store.buffer in self.written:
            self.written[store.buffer].append((store.index.lo, store.index.hi))
        if not store.buffer.is_scratch:  # each thread has scratch of its own
            for loop in loops:
                if loop.kind is LoopKind.PARALLEL and loop.var.extent != 1 and loop.var not in store.index.vars:
                    self.fail(f"writes to the same place in each task of parallel loop {loop.var}")

    def check_access(self, buffer: Buffer, index: Expr, conditions: tuple[Expr, ...]) -> None:
        if buffer.is_scratch and buffer not in self.written and not self.is_fragment:
            self.fail("uses scratch that no scope around it declares")
        shape, strides = buffer.type.shape, buffer.layout.strides
        if len(shape) != len(strides):
            self.fail(f"uses a buffer with {len(shape)} dimensions and {len(strides)} strides")
        span = buffer.layout.span(shape)
        if (found := _value_outside(index, conditions, 0, span - 1)) is not None:
            self.fail(f"reaches element {found}, but the buffer spans {span} elements")


def _value_outside(index: Expr, conditions: tuple[Expr, ...], first: Size, last: Size) -> Size | None:
    """Returns a value outside `first` to `last` that the index certainly takes where the conditions hold, or None.

    The index's own bounds settle most cases. They ignore the conditions, so where they reach too far, a point at which
    the conditions hold must be found as proof. With symbolic sizes there is no such search.
    """
    upper_end, lower_end = (1, index.hi, index.hi > last), (-1, index.lo, index.lo < first)
    for direction, bound, is_outside in upper_end, lower_end:
        if not is_outside or any(var.extent == 0 for var in index.vars):  # such a variable takes no value
            continue
        if not (conditions or index.divisions):
            return bound
        is_static = not any(expr.symbols for expr in (index, *conditions))
        if is_static and (point := _furthest_point(index * direction, conditions)) is not None:
            value = _evaluate(index, point)
            if value > last or value < first:
                return value
    return None


def _furthest_point(index: Expr, conditions: tuple[Expr, ...]) -> dict[Var, int] | None:
    """Searches greedily for a point at which the conditions hold and the index is large. Returns None if it finds none.

    It fixes the variables in the order of their strides, each as far out as the conditions allow if the later variables
    take the most favourable values. For `i * 4 + j` under `i * 4 + j < 10`, that gives i = 2 and then j = 1.
    """
    variables = index.vars.union(*(condition.vars for condition in conditions))
    slack = [static(condition.hi) for condition in conditions]  # the most that each condition can still be
    point = {}
    for var in sorted(variables, key=lambda var: (-abs(static(index.usual_stride(var))), var.name)):
        extent = static(var.extent)
        strides = [static(condition.stride(var) or 0) for condition in conditions]
        low, high = 0, extent - 1
        for at, stride in enumerate(strides):
            if stride:
                slack[at] -= max(0, stride * (extent - 1))
                allowed = solution_range(extent, stride, slack[at])
                low, high = max(low, allowed[0]), min(high, allowed[1])
        if low > high:
            return None
        point[var] = low if index.usual_stride(var) < 0 else high
        slack = [rest + stride * point[var] for rest, stride in zip(slack, strides, strict=True)]
    return point if all(_evaluate(condition, point) >= 0 for condition in conditions) else None


def _evaluate(expr: Expr, point: dict[Var, int]) -> Size:
    """Returns the value at a point. `Expr.substitute` would give the same, at many times the cost."""
    value = expr.const
    for atom, coefficient in expr.terms:
        if isinstance(atom, Var):
            value += coefficient * point[atom]
        else:
            operand = _evaluate(atom.operand, point)
            value += coefficient * (operand // atom.divisor if isinstance(atom, Div) else operand % atom.divisor)
    return value
