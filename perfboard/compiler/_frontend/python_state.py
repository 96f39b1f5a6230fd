"""Calls a function that is being traced, and finds what it reads and changes of Python's state.

What it reads becomes guards, so that a program is traced again after a change. What it changes is undone, since
compiling is not a call and a traced tensor has no data, and becomes assignments that each call of the program makes.

Dynamo's guards would not do here. Dynamo cannot pass a call of `print`, a logger or SciPy, and its guards miss a new
hook and a write to a NumPy array.
"""

import contextlib
import datetime
import gc
import operator
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.nn.modules.lazy import LazyModuleMixin
from torch.utils import _pytree as pytree

from perfboard.compiler._base.errors import UnsupportedError
from perfboard.compiler._frontend.places import (
    PLAIN_TYPES,
    TRACED,
    Assignment,
    Guard,
    Place,
    any_broken,
    is_same,
    united,
)
from perfboard.compiler._frontend.python_code import CodeWatcher, is_model_code
from perfboard.compiler._frontend.reachable import Reachable, cached_by

_REMEDY = 'pass the value as an argument, or use torch.compile(backend="perfboard")'
_CLOCKS = [getattr(time, name + unit) for name in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
_CLOCKS += [datetime.datetime.now, datetime.datetime.today, datetime.date.today]
_OUTSIDE = dict.fromkeys(_CLOCKS, "the clock") | {open: "a file", input: "the terminal", os.urandom: "random bytes"}
_GO_BETWEENS = ("pathlib", "random", "secrets", "uuid", "numpy")  # through which a function reaches those
_INSTALLED = f"{os.sep}site-packages{os.sep}"
_SEARCH_DEPTH = 5


class PythonState:
    """Serves one call of the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.assignments: list[Assignment] = []
        self.assigned: list[torch.Tensor] = []  # the traced tensors in these, in order
        self.reseeds = False  # whether it sets torch's random generator
        self._function = function
        self._reachable = Reachable(function)
        self._watcher = CodeWatcher(self._on_frame, self._on_builtin)
        self._changes: dict[Place, object] = {}
        self._settings: set[Callable[[], object]] = set()  # the getters of those of torch that it reads
        self._refusal: UnsupportedError | None = None

    def call(self, arguments: Sequence[Any], then: Callable[[], None] = lambda: None) -> Any:
        """The function's result. `then` runs before its changes are undone."""
        try:
            with self._watcher.watching():
                result = self._function(*arguments)
            then()
        finally:
            self._undo()
        if self._refusal:
            raise self._refusal
        for name, guard in self._reachable.unwritable:
            if any_broken([guard]):
                raise _cannot(f"changes {name}")
        self._watcher.operands.update(map(id, pytree.tree_leaves((result, list(self._changes.values())))))
        self.assignments = [self._assignment(place, value) for place, value in self._changes.items()]
        return result

    def require_settled(self, arguments: Sequence[Any]) -> None:
        """Refuses a function whose second call changes what it reads: each call would have to be traced anew."""

        def again() -> None:
            second = PythonState(self._function)
            second.call(arguments)
            for place, value in second._changes.items():
                if second._uses_tensors_in(place.before):
                    cause = f"replaces one of its module's tensors, or another that it reads ({place.name})"
                elif second._is_read(place) and not is_same(_form(value), _form(place.before)):
                    cause = f"changes {place.name}, which it also reads"
                else:
                    continue
                raise UnsupportedError(f"on every call the function {cause}; {_REMEDY}")

        self.call(arguments, again)

    def guards(self, captured: Collection[torch.Tensor]) -> list[Guard]:
        """`captured` are the tensors that the graph takes as inputs, and so checks itself."""
        reachable = self._reachable
        for function in reachable.caches:  # the list grows, if a cache holds another
            held = cached_by(function)
            reachable.add(tuple(held), function.__name__)
            reachable.guards.append((_still_caches, (function, held), True))
        guards = [place.guard() for place in reachable.read if place not in self._changes]
        for place in filter(self._is_read, self._changes):
            is_exact = self._uses_tensors_in(place.before)
            guards.append(place.guard() if is_exact else (_form_in, place, _form(place.before)))
        for getter in self._settings:
            with contextlib.suppress(TypeError):  # it takes arguments
                guards += [(operator.call, getter, found)] if isinstance(found := getter(), PLAIN_TYPES) else []
        used = self._watcher.operands - set(map(id, captured))
        tensors = (x for key, x in reachable.objects.items() if key in used and issubclass(type(x), torch.Tensor))
        return united(reachable.guards, guards, ((_metadata, x, _metadata(x)) for x in tensors))

    def _on_frame(self, frame: FrameType) -> None:
        try:
            if frame.f_code is LazyModuleMixin._infer_parameters.__code__:
                _require_weights(frame.f_locals["self"])
            if name := self._reachable.generators.get(frame):
                raise _cannot(f"uses the iterator {name}")
            self._reachable.enter(frame)
        except UnsupportedError as error:
            self._refusal = error  # in case the function catches it
            raise

    def _on_builtin(self, frame: FrameType, function: Any) -> None:
        if function.__name__ in ("manual_seed", "set_state"):
            self.reseeds |= isinstance(function.__self__, torch.Generator)
        is_getter = function.__self__ is torch._C and function.__name__.startswith(("get_", "_get_"))
        if is_getter and is_model_code(frame.f_globals):
            self._settings.add(function)
        iterators = self._reachable.iterators
        if source := f"the iterator {iterators[0]}" if function is next and iterators else _OUTSIDE.get(function):
            while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in _GO_BETWEENS:
                frame = frame.f_back
            # An installed package may well put the time on its log, or load a table.
            if is_model_code(frame.f_globals) and _INSTALLED not in (file := frame.f_code.co_filename):
                self._refusal = _cannot(f"uses {source}", f"{file}:{frame.f_lineno}")

    def _undo(self) -> None:
        with torch._C.DisableTorchFunction():
            self._changes = dict(self._changed())
            for place in self._changes:
                place.write(place.before)
        for function in self._reachable.caches:
            if self._holds_traced(cached_by(function)):
                function.cache_clear()

    def _changed(self) -> Iterator[tuple[Place, object]]:
        """An import and a warning leave notes in a module's globals, which are no work of the function's."""
        for table in self._reachable.tables.values():
            for place, value in table.changed():
                if not (place.name.startswith("__") or issubclass(type(value), ModuleType)):
                    yield place, value
        for place in self._reachable.singles:
            if not is_same(value := place.now(), place.before):
                yield place, value

    def _assignment(self, place: Place, value: object) -> Assignment:
        leaves, structure = pytree.tree_flatten(value, lambda x: id(x) in self._reachable.objects)
        self.assigned += [x for x in leaves if isinstance(x, FakeTensor)]
        leaves = [TRACED if isinstance(x, FakeTensor) else x for x in leaves]
        if self._holds_traced(leaves):
            raise UnsupportedError(
                f"the function stores a symbolic size, or an object that holds a new tensor, in {place.name}; "
                "store tensors alone or in tuples, lists and dicts"
            )
        return Assignment(place, leaves, structure)

    def _holds_traced(self, values: list[object]) -> bool:
        for _ in range(_SEARCH_DEPTH):
            new = {id(x): x for x in values if id(x) not in self._reachable.objects}.values()
            if any(issubclass(type(x), FakeTensor | torch.SymInt | torch.SymFloat | torch.SymBool) for x in new):
                return True
            values = gc.get_referents(*(x for x in new if not issubclass(type(x), type | ModuleType | FunctionType)))
        return False

    def _is_read(self, place: Place) -> bool:
        return not self._reachable.is_only_assigned(place)

    def _uses_tensors_in(self, value: object) -> bool:
        return any(isinstance(x, torch.Tensor) and id(x) in self._watcher.operands for x in pytree.tree_leaves(value))


def _cannot(deed: str, where: str | None = None) -> UnsupportedError:
    return UnsupportedError(f"the function {deed}, which a program cannot; {_REMEDY}", where)


def _require_weights(module: Any) -> None:
    if module.has_uninitialized_params():
        raise UnsupportedError(f"a {type(module).__name__} has no weights yet; call the model once first")


def _form(value: Any) -> object:
    """All that can matter of a value whose tensors are not used."""
    if isinstance(value, tuple | list | dict):
        return type(value), *map(_form, value.items() if isinstance(value, dict) else value)
    return TRACED if isinstance(value, torch.Tensor) else value


def _form_in(place: Place) -> object:
    return _form(place.now())


def _metadata(tensor: Any) -> object:
    return tensor.shape, tensor.dtype, tensor.device


def _still_caches(cache: tuple[Any, list[object]]) -> bool:
    function, held = cache
    return set(map(id, cached_by(function))).issuperset(map(id, held))
