"""Runs fusion's backward sweep, which finds which elements of each value each nest needs, and which values get buffers.

It visits the nodes in reverse, so all of a value's needs are known when its turn comes. If `placement` gives a reason
to store the value, it gets a buffer and a new nest, and its users will load it. Either way, computing the value
creates needs for its operands. A pointwise op passes its own needs on unchanged, a layout op such as a transpose maps
their indices, and a reduction adds reducing loops. `fuse` has an example.

A need says that some loop nest requires an element of a value. A draft is a nest whose statements are not yet written.
An extern call is an op that eager torch runs.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field

from perfboard.compiler.errors import ScheduleError
from perfboard.compiler.graph.call_ops import CallResult, TorchCall
from perfboard.compiler.graph.gather_ops import Gather
from perfboard.compiler.graph.graph import Graph, Node, Port, Value, output_name, subgraph_for
from perfboard.compiler.graph.layout_ops import Cat, LayoutOp, Read
from perfboard.compiler.graph.ops import Constant, Iota, SizeValue
from perfboard.compiler.graph.pack_ops import Tiling, Unpack
from perfboard.compiler.graph.reduce_ops import Contraction, ReducingOp, TiledMatmul
from perfboard.compiler.graph.types import Layout
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import NEVER
from perfboard.compiler.kernel.body import Buffer, Storage
from perfboard.compiler.kernel.fusion.drafts import Need, NeedContext, NestDraft, iteration_space
from perfboard.compiler.kernel.fusion.placement import (
    gather_facts,
    is_extern,
    latest_reduction,
    loops_of,
    reason_to_store,
)
from perfboard.compiler.kernel.plan import Packing
from perfboard.compiler.options import Options
from perfboard.compiler.targets import CpuTarget, Target
from perfboard.results.programs.decisions import Decision, DecisionKind

Element = tuple[Value, Need]  # one element of a value, as one nest needs it

MAX_STORES = 32  # LLVM's time for one loop grows faster than the number of tensors that it walks


@dataclass
class Demand:
    """Holds the result of the backward sweep. Its drafts have their loops, but no statements yet."""

    inputs: dict[Value, Buffer]
    outputs: list[Buffer]
    buffers: dict[Value, Buffer]  # the buffer of each value that its users load from memory
    # For each value, the elements that its users need. Each has the name of the first user's result, if any.
    needs: dict[Value, dict[Need, str]] = field(default_factory=lambda: defaultdict(dict))
    sources: dict[Element, list[Element]] = field(default_factory=dict)  # what a computed element is made from
    lookups: dict[Element, list[Var]] = field(default_factory=dict)  # the variables that a gather's indices set
    own_drafts: dict[Value, NestDraft] = field(default_factory=dict)  # the nests that fill `buffers`
    output_drafts: dict[object, NestDraft] = field(default_factory=dict)  # the nests that store the other outputs
    # For each value, the buffers that it is stored in, each with the nest that stores it.
    results: dict[Value, list[tuple[Buffer, NestDraft]]] = field(default_factory=lambda: defaultdict(list))
    packing: list[Packing] = field(default_factory=list)
    # For each call of torch, a copy of each operand with the nest that would make it, and the buffer of each result.
    extern_operands: dict[Value, list[tuple[Buffer, NestDraft | None]]] = field(default_factory=dict)
    extern_results: dict[Value, list[tuple[int, Buffer]]] = field(default_factory=lambda: defaultdict(list))

    def computed(self, value: Value) -> list[Need]:
        """Returns the needs that are met by computing the value, rather than by loading it."""
        if draft := self.own_drafts.get(value):
            return [Need(draft, draft.index)]
        return [] if value in self.buffers else list(self.needs[value])


def find_needs(graph: Graph, target: Target, options: Options, packed: Set[Value], decisions: list[Decision]) -> Demand:
    """Runs the backward sweep."""
    sweep = _BackwardSweep(graph, target, options.fuse, decisions)
    demand = sweep.demand
    wanted: dict[Value, list[Buffer]] = defaultdict(list)
    for port, buffer in zip(graph.outputs, demand.outputs, strict=True):
        if buffer.type.numel:
            wanted[port.value].append(buffer)

    for node in reversed(graph.nodes):
        if is_extern(node.op) or isinstance(node.op, CallResult):
            sweep.place_extern_call(node, wanted[node.result])
        elif node.result in packed:
            sweep.keep_packed(node)
        else:
            sweep.place(node, wanted[node.result])
    for value in demand.inputs:
        sweep.request_outputs(value, wanted[value])
    return demand


class _BackwardSweep:
    """Fills in a `Demand`, one node at a time.

    Where a method takes `outputs`, they are the program's output buffers that must receive the node's result.
    """

    def __init__(self, graph: Graph, target: Target, fuses: bool, decisions: list[Decision]) -> None:
        self.graph, self.fuses, self.decisions = graph, fuses, decisions
        self.keeps_rows = isinstance(target, CpuTarget)
        self.facts = gather_facts(graph)
        self.tiled = {node.result: node for node in graph.nodes if isinstance(node.op, TiledMatmul)}
        inputs = {port.value: Buffer(port.value.name, port.value.type, port.layout) for port in graph.inputs}
        outputs = [Buffer(output_name(k), port.value.type, port.layout) for k, port in enumerate(graph.outputs)]
        self.demand = Demand(inputs, outputs, buffers=dict(inputs))
        self.outputs_per_space = Counter[object]()
        self.temporary_numbers, self.lookup_numbers = itertools.count(), itertools.count()

    def place(self, node: Node, outputs: list[Buffer]) -> None:
        """Decides where the node is computed, and passes its users' needs on to its operands."""
        demand, value = self.demand, node.result
        if reason := self.reason_to_store(node, bool(outputs)):
            if self.can_live_in_output(node, outputs):
                buffer, *outputs = outputs
            else:
                buffer = self.new_temporary(value, self.layout_for(value))
            draft = NestDraft.over(buffer)
            draft.wanted_depth = latest_reduction(value, self.facts)
            demand.buffers[value], demand.own_drafts[value] = buffer, draft
            demand.results[value].append((buffer, draft))
            if demand.needs[value] or outputs:
                fields = {"op": node.op.label, "value": value.name, "buffer": buffer.name}
                self.decisions.append(DecisionKind.NOT_FUSED.decision(reason, **fields))
        self.request_outputs(value, outputs)
        for need in demand.computed(value):
            demand.sources[value, need] = self.operand_needs(node, need)
            for operand, operand_need in demand.sources[value, need]:
                demand.needs[operand][operand_need] = value.name

    def can_live_in_output(self, node: Node, outputs: Sequence[Buffer]) -> bool:
        """Tells whether the value's users can load it from the first of its outputs, which saves a temporary.

        A broadcast output stores only some of the elements, so it will do only if nothing else needs the value.
        """
        if not outputs:
            return False
        is_whole = iteration_space(outputs[0])[0] == node.result.type.shape
        return is_whole or not (self.demand.needs[node.result] or node.schedule or outputs[1:])

    def keep_packed(self, node: Node) -> None:
        """Gives a constant value a buffer that is filled once, and not by a kernel."""
        demand, value = self.demand, node.result
        if demand.needs[value]:
            buffer = dataclasses.replace(
                self.new_temporary(value, Layout.dense(value.type.shape)), storage=Storage.PACKED
            )
            graph = subgraph_for(self.graph, Port(value, buffer.layout))
            demand.packing.append(Packing(graph, tuple(demand.inputs[port.value] for port in graph.inputs), buffer))
            demand.buffers[value] = buffer
            fields = {"op": node.op.label, "value": value.name, "buffer": buffer.name}
            self.decisions.append(DecisionKind.PACKED_ONCE.decision("it is constant", **fields))

    def reason_to_store(self, node: Node, is_output: bool) -> str | None:
        """Returns why the node's result gets a buffer of its own, or None if it is computed where it is needed."""
        needs = self.demand.needs[node.result]
        if not (needs or is_output):
            if node.schedule:
                raise ScheduleError(f"{node.result.name} has a schedule, but no element of it is needed", node.where)
            return None
        # The unpack of a tiled matmul is placed as if it were the matmul, which is then never stored in tiles.
        stands_for = self.tiled.get(node.operands[0], node) if isinstance(node.op, Unpack) else node
        is_view = self.is_view(node) and stands_for is node
        if needs and not is_view and not self.fuses:
            return "fusion is switched off"
        facts = self.facts.get(node.result)
        return reason_to_store(node, stands_for, needs, is_output, is_view, facts, self.keeps_rows)

    def is_view(self, node: Node) -> bool:
        """Tells whether the node costs nothing to repeat.

        With fusion off, a pack, an unpack and a pad do not count as free, and so get kernels of their own.
        """
        op = node.op
        if isinstance(op, LayoutOp) and not isinstance(op, Cat):
            return self.fuses or not (isinstance(op, Tiling) or op.fill is not None)
        return isinstance(op, Constant | Iota | SizeValue)

    def layout_for(self, value: Value) -> Layout:
        """Returns the layout of a temporary.

        In a graph with reductions it follows the value's operands, and otherwise its first user's loops.
        """
        if self.facts:
            return Layout.dense(value.type.shape, self.facts[value].order)
        need = next(iter(self.demand.needs[value]))
        depths = [max(map(need.draft.vars.index, i.vars), default=-1) for i in need.index]
        return Layout.dense(value.type.shape, sorted(range(value.type.rank), key=depths.__getitem__))

    def new_temporary(self, value: Value, layout: Layout) -> Buffer:
        return Buffer(f"tmp{next(self.temporary_numbers)}", value.type, layout)

    def request(self, value: Value, buffer: Buffer, draft: NestDraft) -> None:
        """Makes a draft store the value in a buffer."""
        self.demand.needs[value].setdefault(Need(draft, draft.index), "")
        self.demand.results[value].append((buffer, draft))

    def request_outputs(self, value: Value, outputs: list[Buffer]) -> None:
        for buffer in outputs:
            # Outputs with the same iteration space share a nest, and so their loads and arithmetic.
            key = iteration_space(buffer) if self.fuses else buffer
            batch = self.outputs_per_space[key] // MAX_STORES
            self.outputs_per_space[key] += 1
            self.request(value, buffer, self.demand.output_drafts.setdefault((key, batch), NestDraft.over(buffer)))

    def place_extern_call(self, node: Node, outputs: list[Buffer]) -> None:
        """Places a node that torch computes. Its results get buffers, and each operand a nest that copies it into one.

        `fuse` later drops the copy of an operand that torch can read in place.
        """
        if node.schedule:
            raise ScheduleError(f"{node.result.name} has a schedule, but it is torch that computes it", node.where)
        if not isinstance(node.op, TorchCall):  # a `TorchCall`'s results are the `CallResult` nodes that follow it
            self.receive_result(node, outputs)
        if not isinstance(node.op, CallResult):
            self.request_operands(node)

    def receive_result(self, node: Node, outputs: list[Buffer]) -> None:
        """Gives one result of an extern call its buffer.

        If the result is an output of the program and has no gaps in memory, it is returned as it is, without a copy.
        """
        value, op = node.result, node.op
        layout = op.layout if isinstance(op, CallResult) else Layout.dense(value.type.shape)
        if outputs and layout.span(value.type.shape) == value.type.numel:
            buffer, *outputs = outputs
        else:
            buffer = self.new_temporary(value, layout)
        self.demand.buffers[value] = buffer
        call, position = (node.operands[0], op.position) if isinstance(op, CallResult) else (value, 0)
        self.demand.extern_results[call].append((position, buffer))
        self.request_outputs(value, outputs)

    def request_operands(self, node: Node) -> None:
        """Asks for a copy of each operand of an extern call, in the memory order that torch wants."""
        copies = self.demand.extern_operands[node.result] = []
        wanted = node.op.strides if isinstance(node.op, TorchCall) else ()
        for operand, strides in itertools.zip_longest(node.operands, wanted):
            order = self.layout_for(operand).order if strides is None else Layout(strides).order
            copy = self.new_temporary(operand, Layout.dense(operand.type.shape, order))
            draft = NestDraft.over(copy) if operand.type.numel else None
            copies.append((copy, draft))
            if draft:
                self.request(operand, copy, draft)

    def operand_needs(self, node: Node, need: Need) -> list[Element]:
        """Returns the elements of the node's operands from which one element of its result is computed."""
        op, draft, context = node.op, need.draft, need.context
        if node.schedule:
            draft.owner, draft.owner_vars = node, loops_of(node, need.index) or []
        if isinstance(op, Gather):
            reads = self.gather_reads(node, op, need)
        elif isinstance(op, ReducingOp):
            reads = _reducing_reads(node, op, need)
            context = NeedContext.IN_CONTRACTION if isinstance(op, Contraction) else NeedContext.IN_REDUCTION
        elif isinstance(op, LayoutOp):
            reads = op.reads(need.index, *(operand.type for operand in node.operands))
        else:
            return [(operand, need) for operand in node.operands]
        sources = []
        for read in reads:
            if (guard := need.guard & read.guard) != NEVER:
                index = tuple(map(guard.refine, read.index))
                sources.append((node.operands[read.operand], Need(draft, index, guard, context)))
        return sources

    def gather_reads(self, node: Node, op: Gather, need: Need) -> Sequence[Read]:
        """Returns a gather's reads.

        Its source is read at new variables, which lookups will set from the other operands.
        """
        shape = node.operands[0].type.shape
        variables = [Var(f"g{next(self.lookup_numbers)}", shape[dim]) for dim in op.dims]
        self.demand.lookups[node.result, need] = variables
        looked_up = dict(zip(op.dims, map(Expr.of, variables), strict=True))
        index = tuple(looked_up.get(dim, i) for dim, i in enumerate(need.index))
        return [Read(0, index), *(Read(k, need.index) for k in range(1, len(node.operands)))]


def _reducing_reads(node: Node, op: ReducingOp, need: Need) -> Sequence[Read]:
    """Returns a reduction's reads, after giving the nest its reducing loops unless an earlier reduction has done so."""
    draft, types = need.draft, [operand.type for operand in node.operands]
    shape = op.reduced_shape(*types)
    if 0 in shape:
        return []
    dims = [dim for dim, size in enumerate(shape) if size != 1 or node.schedule]  # a schedule numbers every loop
    if draft.reduced is None:
        draft.reduced = [Var(f"r{k}", shape[dim]) for k, dim in enumerate(dims)]
    if isinstance(op, Contraction):
        draft.owner = node
    loops = dict(zip(dims, draft.reduced, strict=False))
    return op.reads(need.index, tuple(Expr.of(loops.get(dim, 0)) for dim in range(len(shape))), *types)
