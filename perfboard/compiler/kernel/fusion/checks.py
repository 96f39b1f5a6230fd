"""Finds the nodes that can fail when the program runs, because of a tensor's values."""

from perfboard.compiler.graph.gather_ops import Gather
from perfboard.compiler.graph.graph import Graph, Node, Value
from perfboard.compiler.graph.ops import Assert, Constant, Pointwise
from perfboard.compiler.graph.types import DTypeKind
from perfboard.compiler.kernel.plan import Failure, OutOfRangeError


def failures(graph: Graph) -> dict[Value, Failure]:
    """The error that each such node raises, by the node's result and in the program's order."""
    nonzero = {node.result for node in graph.nodes if isinstance(node.op, Constant) and node.op.value}
    found = {}
    for node in graph.nodes:
        where = node.origin or f"{node.op.label} {node.result.name}"
        if isinstance(node.op, Gather):
            sizes = " and ".join(str(node.operands[0].type.shape[dim]) for dim in node.op.dims)
            found[node.result] = Failure(OutOfRangeError, f"{where}: an index is out of range for size {sizes}")
        elif isinstance(node.op, Assert):
            found[node.result] = Failure(RuntimeError, f"{where}: {node.op.message}")
        elif _divides_integers(node) and node.operands[1] not in nonzero:
            # Eager torch's message is just the first word, which programs may look for.
            found[node.result] = Failure(RuntimeError, f"{where}: ZeroDivisionError: an integer is divided by zero")
    return found


def _divides_integers(node: Node) -> bool:
    divides = isinstance(node.op, Pointwise) and node.op.function in ("quot", "fmod")
    return divides and node.result.type.dtype.kind is DTypeKind.INT
