"""Builds the Dash app: the frame around the pages, and the routing of addresses to them.

Each page is drawn from a *snapshot*, the project's analysed state at one moment. The `Site` says where the dashboard is
served, and what the visitor may do there.
"""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Dash, Input, Output, dcc, html

from perfboard.errors import PerfboardError
from perfboard.ui import controls, grids, parts, triage_form, urls
from perfboard.ui.dash_adapter import select_react
from perfboard.ui.page import READ_ONLY, Page, Site
from perfboard.ui.snapshot import SnapshotCache

ASSETS = Path(__file__).parent / "assets"
# theme.js runs before anything is drawn, so the other theme never flashes; Dash puts its scripts last.
_INDEX = """<!DOCTYPE html>
<html lang="en" data-root="{%root%}">
<head>{%metas%}<title>{%title%}</title><link rel="icon" href="{%root%}/assets/logo.svg">
<script src="{%root%}/assets/theme.js"></script>{%css%}</head>
<body>{%app_entry%}<footer>{%config%}{%scripts%}{%renderer%}</footer></body>
</html>"""
_MANTINE: Any = {"primaryColor": "indigo", "fontFamily": "inherit", "defaultRadius": "md"}


def create_app(
    snapshots: SnapshotCache,
    pages: Mapping[str, Page],
    site: Site = READ_ONLY,
    as_visited: Callable[[Site], Site] = lambda site: site,
) -> Dash:
    """Returns one project's dashboard.

    `pages` are keyed by path, in the order of their tabs. `as_visited` narrows the site to what the current request's
    visitor may do.
    """
    select_react()
    app = Dash(
        __name__,
        title="perfboard",
        update_title="",
        index_string=_INDEX.replace("{%root%}", site.root),
        requests_pathname_prefix=f"{site.root}/",
        routes_pathname_prefix="/",
        assets_folder=str(ASSETS),
        assets_ignore=r"^theme\.js$",
        suppress_callback_exceptions=True,
    )
    labels = {path: page.tab for path, page in pages.items() if page.tab}
    app.layout = lambda: dmc.MantineProvider(
        _frame(snapshots.project_name, as_visited(site)), theme=_MANTINE, defaultColorScheme="auto"
    )
    app.server.wsgi_app = urls.served_under(site.root)(app.server.wsgi_app)

    @app.callback(
        Output("page", "children"), Output("tabs", "children"), Input("url", "pathname"), Input("url", "search")
    )
    def route(path: str, search: str | None) -> tuple[Any, list[Any]]:
        path, query = urls.page_of(path), urls.parameters(search)
        page = pages.get(path)
        current = page and (page.under or path)
        tabs = [parts.link(label, urls.address(href), current=href == current) for href, label in labels.items()]
        return _draw_page(page, as_visited(site), snapshots, query), tabs

    controls.clientside_callback(app, "frame.followPoint", Input({"linked": ALL}, "clickData"))
    controls.register(app)
    grids.register(app, snapshots, {path: page.grid_page for path, page in pages.items() if page.grid_page})
    for page in pages.values():
        if page.register:
            page.register(app, snapshots)
    if site.triage:
        triage_form.register(app, snapshots, lambda: as_visited(site).triage)
    return app


def warm_up(snapshots: SnapshotCache, pages: Mapping[str, Page]) -> None:
    """Draws the built-in tabs once, so that the first visitor does not wait for their data."""
    for page in pages.values():
        if page.warm_up:
            _draw_page(page, READ_ONLY, snapshots, {})


def _frame(project: str, site: Site) -> list[Any]:
    """Returns the bar at the top, and the empty place that each page is drawn into."""
    named: dict[str, Any] = {"aria-label": "Pages"}
    switch: dict[str, Any] = {"aria-label": "Switch between the light and dark themes", "title": "Light or dark"}
    account = parts.sign_in("Sign in", site.sign_in, "button") if site.sign_in else None
    if site.sign_out:
        account = html.Form(html.Button("Sign out", className="button"), action=site.sign_out, method="post")
    logo = html.Img(src=f"{site.root}/assets/logo.svg", alt="")
    name: Any = html.Span(project, className="project", title=project)
    if site.projects:
        name = html.A(f"{project} ▾", href=site.projects, target="_self", className="project", title="Choose a project")
    bar = [
        html.A([logo, "perfboard"], href=f"{site.root}/", className="brand"),
        name,
        html.Nav(id="tabs", **named),
        html.Div(account, className="account") if account is not None else None,
        html.Button(className="theme-switch", **switch),
    ]
    return [
        dcc.Location(id="url", refresh="callback-nav"),
        html.A("Skip to the content", href="#page", className="skip"),
        html.Header(html.Div(bar), className="top"),
        html.Main(id="page", tabIndex=-1),
    ]


def _draw_page(page: Page | None, site: Site, snapshots: SnapshotCache, query: urls.Query) -> Any:
    """Returns a page's components, or a notice if it does not exist or fails."""
    home = parts.link("Go to the overview", urls.overview(), "button")
    if page is None:
        return parts.notice("There is no such page", "Check the address, or choose a page at the top.", home)
    try:
        return page.layout_at(site)(snapshots.current(), query)
    except PerfboardError as error:
        return parts.notice("This cannot be shown", str(error), home)
    except Exception:  # or the browser would go on showing the last page under the new address
        logging.getLogger(__name__).exception("a page failed")
        advice = "The terminal that runs `perfboard serve` has the traceback. Reload to try again."
        return parts.notice("Something went wrong on this page", advice, home)
