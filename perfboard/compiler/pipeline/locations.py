"""Finds the user's location for each part of a compiled program, from the names by which the stages refer to it.

Only a graph's nodes hold locations. Kernels, buffers and decisions name the graph's values, so nothing that is
scheduled, compiled or cached can depend on a line number.
"""

import functools
from collections.abc import Sequence

from perfboard.compiler.graph.graph import Node
from perfboard.compiler.graph.layout_ops import LayoutOp
from perfboard.compiler.graph.reduce_ops import Contraction, ReducingOp
from perfboard.compiler.kernel.body import Load
from perfboard.compiler.kernel.nest import Kernel, Store
from perfboard.compiler.kernel.plan import ExternCall
from perfboard.compiler.pipeline.compilation import Compilation
from perfboard.results.programs.decisions import Decision
from perfboard.results.programs.locations import SourceLocation
from perfboard.results.programs.source_lines import portable


class ProgramLocations:
    """Looks up portable locations in one compilation."""

    def __init__(self, compilation: Compilation) -> None:
        # A decision can be about a node that a later pass has removed.
        self._nodes = {node.result.name: node for graph in compilation.graphs.values() for node in graph.nodes}
        self._plan = compilation.plan
        self._portable = functools.cache(portable)

    def nodes_of(self, kernel: Kernel | ExternCall) -> list[tuple[str, Node]]:
        """Returns the label and the node of each of a dispatch's `ops`, which are texts such as `add v2`."""
        return [(label, self._nodes[value]) for label, value in (op.rsplit(" ", 1) for op in kernel.ops)]

    def of_value(self, name: str) -> SourceLocation | None:
        """Returns the location of the op that makes a value. An input has none."""
        location = self._nodes[name].location if name in self._nodes else None
        return self._portable(location) if location else None

    def of_buffer(self, name: str) -> SourceLocation | None:
        """Returns the location of the op whose result a buffer holds. `tmp0_row` and the like go with `tmp0`."""
        contents = self._plan.contents
        return self.of_value(contents.get(name) or contents.get(name.partition("_")[0], ""))

    def of_access(self, access: Load | Store) -> SourceLocation | None:
        """Returns the location of the op that a load is for, or of the op whose result is stored."""
        reader = self.of_value(access.reader) if isinstance(access, Load) else None
        return reader or self.of_buffer(access.buffer.name)

    def of_dispatch(self, kernel: Kernel | ExternCall) -> SourceLocation | None:
        """Returns the location of a dispatch's main op, or if it only copies or fills, that of what it stores."""
        if nodes := self.nodes_of(kernel):
            return self.of_value(main_op(nodes)[1].result.name)
        return next(filter(None, map(self.of_buffer, sorted(buffer.name for buffer in kernel.written))), None)

    def of_decision(self, decision: Decision) -> SourceLocation | None:
        """Returns the location of a decision's subject. A decision about the whole program has none."""
        fields = decision.fields
        if decision.location:
            return self._portable(decision.location)
        if "value" in fields:
            return self.of_value(fields["value"])
        if "buffers" in fields:
            return next(filter(None, map(self.of_buffer, fields["buffers"].split(", "))), None)
        if "kernel" in fields:
            return next(self.of_dispatch(kernel) for kernel in self._plan.kernels if kernel.name == fields["kernel"])
        return None


def main_op(ops: Sequence[tuple[str, Node]]) -> tuple[str, Node]:
    """Returns the op that stands for a dispatch: its first contraction or reduction, or else its last arithmetic."""
    for kind in Contraction, ReducingOp:
        if found := next((op for op in ops if isinstance(op[1].op, kind)), None):
            return found
    return next((op for op in reversed(ops) if not isinstance(op[1].op, LayoutOp)), ops[-1])
