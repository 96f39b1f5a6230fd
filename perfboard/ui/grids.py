"""Makes grids that the server searches, sorts and pages, so that the browser never holds more than a page of rows.

A page with a grid defines `grid_page(snapshot, query)`. When a search, filter or order changes, assets/controls.js
sends the new address, and only the rows are replaced.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

import dash_ag_grid as dag
from dash import Dash, Input, Output, html
from dash.exceptions import PreventUpdate

from perfboard.errors import PerfboardError
from perfboard.ui import parts, urls
from perfboard.ui.snapshot import ProjectSnapshot, SnapshotCache
from perfboard.ui.urls import Query

Item = TypeVar("Item")

PAGE_SIZE = 25
AUTO_HEIGHT = {"autoHeight": True}  # for a column whose text can need more than two lines; measuring it takes time
_COLUMN = {
    "flex": 1,
    "cellRenderer": "Texts",
    "cellDataType": False,
    "valueFormatter": {"function": "textsOf(params.value)"},
    "comparator": {"function": "keepOrder"},
    "suppressMovable": True,
    "suppressKeyboardEvent": {"function": "params.event.key === 'Tab'"},  # so that it goes from link to link
}
_OPTIONS = {
    "domLayout": "autoHeight",
    "rowHeight": 54,
    "headerHeight": 40,
    "animateRows": False,
    "enableCellTextSelection": True,
    "ensureDomOrder": True,
    "suppressMultiSort": True,
    "suppressColumnVirtualisation": True,
    "localeText": {"noRowsToShow": "Nothing matches. Clear the search or a filter."},
}


@dataclass(frozen=True)
class GridPage:
    """Holds one page of a grid's rows, and the components above and below them. A cell is a list of `cell_line`s."""

    rows: list[dict[str, Any]]
    above: Any
    below: Any


def cell_line(text: str, kind: str = "", href: str | None = None, label: str | None = None) -> dict[str, str]:
    """Returns one line of a cell. `kind` is its CSS class, and `label` its tooltip."""
    fields = {"kind": kind, "href": href, "label": label}
    return {"text": text} | {name: value for name, value in fields.items() if value}


def sort_items(items: Sequence[Item], keys: Mapping[str, Callable[[Item], Any]], query: Query) -> Sequence[Item]:
    """Sorts by the column that the parameter `sort` names, descending if it starts with a dash.

    Items whose key is None come last either way.
    """
    sort = query.get("sort", "")
    key = keys.get(sort.removeprefix("-"))
    if key is None:
        return items
    keyed = [(key(item), item) for item in items]
    known = sorted((pair for pair in keyed if pair[0] is not None), key=lambda pair: pair[0], reverse=sort[0] == "-")
    return [item for _, item in known] + [item for value, item in keyed if value is None]


def paginate(items: Sequence[Item], path: str, query: Query) -> tuple[Sequence[Item], Any]:
    """Returns the items on the page that the query asks for, and the links to the other pages."""
    return parts.paged_by("page", items, PAGE_SIZE, query, urls.address_builder(path, query))


def row_count(shown: int, total: int, noun: str) -> Any:
    share = f"{shown:,} of {total:,}" if shown < total else f"{total:,}"
    return html.P(f"{share} {noun}", className="muted", role="status")


def grid(columns: Mapping[str, dict[str, Any]], page: GridPage, query: Query) -> list[Any]:
    """Returns the components of a grid with its first rows. Their ids are fixed, so a page has at most one grid."""
    sort = query.get("sort", "")
    sorts = {sort.removeprefix("-"): "desc" if sort.startswith("-") else "asc"}
    definitions = [{"field": name, "sort": sorts.get(name), **options} for name, options in columns.items()]
    table = dag.AgGrid(
        id="grid",
        rowData=page.rows,
        columnDefs=definitions,
        defaultColDef=_COLUMN,
        dashGridOptions=_OPTIONS,
        eventListeners={"sortChanged": ["sortOnServer(params)"]},
        style={"height": None},
    )
    above = html.Div(page.above, id="grid-above", className="grid-above")
    # A dcc.Store would bring back the last page's address, and with it that page's rows.
    return [html.Data(id="grid-address", hidden=True), above, table, html.Div(page.below, id="grid-below")]


def register(
    app: Dash, snapshots: SnapshotCache, pages: Mapping[str, Callable[[ProjectSnapshot, Query], GridPage]]
) -> None:
    """Adds the callback that replaces a grid's rows. `pages` has each page's `grid_page` function, by path."""
    outputs = Output("grid", "rowData"), Output("grid-above", "children"), Output("grid-below", "children")

    @app.callback(*outputs, Input("grid-address", "value"), prevent_initial_call=True)
    def relist(address: str) -> tuple[Any, Any, Any]:
        url = urlsplit(address)
        if (grid_page := pages.get(urls.page_of(url.path))) is None:  # the browser has just left the grid's page
            raise PreventUpdate
        try:
            page = grid_page(snapshots.current(), urls.parameters(url.query))
        except PerfboardError as error:
            return [], parts.banner(f"{error}. Reload to try again."), None
        return page.rows, page.above, page.below
