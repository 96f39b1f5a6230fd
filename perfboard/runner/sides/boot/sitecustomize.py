"""Starts every Python process of a side: keeps it from importing the other side's code, and logs what it uses.

The modules of this folder are copied to the side's PYTHONPATH. They run under the side's Python and its perfboard,
which may be older, so they need only the standard library and pytest.
"""

from __future__ import annotations

import _thread
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from importlib import _bootstrap_external
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, SupportsIndex

PLAN: dict[str, Any] = json.loads(os.environ.get("PERFBOARD_SIDE", "{}"))
_WATCHED = frozenset(("open", "cpython.run_file", "ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "os.system"))
_PYTHON = tuple(os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix))


def _is_under(path: str, folder: str) -> bool:
    return bool(folder) and (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def _is_source(path: str, top: str) -> bool:
    """Under `top`, and no part of a Python that is kept there."""
    if not _is_under(path, top) or any(_is_under(path, prefix) and _is_under(prefix, top) for prefix in _PYTHON):
        return False
    return {"site-packages", "dist-packages"}.isdisjoint(path[len(top) :].split(os.sep))


def _is_foreign(path: str) -> bool:
    own = PLAN["tree"], os.path.dirname(PLAN["bytecode"])  # which may lie inside the checkout
    return _is_source(path, PLAN["checkout"]) and not any(_is_under(path, folder) for folder in own)


def _moved(path: str) -> str:
    real = os.path.realpath(path)
    return str(PLAN["tree"]) + real[len(PLAN["checkout"]) :] if _is_foreign(real) else path


def _searched(folder: str) -> str:
    """One that this side lacks may hold links to the sources, as a strict editable install does."""
    return _moved(folder) if os.path.exists(_moved(folder)) else folder


def _is_for_tests(name: str) -> bool:
    return name in ("tests", "benchmarks", "conftest") or name.startswith(("test_", "bench_"))


def _place(spec: ModuleSpec) -> str:
    """Its file, if it has one."""
    return os.path.realpath(spec.origin) if spec.has_location and spec.origin else ""


def _bytecode_path(path: str) -> str:
    """Bytecode of the project's sources goes to the side's own folder: the user's checkout stays as it is."""
    if PLAN["tree"] == PLAN["checkout"] and _is_source(path, PLAN["tree"]):
        return str(PLAN["bytecode"]) + path[len(PLAN["tree"]) :]
    return path


class UsageLog:
    """Appends to a file what this process uses, for `usage.Usage`. Timed processes have none, since it slows them."""

    def __init__(self, path: str) -> None:
        # Until pytest has loaded itself and its plugins, which no benchmark has asked for.
        self.is_starting = getattr(sys, "orig_argv", [])[1:3] == ["-m", "pytest"]
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._identity = os.fstat(self._descriptor)
        self._seen: set[tuple[str, str]] = set()
        self._write, self._stat, self._encode = os.write, os.fstat, json.dumps  # a test may mock these
        sys.addaudithook(self._audit)

    def note(self, kind: str, name: str) -> None:
        if (kind, name) not in self._seen:
            self._seen.add((kind, name))
            if self._stat(self._descriptor)[1:3] == self._identity[1:3]:  # a daemon closes it, and reuses the number
                self._write(self._descriptor, f"{self._encode([kind, name])}\n".encode())

    def note_file(self, path: Any, kind: str = "files") -> None:
        absolute = os.path.abspath(os.fsdecode(path))
        if (kind, absolute) not in self._seen and _is_source(absolute, PLAN["tree"]):
            self._seen.add((kind, absolute))
            for spelling in absolute, os.path.realpath(absolute):
                if _is_source(spelling, PLAN["tree"]):
                    self.note(kind, spelling[len(PLAN["tree"]) + 1 :].replace(os.sep, "/"))

    def note_import(self, name: str, spec: ModuleSpec | None) -> None:
        try:
            if spec and spec.has_location:
                self.note_file(spec.origin)
            if "." not in name:
                self.note("preloaded" if self.is_starting else "modules" if spec else "missing", name)
        except OSError:
            return

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        try:
            if event == "open":
                is_written = arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
                self.note_file(arguments[0], "written" if is_written else "files")
            elif event in ("subprocess.Popen", "os.system"):
                self.note("commands", str(arguments[:2]))
                if os.sep in os.fsdecode(arguments[0]):
                    self.note_file(arguments[0])
            else:
                self.note_file(arguments[0])
        except (OSError, TypeError, ValueError):  # a descriptor, or no path at all
            return


class Finder:
    """Asks the other finders, and corrects an answer that leads to the user's checkout or an installed copy."""

    def __init__(self) -> None:
        self._asking: set[tuple[int, str]] = set()
        self._hidden: dict[str, str] = {}  # by package: the folder of the sources that its installed copy outranks

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if (question := (_thread.get_ident(), name)) in self._asking:  # another finder asks the others too
            return None
        spec = self._find(question, path, target)
        if USAGE:
            USAGE.note_import(name, spec)
        return spec

    def _find(self, question: tuple[int, str], path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
        name = question[1]
        package, *inner = name.split(".")
        if package in self._hidden and inner and _is_for_tests(inner[-1]):  # pytest wants the very file that it found
            sources = [os.path.join(self._hidden[package], *inner[:-1])]
            if found := PathFinder.find_spec(name, sources):
                return found
        self._asking.add(question)
        try:
            others = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        finally:
            self._asking.remove(question)
        return self._corrected(name, path, spec)

    def _corrected(self, name: str, path: Sequence[str] | None, spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec is None:
            lent_from = PLAN["lent"].get(name)
            return PathFinder.find_spec(name, [lent_from]) if lent_from else None
        is_namespace = not spec.has_location and spec.submodule_search_locations is not None
        if is_namespace and any(_searched(folder) != folder for folder in spec.submodule_search_locations or ()):
            spec.submodule_search_locations = [_searched(folder) for folder in spec.submodule_search_locations or ()]
        if path is not None and not _is_foreign(spec.origin or ""):
            return spec
        place = _place(spec)
        if path is None and (installed := self._installed(name, place)):
            self._hidden[name] = os.path.dirname(place)
            return installed
        is_in_order = _is_under(place, PLAN["installed_in"]) or _is_source(place, PLAN["tree"])
        if name in PLAN["copies"] and place and not is_in_order:
            return self._own(name, PLAN["copies"][name])
        if path is None and is_namespace and name in PLAN["copies"] and not PLAN["installed_in"]:
            spec.submodule_search_locations = [
                os.path.join(PLAN["copies"][name], name),
                *(spec.submodule_search_locations or ()),
            ]
        if _is_foreign(place):
            found = os.path.dirname(place) if spec.submodule_search_locations is not None else place
            return self._own(name, os.path.dirname(_moved(found)), os.path.basename(found).partition(".")[0])
        return spec

    def _installed(self, name: str, place: str) -> ModuleSpec | None:
        """A built package, which the unbuilt sources in the current folder would hide."""
        if not PLAN["installed_in"] or not _is_source(place, PLAN["tree"]) or _is_for_tests(name):
            return None
        spec = PathFinder.find_spec(name, [p for p in sys.path if not _is_source(os.path.realpath(p), PLAN["tree"])])
        return spec if spec and _place(spec) and _is_under(_place(spec), PLAN["installed_in"]) else None

    def _own(self, name: str, folder: str, stem: str = "") -> ModuleSpec | None:
        """From this side's `folder`; or, if the layout has changed since, from where such packages usually are."""
        usual = [] if "." in name else [PLAN["tree"], os.path.join(PLAN["tree"], "src")]
        spec = PathFinder.find_spec(stem or name, [folder, *usual])
        if spec and spec.origin:
            return importlib.util.spec_from_file_location(name, spec.origin)
        if name in PLAN["lent"]:
            return PathFinder.find_spec(name, [PLAN["lent"][name]])
        raise ModuleNotFoundError(f"No module named {name!r} at this commit", name=name)


class Finders(list[Any]):
    """Ours stays first. pytest's would go before it, and load the packages that are plugins."""

    def insert(self, index: SupportsIndex, finder: Any) -> None:
        super().insert(int(index) or 1, finder)
        if type(finder).__module__ == "_pytest.assertion.rewrite":  # which writes bytecode of its own
            rewrite: Any = sys.modules[type(finder).__module__]
            usual = rewrite.get_cache_dir
            rewrite.get_cache_dir = lambda file: type(file)(_bytecode_path(str(usual(file))))


def _run_hidden_namesake() -> None:
    """The sitecustomize that this one hides, if there is one. It may be that of a side around this one."""
    for folder in sys.path:
        if not os.path.exists(os.path.join(folder, "perfboard_side.py")):
            spec = PathFinder.find_spec("sitecustomize", [folder])
            if spec and spec.loader:
                spec.loader.exec_module(importlib.util.module_from_spec(spec))
                return


USAGE = UsageLog(os.environ["PERFBOARD_USAGE"]) if PLAN and os.path.exists(os.getenv("PERFBOARD_USAGE", "")) else None
if PLAN:
    for _name in os.getenv("PERFBOARD_ABSENT", "").split():  # installed, but only the other side declares it
        sys.modules[_name] = None  # type: ignore[assignment]
    sys.path[:] = map(_searched, sys.path)
    sys.meta_path = Finders([Finder(), *sys.meta_path])
    _usual = _bootstrap_external.cache_from_source
    # sys.pycache_prefix would do, but then every installed package is compiled anew.
    _bootstrap_external.cache_from_source = lambda *given, **named: _bytecode_path(_usual(*given, **named))
    _run_hidden_namesake()
