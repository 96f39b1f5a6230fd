"""Checks a call's tensors against a graph's inputs, and reads the symbols' values from them."""

from collections.abc import Sequence
from typing import Any

import torch

from perfboard.compiler.errors import CompileError, GraphError
from perfboard.compiler.graph.graph import Graph, Port, Value
from perfboard.compiler.graph.symbols import specialize, symbols_in
from perfboard.compiler.graph.types import DType, DTypeKind, TensorType
from perfboard.compiler.graph.verify import verify
from perfboard.compiler.index.sizes import NO_SIZES, Size, Sizes, Symbol, symbols_of


def require_readable_symbols(graph: Graph) -> None:
    """Raises CompileError if a symbol is neither a dimension nor a stride of an input, so no call could give it."""
    given = {size for port in graph.inputs for size in (*port.value.type.shape, *port.layout.strides)}
    if missing := [symbol for symbol in symbols_in(graph) if symbol.size not in given]:
        raise CompileError(f"symbol {missing[0].name} is not the size of any input's dimension")


def bind_arguments(graph: Graph, arguments: Sequence[Any], allow_f64: bool = False) -> Sizes:
    """Returns the symbols' values. Raises CompileError unless the arguments have the inputs' types and shapes."""
    ports = graph.inputs
    if len(arguments) != len(ports):
        raise CompileError(f"the graph takes {len(ports)} input{'' if len(ports) == 1 else 's'}, not {len(arguments)}")
    for port, x in zip(ports, arguments, strict=True):
        if not isinstance(x, torch.Tensor) or x.dim() != port.value.type.rank:
            raise _mismatch(port, x, NO_SIZES)
    sizes = read_sizes(ports, arguments)
    for port, x in zip(ports, arguments, strict=True):
        wanted = port.value.type
        is_widened = allow_f64 and x.dtype is torch.float64 and wanted.dtype.kind is DTypeKind.FLOAT
        if not (x.dtype is wanted.dtype.value or is_widened) or x.shape != specialize(wanted.shape, sizes):
            raise _mismatch(port, x, sizes)
    if sizes:  # a symbolic graph's own check lets pass what depends on the symbols, such as a slice's bounds
        try:
            verify(specialize(graph, sizes))
        except GraphError as error:
            raise GraphError(f"{error.cause}{_where(sizes)}", error.where) from None
    return sizes


def read_shapes(values: Sequence[Value], tensors: Sequence[torch.Tensor]) -> dict[Symbol, int]:
    """Returns the value of each symbol that is a whole dimension of an input.

    Raises CompileError if one is not the multiple that it was declared as, or has two different values.
    """
    sizes: dict[Symbol, int] = {}
    places: dict[Symbol, str] = {}
    for value, tensor in zip(values, tensors, strict=True):
        for dim, (size, found) in enumerate(zip(value.type.shape, tensor.shape, strict=False)):
            if (symbol := _symbol(size)) is None:
                continue
            name, place = symbol.name, f"dimension {dim} of {value.name}"
            if found % symbol.multiple:
                raise CompileError(f"{place} is {name}, which must be a multiple of {symbol.multiple}, not {found}")
            if sizes.setdefault(symbol, found) != found:
                raise CompileError(f"{places[symbol]} and {place} are both {name}, but are {sizes[symbol]} and {found}")
            places.setdefault(symbol, place)
    return sizes


def read_sizes(ports: Sequence[Port], tensors: Sequence[torch.Tensor]) -> dict[Symbol, int]:
    """Returns the values of the symbols in the inputs' shapes, and of those that only a stride gives."""
    sizes = read_shapes([port.value for port in ports], tensors)
    for port, tensor in zip(ports, tensors, strict=True):
        for stride, value in zip(port.layout.strides, tensor.stride(), strict=True):
            if (symbol := _symbol(stride)) is not None:
                sizes.setdefault(symbol, value)
    return sizes


def _symbol(size: Size) -> Symbol | None:
    """Returns the symbol that a size consists of, or None if it is a number or a larger expression."""
    return next((symbol for symbol in symbols_of(size) if symbol.size == size), None)


def _mismatch(port: Port, x: Any, sizes: Sizes) -> CompileError:
    given = TensorType(DType.of(x.dtype), tuple(x.shape)) if isinstance(x, torch.Tensor) else type(x).__name__
    return CompileError(f"input {port.value.name} must be {port.value.type}, not {given}{_where(sizes)}")


def _where(sizes: Sizes) -> str:
    values = ", ".join(f"{symbol.name} = {value}" for symbol, value in sizes.items())
    return f", where {values}" if sizes else ""
