"""Keeps each Python process of a side from importing the checkout's code, and logs what the process uses.

A *side* is one version of the project, such as a pull request's base (in a worktree) or its head (the checkout).
The project is usually installed from the user's checkout, so a plain import on the base would find the head's code.
`SideFinder` redirects such imports to the side's own files. The side's sitecustomize.py calls `install`.
"""

from __future__ import annotations

import _thread
import importlib.util
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any, SupportsIndex

from . import pytest_internals

# The side's description, from `sides.side`:
#   checkout      the top of the user's repository
#   tree          the top of this side's files; it equals `checkout` for a head that runs in place
#   scratch       a folder that the side may write to
#   installed_in  a folder whose installed packages outrank the sources of the same name, or empty
#   copies        for each package that is also installed as a copy, the side's folder to import it from instead
#   fallbacks     for each package that recording needs, the runner's folder to import it from if it is missing
PLAN: dict[str, Any] = json.loads(os.environ.get("PERFBOARD_SIDE", "{}"))
USAGE: UsageLog | None = None
IS_INSTALLED = False
_AUDIT_EVENTS = frozenset(
    ("open", "cpython.run_file", "ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "os.system")
)
_PYTHON_PREFIXES = tuple(os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix))


def _is_under(path: str, folder: str) -> bool:
    return bool(folder) and (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


def _is_source(path: str, top: str) -> bool:
    """Returns whether a path lies under `top`, and belongs to no Python installation that is kept there."""
    if not _is_under(path, top):
        return False
    if any(_is_under(path, prefix) and _is_under(prefix, top) for prefix in _PYTHON_PREFIXES):
        return False
    return {"site-packages", "dist-packages"}.isdisjoint(path[len(top) :].split(os.sep))


def _is_in_checkout(path: str) -> bool:
    """Returns whether a path is a source file of the user's checkout, and not one of this side's."""
    own = PLAN["tree"], PLAN["scratch"]  # these may lie inside the checkout
    return _is_source(path, PLAN["checkout"]) and not any(_is_under(path, folder) for folder in own)


def _on_this_side(path: str) -> str:
    """Translates a path in the user's checkout to this side. Any other path is returned as it is."""
    real = os.path.realpath(path)
    return str(PLAN["tree"]) + real[len(PLAN["checkout"]) :] if _is_in_checkout(real) else path


def _search_folder(folder: str) -> str:
    """Translates a folder of the import path to this side, if the side has that folder.

    One that the side lacks is kept, since it may hold links to the sources, as in a strict editable install.
    """
    return _on_this_side(folder) if os.path.exists(_on_this_side(folder)) else folder


def _is_for_tests(name: str) -> bool:
    return name in ("tests", "benchmarks", "conftest") or name.startswith(("test_", "bench_"))


def _real_origin(spec: ModuleSpec) -> str:
    """Returns the real path of a module's file, or "" if it has none."""
    return os.path.realpath(spec.origin) if spec.has_location and spec.origin else ""


def _bytecode_path(path: str) -> str:
    """Moves a path for bytecode from the user's checkout, which must not change, to the side's scratch folder."""
    if PLAN["tree"] == PLAN["checkout"] and _is_source(path, PLAN["tree"]):
        return os.path.join(PLAN["scratch"], "bytecode") + path[len(PLAN["tree"]) :]
    return path


class UsageLog:
    """Appends the files, modules and commands that this process uses to a log, which `sides/usage.py` reads.

    It uses an audit hook, which slows the process, so the processes of paired timing have no log.
    """

    def __init__(self, path: str) -> None:
        # This is true until pytest has loaded itself and its plugins. No benchmark has asked for those imports.
        self.is_starting = getattr(sys, "orig_argv", [])[1:3] == ["-m", "pytest"]
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
        self._identity = os.fstat(self._descriptor)
        self._seen: set[tuple[str, str]] = set()
        self._write, self._stat, self._encode = os.write, os.fstat, json.dumps  # a test may mock these
        sys.addaudithook(self._audit)

    def log(self, kind: str, name: str) -> None:
        if (kind, name) not in self._seen:
            self._seen.add((kind, name))
            # A daemon may close the descriptor and reuse its number, so the inode and the device are compared.
            if self._stat(self._descriptor)[1:3] == self._identity[1:3]:
                self._write(self._descriptor, f"{self._encode([kind, name])}\n".encode())

    def log_file(self, path: Any, kind: str = "files") -> None:
        absolute = os.path.abspath(os.fsdecode(path))
        if (kind, absolute) not in self._seen and _is_source(absolute, PLAN["tree"]):
            self._seen.add((kind, absolute))
            for spelling in absolute, os.path.realpath(absolute):
                if _is_source(spelling, PLAN["tree"]):
                    self.log(kind, spelling[len(PLAN["tree"]) + 1 :].replace(os.sep, "/"))

    def log_import(self, name: str, spec: ModuleSpec | None) -> None:
        try:
            if spec and spec.has_location:
                self.log_file(spec.origin)
            if "." not in name:
                kind = "modules" if spec else "missing"
                self.log("preloaded" if self.is_starting else kind, name)
        except OSError:
            return

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _AUDIT_EVENTS:
            return
        try:
            if event == "open":
                is_written = arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
                self.log_file(arguments[0], "written" if is_written else "files")
            elif event in ("subprocess.Popen", "os.system"):
                self.log("commands", str(arguments[:2]))
                if os.sep in os.fsdecode(arguments[0]):
                    self.log_file(arguments[0])
            else:
                self.log_file(arguments[0])
        except (OSError, TypeError, ValueError):  # a descriptor, or no path at all
            return


class SideFinder:
    """Asks the other import finders, and corrects an answer that leads to the user's checkout or an installed copy."""

    def __init__(self) -> None:
        self._in_progress: set[tuple[int, str]] = set()
        # For each package whose built copy is imported instead of its sources, the folder of those sources.
        self._shadowed_sources: dict[str, str] = {}

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if (lookup := (_thread.get_ident(), name)) in self._in_progress:  # a finder that delegates has come back here
            return None
        spec = self._find(lookup, path, target)
        if USAGE:
            USAGE.log_import(name, spec)
        return spec

    def _find(self, lookup: tuple[int, str], path: Sequence[str] | None, target: Any) -> ModuleSpec | None:
        name = lookup[1]
        package, *inner = name.split(".")
        # pytest insists on importing the very file that it collected, even from a package that is installed.
        if package in self._shadowed_sources and inner and _is_for_tests(inner[-1]):
            sources = [os.path.join(self._shadowed_sources[package], *inner[:-1])]
            if found := PathFinder.find_spec(name, sources):
                return found
        self._in_progress.add(lookup)
        try:
            others = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        finally:
            self._in_progress.remove(lookup)
        return self._correct(name, path, spec)

    def _correct(self, name: str, path: Sequence[str] | None, spec: ModuleSpec | None) -> ModuleSpec | None:
        """Returns the spec to import in place of the one that the other finders gave.

        `path` is None at the top level.
        """
        if spec is None:
            fallback = PLAN["fallbacks"].get(name)
            return PathFinder.find_spec(name, [fallback]) if fallback else None
        is_namespace = not spec.has_location and spec.submodule_search_locations is not None
        if is_namespace:
            folders = list(spec.submodule_search_locations or ())
            on_side = list(map(_search_folder, folders))
            if on_side != folders:
                spec.submodule_search_locations = on_side
        if path is not None and not _is_in_checkout(spec.origin or ""):
            return spec
        origin = _real_origin(spec)
        if path is None and (installed := self._find_installed(name, origin)):
            self._shadowed_sources[name] = os.path.dirname(origin)
            return installed
        is_this_sides = _is_under(origin, PLAN["installed_in"]) or _is_source(origin, PLAN["tree"])
        if name in PLAN["copies"] and origin and not is_this_sides:
            return self._find_on_side(name, PLAN["copies"][name])
        if path is None and is_namespace and name in PLAN["copies"] and not PLAN["installed_in"]:
            spec.submodule_search_locations = [
                os.path.join(PLAN["copies"][name], name),
                *(spec.submodule_search_locations or ()),
            ]
        if _is_in_checkout(origin):
            found = os.path.dirname(origin) if spec.submodule_search_locations is not None else origin
            stem = os.path.basename(found).partition(".")[0]
            return self._find_on_side(name, os.path.dirname(_on_this_side(found)), stem)
        return spec

    def _find_installed(self, name: str, origin: str) -> ModuleSpec | None:
        """Returns the spec of a built package that the unbuilt sources at `origin` would hide, if there is one."""
        if not PLAN["installed_in"] or not _is_source(origin, PLAN["tree"]) or _is_for_tests(name):
            return None
        spec = PathFinder.find_spec(name, [p for p in sys.path if not _is_source(os.path.realpath(p), PLAN["tree"])])
        return spec if spec and _real_origin(spec) and _is_under(_real_origin(spec), PLAN["installed_in"]) else None

    def _find_on_side(self, name: str, folder: str, stem: str = "") -> ModuleSpec | None:
        """Finds a module in this side's `folder` or, in case the layout has changed, in the top folder or `src`."""
        usual = [] if "." in name else [PLAN["tree"], os.path.join(PLAN["tree"], "src")]
        spec = PathFinder.find_spec(stem or name, [folder, *usual])
        if spec and spec.origin:
            return importlib.util.spec_from_file_location(name, spec.origin)
        if name in PLAN["fallbacks"]:
            return PathFinder.find_spec(name, [PLAN["fallbacks"][name]])
        raise ModuleNotFoundError(f"No module named {name!r} at this commit", name=name)


class MetaPath(list[Any]):
    """Stands in for `sys.meta_path`, and keeps `SideFinder` first.

    pytest inserts its own finder at the front, where it would import any package that is also a pytest plugin.
    """

    def insert(self, index: SupportsIndex, finder: Any) -> None:
        super().insert(int(index) or 1, finder)
        pytest_internals.redirect_rewritten_bytecode(finder, _bytecode_path)


def _redirect_bytecode() -> None:
    """Makes Python's source loader read and write bytecode at `_bytecode_path`.

    `sys.pycache_prefix` would do that too, but then every installed package would be compiled anew. The loader's file
    access is wrapped only while it loads code, so `pkgutil.get_data` in a benchmark costs what it does elsewhere.
    """
    original = SourceFileLoader.get_code

    def redirect(method: Any) -> Any:
        def redirected(path: str, *args: Any, **kwargs: Any) -> Any:
            return method(_bytecode_path(path) if str(path).endswith(".pyc") else path, *args, **kwargs)

        return redirected

    def get_code(loader: SourceFileLoader, fullname: str) -> Any:
        vars(loader).update(get_data=redirect(loader.get_data), set_data=redirect(loader.set_data))
        try:
            return original(loader, fullname)
        finally:
            for name in "get_data", "set_data":
                vars(loader).pop(name, None)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def _run_shadowed_sitecustomize() -> None:
    """Runs the sitecustomize module that the side's own hides, if there is one. It skips those of enclosing sides."""
    for folder in sys.path:
        if not os.path.exists(os.path.join(folder, "perfboard_side.py")):
            spec = PathFinder.find_spec("sitecustomize", [folder])
            if spec and spec.loader:
                spec.loader.exec_module(importlib.util.module_from_spec(spec))
                return


def hide_from_import_timing() -> Callable[[], float]:
    """Makes imports cost what they do outside a side, so that a history has no step where the two kinds of run meet.

    It forgets the standard modules that only this file has loaded, and returns a clock that stands still while
    `SideFinder` corrects an answer.
    """
    loaded = list(sys.modules)  # in the order in which their imports ended
    for name in loaded[loaded.index(__package__) : loaded.index(__name__)]:
        if name.partition(".")[0] in sys.stdlib_module_names:
            del sys.modules[name]
    correct, now, paused = SideFinder._correct, time.perf_counter, 0.0

    def correct_off_the_clock(*args: Any) -> ModuleSpec | None:
        nonlocal paused
        start = now()
        try:
            return correct(*args)
        finally:
            paused += now() - start

    SideFinder._correct = correct_off_the_clock  # type: ignore[method-assign, assignment]
    return lambda: now() - paused


def install() -> None:
    """Isolates this process's imports, if it belongs to a side. The side's sitecustomize.py calls it."""
    global USAGE, IS_INSTALLED
    if not PLAN:
        return
    usage_log = os.getenv("PERFBOARD_USAGE", "")
    if os.path.exists(usage_log):
        USAGE = UsageLog(usage_log)
    for name in os.getenv("PERFBOARD_ABSENT", "").split():  # installed, but only the other side declares it
        sys.modules[name] = None  # type: ignore[assignment]
    sys.path[:] = map(_search_folder, sys.path)
    sys.meta_path = MetaPath([SideFinder(), *sys.meta_path])
    _redirect_bytecode()
    IS_INSTALLED = True
    _run_shadowed_sitecustomize()
