"""Lets the code for a symbolic size serve size 1 as well.

torch makes nearly every trace conditional on `size != 1`, if only to tell whether a tensor is contiguous, but the graph
seldom depends on that. To find out whether it does, both cases are traced and their graphs are compared.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from perfboard.compiler.errors import CompileError
from perfboard.compiler.frontend.python_state.places import merge_guards
from perfboard.compiler.frontend.source import Trace
from perfboard.compiler.graph.graph import Graph
from perfboard.compiler.graph.simplify import PASSES
from perfboard.compiler.graph.symbols import specialize, symbols_in
from perfboard.compiler.graph.verify import verify
from perfboard.compiler.index.sizes import Size, Sizes, Symbol


def allow_size_one(graph: Graph) -> Graph:
    """Lowers each symbol's minimum from twice its multiple to the multiple itself, as from 2 to 1.

    Returns the graph unchanged if it would not stay valid.
    """
    weaker = {s: Symbol(s.name, s.multiple) if s.least == 2 * s.multiple else s for s in symbols_in(graph)}
    try:
        widened = _substitute(graph, {old: new.size for old, new in weaker.items()})
        verify(widened)
    except CompileError:
        return graph
    return widened


def merge_traces(general: Trace, special: Trace, fixed: Mapping[str, int]) -> Trace | None:
    """Returns `general`, extended to serve the calls of `special` too, or None if their graphs differ.

    `special` was traced with the symbols in `fixed` at those values, which are put into `general` for the comparison.
    """
    sizes: dict[str, Size] = {symbol.name: symbol.size for symbol in symbols_in(special.graph)}
    sizes |= fixed
    symbols = symbols_in(general.graph)
    if not general.has_same_ports(special) or any(symbol.name not in sizes for symbol in symbols):
        return None
    try:
        graph = _substitute(general.graph, {symbol: sizes[symbol.name] for symbol in symbols})
        verify(graph)
    except CompileError:
        return None
    if _canonical_form(graph) != _canonical_form(special.graph):
        return None

    def bind(arguments: Sequence[Any]) -> Sizes | None:
        if special.bind and (found := special.bind(arguments)) is not None:
            values = {symbol.name: value for symbol, value in found.items()} | dict(fixed)
            return {symbol: values[symbol.name] for symbol in symbols}
        return general.bind(arguments) if general.bind else None

    return dataclasses.replace(general, bind=bind, guards=merge_guards(general.guards, special.guards))


def _substitute(graph: Graph, sizes: Any) -> Graph:
    return specialize(graph, sizes)  # sizes go through the arithmetic of `evaluate` as numbers do


def _canonical_form(graph: Graph) -> list[object]:
    """Returns a form of the graph for comparison, without names and without the ops that do nothing at size 1."""
    for run in PASSES:
        graph = run(graph, [])
    values = [*(port.value for port in graph.inputs), *(node.result for node in graph.nodes)]
    numbers = {value: number for number, value in enumerate(values)}
    return [
        *((repr(node.op), [numbers[operand] for operand in node.operands]) for node in graph.nodes),
        *((numbers[port.value], port.value.type, port.layout) for port in graph.outputs),
    ]
