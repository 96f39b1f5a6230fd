"""Describes the places in which Python keeps state, and the guards that tell whether a place has changed.

A place is an entry of a dict, an attribute, a variable of a closure, or the contents of a list or a set. A guard is a
check that a program makes before each call. If one fails, the function is traced again.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import gc
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any

import torch

PLAIN_TYPES = (bool, int, float, str, type(None), torch.dtype, torch.device)
MISSING = object()  # the value of a place that does not exist

# A guard is a function, its argument, and the value that it returned when the program was traced.
Guard = tuple[Callable[[Any], object], object, object]

SEARCH_DEPTH = 8  # how many levels of nested objects are searched
_LEAVES = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, type, ModuleType, FunctionType)
_LOOKUP_ERRORS = (LookupError, AttributeError, ValueError)


def any_guard_fails(guards: Iterable[Guard]) -> bool:
    """Tells whether any guard now reads another value than it did, or finds its place gone."""
    try:
        for read, subject, found in guards:
            if (now := read(subject)) is not found and not is_same(now, found):
                return True
    except _LOOKUP_ERRORS:
        return True
    return False


def merge_guards(*groups: Iterable[Guard]) -> list[Guard]:
    """Returns the guards of all groups, without duplicates."""
    return list({(guard[0], id(guard[1])): guard for group in groups for guard in group}.values())


def parts_of(values: Iterable[object], closed: Collection[int] = ()) -> list[Any]:
    """Returns the values and the objects that they hold, to a depth of `SEARCH_DEPTH`.

    It does not look into tensors, classes, modules, functions, or the objects whose ids are in `closed`.
    """
    found: dict[int, object] = {}
    for _ in range(SEARCH_DEPTH):
        new = {id(x): x for x in values if id(x) not in found}
        found |= new
        values = gc.get_referents(*(x for k, x in new.items() if k not in closed and not issubclass(type(x), _LEAVES)))
    return list(found.values())


def is_same(a: Any, b: Any) -> bool:
    """Tells whether two values are one object, or equal and immutable. 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if (kind := type(a)) is not type(b):
        return False
    if kind is tuple or kind is torch.Size:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(is_same, a, b)))
    if kind is float:
        return bool(a.hex() == b.hex())
    return a is b or ((kind in PLAIN_TYPES or kind is bytes) and bool(a == b))


@dataclass(frozen=True, eq=False)
class StatePlace:
    """Describes one place. `read(subject)` returns its value, and `before` is its value before the function ran.

    `write` stores a value there. The value `MISSING` means that the place does not exist, so writing it deletes the
    place.
    """

    name: str
    read: Callable[[Any], object]
    subject: object
    write: Callable[[Any], None]
    before: object

    def current(self) -> object:
        return _read(self.read, self.subject)

    def as_increment(self, value: Any) -> tuple[StatePlace, object] | None:
        """Describes a change to `value` as an addition to an integer or a list, or returns None if it is not one.

        The result is a place whose `write` adds to the current value, and the amount or the items that were added.
        """
        before: Any = self.before
        if type(value) is type(before) is int:
            return replace(self, write=lambda step: self.write(self.read(self.subject) + step)), value - before
        if self.read is tuple and type(self.subject) is list and is_same(value[: len(before)], before):
            return replace(self, write=self.subject.extend), value[len(before) :]
        return None

    def guard(self) -> Guard:
        """Returns a guard that holds while the place has the value `before`."""
        return (StatePlace.current, self, MISSING) if self.before is MISSING else (self.read, self.subject, self.before)


def _read(read: Callable[[Any], object], subject: object) -> object:
    try:
        return read(subject)
    except _LOOKUP_ERRORS:
        return MISSING


def attribute_place(owner: object, name: str, label: str | None = None) -> StatePlace:
    """Returns the place of an attribute that is not in a dict, such as a slot or the contents of a cell."""
    read = operator.attrgetter(name)
    write = functools.partial(_write, object.__setattr__, object.__delattr__, owner, name)
    return StatePlace(label or name, read, owner, write, _read(read, owner))


def contents_place(collection: Any, label: str) -> StatePlace:
    """Returns the place that stands for all the items of a list, a set or a deque."""

    def write(items: tuple[Any, ...]) -> None:
        collection.clear()
        (collection.update if isinstance(collection, set) else collection.extend)(items)

    return StatePlace(label, tuple, collection, write, tuple(collection))


def _write(assign: Callable[..., None], delete: Callable[..., None], owner: object, key: object, value: object) -> None:
    if value is not MISSING:
        assign(owner, key, value)
        return
    with contextlib.suppress(*_LOOKUP_ERRORS):
        delete(owner, key)


class DictSnapshot:
    """Holds a dict, or the attributes of a class, together with a copy from before the function ran."""

    def __init__(self, source: dict[Any, Any] | type, label: str | None = None) -> None:
        self._source, self._label = source, label
        self.live: Any = vars(source) if isinstance(source, type) else source
        self._kind: Any = dict if isinstance(source, dict) else type(self.live)  # not a subclass's own methods
        self.before = self._copy()
        self.places: dict[object, StatePlace] = {}

    def _copy(self) -> dict[Any, Any]:
        return dict(self._kind.items(self.live))

    def place(self, key: object) -> StatePlace:
        """Returns the place of a key, which need not exist. Each key has just one `StatePlace`."""
        if key not in self.places:
            is_class = isinstance(self._source, type)
            assign, delete = (setattr, delattr) if is_class else (operator.setitem, operator.delitem)
            name = f"{self._label}[{key!r}]" if self._label else str(key)
            write = functools.partial(_write, assign, delete, self._source, key)
            before = self.before.get(key, MISSING)
            self.places[key] = StatePlace(name, self._reader(before), key, write, before)
        return self.places[key]

    def _reader(self, before: object) -> Callable[[Any], object]:
        """Returns a function that reads a key without calling `__missing__`.

        The dict's bare `get` is quickest, but it cannot tell None from a missing key, so those two cases need a
        wrapper.
        """
        get, live = self._kind.get, self.live
        return (lambda key: get(live, key, MISSING)) if before is None or before is MISSING else get.__get__(live)

    def changed(self) -> Iterator[tuple[StatePlace, object]]:
        """Yields each place that has changed since the copy was made, with its new value."""
        now = self._copy()
        for key in self.before | now:
            value, old = now.get(key, MISSING), self.before.get(key, MISSING)
            if value is not old and not is_same(value, old):
                yield self.place(key), value


@dataclass(frozen=True)
class Assignment:
    """Describes a value that the function stores in a place, and that each call of the program must store too."""

    place: StatePlace
    value: object
    traced: Sequence[torch.Tensor]  # the tensors in it that the graph computes
    shared: dict[int, object]  # by id, the objects in it that all calls share

    def value_with(self, tensors: Iterator[torch.Tensor]) -> object:
        """Returns a copy of the value, with the next of `tensors` in place of each traced tensor."""
        return copy.deepcopy(self.value, self.shared | {id(x): next(tensors) for x in self.traced})
