"""Defines what the app needs to know about a page, and what a page needs to know about where it is served."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Page:
    """Describes a page of the dashboard, as read from its module. The module needs only the first of these names.

    - `layout(snapshot, query)` returns its components, given the project's analysed state and the URL's parameters.
      It also gets the `Site`, if it has a parameter `site`.
    - `TAB` is its label in the bar. A page without one names, as `UNDER`, the path of the tab that it belongs to.
    - `register(app, snapshots)` adds its own callbacks and routes.
    - `grid_page(snapshot, query)` returns the rows of its grid; see grids.py.

    Other pages link to it with `urls.address(path, **query)`.
    """

    layout: Callable[..., Any]
    tab: str = ""
    under: str = ""
    register: Callable[..., None] | None = None
    grid_page: Callable[..., Any] | None = None
    warm_up: bool = False  # whether the server draws it once at its start, so that its data is cached

    @classmethod
    def from_module(cls, module: Any) -> Self:
        tab, under = (str(getattr(module, name, "")) for name in ("TAB", "UNDER"))
        register, grid_page = (getattr(module, name, None) for name in ("register", "grid_page"))
        return cls(module.layout, tab, under, register, grid_page, warm_up=bool(tab))

    def layout_at(self, site: object) -> Callable[..., Any]:
        """Returns `layout`, with the site bound if it takes one."""
        asks = "site" in inspect.signature(self.layout).parameters
        return functools.partial(self.layout, site=site) if asks else self.layout


@dataclass(frozen=True)
class Site:
    """Describes where the dashboard is served, and what the visitor may do there."""

    commit_url: str | None = None  # an http(s) address with {sha} in it
    triage: bool = False  # whether the visitor may triage
    code: bool = True  # whether the visitor may see artifacts
    root: str = ""  # the path that the dashboard is under, without a trailing slash
    # The addresses of the server's own pages. Each is empty if it is of no use to this visitor.
    sign_in: str = ""
    sign_out: str = ""
    projects: str = ""

    def forge_url(self, sha: str) -> str | None:
        """Returns the address of a commit on its forge, such as GitHub, if that is known."""
        return self.commit_url and self.commit_url.replace("{sha}", sha)


READ_ONLY = Site()
