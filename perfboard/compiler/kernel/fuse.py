"""Fusion: turns a graph into loop nests by composing the index maps of its layout ops.

A backward sweep asks each value for the elements that its users need. A value is computed where it is needed,
unless a rule in `reason_to_store` gives it a buffer and a nest of its own. A forward sweep then writes the bodies.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass, field

from perfboard.compiler.decisions import Decision
from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.graph import Graph, Node, Value, output_name
from perfboard.compiler.graph.layout_ops import Cat, Index, LayoutOp
from perfboard.compiler.graph.ops import Cast, Constant, Iota, Narrow, Pointwise
from perfboard.compiler.graph.pack_ops import Tiling
from perfboard.compiler.graph.types import Dims, DType, Layout
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import ALWAYS, NEVER, Guard
from perfboard.compiler.kernel.nest import (
    Apply,
    Body,
    Buffer,
    Convert,
    Kernel,
    Literal,
    Load,
    Loop,
    Nest,
    Position,
    Select,
    Store,
)
from perfboard.compiler.kernel.schedule import match_loops_to_maps
from perfboard.compiler.options import Options

# These limits stop growth that would otherwise be polynomial or exponential in the length of a chain.
MAX_RECOMPUTES = 16
MAX_COPIES = 128
MAX_DIVISIONS = 48


@dataclass(frozen=True)
class Plan:
    """A program's buffers, and its kernels in the order in which they run."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    temporaries: tuple[Buffer, ...]
    kernels: tuple[Kernel, ...]


@dataclass(eq=False)
class _Draft:
    """A nest being written."""

    index: Index
    vars: list[Var]
    body: Body = field(default_factory=Body)
    stores: list[Store] = field(default_factory=list)
    ops: dict[str, None] = field(default_factory=dict)
    level: int = 0  # the longest chain of nests that must run before it


@dataclass(frozen=True)
class _Need:
    """A nest needs a value's element `index`, wherever `guard` holds."""

    draft: _Draft
    index: Index
    guard: Guard = ALWAYS


def fuse(graph: Graph, options: Options, decisions: list[Decision]) -> Plan:
    return _Fuser(graph, options, decisions).plan()


