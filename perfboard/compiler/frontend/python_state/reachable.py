"""Finds the Python state that a function can read, by following the names in its code from object to object.

A place is somewhere that Python keeps a value, such as an attribute or a dict entry. A guard is a check, made before
each call of the compiled program, that a place is unchanged. A table is a snapshot of one dict or class. Model code is
all code but Python's own and that of the packages that do the tracing: see `running_code.py`.

For `self.config.scale`, the code names `config` and `scale`. The search starts at the module, follows its attribute
`config`, and then that object's `scale`. Both places get a guard, and the module's attributes that no code names do
not. An object is opened if code may read any of its attributes, as `getattr(x, name)` can; then all of them are
followed.

Code is added as it starts to run, so each place is found before the function can change it. Names are not tied to
objects: once any code has named `scale`, the `scale` of every object in reach counts as read. At worst, that makes a
program trace again for nothing.
"""

import array
import contextvars
import ctypes
import functools
import gc
import importlib.util
import io
import logging
import mmap
import operator
import random
import re
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, MappingView, Set
from types import (
    BuiltinMethodType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch

from perfboard.compiler.errors import UnsupportedError
from perfboard.compiler.frontend.python_state.places import (
    MISSING,
    PLAIN_TYPES,
    DictSnapshot,
    Guard,
    StatePlace,
    attribute_place,
    contents_place,
)
from perfboard.compiler.frontend.python_state.running_code import CodeNames, is_library, is_model_code, names_in
from perfboard.compiler.torch_internals import MODULE_HOOKS, MODULE_MEMBERS, disable_torch_function, global_module_hooks

_WRAPPERS = (MethodType, functools.partial, property, staticmethod, classmethod, MappingProxyType)
_WRAPPERS += (BuiltinMethodType, MappingView)  # type: ignore[assignment]
_BUFFERS = (bytearray, array.array, memoryview, mmap.mmap, ctypes._SimpleCData, ctypes.Array, ctypes.Structure)
_LOGGING = (logging.Filterer, logging.Manager)
_CONTAINERS = (dict, list, tuple, deque)
_IMMUTABLE_TYPE = 1 << 8  # CPython's Py_TPFLAGS_IMMUTABLETYPE
_CACHED_FUNCTION = type(functools.cache(len))
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()).keys() - {"training"})


