"""Hands the dashboard its pages. One of a plugin that fails shows a notice, and the others go on."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from dash import Dash, html
from dash.development.base_component import Component
from plotly.io.json import to_json_plotly

from perfboard.errors import PerfboardError
from perfboard.plugins.registry import RegistryEntry, registry
from perfboard.report.frames import Frames
from perfboard.ui import snapshot as ui
from perfboard.ui.page import Page
from perfboard.ui.parts import card, heading, link, notice, paged, table
from perfboard.ui.urls import address

__all__ = ["Snapshot", "address", "card", "heading", "link", "notice", "paged", "table"]

T = TypeVar("T")

FRONT_PAGE = "overview"


class Snapshot(Frames):
    """The project as a plugin's page sees it: the frames of `perfboard.open`, and a cache."""

    def __init__(self, snapshot: ui.ProjectSnapshot, page: str) -> None:
        super().__init__(lambda: [snapshot.project])
        self._snapshot, self._page = snapshot, page

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key, unless there are new runs since. Each page has its own keys."""
        return self._snapshot.cached((Snapshot, self._page, key), make)


def dashboard_pages() -> dict[str, Page]:
    """By path, with the built-in ones first."""
    pages = {}
    for entry in sorted(registry().usable("pages"), key=lambda entry: not entry.plugin.is_built_in):
        with entry.guarded():
            page = Page.of(entry.value)
            path = "/" if entry.name == FRONT_PAGE else f"/{entry.name}"
            pages[path] = page if entry.plugin.is_built_in else _guarded(entry, page)
    return pages


def _guarded(entry: RegistryEntry, page: Page) -> Page:
    def layout(snapshot: ui.ProjectSnapshot, query: Mapping[str, str]) -> Any:
        with entry.guarded(PerfboardError):
            body = page.layout(Snapshot(snapshot, entry.name), query)
            for part in body if isinstance(body, list | tuple) else [body]:
                if not isinstance(part, Component | str | None):
                    raise TypeError(f"a layout must give Dash components, not {type(part).__name__}")
            to_json_plotly(html.Div(body))  # or Dash would fail later, and leave the last page on the screen
            return body
        raise PerfboardError(f"Plugin {entry.plugin.name} is broken. The terminal that serves this page says how.")

    def register(app: Dash, snapshots: ui.SnapshotCache) -> None:
        with entry.guarded():
            if page.register:
                page.register(app, lambda: Snapshot(snapshots.current(), entry.name))

    tab = page.tab if page.tab or page.under else entry.name
    return dataclasses.replace(page, layout=layout, tab=tab, register=register)