class _Fuser:
    def __init__(self, graph: Graph, options: Options, decisions: list[Decision]) -> None:
        self.graph, self.options, self.decisions = graph, options, decisions
        self.inputs = {port.value: Buffer(port.value.name, port.value.type, port.layout) for port in graph.inputs}
        self.outputs = [Buffer(output_name(k), port.value.type, port.layout) for k, port in enumerate(graph.outputs)]
        self.temporaries: list[Buffer] = []
        self.drafts: dict[object, _Draft] = {}
        self.needs: dict[Value, dict[_Need, None]] = defaultdict(dict)
        self.sources: dict[tuple[Value, _Need], list[tuple[Value, _Need]]] = {}
        self.stored: dict[Value, tuple[Buffer, _Draft]] = {}
        self.results: dict[Value, list[tuple[Buffer, _Draft]]] = defaultdict(list)
        self.positions: dict[tuple[Value, _Need], int] = {}

        # Views cost nothing to repeat; everything else computes.
        self.views = set(self.inputs)
        for node in graph.nodes:
            if isinstance(node.op, Constant | Iota) or (
                isinstance(node.op, LayoutOp)
                and not isinstance(node.op, Cat)
                and (options.fuse or not (isinstance(node.op, Tiling) or node.op.fill is not None))
            ):
                self.views.add(node.result)

    def plan(self) -> Plan:
        wanted: dict[Value, list[Buffer]] = defaultdict(list)
        for port, buffer in zip(self.graph.outputs, self.outputs, strict=True):
            if buffer.type.numel:
                wanted[port.value].append(buffer)

        for node in reversed(self.graph.nodes):
            self.place(node, wanted[node.result])
        for value in self.inputs:
            self.request_outputs(value, wanted[value])

        for value, buffer in self.inputs.items():
            self.load(value, buffer)
            self.store(value)
        for node in self.graph.nodes:
            self.write(node)
        return Plan(tuple(self.inputs.values()), tuple(self.outputs), tuple(self.temporaries), self.kernels())

    def place(self, node: Node, outputs: list[Buffer]) -> None:
        """Decides where the node is computed, and passes its users' needs on to its operands."""
        value = node.result
        reason = self.reason_to_store(value)
        if reason:
            buffer = outputs.pop(0) if outputs else self.temporary(value)
            self.stored[value] = buffer, self.draft(value, buffer)
            self.results[value].append(self.stored[value])
            subject = f"{node.op.label} {value.name}"
            self.decisions.append(Decision("fuse", subject, f"not fused, kept in {buffer.name}", reason))
        self.request_outputs(value, outputs)
        for need in self.computed(value):
            self.sources[value, need] = self.operand_needs(node, need)
            for operand, operand_need in self.sources[value, need]:
                self.needs[operand][operand_need] = None

    def reason_to_store(self, value: Value) -> str | None:
        needs = self.needs[value]
        if any(sum(i.divisions for i in need.index) > MAX_DIVISIONS for need in needs):
            return f"its users index it with more than {MAX_DIVISIONS} divisions"
        if value in self.views or not needs:
            return None
        if not self.options.fuse:
            return "fusion is switched off"
        if len(needs) > MAX_COPIES:
            return f"its code would be written out {len(needs)} times, and the limit is {MAX_COPIES}"
        numel = value.type.numel
        reached = (need.guard.points(frozenset().union(*(i.vars for i in need.index))) for need in needs)
        if (times := -(-sum(min(points, numel) for points in reached) // numel)) > MAX_RECOMPUTES:
            return f"it would be computed {times} times an element, and the limit is {MAX_RECOMPUTES}"
        return None

    def temporary(self, value: Value) -> Buffer:
        """A buffer laid out in the order in which its first user walks it."""
        need = next(iter(self.needs[value]))
        depths = [max(map(need.draft.vars.index, i.vars), default=-1) for i in need.index]
        order = sorted(range(value.type.rank), key=depths.__getitem__)
        self.temporaries.append(
            Buffer(f"tmp{len(self.temporaries)}", value.type, Layout.dense(value.type.shape, order))
        )
        return self.temporaries[-1]

    def request_outputs(self, value: Value, outputs: list[Buffer]) -> None:
        for buffer in outputs:
            # Outputs that are walked alike share a nest, and so their loads and arithmetic.
            draft = self.draft(_walk(buffer) if self.options.fuse else buffer, buffer)
            self.needs[value][_Need(draft, draft.index)] = None
            self.results[value].append((buffer, draft))

    def draft(self, key: object, buffer: Buffer) -> _Draft:
        if key not in self.drafts:
            shape, order = _walk(buffer)
            variables = {dim: Var(f"d{dim}", shape[dim]) for dim in order}
            index = tuple(Expr.of(variables.get(dim, 0)) for dim in range(len(shape)))
            self.drafts[key] = _Draft(index, list(variables.values()))
        return self.drafts[key]

    def computed(self, value: Value) -> list[_Need]:
        """The needs that are met by computing the value rather than by loading it."""
        if value in self.stored:
            draft = self.stored[value][1]
            return [_Need(draft, draft.index)]
        return list(self.needs[value])

    def operand_needs(self, node: Node, need: _Need) -> list[tuple[Value, _Need]]:
        if not isinstance(node.op, LayoutOp):
            return [(operand, need) for operand in node.operands]
        found = []
        for read in node.op.reads(need.index, *(operand.type for operand in node.operands)):
            if (guard := need.guard & read.guard) != NEVER:
                found.append(
                    (node.operands[read.operand], _Need(need.draft, tuple(map(guard.refine, read.index)), guard))
                )
        return found

    def write(self, node: Node) -> None:
        value = node.result
        for need in self.computed(value):
            self.positions[value, need] = self.statement(node, need)
            if not isinstance(node.op, Constant):
                need.draft.ops[f"{node.op.label} {value.name}"] = None
        if value in self.stored:
            buffer, producer = self.stored[value]
            self.load(value, buffer)
            for need in self.needs[value]:
                need.draft.level = max(need.draft.level, producer.level + 1)
        self.store(value)

    def load(self, value: Value, buffer: Buffer) -> None:
        for need in reversed(self.needs[value]):  # gathered backwards, so this is the program's order
            self.positions[value, need] = need.draft.body.load(buffer, buffer.address(need.index), need.guard)

    def store(self, value: Value) -> None:
        for buffer, draft in self.results[value]:
            position = self.positions[value, _Need(draft, draft.index)]
            draft.stores.append(Store(buffer, buffer.address(draft.index), position))

    def statement(self, node: Node, need: _Need) -> int:
        body, dtype, op = need.draft.body, node.result.type.dtype, node.op
        sources = self.sources[node.result, need]
        args = tuple(self.positions[source] for source in sources)
        match op:
            case Constant():
                return body.add(Literal(op.value, dtype))
            case Iota():
                return body.add(Position(need.index[0]))
            case Pointwise():
                if FUNCTIONS[op.function].compares or op.function == "fmod":
                    args = tuple(_rounded(body, arg, node.operands[0].type.dtype) for arg in args)
                return body.add(Apply(op.function, args, dtype))
            case Cast() if isinstance(op, Narrow) or dtype is node.operands[0].type.dtype.computed:
                return args[0]
            case Cast():
                return body.add(Convert((args[0],), dtype))
        assert isinstance(op, LayoutOp)
        arms = [(source.guard, arg) for (_, source), arg in zip(sources, args, strict=True)]
        if arms and (op.fill is None or arms[-1][0] == need.guard):
            result = arms.pop()[1]
        else:
            result = body.add(Literal(dtype.convert(0) if op.fill is None else op.fill, dtype))
        for guard, arg in reversed(arms):
            result = body.add(Select(guard, (arg, result), dtype))
        return result

    def kernels(self) -> tuple[Kernel, ...]:
        drafts = sorted(self.drafts.values(), key=lambda draft: (draft.level, self.rank(draft)))
        groups = itertools.groupby(drafts, key=lambda draft: draft.level if self.options.fuse else draft)
        kernels = []
        for number, group in enumerate(list(members) for _, members in groups):
            nests = (Nest(tuple(map(Loop, d.vars)), tuple(d.body.statements), tuple(d.stores)) for d in group)
            ops = tuple(dict.fromkeys(op for draft in group for op in draft.ops))
            kernels.append(Kernel(f"kernel{number}", tuple(map(match_loops_to_maps, nests)), ops))
        return tuple(kernels)

    @staticmethod
    def rank(draft: _Draft) -> tuple[int, str]:
        name = draft.stores[0].buffer.name
        return len(name), name


def _rounded(body: Body, position: int, dtype: DType) -> int:
    """A comparison is all or nothing, so an f16 or bf16 value that is still held in f32 is rounded for it."""
    statement = body.statements[position]
    is_exact = dtype is dtype.computed or (isinstance(statement, Load | Literal | Convert) and statement.dtype is dtype)
    return position if is_exact else body.add(Convert((position,), dtype))


def _walk(buffer: Buffer) -> tuple[Dims, Dims]:
    """The extents that cover each stored element once, and the dimensions that need a loop, in memory order."""
    shape = tuple(size if stride else 1 for size, stride in zip(buffer.type.shape, buffer.layout.strides, strict=True))
    return shape, tuple(dim for dim in buffer.layout.order if shape[dim] > 1)
