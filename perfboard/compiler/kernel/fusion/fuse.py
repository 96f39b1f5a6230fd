"""Turns a graph into a plan, which lists the kernels to run and the buffers that they use.

`backward_sweep` goes from the outputs to the inputs, and asks each value for the elements that its users need. A value
is computed where it is needed, unless a rule of `placement` gives it a buffer and a nest of its own. `forward_sweep`
then writes a statement for each needed element, and `dispatches` puts the nests into kernels.

For `a = neg(x)` and `y = pad(a, low=[2])`, with six elements in x, the sweeps give:

    backward                              forward
                                          for i0 < 8:
    3. x[i0 - 2] where i0 >= 2              v0 = x[i0 - 2] if i0 >= 2
    2. a[i0 - 2] where i0 >= 2              v1 = neg(v0)
                                            v2 = 0.0
    1. y[i0]                                v3 = v1 if i0 >= 2 else v2
                                            out0[i0] = v3

The pad answers a request with an index into its operand and a guard (the condition `i0 >= 2`), so it needs no buffer.
So does every layout op, which is an op that only moves elements.

A draft is a nest that the sweeps are still writing. A stage is a finished nest or an extern call, which is an op that
eager torch runs.
"""

from __future__ import annotations

from collections.abc import Iterator, Set

from perfboard.compiler.graph.call_ops import TorchCall
from perfboard.compiler.graph.gather_ops import Gather
from perfboard.compiler.graph.graph import Graph, Node, Value
from perfboard.compiler.graph.ops import Assert, Constant, Pointwise
from perfboard.compiler.graph.reduce_ops import Contraction
from perfboard.compiler.graph.types import DType, DTypeKind, Layout, TensorType
from perfboard.compiler.index.guard import ALWAYS
from perfboard.compiler.index.sizes import is_negative
from perfboard.compiler.kernel.body import Buffer, Load
from perfboard.compiler.kernel.fusion.backward_sweep import Demand, find_needs
from perfboard.compiler.kernel.fusion.dispatches import Stage, arrange_dispatches, temporaries_of
from perfboard.compiler.kernel.fusion.drafts import NestDraft
from perfboard.compiler.kernel.fusion.forward_sweep import write_bodies
from perfboard.compiler.kernel.lanes import move_lanes_innermost, order_reducing_loops
from perfboard.compiler.kernel.plan import ExternCall, OutOfRangeError, Plan, RuntimeCheck, View
from perfboard.compiler.kernel.schedule import match_loops_to_maps
from perfboard.compiler.kernel.user_schedule import apply_user_schedule
from perfboard.compiler.kernel.verify import verify_plan
from perfboard.compiler.options import Options
from perfboard.compiler.targets import Target
from perfboard.results.programs.decisions import Decision


def fuse(graph: Graph, target: Target, options: Options, packed: Set[Value], decisions: list[Decision]) -> Plan:
    """Returns the graph's plan.

    The values in `packed` follow from constant inputs alone, and are kept from call to call.
    """
    demand = find_needs(graph, target, options, packed, decisions)
    checked = runtime_checks(graph)
    status = Buffer("status", TensorType(DType.i32, (len(checked),)), Layout((1,)))
    write_bodies(graph, demand, status, {value: slot for slot, value in enumerate(checked)})

    stages = list(_stages(graph, demand, decisions))
    kernels = arrange_dispatches(stages, demand.outputs, target, options.fuse, decisions)
    inputs = tuple(demand.inputs.values())
    not_temporary = {*inputs, *demand.outputs, status, *(packing.buffer for packing in demand.packing)}
    stored = [(value, buffer) for value, results in demand.results.items() for buffer, _ in results]
    plan = Plan(
        inputs=inputs,
        outputs=tuple(demand.outputs),
        temporaries=temporaries_of(kernels, not_temporary),
        kernels=kernels,
        packing=tuple(demand.packing),
        status=status if checked else None,
        checks=tuple(checked.values()),
        contents={buffer.name: value.name for value, buffer in (*stored, *demand.buffers.items())},
    )
    verify_plan(plan)
    return plan


