"""Runs fusion's forward sweep, which writes a statement for each element that a nest needs, and the nest's stores.

It visits the nodes in the program's order, so the statements for a node's operands exist when its turn comes. `fuse`
has an example.

`Demand` is the result of the backward sweep. Its drafts are loop nests that have no statements yet, and each of its
needs says that a draft requires one element of a value.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from perfboard.compiler.graph.functions import FUNCTIONS
from perfboard.compiler.graph.gather_ops import Gather
from perfboard.compiler.graph.graph import Graph, Node, Value
from perfboard.compiler.graph.layout_ops import LayoutOp
from perfboard.compiler.graph.ops import Assert, Cast, Constant, Iota, Narrow, Pointwise, SizeValue
from perfboard.compiler.graph.reduce_ops import Contraction, ReducingOp, identity_element
from perfboard.compiler.graph.types import DType, Scalar
from perfboard.compiler.graph.verify import RESERVED
from perfboard.compiler.index.expr import Expr, Var
from perfboard.compiler.index.guard import Guard
from perfboard.compiler.kernel.body import (
    Apply,
    Body,
    Buffer,
    Contract,
    Convert,
    Literal,
    Load,
    Lookup,
    Operand,
    Position,
    Reduction,
    Select,
    own_vars,
)
from perfboard.compiler.kernel.fusion.backward_sweep import Demand, Element
from perfboard.compiler.kernel.fusion.drafts import Need
from perfboard.compiler.kernel.nest import Store


def write_bodies(graph: Graph, demand: Demand, status: Buffer, slots: Mapping[Value, int]) -> None:
    """Fills in the demand's drafts. Each node that can fail reports that in its own slot of `status`."""
    writer = _BodyWriter(demand, status, slots)
    for value in demand.inputs:
        writer.load_and_store(value)
    for node in graph.nodes:
        writer.compute(node)
        writer.load_and_store(node.result)


