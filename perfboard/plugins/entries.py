"""A plugin, each thing that it offers, and what becomes of its errors."""

import contextlib
import functools
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from perfboard.plugins.hookspecs import METHODS, Offer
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
class Entry:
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
