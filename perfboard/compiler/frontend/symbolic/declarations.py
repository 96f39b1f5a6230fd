"""Gives inputs their symbolic types and layouts, from `compile`'s argument `dynamic` and an example tensor."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from perfboard.compiler.errors import CompileError
from perfboard.compiler.graph.graph import Port, Value
from perfboard.compiler.graph.types import ALIGNMENT, DType, Layout, Shape, TensorType
from perfboard.compiler.index.sizes import Size, Sizes, Symbol, Symbolic, evaluate

# The type of `compile`'s argument `dynamic`. For each input's name, it lists the dimensions that may change, or maps
# each of them to a symbol, a symbol's name, or a number that divides the size.
Dynamic = Mapping[str, Mapping[int, Symbol | str | int] | Sequence[int] | int]


def declared_types(dynamic: Dynamic, tensors: Mapping[str, torch.Tensor]) -> dict[str, TensorType]:
    """Checks a `dynamic` argument, and returns each tensor's type with symbols for the declared sizes."""
    if not isinstance(dynamic, Mapping):
        raise CompileError(f"dynamic must be a dict such as {{'x': {{0: 'n'}}}}, not {dynamic!r}")
    declared: dict[tuple[str, int], Symbol | str] = {}
    for name, dims in dynamic.items():
        if name not in tensors:
            raise CompileError(f"dynamic names {name}, but the tensor inputs are {', '.join(tensors) or 'none'}")
        rank = tensors[name].dim()
        for dim, given in _by_dim(name, dims):
            if type(dim) is not int or not -rank <= dim < rank:
                raise CompileError(f"dynamic names dimension {dim!r} of {name}, which has {rank} dimensions")
            if not isinstance(given, Symbol | str) and type(given) is not int:
                raise CompileError(f"dimension {dim} of {name} must be a Symbol, a name or a number, not {given!r}")
            declared[name, dim % rank] = Symbol(f"{name}_{dim % rank}", given) if isinstance(given, int) else given
    symbols: dict[str, Symbol] = {}
    for symbol in (given for given in declared.values() if isinstance(given, Symbol)):
        if symbols.setdefault(symbol.name, symbol) != symbol:
            raise CompileError(f"dynamic declares symbol {symbol.name} in two ways; give the name alone to share it")

    def size(given: Symbol | str | int) -> Size:
        if isinstance(given, int):
            return given
        symbol = given if isinstance(given, Symbol) else symbols.get(given) or Symbol(given)
        if symbol.name in tensors:
            raise CompileError(f"{symbol.name} names both a symbol and an input")
        return symbol.size

    return {
        name: TensorType(DType.of(x.dtype), tuple(size(declared.get((name, d), n)) for d, n in enumerate(x.shape)))
        for name, x in tensors.items()
    }


def _by_dim(name: str, dims: object) -> list[tuple[Any, Any]]:
    """Returns one input's declaration as pairs of a dimension and its symbol, name or divisor."""
    if isinstance(dims, Mapping):
        return list(dims.items())
    if not isinstance(dims, int | list | tuple):
        raise CompileError(f"dynamic must give {name} a dimension, a list of them or a dict, not {dims!r}")
    return [(dim, 1) for dim in ([dims] if isinstance(dims, int) else dims)]


def layout_like(value: Value, tensor: torch.Tensor) -> Layout:
    """Returns the layout of the example tensor, generalised to all values of the symbols in `value`'s shape.

    A dimension that is contiguous with those inside it stays so: a contiguous f32[5, n] has the strides (n, 1). A
    stride that leaves a gap around a symbolic size gets a symbol of its own: rows of n elements that lie 40 apart have
    the strides (x_stride0, 1). So that vectors stay aligned, that symbol is declared a multiple of the largest power of
    two that divides the example's stride, up to `ALIGNMENT` bytes.
    """
    layout, shape = Layout.of(tensor), value.type.shape
    strides, reach = list(layout.strides), 1
    symbolic_reach: Size = 1
    for dim in sorted(range(len(shape)), key=lambda dim: (tensor.stride(dim), tensor.shape[dim] != 1, -dim)):
        stride = tensor.stride(dim)
        if stride == reach:
            strides[dim] = symbolic_reach
        elif stride == 0:
            continue
        elif shape[dim] == 1:  # its stride means nothing, but as a number it would lead torch to guard on the others
            strides[dim] = symbolic_reach if isinstance(symbolic_reach, Symbolic) else stride
            continue
        elif isinstance(symbolic_reach, Symbolic):
            strides[dim] = Symbol(f"{value.name}_stride{dim}", math.gcd(stride, ALIGNMENT // tensor.itemsize)).size
        reach, symbolic_reach = stride * max(tensor.shape[dim], 1), strides[dim] * shape[dim]
    return Layout(tuple(strides), layout.offset)


def fits(port: Port, tensor: torch.Tensor, sizes: Sizes) -> bool:
    """Tells whether a tensor has the port's type and layout, given these values of the symbols."""
    kind = port.value.type
    if tensor.dtype != kind.dtype.value or tensor.shape != _evaluate_shape(kind.shape, sizes):
        return False
    layout = Layout.of(tensor)
    steps = zip(tensor.shape, layout.strides, _evaluate_shape(port.layout.strides, sizes), strict=True)
    return layout.offset == port.layout.offset and all(size == 1 or found == wanted for size, found, wanted in steps)


def _evaluate_shape(shape: Shape, sizes: Sizes) -> tuple[int, ...]:
    return tuple(evaluate(size, sizes) for size in shape)
