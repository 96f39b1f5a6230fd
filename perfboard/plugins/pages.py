"""Collects the dashboard's pages from the plugins, and exports what a plugin's page is built with.

A plugin's page that fails shows a notice, and the other pages keep working.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from dash import Dash, html
from dash.development.base_component import Component
from plotly.io.json import to_json_plotly

from perfboard.errors import PerfboardError
from perfboard.plugins.registry import RegistryEntry, registry
from perfboard.report.frames import Frames
from perfboard.ui.page import Page
from perfboard.ui.pages import FRONT_PAGE
from perfboard.ui.parts import card, heading, link, notice, paged, table
from perfboard.ui.snapshot import ProjectSnapshot, SnapshotCache
from perfboard.ui.urls import address

__all__ = ["Snapshot", "address", "card", "heading", "link", "notice", "paged", "table"]

T = TypeVar("T")


class Snapshot(Frames):
    """Gives a plugin's page the project's data as of one moment: the data frames of `perfboard.open`, and a cache."""

    def __init__(self, snapshot: ProjectSnapshot, page: str) -> None:
        super().__init__(lambda: [snapshot.project])
        self._snapshot, self._page = snapshot, page

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Returns what `make` gave for this key, and calls it anew after new runs. Each page has its own keys."""
        return self._snapshot.cached((Snapshot, self._page, key), make)


def dashboard_pages() -> dict[str, Page]:
    """Returns the pages by path, with the built-in ones first."""
    pages = {}
    for entry in sorted(registry().usable("pages"), key=lambda entry: not entry.plugin.is_built_in):
        with entry.guarded():
            page = Page.from_module(entry.value)
            path = "/" if entry.name == FRONT_PAGE else f"/{entry.name}"
            pages[path] = page if entry.plugin.is_built_in else _guard_page(entry, page)
    return pages


def _guard_page(entry: RegistryEntry, page: Page) -> Page:
    """Wraps a plugin's page, so that it sees only the public `Snapshot` and its errors are blamed on the plugin."""

    def layout(snapshot: ProjectSnapshot, query: Mapping[str, str]) -> Any:
        with entry.guarded(PerfboardError):
            body = page.layout(Snapshot(snapshot, entry.name), query)
            for part in body if isinstance(body, list | tuple) else [body]:
                if not isinstance(part, Component | str | None):
                    raise TypeError(f"a layout must give Dash components, not {type(part).__name__}")
            to_json_plotly(html.Div(body))  # or Dash would fail later, and leave the last page on the screen
            return body
        raise PerfboardError(f"Plugin {entry.plugin.name} is broken. The terminal that serves this page says how.")

    def register(app: Dash, snapshots: SnapshotCache) -> None:
        with entry.guarded():
            if page.register:
                page.register(app, lambda: Snapshot(snapshots.current(), entry.name))

    tab = page.tab if page.tab or page.under else entry.name
    return Page(layout, tab, page.under, register)
