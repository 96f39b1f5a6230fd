"""The verifier of loop nests: it rejects each kind of broken nest, and names the statement and the stage."""

import dataclasses
import random

import pytest

from perfboard.compiler import Symbol, compile, parse
from perfboard.compiler.cpu.schedule import automatic
from perfboard.compiler.graph.types import DType, Layout, TensorType
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, within
from perfboard.compiler.kernel import lower, schedule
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
    Storage,
)
from perfboard.compiler.kernel.fusion import fuse
from perfboard.compiler.kernel.nest import Kernel, Loop, LoopKind, LoopScope, Nest, Prefetch, Store
from perfboard.compiler.kernel.plan import Plan
from perfboard.compiler.kernel.verify import CompilerStage, InvalidNestError, verify, verify_plan

F32, BF16, I32, I64 = DType.f32, DType.bf16, DType.i32, DType.i64
PARALLEL, UNROLLED, VECTOR = LoopKind.PARALLEL, LoopKind.UNROLLED, LoopKind.VECTOR
N = Symbol("n").size
ROW, STEP, FOUND, LONG = Var("i", 8), Var("r", 4), Var("g", 32), Var("i", N)
i, r, g = map(Expr.of, (ROW, STEP, FOUND))
ROWS, SUMS = (Loop(ROW),), (Loop(ROW), Loop(STEP, reduces=True))


def buffer(name, size, dtype=F32, storage=Storage.TENSOR):
    return Buffer(name, TensorType(dtype, (size,)), Layout((1,)), storage)


X, Y, STATUS = buffer("x", 32), buffer("y", 8), buffer("status", 1, I32)
TMP = buffer("tmp", 16, storage=Storage.ROW)


def load(index=i, source=X, guard=ALWAYS):
    return Load(source, index, guard)


def nest(*body, loops=ROWS, into=Y, at=i, **fields):
    """Stores the last statement."""
    return Nest(tuple(loops), body, (Store(into, at, len(body) - 1),), **fields)


def contraction(*more, input_type=F32, accumulator_type=F32, args=(1, 2), dtype=F32):
    operands = load(i * 4 + r), Operand(0, (0,), F32), Operand(1, (0,), F32)
    return nest(*operands, Contract(args, input_type, accumulator_type, dtype), *more, loops=SUMS)


def tiles(valid):
    """Copies `valid` elements into y, which has 8, in three tiles of four."""
    tile = Var("t", 3)
    index = Expr.of(tile) * 4 + r
    return nest(load(index), loops=[Loop(tile), Loop(STEP)], at=index, domain=within(index, 1, valid))


ONE, SUM = Literal(1, I32), Reduction("add", (0,), F32)
COPY, FILL = nest(load()), nest(load(), into=TMP)