def _stages(graph: Graph, demand: Demand, decisions: list[Decision]) -> Iterator[Stage]:
    """Yields the program's nests and extern calls, each producer before its consumers."""
    for node in graph.nodes:
        if draft := demand.own_drafts.get(node.result):
            yield _finish_draft(draft, decisions)
        if node.result in demand.extern_operands:
            yield from _extern_call_stages(node, demand, decisions)
    places = {buffer: at for at, buffer in enumerate(demand.outputs)}
    for draft in sorted(demand.output_drafts.values(), key=lambda draft: places[draft.stores[0].buffer]):
        yield _finish_draft(draft, decisions)


def _finish_draft(draft: NestDraft, decisions: list[Decision]) -> Stage:
    """Turns a draft into a stage. Its loops are ordered by the user's schedule, or else by its tensors' layouts."""
    nest, ops = draft.nest(), tuple(draft.ops)
    if draft.owner and draft.owner.schedule:
        return Stage(apply_user_schedule(nest, draft.owner, draft.owner_vars, decisions), ops)
    if nest.reduced:
        return Stage(move_lanes_innermost(match_loops_to_maps(order_reducing_loops(nest))), ops)
    return Stage(match_loops_to_maps(nest), ops)


def _extern_call_stages(node: Node, demand: Demand, decisions: list[Decision]) -> Iterator[Stage]:
    """Yields a copy of each operand that torch cannot read in place as a strided view, and then the call."""
    views = []
    for copy, draft in demand.extern_operands[node.result]:
        view = _as_view(draft, copy) if draft else None
        if draft and not view:
            yield _finish_draft(draft, decisions)
        views.append(view or View(copy, copy.type.shape, copy.layout.strides))
    name = node.op.operator if isinstance(node.op, TorchCall) else node.op.label
    is_library = isinstance(node.op, TorchCall | Contraction) and node.op.library
    ops = (f"{name} {node.result.name}",)
    yield Stage(
        ExternCall(name, node.op, tuple(views), tuple(demand.extern_results[node.result]), ops, is_library), ops
    )


def _as_view(draft: NestDraft, copy: Buffer) -> View | None:
    """Returns what the draft would copy as a strided view of an existing buffer, or None if it is no such view."""
    load = draft.body.statements[draft.stores[0].value]
    if not isinstance(load, Load) or load.guard != ALWAYS or load.dtype is not copy.type.dtype or load.index.divisions:
        return None
    strides = tuple(load.index.usual_stride(next(iter(i.vars))) if i.vars else 1 for i in draft.index)
    if any(map(is_negative, strides)) or not load.index.vars <= set(draft.vars):
        return None
    return View(load.buffer, copy.type.shape, strides, load.index.const)


def runtime_checks(graph: Graph) -> dict[Value, RuntimeCheck]:
    """Returns a check for each node that can fail because of a tensor's values, such as a gather.

    The checks are keyed by the node's result, in the program's order.
    """
    nonzero = {node.result for node in graph.nodes if isinstance(node.op, Constant) and node.op.value}
    found = {}
    for node in graph.nodes:
        where = node.where or f"{node.op.label} {node.result.name}"
        if isinstance(node.op, Gather):
            sizes = " and ".join(str(node.operands[0].type.shape[dim]) for dim in node.op.dims)
            found[node.result] = RuntimeCheck(OutOfRangeError, f"{where}: an index is out of range for size {sizes}")
        elif isinstance(node.op, Assert):
            found[node.result] = RuntimeCheck(RuntimeError, f"{where}: {node.op.message}")
        elif _divides_integers(node) and node.operands[1] not in nonzero:
            # Eager torch's whole message is "ZeroDivisionError", which programs may look for.
            message = f"{where}: ZeroDivisionError: an integer is divided by zero"
            found[node.result] = RuntimeCheck(RuntimeError, message)
    return found


def _divides_integers(node: Node) -> bool:
    divides = isinstance(node.op, Pointwise) and node.op.function in ("quot", "fmod")
    return divides and node.result.type.dtype.kind is DTypeKind.INT
