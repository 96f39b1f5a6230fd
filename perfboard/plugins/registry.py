"""Finds the installed plugins and their offers, and keeps a broken plugin from stopping anything else.

An *offer* is one named thing that a plugin provides, such as an importer, and an *entry* is its record here.
A caller asks `registry()` for the entries of one kind, such as "importers", and uses each entry's `value` inside its
`guarded()` block. An offer's code is imported only when its `value` is first read.
"""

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

KINDS = tuple(name.removeprefix(PREFIX) for name in vars(hookspecs) if name.startswith(PREFIX))
DISABLE_VARIABLE = "PERFBOARD_DISABLE_PLUGINS"  # holds names of plugins, or "all"
MAX_FACT_LENGTH = 200
MAX_PROBLEM_LENGTH = 300
MAX_PROBLEMS = 20  # kept for one plugin, since a server can meet new ones for weeks


@dataclass(eq=False)
class Plugin:
    """Describes one installed plugin, and collects the problems that it has caused."""

    name: str
    package: str
    version: str
    is_built_in: bool = False
    is_disabled: bool = False
    problems: list[str] = field(default_factory=list)

    def report_problem(self, problem: str) -> None:
        """Records a problem. Only a plugin's first one is printed, and `perfboard plugins` lists them all."""
        problem = one_line(" ".join(problem.split()), MAX_PROBLEM_LENGTH)
        warn_once(
            {self.name: escape_for_terminal(f"warning: plugin {self.name} ({self.package}) is broken: {problem}")}
        )
        if problem not in self.problems and len(self.problems) < MAX_PROBLEMS:
            self.problems.append(problem)

    @contextlib.contextmanager
    def guarded(
        self, activity: str, reraised: tuple[type[BaseException], ...] = (), secret: str = ""
    ) -> Iterator[None]:
        """Catches an error in the block, reports it as this plugin's problem, and goes on after the block.

        Ctrl-C, the types in `reraised` and any error of the built-in plugin are raised as usual. If the block handles a
        `secret`, only the error's type is reported, since its message may hold any part of that.
        """
        try:
            yield
        except BaseException as error:  # such as SystemExit
            if self.is_built_in or isinstance(error, (KeyboardInterrupt, *reraised)):
                raise
            detail = "".join(traceback.format_exception_only(error))
            self.report_problem(f"{activity}: {type(error).__name__ if secret else detail}")


@dataclass(eq=False)
class RegistryEntry:
    """Holds one offer, with its kind and the plugin that made it."""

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
        """Returns which packages the offer lacks and how to install them, or "" if it has all that it needs."""
        absent = [name for name in self.offer.needs if not _is_installed(name.partition(".")[0])]
        remedy = f"; run `pip install '{self.offer.install}'`" if self.offer.install else ""
        return f"needs {', '.join(absent)}, which is not installed{remedy}" if absent else ""

    @functools.cached_property
    def value(self) -> Any:
        """Imports and returns the thing that is offered. If it does not load, that is reported and this is None."""
        with self.plugin.guarded(f"loading its {self.label}"), contextlib.redirect_stdout(sys.stderr):
            source = self.offer.source
            thing = pkgutil.resolve_name(source) if isinstance(source, str) else source
            if lacking := [name for name in METHODS[self.kind] if not callable(getattr(thing, name, None))]:
                raise TypeError(f"it is a {type(thing).__name__}, which has no {lacking[0]}()")
            return thing
        return None

    def guarded(self, *reraised: type[BaseException], secret: str = "") -> contextlib.AbstractContextManager[None]:
        """Returns the guard for a use of `value`; see `Plugin.guarded`."""
        return self.plugin.guarded(f"in its {self.label}", reraised, secret)


def singular(kind: str) -> str:
    return kind.removesuffix("s").replace("_", " ")


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ValueError:  # it has no name, or was put into sys.modules by hand
        return module in sys.modules