# Each broken part, with the line that must be blamed and some words of the problem.
BROKEN = {
    "use before definition": (nest(Apply("neg", (1,), F32), load()), "v0 = neg(v1)", "before it is defined"),
    "undefined store": (Nest(ROWS, (load(),), (Store(Y, i, 1),)), "y[i] = v1", "not defined"),
    "no effect": (Nest(ROWS, (load(),), ()), "for i < 8:", "neither stores"),
    "unknown function": (nest(load(), Apply("fma", (0, 0, 0), F32)), "v1 = fma(v0, v0, v0)", "unknown function"),
    "arity": (nest(load(), Apply("add", (0,), F32)), "v1 = add(v0)", "takes 2"),
    "mixed types": (nest(load(), ONE, Apply("add", (1, 0), F32)), "v2 = add(v1, v0)", "v1 is i32"),
    "kind of type": (nest(load(), Apply("xor", (0, 0), F32)), "v1 = xor(v0, v0)", "xor to f32"),
    "result type": (nest(load(), Apply("lt", (0, 0), F32)), "v1 = lt(v0, v0)", "gives bool"),
    "condition": (nest(load(), Apply("where", (0, 0, 0), F32)), "v1 = where(v0, v0, v0)", "needs bool"),
    "select": (nest(load(), ONE, Select(within(i, 0, 4), (0, 1), F32)), "v2 = v0 if i < 4 else v1", "v1 is i32"),
    "position": (nest(Position(i, F32)), "v0 = i", "an index is an i64"),
    "stored type": (nest(ONE), "y[i] = v0", "needs f32"),
    "loop out of scope": (nest(load(r)), "v0 = x[r]", "uses r < 4"),
    "stale extent": (nest(load(), loops=[Loop(Var("i", 4))]), "v0 = x[i]", "uses i < 8"),
    "store out of scope": (nest(load(), at=r), "y[r] = v0", "uses r < 4"),
    "domain out of scope": (nest(load(), domain=within(r, 0, 2)), "if r < 2:", "uses r < 4"),
    "index before its lookup": (
        nest(load(g), Position(i), Lookup(FOUND, (1,), ALWAYS, STATUS, 0)),
        "v0 = x[g]",
        "no earlier lookup",
    ),
    "lookup of a float": (
        nest(load(), Lookup(FOUND, (0,), ALWAYS, STATUS, 0), load(g)),
        "v1 = g := v0, checked against 32",
        "needs i64",
    ),
    "lookup's slot": (
        nest(Position(i), Lookup(FOUND, (0,), ALWAYS, STATUS, 1), load(g)),
        "v1 = g := v0, checked against 32",
        "slot 1",
    ),
    "lookup of a loop": (
        nest(Position(i), Lookup(ROW, (0,), ALWAYS, STATUS, 0), load()),
        "v1 = i := v0, checked against 8",
        "a second time",
    ),
    "rank": (nest(load(source=dataclasses.replace(X, layout=Layout((1, 1))))), "v0 = x[i]", "2 strides"),
    "past the end": (nest(load(i + 25)), "v0 = x[i + 25]", "element 32"),
    "before the start": (nest(load(i - 1)), "v0 = x[i - 1]", "element -1"),
    "loose guard": (nest(load(i - 2, guard=within(i, 1, 8))), "v0 = x[i - 2] if i >= 1", "element -1"),
    "loose tail": (tiles(10), "y[t * 4 + r] = v0", "element 9"),
    "past a symbolic end": (
        nest(load(Expr.of(LONG) + 1, buffer("x", N)), loops=[Loop(LONG)], into=buffer("y", N), at=Expr.of(LONG)),
        "v0 = x[i + 1]",
        "element n",
    ),
    "repeated loop": (nest(load(), loops=ROWS * 2), "for i < 8:", "repeats"),
    "inside the lanes": (nest(load(), loops=[Loop(ROW, VECTOR), Loop(STEP)]), "for r < 4:", "inside a vector loop"),
    "odd lanes": (nest(load(), loops=[Loop(Var("i", 6), VECTOR)]), "vector for i < 6:", "power of two"),
    "symbolic unrolling": (nest(load(), loops=[Loop(LONG, UNROLLED)]), "unrolled for i < n:", "not known"),
    "late tasks": (nest(load(), loops=[Loop(STEP), Loop(ROW, PARALLEL)]), "parallel for i < 8:", "outermost"),
    "race": (nest(load(), loops=[Loop(STEP, PARALLEL), *ROWS]), "y[i] = v0", "each task of parallel loop r"),
    "parallel sum": (
        nest(load(r), SUM, loops=[Loop(STEP, PARALLEL, reduces=True), *ROWS]),
        "reducing parallel for r < 4:",
        "both parallel and reducing",
    ),
    "restart": (nest(load(), loops=[Loop(ROW, restarts=True)]), "for i < 8:", "does not reduce"),
    "reducing function": (nest(load(r), Reduction("sub", (0,), F32), loops=SUMS), "v1 = reduce sub(v0)", "identity"),
    "chained reductions": (
        nest(load(r), SUM, Reduction("max", (1,), F32), loops=SUMS),
        "v2 = reduce max(v1)",
        "another reduction",
    ),
    "unreduced value": (nest(load(r), SUM, Apply("add", (0, 1), F32), loops=SUMS), "y[i] = v2", "a reducing loop"),
    "unreduced store": (nest(load(r), SUM, loops=SUMS, at=r), "y[r] = v1", "a reducing loop"),
    "swapped operands": (contraction(args=(2, 1)), "v3 = contract(v2, v1): f32 into f32", "operand 0"),
    "input type": (contraction(input_type=BF16), "v3 = contract(v1, v2): bf16 into f32", "v1 is f32"),
    "accumulator": (contraction(accumulator_type=BF16), "v3 = contract(v1, v2): f32 into bf16", "cannot sum"),
    "contraction's result": (contraction(dtype=I32), "v3 = contract(v1, v2): f32 into f32", "of type i32"),
    "contraction and sum": (contraction(SUM), "v3 = contract(v1, v2): f32 into f32", "shares its nest"),
    "multiply-add": (
        nest(load(), ONE, MultiplyAdd((0, 0, 1), F32, F32)),
        "v2 = multiply_add(v0, v0, v1): f32 into f32",
        "v1 is i32",
    ),
    "prefetch out of scope": (nest(load(), prefetches=(Prefetch(X, r),)), "prefetch x[r]", "uses r < 4"),
    "prefetch of scratch": (nest(load(), prefetches=(Prefetch(TMP, i),)), "prefetch tmp[i]", "scratch"),
    "empty scope": (LoopScope(ROWS, ()), "for i < 8:", "nothing inside"),
    "lanes of a scope": (LoopScope((Loop(STEP, VECTOR),), (COPY,)), "vector for r < 4:", "belongs to a scope"),
    "tensor as scratch": (LoopScope((), (COPY,), (Y,)), "scratch y", "is a tensor"),
    "scratch declared twice": (LoopScope((), (LoopScope((), (FILL,), (TMP,)),), (TMP,)), "scratch tmp", "twice"),
    "undeclared scratch": (FILL, "tmp[i] = v0", "no scope around it"),
    "scratch after its scope": (
        LoopScope((), (LoopScope((), (FILL,), (TMP,)), nest(load(i, TMP)))),
        "v0 = tmp[i]",
        "no scope around it",
    ),
    "scratch read first": (LoopScope((), (nest(load(i, TMP)), FILL), (TMP,)), "v0 = tmp[i]", "nothing has written"),
    "scratch read too far": (
        LoopScope((), (FILL, nest(load(i + 1, TMP))), (TMP,)),
        "v0 = tmp[i + 1]",
        "only elements 0 to 7",
    ),
}
NOT_LOWERED = {
    "contraction": (contraction().with_loops([*ROWS, Loop(STEP, VECTOR, reduces=True)]), "not lowered"),
    "reducing loop": (nest(load(r), SUM, loops=SUMS), "still reduces"),
    "peeled loop": (nest(load(), loops=[Loop(ROW, peeled=True)]), "to be peeled"),
}
VALID = {
    "contraction": contraction(),
    "bf16 held in f32": nest(load(), Convert((0,), BF16), Apply("add", (0, 1), BF16)),
    "gather": nest(Position(i), Lookup(FOUND, (0,), ALWAYS, STATUS, 0), load(g)),
    "guarded load": nest(load(i - 2, guard=within(i, 2, 8))),
    "masked tail": tiles(8),
    "prefetch past the end": nest(load(), prefetches=(Prefetch(X, i + 1000),)),
    "scratch": LoopScope((), (FILL, nest(load(i, TMP))), (TMP,)),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_part_is_rejected(name):
    part, subject, problem = BROKEN[name]
    with pytest.raises(InvalidNestError) as caught:
        verify(part, CompilerStage.FUSION)
    assert caught.value.subject == subject
    assert problem in caught.value.problem
    assert f"after fusion, `{subject}` " in str(caught.value)


@pytest.mark.parametrize("name", NOT_LOWERED)
def test_lowering_must_leave_no_marks(name):
    part, problem = NOT_LOWERED[name]
    verify(part, CompilerStage.SCHEDULING)
    with pytest.raises(InvalidNestError, match=f"after lowering.*{problem}"):
        verify(part, CompilerStage.LOWERING, is_lowered=True)


@pytest.mark.parametrize("name", VALID)
def test_a_valid_part_is_accepted(name):
    assert verify(VALID[name], CompilerStage.FUSION) is None


def test_a_fragment_may_use_the_loops_and_scratch_around_it():
    fragment = nest(load(i + r, TMP))
    verify(fragment, CompilerStage.SCHEDULING, is_fragment=True)
    with pytest.raises(InvalidNestError):
        verify(fragment, CompilerStage.SCHEDULING)


def test_an_access_is_rejected_only_if_some_point_leaves_the_buffer():
    rng, rejected = random.Random(0), 0
    for _ in range(300):
        a, b, c, d = (rng.randint(-4, 4) for _ in range(4))
        start, period, stop = rng.randint(0, 24), rng.choice([7, 100]), rng.randint(1, 20)
        index = (i * a + r * b + 50) % period + start - 50 % period
        guard = within(i * c + r * d, 0, stop)
        points = [(p, q) for p in range(8) for q in range(4) if 0 <= p * c + q * d < stop]
        reached = [(p * a + q * b + 50) % period + start - 50 % period for p, q in points]
        try:
            verify(nest(load(index, guard=guard), SUM, loops=SUMS), CompilerStage.FUSION)
        except InvalidNestError:
            rejected += 1
            assert not 0 <= min(reached) <= max(reached) < 32
    assert rejected > 30


@pytest.mark.parametrize(
    ("kernels", "problem"),
    [
        ([[nest(load(i, Y), into=buffer("z", 8))], [COPY]], "no earlier dispatch has written"),
        ([[COPY, nest(load(i, Y), into=buffer("z", 8))]], "no earlier dispatch has written"),
        ([[nest(load(), into=X)]], "writes to an input"),
    ],
)
def test_a_plan_reads_only_what_is_ready_and_writes_no_input(kernels, problem):
    with pytest.raises(InvalidNestError, match=problem):
        verify_plan(Plan((X,), (Y,), (), tuple(Kernel("kernel", tuple(parts), ()) for parts in kernels)))


def without_domain(step):
    """Makes a step forget the mask of its partial tile."""

    def broken(*arguments):
        part, *loops = step(*arguments)
        return dataclasses.replace(part, domain=ALWAYS), *loops

    return broken


@pytest.mark.parametrize(
    ("module", "name", "fault", "stage"),
    [
        (fuse, "order_reducing_loops", lambda part: part.with_loops(part.loops[1:]), "fusion"),
        (schedule, "split", without_domain(schedule.split), "scheduling"),
        (lower, "_guard_loads", lambda body, guard: body, "lowering"),
        (automatic, "add_prefetches", lambda part, notes: dataclasses.replace(part, parts=()), "scheduling"),
    ],
)
def test_a_compilation_names_the_stage_that_broke_a_nest(monkeypatch, module, name, fault, stage):
    graph = parse("input x: f32[5, 37]\ny = reduce(x, function=sum, dims=[1])\noutput y")
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(InvalidNestError, match=f"after {stage}, "):
        compile(graph, None, "x86-64-v3", lazy=True)


def test_a_contraction_carries_its_types_through_lowering():
    graph = parse("input a: bf16[64, 900]\ninput b: bf16[900, 128]\nc = matmul(a, b)\noutput c")
    (dispatch,) = compile(graph, None, "x86-64-v3", lazy=True)._compilation.dispatches
    found = dispatch.nests[0].contraction
    assert (found.input_type, found.accumulator_type, found.dtype) == (BF16, F32, BF16)
    scheduled = automatic.autoschedule(dispatch.kernel.parts[0], dispatch.target)[0]
    steps = [s for part in scheduled.nests for s in part.body if isinstance(s, MultiplyAdd | Contract)]
    assert [(type(s), s.input_type, s.dtype) for s in steps] == [(MultiplyAdd, BF16, F32)]
    assert [prefetch.buffer.name for part in scheduled.nests for prefetch in part.prefetches] == ["b"]
