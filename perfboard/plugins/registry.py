"""Finds the plugins when they are first needed, and keeps one that is broken from stopping anything else."""

import contextlib
import functools
import os
import pkgutil
import re
import sys
from collections.abc import Collection, Iterable
from importlib import metadata
from typing import Any

import pluggy

from perfboard import __version__
from perfboard.errors import PerfboardError
from perfboard.plugins import builtin, hookspecs
from perfboard.plugins.entries import Entry, Plugin, singular
from perfboard.plugins.hookspecs import GROUP, PREFIX, Offer

KINDS = tuple(name.removeprefix(PREFIX) for name in vars(hookspecs) if name.startswith(PREFIX))
DISABLED = "PERFBOARD_DISABLE_PLUGINS"  # the variable: names, or "all"


class Registry:
    def __init__(self, installed: Iterable[metadata.Distribution], disabled: Collection[str] = ()) -> None:
        self.plugins: list[Plugin] = []
        self._entries: dict[str, dict[str, Entry]] = {kind: {} for kind in KINDS}
        self._add(Plugin("built-in", GROUP, __version__, is_built_in=True), builtin.__name__)
        for package, distribution in _with_plugins(installed):
            unread, points = Plugin(package, package, distribution.version or ""), []
            with unread.guarded("reading its entry points"):
                points = list(distribution.entry_points.select(group=GROUP))
            if unread.problems:
                self.plugins.append(unread)
            for point in points:
                is_disabled = not {point.name, package, "all"}.isdisjoint(disabled)
                plugin = Plugin(point.name, package, unread.version, is_disabled=is_disabled)
                self._add(plugin, point.value.partition("[")[0].strip())

    def entries(self, kind: str) -> list[Entry]:
        """Nothing is imported for these. Installed plugins come before built-in ones, as the more specific."""
        return sorted(self._entries[kind].values(), key=lambda entry: entry.plugin.is_built_in)

    def usable(self, kind: str, names: Collection[str] | None = None) -> list[Entry]:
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

    def named(self, kind: str, name: str) -> Entry:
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
                        for offer in _checked(answer):
                            self._enter(Entry(kind, offer, plugin))
            with plugin.guarded("registering"):
                manager.check_pending()

    def _enter(self, entry: Entry) -> None:
        first = self._entries[entry.kind].setdefault(entry.name, entry)
        if first is not entry:
            entry.plugin.blame(f"its {entry.label} is left out, because {first.plugin.name} has one of that name")


def _with_plugins(installed: Iterable[metadata.Distribution]) -> list[tuple[str, metadata.Distribution]]:
    """By name. `metadata.entry_points` would fail for all of them if any package's file were damaged."""
    found: dict[str, metadata.Distribution] = {}
    for distribution in installed:
        with contextlib.suppress(OSError, ValueError):
            if f"[{GROUP}]" in (distribution.read_text("entry_points.txt") or ""):
                found.setdefault(distribution.name or "unnamed", distribution)  # the first is the one that is imported
    return sorted(found.items())


def _checked(answer: Any) -> list[Offer]:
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
    return Registry(metadata.distributions(), os.environ.get(DISABLED, "").replace(",", " ").split())
