"""Declares every hook. Each takes no arguments and returns offers: named things that are imported only when used."""

from collections.abc import Iterable
from typing import NamedTuple

import pluggy

GROUP = "perfboard"  # the entry point group, and pluggy's name for the project
PREFIX = "perfboard_"  # a hook's name is this and the kind of thing that it offers

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)

# The methods that each kind of thing must have.
METHODS = {
    "compilers": ("__call__",),
    "suites": ("__fspath__",),
    "collectors": ("__call__",),
    "machine_facts": ("__call__",),
    "importers": ("recognises", "read"),
    "detectors": ("__call__",),
    "executors": ("__call__",),
    "notifiers": ("message",),
    "pages": ("layout",),
}


class Offer(NamedTuple):
    """Names one thing that a plugin provides, such as an importer or a page.

    `source` is the thing itself, or where to import it from: "package.module" or "package.module:name". Without the
    top-level modules in `needs` it is listed as unavailable, and asking for it says to install `install`. A collector
    that is `optional` runs only where it is named.
    """

    name: str
    source: object
    summary: str = ""
    needs: tuple[str, ...] = ()
    install: str = ""
    optional: bool = False


@hookspec
def perfboard_compilers() -> Iterable[Offer]:
    """Offers compilers that `perf.compile` can measure."""
    raise NotImplementedError


@hookspec
def perfboard_suites() -> Iterable[Offer]:
    """Offers files or folders of benchmarks, each a `Path`, for which `@NAME` then stands."""
    raise NotImplementedError


@hookspec
def perfboard_collectors() -> Iterable[Offer]:
    """Offers functions that take a `plugins.collectors.Benchmark` that has passed, and give more metrics for it."""
    raise NotImplementedError


@hookspec
def perfboard_machine_facts() -> Iterable[Offer]:
    """Offers functions that each give one fact about this machine, as text, to be kept with every run."""
    raise NotImplementedError


@hookspec
def perfboard_importers() -> Iterable[Offer]:
    """Offers formats of result files that `perfboard import` and command benchmarks can read."""
    raise NotImplementedError


@hookspec
def perfboard_detectors() -> Iterable[Offer]:
    """Offers functions that find the `detect.ChangePoint`s in a noisy series.

    Each takes the series' values, and the smallest change that is worth reporting.
    """
    raise NotImplementedError


@hookspec
def perfboard_executors() -> Iterable[Offer]:
    """Offers functions that run `plugins.executors.Job`s at an address and give their results, for `--executor`."""
    raise NotImplementedError


@hookspec
def perfboard_notifiers() -> Iterable[Offer]:
    """Offers objects that turn a `plugins.notifiers.Notification` into the message for PERFBOARD_NAME_URL."""
    raise NotImplementedError


@hookspec
def perfboard_pages() -> Iterable[Offer]:
    """Offers pages of the dashboard, each served at /NAME."""
    raise NotImplementedError
