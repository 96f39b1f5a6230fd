"""A plugin, each thing that it offers, and what becomes of its errors."""

import contextlib
import functools
import importlib.util
import numbers
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

import pluggy

from perfboard import __version__
from perfboard.errors import PerfboardError
from perfboard.plugins import builtin, hookspecs
from perfboard.plugins.hookspecs import GROUP, METHODS, PREFIX, Offer
from perfboard.report.escaping import escape_for_terminal, one_line
from perfboard.runner.plugin_warnings import warn_once

MAX_PROBLEM = 300  # characters
MAX_PROBLEMS = 20  # of one plugin: a server can meet new ones for weeks


@dataclass(eq=False)
class Plugin:
    name: str
    package: str
    version: str
    is_built_in: bool = False
    is_disabled: bool = False
    problems: list[str] = field(default_factory=list)

    def blame(self, problem: str) -> None:
        """Only its first problem is printed: `perfboard plugins` lists them all."""
        problem = one_line(" ".join(problem.split()), MAX_PROBLEM)
        warn_once(
            {self.name: escape_for_terminal(f"warning: plugin {self.name} ({self.package}) is broken: {problem}")}
        )
        if problem not in self.problems and len(self.problems) < MAX_PROBLEMS:
            self.problems.append(problem)

    @contextlib.contextmanager
    def guarded(self, doing: str, passing: tuple[type[BaseException], ...] = (), secret: str = "") -> Iterator[None]:
        """What goes wrong inside ends the block and is put down to the plugin. A built-in's bugs are not hidden.

        Where it handles a `secret`, the error's own words are left out: they may hold any part of that.
        """
        try:
            yield
        except BaseException as error:  # such as SystemExit
            if self.is_built_in or isinstance(error, (KeyboardInterrupt, *passing)):
                raise
            said = "".join(traceback.format_exception_only(error))
            self.blame(f"{doing}: {type(error).__name__ if secret else said}")


@dataclass(eq=False)
class RegistryEntry:
    """An offer, and who made it."""

    kind: str
    offer: Offer
    plugin: Plugin

    @property
    def name(self) -> str:
        return self.offer.name

    @property
    def label(self) -> str:
        return f"{singular(self.kind)} {self.name}"

    @property
    def missing(self) -> str:
        """Why it is unavailable; empty if it is not."""
        absent = [name for name in self.offer.needs if not _is_installed(name.partition(".")[0])]
        remedy = f"; run `pip install '{self.offer.install}'`" if self.offer.install else ""
        return f"needs {', '.join(absent)}, which is not installed{remedy}" if absent else ""

    @functools.cached_property
    def value(self) -> Any:
        """The thing that is offered; None if it does not load."""
        with self.plugin.guarded(f"loading its {self.label}"), contextlib.redirect_stdout(sys.stderr):
            source = self.offer.source
            thing = pkgutil.resolve_name(source) if isinstance(source, str) else source
            if lacking := [name for name in METHODS[self.kind] if not callable(getattr(thing, name, None))]:
                raise TypeError(f"it is a {type(thing).__name__}, which has no {lacking[0]}()")
            return thing
        return None

    def guarded(self, *passing: type[BaseException], secret: str = "") -> contextlib.AbstractContextManager[None]:
        """For every use of `value`. Errors of the types in `passing` are the caller's to handle."""
        return self.plugin.guarded(f"in its {self.label}", passing, secret)


def singular(kind: str) -> str:
    return kind.removesuffix("s").replace("_", " ")


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ValueError:  # it has no name, or was put into sys.modules by hand
        return module in sys.modules


KINDS = tuple(name.removeprefix(PREFIX) for name in vars(hookspecs) if name.startswith(PREFIX))
DISABLE_VARIABLE = "PERFBOARD_DISABLE_PLUGINS"  # the variable: names, or "all"


