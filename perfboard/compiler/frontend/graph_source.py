"""Adapts a graph from the builder or from text to `ProgramSource`, from which a program gets the graph to compile."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from perfboard.compiler.frontend.source import Trace
from perfboard.compiler.frontend.symbolic.declarations import fits, layout_like
from perfboard.compiler.graph.graph import Graph, Port
from perfboard.compiler.graph.inputs import bind_arguments, read_sizes, require_readable_symbols
from perfboard.compiler.graph.symbols import specialize, symbols_in
from perfboard.compiler.graph.types import Layout
from perfboard.compiler.graph.verify import verify
from perfboard.compiler.index.sizes import Sizes
from perfboard.compiler.torch_internals import pytree


class GraphSource:
    """Implements `ProgramSource` for a graph.

    The graph fixes its inputs' shapes, apart from symbols, but a call may pass any strides and alignment. So each trace
    is the same graph, with the layouts of that call's tensors.
    """

    def __init__(self, graph: Graph, constants: bool) -> None:
        verify(graph)
        require_readable_symbols(graph)
        inputs = tuple(dataclasses.replace(port, constant=port.constant and constants) for port in graph.inputs)
        self._graph, self._symbols = dataclasses.replace(graph, inputs=inputs), symbols_in(graph)
        self._structure = pytree.tree_structure(0 if len(graph.outputs) == 1 else (0,) * len(graph.outputs))

    @property
    def has_symbols(self) -> bool:
        return bool(self._symbols)

    def check(self, arguments: Sequence[Any]) -> None:
        bind_arguments(self._graph, arguments)

    def trace(self, arguments: Sequence[Any] | None, symbolic: bool) -> Trace:
        """Returns the graph with the arguments' layouts, and unless `symbolic` with their sizes in place of symbols."""
        graph = self._graph
        if arguments is not None:
            sizes = read_sizes(graph.inputs, arguments)
            graph = graph if symbolic else specialize(graph, sizes)
            inputs = (_port_for(port, x, sizes) for port, x in zip(graph.inputs, arguments, strict=True))
            graph = dataclasses.replace(graph, inputs=tuple(inputs))

        def bind(tensors: Sequence[torch.Tensor]) -> Sizes:
            return read_sizes(graph.inputs, tensors) | read_sizes(self._graph.inputs, tensors)

        return Trace(graph, (), self._structure, bind=bind if symbolic or arguments is None else None)


def _port_for(port: Port, tensor: torch.Tensor, sizes: Sizes) -> Port:
    """Returns the input with a layout that describes the tensor. A declared symbolic layout is kept if it fits."""
    declared = dataclasses.replace(port, layout=Layout(port.layout.strides, Layout.of(tensor).offset))
    if symbols_in(port) and fits(declared, tensor, sizes):
        return declared
    return dataclasses.replace(port, layout=layout_like(port.value, tensor))
