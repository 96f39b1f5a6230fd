"""Builds the app: the frame around the pages, and the routing of URLs to them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import dash_mantine_components as dmc
from dash import Dash, Input, Output, _dash_renderer, dcc, html

from perfboard.analysis.project import InGit
from perfboard.errors import PerfboardError
from perfboard.policy import Policy
from perfboard.store import Store
from perfboard.ui import parts
from perfboard.ui.pages import compare, explorer, history, regressions
from perfboard.ui.snapshot import Snapshots

REACT = "19.2.4"  # Mantine needs 19; Dash ships it, but serves 18 unless told
PAGES = {"/": regressions.layout, "/series": explorer.layout, "/history": history.layout, "/compare": compare.layout}
TABS = {"/": "Regressions", "/series": "Series", "/compare": "Compare"}


def create_app(
    store: Store,
    project: str,
    branch: str | None = None,
    in_git: InGit = lambda branch: (),
    policy: Callable[[], Policy | None] = lambda: None,
) -> Dash:
    _dash_renderer._set_react_version(REACT)  # type: ignore[no-untyped-call]
    assets = str(Path(__file__).parent / "assets")
    app = Dash(__name__, title="perfboard", update_title="", assets_folder=assets, suppress_callback_exceptions=True)
    snapshots = Snapshots(store, project, branch, in_git, policy)
    header = [html.Span("perfboard", className="brand"), html.Nav(id="tabs"), html.Span(project, className="project")]
    frame = [dcc.Location(id="url", refresh="callback-nav"), html.Header(header), html.Main(id="page")]
    app.layout = dmc.MantineProvider(frame, forceColorScheme="light")

    @app.callback(
        Output("page", "children"), Output("tabs", "children"), Input("url", "pathname"), Input("url", "search")
    )
    def route(path: str, search: str | None) -> tuple[Any, list[Any]]:
        tabs = [dcc.Link(label, href, className="current" if href == path else "") for href, label in TABS.items()]
        if path not in PAGES:
            return parts.notice("There is no such page", "Choose one at the top."), tabs
        try:
            return PAGES[path](snapshots.current(), dict(parse_qsl((search or "").removeprefix("?")))), tabs
        except PerfboardError as error:
            return parts.notice("This cannot be shown", str(error)), tabs

    compare.register(app)
    explorer.register(app)
    return app
