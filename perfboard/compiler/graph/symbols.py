"""Finds the symbols in a graph, and replaces them by their values."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, TypeVar

from perfboard.compiler.index.sizes import Sizes, Symbol, Symbolic, evaluate, symbols_of

_T = TypeVar("_T")


def symbols_in(thing: object) -> list[Symbol]:
    """Returns the symbols in a graph, an op, a type or any other nest of tuples and dataclasses, sorted by name."""
    return sorted({symbol for size in _sizes(thing) for symbol in symbols_of(size)}, key=lambda symbol: symbol.name)


def _sizes(thing: object) -> Iterator[Symbolic]:
    if isinstance(thing, Symbolic):
        yield thing
    elif isinstance(thing, tuple):
        for item in thing:
            if type(item) is not int:
                yield from _sizes(item)
    else:
        kind: type = type(thing)
        for name in _field_names(kind):
            yield from _sizes(getattr(thing, name))


@functools.cache
def _field_names(kind: type) -> list[str]:
    """Returns the fields that can hold a size. One that is not compared, such as a location, holds none."""
    return [field.name for field in dataclasses.fields(kind) if field.compare] if dataclasses.is_dataclass(kind) else []


def specialize(thing: _T, sizes: Sizes) -> _T:
    """Returns a copy of a graph, op, type or shape in which each symbolic size is replaced by its value."""
    found: Any = thing
    if isinstance(thing, Symbolic):
        found = evaluate(thing, sizes)
    elif isinstance(thing, tuple) and sizes:
        found = tuple(specialize(item, sizes) for item in thing)
    elif dataclasses.is_dataclass(thing) and sizes:
        kind: type = type(thing)
        fields = {name: specialize(getattr(thing, name), sizes) for name in _field_names(kind)}
        found = dataclasses.replace(found, **fields)
    return found  # type: ignore[no-any-return]