class Registry:
    """Holds every plugin's offers, by kind and name. Of two offers with one name, the first stays."""

    def __init__(self, installed: Iterable[metadata.Distribution], disabled: Collection[str] = ()) -> None:
        self.plugins: list[Plugin] = []
        self._entries: dict[str, dict[str, RegistryEntry]] = {kind: {} for kind in KINDS}
        self._add_plugin(Plugin("built-in", GROUP, __version__, is_built_in=True), builtin.__name__)
        for package, distribution in _distributions_with_plugins(installed):
            placeholder, points = Plugin(package, package, distribution.version or ""), []
            with placeholder.guarded("reading its entry points"):
                points = list(distribution.entry_points.select(group=GROUP))
            if placeholder.problems:
                self.plugins.append(placeholder)
            for point in points:
                is_disabled = not {point.name, package, "all"}.isdisjoint(disabled)
                plugin = Plugin(point.name, package, placeholder.version, is_disabled=is_disabled)
                self._add_plugin(plugin, point.value.partition("[")[0].strip())

    def entries(self, kind: str) -> list[RegistryEntry]:
        """Returns a kind's entries without loading them. Installed plugins come first, as the more specific."""
        return sorted(self._entries[kind].values(), key=lambda entry: entry.plugin.is_built_in)

    def usable(self, kind: str, names: Collection[str] | None = None) -> list[RegistryEntry]:
        """Loads a kind's entries, or only those in `names`, and returns the ones that work."""
        chosen = (entry for entry in self.entries(kind) if names is None or entry.name in names)
        return [entry for entry in chosen if not entry.missing and entry.value is not None]

    def unknown(self, kind: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._entries[kind]]

    def require(self, kind: str, names: Collection[str]) -> None:
        """Raises PerfboardError if a name from the settings is offered by no plugin.

        While any plugin is broken or disabled, the name may be that plugin's, so nothing is raised.
        """
        unknown = self.unknown(kind, names)
        if unknown and not any(plugin.problems or plugin.is_disabled for plugin in self.plugins):
            raise self._unknown_name_error(kind, unknown[0])

    def named(self, kind: str, name: str) -> RegistryEntry:
        """Returns the entry that the user asked for, loaded. Raises PerfboardError if it is unknown or unusable."""
        if (entry := self._entries[kind].get(name)) is None:
            raise self._unknown_name_error(kind, name)
        if entry.missing:
            raise PerfboardError(f"the {entry.label} {entry.missing}")
        if entry.value is None:
            raise PerfboardError(f"the {entry.label} cannot be used, because plugin {entry.plugin.name} is broken")
        return entry

    def _unknown_name_error(self, kind: str, name: str) -> PerfboardError:
        return PerfboardError(f"there is no {singular(kind)} {name}; there are {', '.join(self._entries[kind])}")

    def _add_plugin(self, plugin: Plugin, source: str) -> None:
        """Imports a plugin's hooks and collects its offers.

        Each plugin has a pluggy manager of its own. With a shared one, one plugin's error would lose every answer to a
        hook.
        """
        self.plugins.append(plugin)
        if plugin.is_disabled:
            return
        manager = pluggy.PluginManager(GROUP)
        manager.add_hookspecs(hookspecs)
        with contextlib.redirect_stdout(sys.stderr):  # a plugin may print, and our output may be JSON
            with plugin.guarded(f"loading {source}"):
                hooks = pkgutil.resolve_name(source)
                manager.register(hooks() if isinstance(hooks, type) else hooks, plugin.name)
                if not manager.get_hookcallers(manager.get_plugin(plugin.name)):
                    raise TypeError(f"it has no hook; each needs @hookimpl, and a name such as {PREFIX}{KINDS[0]}")
            for kind in KINDS:
                with plugin.guarded(f"in {PREFIX}{kind}"):
                    for answer in getattr(manager.hook, PREFIX + kind)():
                        for offer in _validate_offers(answer):
                            self._add_entry(RegistryEntry(kind, offer, plugin))
            with plugin.guarded("registering"):
                manager.check_pending()

    def _add_entry(self, entry: RegistryEntry) -> None:
        first = self._entries[entry.kind].setdefault(entry.name, entry)
        if first is not entry:
            entry.plugin.report_problem(
                f"its {entry.label} is left out, because {first.plugin.name} has one of that name"
            )


def _distributions_with_plugins(installed: Iterable[metadata.Distribution]) -> list[tuple[str, metadata.Distribution]]:
    """Returns the installed packages that have a perfboard entry point, sorted by name.

    `metadata.entry_points` would fail for all of them if any one package's file were damaged.
    """
    found: dict[str, metadata.Distribution] = {}
    for distribution in installed:
        with contextlib.suppress(OSError, ValueError):
            if f"[{GROUP}]" in (distribution.read_text("entry_points.txt") or ""):
                found.setdefault(distribution.name or "unnamed", distribution)  # the first is the one that is imported
    return sorted(found.items())


def _validate_offers(answer: Any) -> list[Offer]:
    """Returns a hook's answer as a list of offers. Raises TypeError or ValueError if it is anything else."""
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
    """Returns the registry of this process, which is built on first use."""
    return Registry(metadata.distributions(), os.environ.get(DISABLE_VARIABLE, "").replace(",", " ").split())


def machine_facts() -> dict[str, str]:
    """Returns every plugin's facts about this machine, as text and sorted by name."""
    facts = {}
    for entry in registry().usable("machine_facts"):
        with entry.guarded():
            if not isinstance(fact := entry.value(), str | numbers.Real | None):
                raise TypeError(f"a fact must be text, a number or None, not {type(fact).__name__}")
            if fact is not None and str(fact).strip():
                facts[entry.name] = one_line(" ".join(str(fact).split()), MAX_FACT_LENGTH)
    return dict(sorted(facts.items()))