class ReachableState:
    """Collects the objects and places that the code so far can reach. Call `enter` for each frame."""

    def __init__(self, function: object) -> None:
        self.objects: dict[int, object] = {}  # all that were reached, by id
        self.read: dict[StatePlace, None] = {}  # an ordered set of the places that the function may read
        self.guards: list[Guard] = []  # on state that is not a place, such as the keys of a dict
        self.read_only: list[tuple[str, Guard]] = []  # named state whose change could not be undone
        self.tables: dict[int, DictSnapshot] = {}  # by the id of the dict or class
        self.standalone_places: list[StatePlace] = []  # those that are in none of the tables
        self.caches: list[Any] = []  # functions under `functools.cache`
        self.iterators: list[str] = []  # the names of the iterators that were reached
        self.generators: dict[FrameType | None, str] = {}  # the name of each, by its frame
        self.codes: dict[tuple[int, int], CodeType] = {}  # the model code that has run, by the ids of code and globals
        self.exposed: set[str] = set()  # names whose values code can also read without using the name
        self._root = function

        # The names in the code that has run so far; see `CodeNames`.
        self._names: set[str] = set()
        self._loaded: set[str] = set()
        self._whole: set[str] = set()
        self._opening: set[str] = set()  # those in code that computes attribute names; their values are opened

        # What has been reached, and waits for code that is yet to run.
        self._namespaces: list[DictSnapshot] = []  # searched for each new name
        self._waiting = defaultdict[str, list[StatePlace]](list)  # standalone places, until code uses their name
        self._functions = defaultdict[CodeType, list[FunctionType]](list)  # until their code runs
        self._found = defaultdict[str, list[object]](list)  # the values that each name has led to

        self._labels: dict[int, str] = {}  # the first name of each container
        self._named: set[StatePlace] = set()  # the places that can be reached by their name alone
        self._slots: dict[int, list[StatePlace]] = {}  # by the id of the object that has `__slots__`
        self._opened: set[int] = set()  # the ids of the objects of which any attribute may be read
        self._pending: list[tuple[object, str, bool]] = []  # the work list: a value, its name, whether to open it
        self.add(function, "the function")

    def add(self, value: object, label: str, is_open: bool = False) -> None:
        """Adds a value and all that can be reached from it. `label` names it in error messages."""
        self._pending.append((value, label, is_open))
        self._walk()

    def enter(self, frame: FrameType) -> None:
        """Adds the state that the frame's code can read. Call it before that code runs."""
        if not is_model_code(frame.f_globals):
            self._enter_library(frame)
            return
        code, names = frame.f_code, names_in(frame.f_code)
        if (id(code), id(frame.f_globals)) not in self.codes:
            self.codes[id(code), id(frame.f_globals)] = code
            self._add_code(frame, names)
        for name, value in frame.f_locals.items():
            if id(value) in self.objects and names.computes_names:
                self._pending.append((value, name, True))
            elif id(value) in self.objects and name in names.whole:
                self._found[name].append(value)
        self._walk()
        while functions := self._functions.get(code):
            self._add_running(functions.pop(), names)
            self._walk()

    def _enter_library(self, frame: FrameType) -> None:
        """Opens the object whose library method is starting, such as `os.environ`.

        Library code is not analysed, so it may read any of the object's attributes.
        """
        if frame.f_code.co_varnames[:1] != ("self",) or id(owner := frame.f_locals.get("self")) not in self.objects:
            return
        if id(owner) not in self._opened and not issubclass(type(owner), (torch.nn.Module, *_LOGGING)):
            self._open(owner, "self", with_items=False)
            self._walk()

    def open_namespaces(self) -> None:
        """Opens each `SimpleNamespace` that the code may compare or turn into text, also inside containers.

        C code then reads all its attributes, and no bytecode names them.
        """
        values, seen = [value for name in self._whole for value in self._found[name]], set()
        while values:
            if id(value := values.pop()) not in seen and issubclass(type(value), (SimpleNamespace, *_CONTAINERS)):
                seen.add(id(value))
                values += gc.get_referents(value)
                if issubclass(type(value), SimpleNamespace):
                    self.add(value, "a namespace", is_open=True)

    def is_only_assigned(self, place: StatePlace) -> bool:
        """Tells whether the code stores to a place and has no way to read it."""
        return place in self._named and place.name not in self._loaded

    def _add_code(self, frame: FrameType, names: CodeNames) -> None:
        """Follows the attributes, globals and imports that a piece of code names. It is called once for each piece."""
        if names.computes_names:
            opening = (names.attributes | names.globals) - self._opening
            for name in opening:
                self._pending += [(value, name, True) for value in self._found[name]]
            self._opening |= opening
        self._loaded |= names.loaded
        self._whole |= names.whole
        self._add_names(names.attributes)

        variables = self._table(frame.f_globals)
        reads_all = "globals" in names.globals or {"sys", "__name__"} <= names.globals  # as `sys.modules[__name__]`
        unnamed = variables.before if reads_all else ()
        self.exposed.update(unnamed)
        for name in {*names.globals, *unnamed}:
            self._follow(variables.place(name), by_name=not reads_all)
            if not callable(frame.f_builtins.get(name, callable)):
                self._follow(self._table(frame.f_builtins).place(name))
        package = frame.f_globals.get("__package__")
        sources = [importlib.util.resolve_name(name, package) for name in names.sources if package or name[0] != "."]
        imported = {name: sys.modules.get(name) for name in (*names.imports, *sources)}
        self._pending += [(x, name, names.computes_names and name in names.imports) for name, x in imported.items()]
        self._add_libraries(
            [*map(variables.before.get, names.globals), *imported.values(), *frame.f_locals.values()], names
        )

    def _add_names(self, names: Set[str]) -> None:
        """Follows attribute names that are new, in all the objects that have been reached already."""
        new = names - self._names
        self._names |= new
        for table in self._namespaces:
            self._follow_names(table, new)
        for place in (place for name in new for place in self._waiting.pop(name, ())):
            self._follow(place, by_name=True)

    def _add_running(self, function: FunctionType, names: CodeNames) -> None:
        """Guards the code and default arguments of a function that runs, since a notebook's autoreload replaces them.

        The code of the traced function itself is left out, because `Program` checks that.
        """
        for name in "__code__", "__defaults__", "__kwdefaults__":
            if getattr(function, name) and (name, function) != ("__code__", self._root):
                self._follow(attribute_place(function, name))
        if function.__name__ in (*names.globals, *function.__code__.co_freevars):  # it may set attributes on itself
            self._guard_keys(self._table(vars(function)))

    def _add_libraries(self, values: list[object], names: CodeNames) -> None:
        """Guards the members of library modules that one piece of code names, such as `torch.relu`.

        The names of all other code are not applied to these modules, or most of torch would be in reach.
        """
        seen = set()
        while values:
            module = values.pop()
            if issubclass(type(module), ModuleType) and id(module) not in seen and is_library(live := vars(module)):
                seen.add(id(module))
                for name in names.attributes & live.keys():
                    value = live[name]
                    self.guards.append((live.get, name, value))
                    values.append(value)
                    if value is not sys.modules:
                        self._pending.append((value, name, False))

    def _table(self, source: dict[Any, Any] | type, label: str | None = None) -> DictSnapshot:
        if id(source) not in self.tables:
            self.tables[id(source)] = DictSnapshot(source, label)
        return self.tables[id(source)]

    def _follow_names(self, table: DictSnapshot, names: Set[str]) -> None:
        for name in names & table.before.keys():
            self._follow(table.place(name), by_name=True)

    def _follow(self, place: StatePlace, by_name: bool = False) -> None:
        """Marks a place as read, and queues its value. `by_name` says that code reaches it through its name alone."""
        if not by_name:
            self._named.discard(place)
        elif place not in self.read:
            self._named.add(place)
        self.read[place] = None
        self._found[place.name].append(place.before)
        self._pending.append((place.before, place.name, place.name in self._opening))

    def _add_standalone(self, place: StatePlace) -> None:
        """Adds a place that is in no table. It is followed as soon as any code uses its name."""
        self.standalone_places.append(place)
        if place.name in self._names:
            self._follow(place, by_name=True)
        else:
            self._waiting[place.name].append(place)

    def _walk(self) -> None:
        """Visits the queued values, and all that they lead to."""
        with disable_torch_function():
            while self._pending:
                value, label, is_open = self._pending.pop()
                if type(value) in PLAIN_TYPES or value is MISSING:
                    continue
                if id(value) not in self.objects:
                    self.objects[id(value)] = value
                    self._visit(value, label)
                if issubclass(type(value), _CONTAINERS):
                    names = {self._labels.setdefault(id(value), variable_of(label)), variable_of(label)}
                    if len(names) > 1:  # the container can be read by one name after it is changed by the other
                        self.exposed |= names
                if is_open and id(value) not in self._opened:
                    self._open(value, label, with_items=True)

    def _open(self, value: Any, label: str, with_items: bool) -> None:
        """Follows every attribute of the value and of its classes. `with_items` also opens the items of a container."""
        self._opened.add(id(value))
        kind, places = type(value), [*self._slots.get(id(value), ())]
        if with_items and issubclass(kind, dict | list | tuple):
            self._pending += [(x, label, True) for x in (dict.values(value) if issubclass(kind, dict) else value)]
        for owner in value.__mro__ if issubclass(kind, type) else (value, *kind.__mro__):
            source = owner if issubclass(type(owner), type) else _attributes_of(owner)
            if table := self.tables.get(id(source)):
                for name, found in table.before.items():
                    # Methods are skipped: one that runs is guarded through its name.
                    is_method = source is owner and type(found) is FunctionType
                    if not (is_method or name in _MODULE_INTERNALS or str(name).startswith("__")):
                        places.append(table.place(name))
        for place in places:
            self.exposed.add(place.name)
            self._follow(place)

    def _visit(self, value: Any, label: str) -> None:
        kind = type(value)
        if issubclass(kind, type):
            self._visit_class(value)
        elif issubclass(kind, ModuleType):
            if not is_library(vars(value)):
                self._add_namespace(vars(value))
        elif kind is FunctionType:
            self._visit_function(value, label)
        else:
            self._pending += [(x, label, False) for x in self._contents(value, label)]
            self._visit_instance(value)

    def _add_namespace(self, source: dict[str, Any] | type) -> DictSnapshot:
        """Adds the attributes of an object, class or module, and follows those that code has named."""
        table = self._table(source)
        self._namespaces.append(table)
        self._follow_names(table, self._names)
        return table

    def _guard_keys(self, table: DictSnapshot) -> None:
        """Guards against new attributes. One could hide a method, or be an attribute that `hasattr` did not find."""
        known = frozenset({*table.before, "__slotnames__"})  # `copy` and `pickle` add that one to a class
        self.guards.append((known.issuperset, table.live, True))

    def _visit_class(self, kind: type) -> None:
        self._pending += [(base, base.__name__, False) for base in (*kind.__bases__, type(kind))]
        if is_model_class(kind):
            self._guard_keys(self._add_namespace(kind))

    def _visit_function(self, function: FunctionType, label: str) -> None:
        if not is_model_code(function.__globals__):
            self._pending += [(vars(function).get(name), label, False) for name in ("__wrapped__", "registry")]
            return
        self._add_namespace(vars(function))
        self._functions[function.__code__].append(function)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) not in self.objects:
                self.objects[id(cell)] = cell
                self._add_standalone(attribute_place(cell, "cell_contents", name))

    def _contents(self, value: Any, label: str) -> list[object]:
        """Guards what the value holds apart from its attributes, such as a list's items.

        Returns the objects inside it that are still to be visited.
        """
        kind = type(value)
        if issubclass(kind, dict):
            self.guards.append((tuple, value, tuple(value)) if len(value) > 1 else (len, value, len(value)))
            table = self._table(value, label)
            self._follow_all(table)
            return [*table.before, value.default_factory if issubclass(kind, defaultdict) else None]
        if issubclass(kind, list | set | deque):
            place = contents_place(value, label)
            self.standalone_places.append(place)
            self._follow(place)
        elif issubclass(kind, tuple | frozenset):
            return list(value)
        elif issubclass(kind, _WRAPPERS):
            return [x for x in gc.get_referents(value) if x is not _attributes_of(value)]
        elif issubclass(kind, weakref.ref):
            return [value()]
        elif kind is contextvars.ContextVar:
            self._add_read_only(label, operator.methodcaller("get", MISSING), value)
            return [value.get(None)]
        elif issubclass(kind, np.ndarray):
            self._add_read_only(label, array_data, value)
            return list(value.flat) if value.dtype == object else []
        elif issubclass(kind, _BUFFERS):
            self._add_read_only(label, bytes, value)
        elif kind is _CACHED_FUNCTION and is_model_code(_globals_of(value)):
            self.caches.append(value)
            return [value.__wrapped__, *cache_contents(value)]
        elif issubclass(kind, random.Random | np.random.RandomState | np.random.Generator):
            # The function must not draw from it. It gets no guard, since draws by other code then do not matter.
            self.read_only.append((f"the random generator of {label}", (_random_state, value, _random_state(value))))
        elif issubclass(kind, Iterator) and not issubclass(kind, io.IOBase) and not is_model_class(kind):
            self.iterators.append(label)
            self.read_only.append((label, (operator.length_hint, value, operator.length_hint(value))))
            if kind is GeneratorType:
                self.generators[value.gi_frame] = label
        elif kind is operator.attrgetter or kind is operator.methodcaller:
            names = set(re.findall(r"\w+", repr(value)))
            self._loaded |= names
            self.exposed |= names
            self._add_names(names)
        elif kind.__name__ == "cython_function_or_method":
            return [getattr(value, "__self__", None)]
        return []

    def _add_read_only(self, label: str, read: Any, subject: object) -> None:
        """Guards state that cannot be restored after the trace, and that the function therefore must not change."""
        guard = read, subject, read(subject)
        self.guards.append(guard)
        self.read_only.append((label, guard))

    def _follow_all(self, table: DictSnapshot) -> None:
        for key in table.before:
            self._follow(table.place(key))

    def _visit_instance(self, value: Any) -> None:
        """Adds an object's class, slots and attributes."""
        kind, attributes = type(value), _attributes_of(value)
        self._pending.append((kind, kind.__name__, False))
        if issubclass(kind, torch.Tensor):
            for name in ("grad", "requires_grad") if value.is_leaf else ():
                self._add_standalone(attribute_place(value, name))
        if is_model_class(kind):
            place = attribute_place(value, "__class__")
            self.standalone_places.append(place)
            self.read[place] = None
            self._slots[id(value)] = [attribute_place(value, name) for name in _slots_of(kind)]
            for place in self._slots[id(value)]:
                self._add_standalone(place)
        if type(attributes) is dict and not issubclass(kind, _WRAPPERS):
            table = self._add_namespace(attributes)
            if not issubclass(kind, torch.Tensor):
                self.guards.append((vars, value, attributes))  # each thread has its own, for a `threading.local`
                self._guard_keys(table)
            if issubclass(kind, torch.nn.Module):
                self._visit_module(value, table)

    def _visit_module(self, module: torch.nn.Module, own: DictSnapshot) -> None:
        """Follows a module's members and hooks, which `nn.Module`'s own code reads. That code is not analysed."""
        if isinstance(module, torch.jit.ScriptModule):
            raise UnsupportedError("a TorchScript module is not supported; give the module that it was made from")
        for name in _MODULE_INTERNALS & own.before.keys():  # so that changes to them can be undone too
            if isinstance(found := own.before[name], dict):
                self._table(found)
            elif isinstance(found, set):
                self.standalone_places.append(contents_place(found, name))
        names = (*MODULE_MEMBERS, *MODULE_HOOKS)
        for table in map(self._table, [*(own.before.get(name, {}) for name in names), *global_module_hooks()]):
            self.guards.append((len, table.live, len(table.before)))
            self._follow_all(table)
        self.read |= dict.fromkeys(map(own.place, names))


