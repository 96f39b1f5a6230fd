"""Calls a function that is being traced, and finds the Python state that it reads and changes.

State is kept in places, such as attributes and dict entries. Each place that the function reads gets a guard: a check
before each call, which has the program traced again after a change. The function's own changes are undone, because
compiling is not a call and a traced tensor has no data. They become assignments, which each call of the program makes.

Dynamo's guards would not do here. Dynamo cannot trace through a call of `print`, a logger or SciPy, and its guards miss
a new hook and a write to a NumPy array.
"""

import contextlib
import datetime
import functools
import io
import operator
import os
import re
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from types import CodeType, FrameType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.python_state.data_flow import USED, DataFlow, call_at
from perfboard.compiler.frontend.python_state.places import (
    PLAIN_TYPES,
    SEARCH_DEPTH,
    Assignment,
    Guard,
    StatePlace,
    any_guard_fails,
    is_same,
    merge_guards,
    parts_of,
)
from perfboard.compiler.frontend.python_state.reachable import (
    ReachableState,
    array_data,
    cache_contents,
    is_model_class,
    variable_of,
)
from perfboard.compiler.frontend.python_state.running_code import CodeWatcher, is_installed, is_model_code
from perfboard.compiler.frontend.symbolic.expressions import SYMBOLIC
from perfboard.compiler.torch_internals import (
    C_EXTENSION,
    LAZY_MODULE_HOOK_CODE,
    FakeTensor,
    disable_torch_function,
    pytree,
)

_REMEDY = 'pass the value as an argument, or use torch.compile(backend="perfboard")'
_TIMERS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_CLOCKS = [getattr(time, name + unit) for name in _TIMERS for unit in ("", "_ns")]
_CLOCKS += [time.strftime, time.localtime, time.gmtime, time.ctime, datetime.date.today]
_CLOCKS += [datetime.datetime.now, datetime.datetime.utcnow, datetime.datetime.today]
_FILE_READERS = [open, os.stat, os.listdir, os.scandir]
_EXTERNAL_INPUTS = dict.fromkeys(_CLOCKS, "the clock") | dict.fromkeys(_FILE_READERS, "a file")
_EXTERNAL_INPUTS |= {input: "the terminal", os.urandom: "random bytes"}
# The modules through which a function reaches those inputs, or one of torch's settings.
_WRAPPER_MODULES = re.compile(r"(pathlib|genericpath|glob|json|random|secrets|uuid|numpy|torch.serialization)\b|torch$")
_WRITE_WORDS = ("w", "a", "x", "wb", "ab", "xb", "write_text", "write_bytes")