class Registry:
    def __init__(self, installed: Iterable[metadata.Distribution], disabled: Collection[str] = ()) -> None:
        self.plugins: list[Plugin] = []
        self._entries: dict[str, dict[str, RegistryEntry]] = {kind: {} for kind in KINDS}
        self._add(Plugin("built-in", GROUP, __version__, is_built_in=True), builtin.__name__)
        for package, distribution in _distributions_with_plugins(installed):
            unread, points = Plugin(package, package, distribution.version or ""), []
            with unread.guarded("reading its entry points"):
                points = list(distribution.entry_points.select(group=GROUP))
            if unread.problems:
                self.plugins.append(unread)
            for point in points:
                is_disabled = not {point.name, package, "all"}.isdisjoint(disabled)
                plugin = Plugin(point.name, package, unread.version, is_disabled=is_disabled)
                self._add(plugin, point.value.partition("[")[0].strip())

    def entries(self, kind: str) -> list[RegistryEntry]:
        """Nothing is imported for these. Installed plugins come before built-in ones, as the more specific."""
        return sorted(self._entries[kind].values(), key=lambda entry: entry.plugin.is_built_in)

    def usable(self, kind: str, names: Collection[str] | None = None) -> list[RegistryEntry]:
        """Those whose `value` is there; with `names`, no others are loaded."""
        chosen = (entry for entry in self.entries(kind) if names is None or entry.name in names)
        return [entry for entry in chosen if not entry.missing and entry.value is not None]

    def unknown(self, kind: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._entries[kind]]

    def require(self, kind: str, names: Collection[str]) -> None:
        """For names in settings. One that may be a broken or disabled plugin's is no mistake, and stops nothing."""
        if not any(plugin.problems or plugin.is_disabled for plugin in self.plugins):
            for name in self.unknown(kind, names):
                raise self._no_such(kind, name)

    def named(self, kind: str, name: str) -> RegistryEntry:
        """One that the user asked for, and so cannot do without. Its `value` is there."""
        if (entry := self._entries[kind].get(name)) is None:
            raise self._no_such(kind, name)
        if entry.missing:
            raise PerfboardError(f"the {entry.label} {entry.missing}")
        if entry.value is None:
            raise PerfboardError(f"the {entry.label} cannot be used, because plugin {entry.plugin.name} is broken")
        return entry

    def _no_such(self, kind: str, name: str) -> PerfboardError:
        return PerfboardError(f"there is no {singular(kind)} {name}; there are {', '.join(self._entries[kind])}")

    def _add(self, plugin: Plugin, source: str) -> None:
        """Each has a manager of its own: one call of a hook for all would lose every answer to one plugin's error."""
        self.plugins.append(plugin)
        if plugin.is_disabled:
            return
        manager = pluggy.PluginManager(GROUP)
        manager.add_hookspecs(hookspecs)
        with contextlib.redirect_stdout(sys.stderr):  # ours may be JSON
            with plugin.guarded(f"loading {source}"):
                hooks = pkgutil.resolve_name(source)
                manager.register(hooks() if isinstance(hooks, type) else hooks, plugin.name)
                if not manager.get_hookcallers(manager.get_plugin(plugin.name)):
                    raise TypeError(f"it has no hook; each needs @hookimpl, and a name such as {PREFIX}{KINDS[0]}")
            for kind in KINDS:
                with plugin.guarded(f"in {PREFIX}{kind}"):
                    for answer in getattr(manager.hook, PREFIX + kind)():
                        for offer in _validate_offers(answer):
                            self._enter(RegistryEntry(kind, offer, plugin))
            with plugin.guarded("registering"):
                manager.check_pending()

    def _enter(self, entry: RegistryEntry) -> None:
        first = self._entries[entry.kind].setdefault(entry.name, entry)
        if first is not entry:
            entry.plugin.blame(f"its {entry.label} is left out, because {first.plugin.name} has one of that name")


def _distributions_with_plugins(installed: Iterable[metadata.Distribution]) -> list[tuple[str, metadata.Distribution]]:
    """By name. `metadata.entry_points` would fail for all of them if any package's file were damaged."""
    found: dict[str, metadata.Distribution] = {}
    for distribution in installed:
        with contextlib.suppress(OSError, ValueError):
            if f"[{GROUP}]" in (distribution.read_text("entry_points.txt") or ""):
                found.setdefault(distribution.name or "unnamed", distribution)  # the first is the one that is imported
    return sorted(found.items())


def _validate_offers(answer: Any) -> list[Offer]:
    is_several = isinstance(answer, Iterable) and not isinstance(answer, Offer | str | dict)
    offers = list(answer) if is_several else [answer]
    for offer in offers:
        if not isinstance(offer, Offer):
            raise TypeError(f"a hook must return a list of perfboard.plugins.Offer, not {type(offer).__name__}")
        if not isinstance(offer.name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", offer.name):
            raise ValueError(f"an offer's name is a letter and up to 39 letters, digits, - and _, not {offer.name!r}")
        needs = offer.needs if isinstance(offer.needs, tuple | list) else [None]
        if offer.source is None or not all(isinstance(text, str) for text in (offer.summary, offer.install, *needs)):
            raise TypeError(f"offer {offer.name} needs a source, text for summary and install, and a tuple for needs")
    return offers


@functools.cache
def registry() -> Registry:
    return Registry(metadata.distributions(), os.environ.get(DISABLE_VARIABLE, "").replace(",", " ").split())


MAX_FACT = 200


def machine_facts() -> dict[str, str]:
    facts = {}
    for entry in registry().usable("machine_facts"):
        with entry.guarded():
            if not isinstance(fact := entry.value(), str | numbers.Real | None):
                raise TypeError(f"a fact must be text, a number or None, not {type(fact).__name__}")
            if fact is not None and str(fact).strip():
                facts[entry.name] = one_line(" ".join(str(fact).split()), MAX_FACT)
    return dict(sorted(facts.items()))