def variable_of(label: str) -> str:
    """Returns the variable that a place's name starts with, such as "cache" for "cache['key'][0]"."""
    return label.partition("[")[0]


def array_data(x: Any) -> object:
    """Returns a value that changes whenever a NumPy array's shape, type or contents do."""
    return x.shape, x.dtype.str, x.tobytes()


def _attributes_of(value: Any) -> object:
    """Returns an object's `__dict__` or None. It never runs a `__getattr__`, which may load something or raise."""
    kind: Any = type(value)
    try:
        return kind.__getattribute__(value, "__dict__")
    except (AttributeError, ReferenceError):
        return None


def _globals_of(thing: object) -> Mapping[str, Any]:
    module = sys.modules.get(str(getattr(thing, "__module__", None)))
    return vars(module) if module else {}


def is_model_class(kind: type) -> bool:
    """Tells whether a class is followed as state: it is a layer, or a mutable class that model code defines."""
    is_immutable = kind.__flags__ & _IMMUTABLE_TYPE
    is_layer = issubclass(kind, torch.nn.Module) and kind is not torch.nn.Module  # FX makes a class for each graph
    return is_layer or (not is_immutable and is_model_code(_globals_of(kind)))


def _slots_of(kind: type) -> list[str]:
    tables = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for table in tables for name, member in table.items() if type(member) is MemberDescriptorType]


def _random_state(generator: Any) -> object:
    if isinstance(generator, random.SystemRandom):
        return None
    return repr(generator.bit_generator.state if isinstance(generator, np.random.Generator) else generator.__reduce__())


def cache_contents(function: Any) -> list[object]:
    """Returns the values that `functools.cache` or `lru_cache` holds for a function, and a few objects of its own."""
    held = [x for x in gc.get_referents(function) if x is not vars(function)]
    index = next(x for x in reversed(held) if type(x) is dict)
    return [*(x for x in held if x is not index), *index.values()]
