"""Which calls the code for a trace with symbolic sizes can serve."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from perfboard.compiler.frontend.dynamic_sizes import fits
from perfboard.compiler.frontend.places import united
from perfboard.compiler.frontend.source import Trace, tensors_of
from perfboard.compiler.graph.symbols import symbols_in
from perfboard.compiler.index.sizes import Sizes, Symbol, Symbolic, evaluate


class Domain:
    """The calls that pass the guards of one of its traces, and fit the inputs of the graph that these share."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._binders = [trace.bind] if trace.bind else []

    def absorb(self, trace: Trace) -> bool:
        """Takes in the calls of a trace that was made under other guards, if it came to the same graph."""
        if trace.bind is None or not trace.has_ports_of(self._trace):
            return False
        ours, theirs = self._trace.graph, trace.graph
        if ours != theirs or repr(ours) != repr(theirs):  # only the text tells 0.0 from -0.0
            return False
        self._trace.guards[:] = united(self._trace.guards, trace.guards)  # another branch may read other state
        self._binders.append(trace.bind)
        return True

    def sizes(self, arguments: Sequence[Any]) -> Sizes | None:
        """The symbols' values, or None for a call outside it, as is one in which a tensor is empty."""
        sizes = next((found for bind in self._binders if (found := bind(arguments)) is not None), None)
        if sizes is None or any(evaluate(size, sizes) < 1 for size in self._extents):
            return None
        if any(sizes[s] % s.multiple or (s.least is not None and sizes[s] < s.least) for s in self._symbols):
            return None
        given = zip(self._trace.graph.inputs, tensors_of(arguments), strict=False)
        return {s: sizes[s] for s in self._symbols} if all(fits(port, x, sizes) for port, x in given) else None

    @cached_property
    def _symbols(self) -> list[Symbol]:
        return symbols_in(self._trace.graph)

    @cached_property
    def _extents(self) -> set[Symbolic]:
        graph = self._trace.graph
        values = [*(port.value for port in graph.inputs), *(node.result for node in graph.nodes)]
        return {size for value in values for size in value.type.shape if isinstance(size, Symbolic)}