class StateTracker:
    """Tracks one call of a function. Use `call` first, and then `assignments` and `guards`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.assignments: list[Assignment] = []
        self.assigned: list[torch.Tensor] = []  # the traced tensors in the assignments, in order
        self.reseeds = False  # whether it sets torch's random generator
        self._function = function
        self._reachable = ReachableState(function)
        self._watcher = CodeWatcher(self._on_frame, self._on_builtin)
        self._changes: dict[StatePlace, object] = {}
        self._settings: set[Callable[[], object]] = set()  # the getters of torch's settings that it calls
        self._error: UnsupportedError | None = None
        # The calls that read the clock, a file or the like, by code and offset, with the error for each.
        self._external_reads: dict[tuple[CodeType, int], UnsupportedError] = {}
        self._logged: set[Hashable] = set()  # the names that hold the results of such calls that are only logged

    @property
    def is_repeatable(self) -> bool:
        """Tells whether a second call is sure to do the same as this one. If not, `require_repeatable` can find out."""
        return not (self.assignments or self._external_reads)

    def call(self, arguments: Sequence[Any], then: Callable[[], None] = lambda: None) -> Any:
        """Calls the function, undoes its changes, and returns its result. `then` runs before the changes are undone."""
        try:
            with self._watcher.watching():
                result = self._function(*arguments)
            then()
        finally:
            self._undo()
        if self._error:
            raise self._error
        for name, guard in self._reachable.read_only:
            if any_guard_fails([guard]):
                raise _unsupported(f"changes {name}")
        stored = parts_of(self._changes.values(), self._reachable.objects)
        self._watcher.operands.update(map(id, [*pytree.tree_leaves(result), *stored]))
        self._allow_logging()
        for place, value in self._changes.items():
            if self._is_log(place):
                place.write(value)
            else:
                self.assignments.append(self._plan_assignment(*(self._as_increment(place) or (place, value))))
        return result

    def require_repeatable(self, arguments: Sequence[Any]) -> None:
        """Calls the function twice, and refuses it if the second call changes what it reads or reads external input.

        So filling a cache on the first call is accepted, but a step counter that the result depends on is not. External
        input is the clock, a file or the like.
        """

        def call_again() -> None:
            second = StateTracker(self._function)
            second.call(pytree.tree_map_only(torch.Tensor, torch.detach, arguments))  # the first may have stored one
            for error in second._external_reads.values():
                raise error
            for place, value in second._changes.items():
                if second._uses_tensors_in(place):
                    cause = f"replaces one of its module's tensors, or another that it reads ({place.name})"
                elif second._is_read(place) and not is_same(_fingerprint(value), _fingerprint(place.before)):
                    cause = f"changes {place.name}, which it also reads"
                else:
                    continue
                raise UnsupportedError(f"on every call the function {cause}; {_REMEDY}")

        self.call(arguments, call_again)

    def guards(self, captured: Collection[torch.Tensor]) -> list[Guard]:
        """Returns the guards on all that the function read.

        `captured` are the tensors that the graph takes as inputs. They get no guard here, since the program checks its
        inputs.
        """
        reachable = self._reachable
        reachable.open_namespaces()
        for function in reachable.caches:  # the list grows, if a cache holds another
            held = cache_contents(function)
            reachable.add(tuple(held), function.__name__)
            reachable.guards.append((_still_caches, (function, held), True))
        guards = [place.guard() for place in reachable.read if place not in self._changes]
        for place in filter(self._is_read, self._changes):
            is_exact = self._uses_tensors_in(place)
            guards.append(place.guard() if is_exact else (_current_fingerprint, place, _fingerprint(place.before)))
        for getter in self._settings:
            with contextlib.suppress(TypeError):  # it takes arguments
                if isinstance(found := getter(), PLAIN_TYPES):
                    guards.append((operator.call, getter, found))
        used = self._watcher.operands - set(map(id, captured))
        tensors = (x for key, x in reachable.objects.items() if key in used and issubclass(type(x), torch.Tensor))
        return merge_guards(reachable.guards, guards, ((_metadata, x, _metadata(x)) for x in tensors))

    def _on_frame(self, frame: FrameType) -> None:
        try:
            if frame.f_code is LAZY_MODULE_HOOK_CODE:
                _require_weights(frame.f_locals["self"])
            if name := self._reachable.generators.get(frame):
                raise _unsupported(f"uses the iterator {name}")
            self._reachable.enter(frame)
        except UnsupportedError as error:
            self._error = error  # in case the function catches it
            raise

    def _on_builtin(self, frame: FrameType, function: Any) -> None:
        """Notes a call of a C function that seeds torch, reads one of its settings, or reads external input."""
        if function.__name__ in ("manual_seed", "set_state"):
            self.reseeds |= isinstance(function.__self__, torch.Generator)
        owner, name = function.__self__, function.__name__
        if owner is C_EXTENSION and name.startswith(("get_", "_get_")) and is_model_code(_caller(frame).f_globals):
            self._settings.add(function)
        if function is next and self._reachable.iterators:
            self._on_external_read(f"the iterator {self._reachable.iterators[0]}", _caller(frame))
        elif isinstance(owner, io.IOBase) and name.startswith(("read", "getvalue")):
            self._on_external_read("a file", _caller(frame))
        elif function in _EXTERNAL_INPUTS:
            self._on_external_read(_EXTERNAL_INPUTS[function], _caller(frame))

    def _on_external_read(self, source: str, frame: FrameType) -> None:
        """Notes that the user's code reads the clock, a file or the like.

        It is an error unless the value is only logged.
        """
        # An installed package is trusted: it may log the time, or load a table of constants.
        if is_model_code(frame.f_globals) and not is_installed(code := frame.f_code):
            steps = call_at(code, frame.f_lasti)
            words = [step.argval for step in steps if isinstance(step.argval, str)]
            # `RandomState(seed)` reads random bytes before it applies the seed, and then discards them.
            is_seeded = "RandomState" in words and steps[-1].arg
            if not (is_seeded or (source == "a file" and any(word in _WRITE_WORDS for word in words))):
                where = f"{code.co_filename}:{frame.f_lineno}"
                self._external_reads[code, steps[-1].offset] = _unsupported(f"uses {source}", where)

    @functools.cached_property
    def _flows(self) -> DataFlow:
        return DataFlow(self._reachable.codes.values(), self._reachable.exposed)

    def _allow_logging(self) -> None:
        """Accepts the external reads whose values are never used, except in logs."""
        for call in list(self._external_reads):
            if USED not in (reached := self._flows.reached_from(call)):
                del self._external_reads[call]
                self._logged |= reached

    def _is_log(self, place: StatePlace) -> bool:
        """Tells whether a place holds a time or the like that is only logged.

        The value from the trace stays there, since a call of the program has none to store.
        """
        return variable_of(place.name) in self._logged and not self._traced_in(self._changes[place])

    def _as_increment(self, place: StatePlace) -> tuple[StatePlace, object] | None:
        """Returns the change to a place as an increment, if the code only ever adds to that place."""
        increment = place.as_increment(self._changes[place])
        return increment if increment and self._flows.only_grows(variable_of(place.name)) else None

    def _undo(self) -> None:
        """Records and reverts the function's changes, and clears the caches that now hold traced tensors."""
        with disable_torch_function():
            self._changes = dict(self._find_changes())
            for place in self._changes:
                place.write(place.before)
        for function in self._reachable.caches:
            if self._traced_in(cache_contents(function)):
                function.cache_clear()

    def _find_changes(self) -> Iterator[tuple[StatePlace, object]]:
        """Yields the changed places with their new values.

        It skips what imports and warnings leave in a module's globals.
        """
        for table in self._reachable.tables.values():
            for place, value in table.changed():
                if not (place.name.startswith("__") or issubclass(type(value), ModuleType)):
                    yield place, value
        for place in self._reachable.standalone_places:
            if not is_same(value := place.current(), place.before):
                yield place, value

    def _plan_assignment(self, place: StatePlace, value: object) -> Assignment:
        """Plans how each call stores the value.

        Its traced tensors are replaced by the call's own, its new containers are copied, and all else is shared by the
        calls.
        """
        traced, known = self._traced_in(value), self._reachable.objects
        if any(isinstance(x, SYMBOLIC) for x in traced):
            raise UnsupportedError(f"the function stores a symbolic size in {place.name}")
        self.assigned += traced
        parts = parts_of([value], known)
        shared = (x for x in parts if id(x) in known or not (type(x) in (list, dict, set) or self._traced_in(x)))
        assignment = Assignment(place, value, traced, {id(x): x for x in shared})
        try:
            assignment.value_with(iter(traced))
        except Exception as error:
            raise UnsupportedError(f"the function stores something in {place.name} that cannot be copied") from error
        return assignment

    def _traced_in(self, value: object) -> list[Any]:
        """Returns the fake tensors and symbolic numbers in a value."""
        return [x for x in parts_of([value], self._reachable.objects) if issubclass(type(x), (FakeTensor, *SYMBOLIC))]

    def _is_read(self, place: StatePlace) -> bool:
        """Tells whether the function's results may depend on the old value of a place that it changed."""
        return not (self._reachable.is_only_assigned(place) or self._is_log(place) or self._as_increment(place))

    def _uses_tensors_in(self, place: StatePlace) -> bool:
        """Tells whether the function used a tensor that was in the place before it changed it."""
        held = () if self._as_increment(place) else parts_of([place.before])
        return any(issubclass(type(x), torch.Tensor) and id(x) in self._watcher.operands for x in held)


