"""A graph while it is being made: its names, its nodes so far, and the line that they come from."""

import dataclasses
import itertools

from perfboard.compiler.errors import GraphError, ScheduleError
from perfboard.compiler.graph.graph import Graph, Node, Port, Value
from perfboard.compiler.graph.layout_ops import Pad
from perfboard.compiler.graph.ops import Constant, Op
from perfboard.compiler.graph.pack_ops import Pack
from perfboard.compiler.graph.steps import Step
from perfboard.compiler.graph.verify import RESERVED, infer, verify


class GraphDraft:
    """Each `Builder` has one. The parser and the tracer also use it, for what users have no method for."""

    def __init__(self) -> None:
        self.origin: str | None = None  # recorded on the nodes that follow
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self._nodes: list[Node] = []
        self._names: set[str] = set()
        self._numbers = itertools.count()

    def add(self, op: Op, *operands: Value) -> Value:
        """Appends any op. Its numbers are first rounded to the element type."""
        require_values(*operands)
        if isinstance(op, Constant):
            op = dataclasses.replace(op, value=op.dtype.convert(op.value))
        elif isinstance(op, Pad) and operands:
            op = dataclasses.replace(op, value=operands[0].type.dtype.convert(op.value))
        elif isinstance(op, Pack) and operands and op.padding_value is not None:
            op = dataclasses.replace(op, padding_value=operands[0].type.dtype.convert(op.padding_value))
        result = Value(self.fresh_name(), infer(op, *operands))
        self.claim(result.name)
        self._nodes.append(Node(result, op, operands, self.origin))
        return result

    def add_steps(self, value: Value, steps: tuple[Step, ...]) -> None:
        """To the schedule of the op that makes `value`."""
        at = next((at for at in reversed(range(len(self._nodes))) if self._nodes[at].result == value), None)
        if at is None:
            raise ScheduleError(f"{value.name} is an input, which has no loops to schedule")
        self._nodes[at] = dataclasses.replace(self._nodes[at], schedule=self._nodes[at].schedule + steps)

    def rename_last(self, value: Value, name: str) -> Value:
        """Names the result of the newest node, if `value` is that."""
        if not self._nodes or self._nodes[-1].result != value or name == value.name:
            return value
        self.claim(name)
        self._nodes[-1] = dataclasses.replace(self._nodes[-1], result=Value(name, value.type))
        return self._nodes[-1].result

    def fresh_name(self, wanted: str | None = None) -> str:
        """A name that is neither taken nor reserved: `wanted`, if it can be."""
        stem = f"{wanted}_" if wanted else "v"
        name = wanted
        while not name or name in self._names or RESERVED.fullmatch(name):
            name = f"{stem}{next(self._numbers)}"
        return name

    def claim(self, name: str) -> None:
        if name in self._names:
            raise GraphError(f"{name} is defined twice")
        self._names.add(name)

    def finish(self) -> Graph:
        graph = Graph(tuple(self.inputs), tuple(self._nodes), tuple(self.outputs))
        verify(graph)
        return graph


def require_values(*operands: object) -> None:
    for operand in operands:
        if not isinstance(operand, Value):
            raise GraphError(f"expected a value of the graph, found a {type(operand).__name__}")