class _BodyWriter:
    """Adds statements to the drafts, and remembers which statement computes each element."""

    def __init__(self, demand: Demand, status: Buffer, slots: Mapping[Value, int]) -> None:
        self.demand, self.status, self.slots = demand, status, slots
        self.positions: dict[Element, int] = {}  # where each element's statement is in the body of its nest

    def compute(self, node: Node) -> None:
        """Writes the node's statements in each nest that computes it."""
        for need in self.demand.computed(node.result):
            self.positions[node.result, need] = self.write_element(node, need)
            if not isinstance(node.op, Constant):
                need.draft.ops[f"{node.op.label} {node.result.name}"] = None

    def load_and_store(self, value: Value) -> None:
        """Writes the loads of a value that has a buffer, and the stores of a value that goes into one."""
        if buffer := self.demand.buffers.get(value):
            for need in reversed(self.demand.needs[value]):  # gathered backwards, so this is the program's order
                address, reader = buffer.address(need.index), self.demand.needs[value][need]
                self.positions[value, need] = need.draft.body.load(buffer, address, need.guard, reader)
        for buffer, draft in self.demand.results[value]:
            position = self.positions[value, Need(draft, draft.index)]
            draft.stores.append(Store(buffer, buffer.address(draft.index), position))

    def write_element(self, node: Node, need: Need) -> int:
        """Writes the statements for one element of the node's result, and returns the position of its value."""
        body, dtype, op = need.draft.body, node.result.type.dtype, node.op
        sources = self.demand.sources[node.result, need]
        args = tuple(self.positions[source] for source in sources)
        guards = [wanted.guard for _, wanted in sources]
        if isinstance(op, ReducingOp):
            if len(sources) < len(node.operands):  # nothing is reduced, or only padding
                return body.add(Literal(identity_element(op.combiner(dtype), dtype), dtype))
            args = tuple(_select_chain(body, [arm], 0, need, dtype) for arm in zip(guards, args, strict=True))
        if node.schedule or isinstance(op, Contraction):
            dtypes = [value.type.dtype for value, _ in sources]
            args = tuple(body.add(Operand(k, (arg,), dtypes[k])) for k, arg in enumerate(args))
        match op:
            case Constant():
                return body.add(Literal(op.value, dtype))
            case Iota():
                return body.add(Position(need.index[0]))
            case SizeValue():
                return body.add(Position(Expr.of(op.size)))
            case Pointwise():
                if FUNCTIONS[op.function].compares or op.function == "fmod":
                    args = tuple(_round_for_comparison(body, arg, node.operands[0].type.dtype) for arg in args)
                result = body.add(Apply(op.function, args, dtype))
                if node.result not in self.slots:
                    return result
                is_zero = Apply("eq", (args[1], body.add(Literal(0, dtype))), DType.bool)
                return self.write_check(node, need, result, body.add(is_zero))
            case Assert():
                return self.write_check(node, need, args[0], body.add(Apply("not", (args[1],), DType.bool)))
            case Cast() if isinstance(op, Narrow) or dtype is node.operands[0].type.dtype.compute_type:
                return args[0]
            case Cast():
                return body.add(Convert((args[0],), dtype))
            case Contraction() if need.draft.reduced:
                return body.add(Contract((args[0], args[1]), node.operands[0].type.dtype, dtype.compute_type, dtype))
            case Contraction():  # a sum of one product
                return body.add(Apply("mul", args, dtype))
            case ReducingOp():
                return body.add(Reduction(op.combiner(dtype), (args[0],), dtype)) if need.draft.reduced else args[0]
            case Gather():
                return self.write_gather(node, need, args)
        assert isinstance(op, LayoutOp)
        return _select_chain(body, list(zip(guards, args, strict=True)), op.fill, need, dtype)

    def write_gather(self, node: Node, need: Need, args: Sequence[int]) -> int:
        """Writes a lookup for each index of a gather, and returns the position of the gathered element."""
        body, (element, *indices) = need.draft.body, args
        for var, index in zip(self.demand.lookups[node.result, need], indices, strict=True):
            looked_up = body.add(Lookup(var, (index,), need.guard, self.status, self.slots[node.result]))
            if not any(var in own_vars(statement) for statement in reversed(body.statements)):
                # No address uses the index, as in a broadcast source.
                element = _keep_alive(body, looked_up, element, node.result.type.dtype)
        return element

    def write_check(self, node: Node, need: Need, element: int, fails: int) -> int:
        """Reports the node's failure where `fails` is true, by using that as an index whose only valid value is 0."""
        body = need.draft.body
        var, index = Var(f"c{len(self.positions)}", 1), body.add(Convert((fails,), DType.i64))
        looked_up = body.add(Lookup(var, (index,), need.guard, self.status, self.slots[node.result]))
        return _keep_alive(body, looked_up, element, node.result.type.dtype)


def _keep_alive(body: Body, lookup: int, element: int, dtype: DType) -> int:
    """Returns a statement that equals the element but also uses the lookup.

    It costs nothing in machine code, and keeps the lookup's range check from being dropped as dead code.
    """
    valid = body.add(Apply("eq", (lookup, lookup), DType.bool))
    return body.add(Apply("where", (valid, element, element), dtype))


def _select_chain(body: Body, arms: list[tuple[Guard, int]], fill: Scalar | None, need: Need, dtype: DType) -> int:
    """Adds selects that give the argument whose guard holds, and `fill` where none does."""
    if arms and (fill is None or arms[-1][0] == need.guard):
        *arms, (_, result) = arms
    else:
        result = body.add(Literal(dtype.convert(0 if fill is None else fill), dtype))
    for guard, arg in reversed(arms):
        result = body.add(Select(guard, (arg, result), dtype))
    return result


def _round_for_comparison(body: Body, position: int, dtype: DType) -> int:
    """Rounds an f16 or bf16 value that may still have f32's precision.

    Comparing the unrounded value could give another answer than eager torch does.
    """
    statement = body.statements[position]
    is_exact = dtype is dtype.compute_type or (isinstance(statement, Literal | Convert) and statement.dtype is dtype)
    is_exact = is_exact or (isinstance(statement, Load) and statement.dtype is dtype and not _is_temporary(statement))
    return position if is_exact else body.add(Convert((position,), dtype))


def _is_temporary(load: Load) -> bool:
    """Tells whether a load reads a temporary buffer.

    Such a buffer may later become scratch inside a kernel, which holds f16 and bf16 values unrounded in f32.
    """
    return RESERVED.fullmatch(load.buffer.name) is not None