def _caller(frame: FrameType) -> FrameType:
    """Returns the frame that a call really comes from, skipping wrappers such as `pathlib` and `random`."""
    while frame.f_back and _WRAPPER_MODULES.match(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    return frame


def _unsupported(action: str, where: str | None = None) -> UnsupportedError:
    return UnsupportedError(f"the function {action}, which a program cannot; {_REMEDY}", where)


def _require_weights(module: Any) -> None:
    if module.has_uninitialized_params():
        raise UnsupportedError(f"a {type(module).__name__} has no weights yet; call the model once first")


def _fingerprint(value: Any, depth: int = SEARCH_DEPTH) -> object:
    """Returns a value's structure and plain contents for comparison, with every tensor replaced by one marker.

    It is meant for a value whose tensors the function does not use.
    """
    if isinstance(value, torch.Tensor):
        return torch.Tensor
    if isinstance(value, np.ndarray):
        return array_data(value)
    if isinstance(value, tuple | list | set | dict) and depth:
        return type(value), *(_fingerprint(x, depth - 1) for x in (value.items() if isinstance(value, dict) else value))
    is_record = type(value) is SimpleNamespace or (is_model_class(type(value)) and not callable(value))
    if is_record and depth and hasattr(value, "__dict__"):
        return type(value), _fingerprint(vars(value), depth - 1)
    return value


def _current_fingerprint(place: StatePlace) -> object:
    return _fingerprint(place.current())


def _metadata(tensor: Any) -> object:
    return tensor.shape, tensor.dtype, tensor.device


def _still_caches(cache: tuple[Any, list[object]]) -> bool:
    """Tells whether a cached function still holds all that it held when it was traced."""
    function, held = cache
    return set(map(id, cache_contents(function))).issuperset(map(id, held))
