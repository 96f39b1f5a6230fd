"""The places in which Python keeps state, and guards that tell whether a place still holds what it did.

A place is an entry of a dict, an attribute, a variable of a closure, or the contents of a list or a set.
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
MISSING = object()  # in a place that holds nothing

# A function, its argument, and what it returned when the program was traced.
Guard = tuple[Callable[[Any], object], object, object]

SEARCH_DEPTH = 8  # how far objects that hold others are looked into
_LEAVES = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, type, ModuleType, FunctionType)
_LOOKUP_ERRORS = (LookupError, AttributeError, ValueError)


def any_guard_fails(guards: Iterable[Guard]) -> bool:
    try:
        for read, subject, found in guards:
            if (now := read(subject)) is not found and not is_same(now, found):
                return True
    except _LOOKUP_ERRORS:
        return True
    return False


def merge_guards(*groups: Iterable[Guard]) -> list[Guard]:
    """The guards of all groups, without those that are there twice."""
    return list({(guard[0], id(guard[1])): guard for group in groups for guard in group}.values())


def parts_of(values: Iterable[object], closed: Collection[int] = ()) -> list[Any]:
    """Returns the values and what they hold. It does not look into tensors, code, or objects with a `closed` id."""
    found: dict[int, object] = {}
    for _ in range(SEARCH_DEPTH):
        new = {id(x): x for x in values if id(x) not in found}
        found |= new
        values = gc.get_referents(*(x for k, x in new.items() if k not in closed and not issubclass(type(x), _LEAVES)))
    return list(found.values())


def is_same(a: Any, b: Any) -> bool:
    """Whether they are one object, or equal values that cannot change. 1, 1.0 and True differ, as do 0.0 and -0.0."""
    if (kind := type(a)) is not type(b):
        return False
    if kind is tuple or kind is torch.Size:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(is_same, a, b)))
    if kind is float:
        return bool(a.hex() == b.hex())
    return a is b or ((kind in PLAIN_TYPES or kind is bytes) and bool(a == b))


@dataclass(frozen=True, eq=False)
class StatePlace:
    """`read(subject)` gives what it holds, which was `before` until the function ran."""

    name: str
    read: Callable[[Any], object]
    subject: object
    write: Callable[[Any], None]
    before: object

    def current(self) -> object:
        return _read(self.read, self.subject)

    def as_increment(self, value: Any) -> tuple[StatePlace, object] | None:
        """If the value is another count or a longer list, returns a place whose `write` adds, and what was added."""
        before: Any = self.before
        if type(value) is type(before) is int:
            return replace(self, write=lambda step: self.write(self.read(self.subject) + step)), value - before
        if self.read is tuple and type(self.subject) is list and is_same(value[: len(before)], before):
            return replace(self, write=self.subject.extend), value[len(before) :]
        return None

    def guard(self) -> Guard:
        return (StatePlace.current, self, MISSING) if self.before is MISSING else (self.read, self.subject, self.before)


def _read(read: Callable[[Any], object], subject: object) -> object:
    try:
        return read(subject)
    except _LOOKUP_ERRORS:
        return MISSING


def attribute_place(owner: object, name: str, label: str | None = None) -> StatePlace:
    """For one that is not kept in a dict, such as a slot or the contents of a closure's cell."""
    read = operator.attrgetter(name)
    write = functools.partial(_write, object.__setattr__, object.__delattr__, owner, name)
    return StatePlace(label or name, read, owner, write, _read(read, owner))


def contents_place(collection: Any, label: str) -> StatePlace:
    """For a list, a set or a deque."""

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
    """A dict, or the attributes of a class, with a copy of what it held before the function ran."""

    def __init__(self, source: dict[Any, Any] | type, label: str | None = None) -> None:
        self._source, self._label = source, label
        self.live: Any = vars(source) if isinstance(source, type) else source
        self._kind: Any = dict if isinstance(source, dict) else type(self.live)  # not a subclass's own methods
        self.before = self._copy()
        self.places: dict[object, StatePlace] = {}

    def _copy(self) -> dict[Any, Any]:
        return dict(self._kind.items(self.live))

    def place(self, key: object) -> StatePlace:
        if key not in self.places:
            is_class = isinstance(self._source, type)
            assign, delete = (setattr, delattr) if is_class else (operator.setitem, operator.delitem)
            name = f"{self._label}[{key!r}]" if self._label else str(key)
            write = functools.partial(_write, assign, delete, self._source, key)
            before = self.before.get(key, MISSING)
            self.places[key] = StatePlace(name, self._reader(before), key, write, before)
        return self.places[key]

    def _reader(self, before: object) -> Callable[[Any], object]:
        """`get` is the quicker, and never calls `__missing__`, but it cannot tell None from nothing."""
        get, live = self._kind.get, self.live
        return (lambda key: get(live, key, MISSING)) if before is None or before is MISSING else get.__get__(live)

    def changed(self) -> Iterator[tuple[StatePlace, object]]:
        """The places that hold something else now, and what."""
        now = self._copy()
        for key in self.before | now:
            value, old = now.get(key, MISSING), self.before.get(key, MISSING)
            if value is not old and not is_same(value, old):
                yield self.place(key), value


@dataclass(frozen=True)
class Assignment:
    """What the function leaves in a place, and so each call of the program must."""

    place: StatePlace
    value: object
    traced: Sequence[torch.Tensor]  # the tensors in it that the graph computes
    shared: dict[int, object]  # by id, the objects in it that all calls share

    def value_with(self, tensors: Iterator[torch.Tensor]) -> object:
        """Returns a copy of the value, which has the next of `tensors` for each traced one."""
        return copy.deepcopy(self.value, self.shared | {id(x): next(tensors) for x in self.traced})
