"""What the app needs to know about a page."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Page:
    layout: Callable[..., Any]  # from a snapshot and the address's query; it gets the `site` too, if it asks for it
    tab: str = ""  # its label in the bar
    under: str = ""  # else the path of the tab that it belongs to
    register: Callable[..., None] | None = None  # adds its callbacks, given the app and the snapshots

    @classmethod
    def of(cls, module: Any) -> Self:
        tab, under = (str(getattr(module, name, "")) for name in ("TAB", "UNDER"))
        return cls(module.layout, tab, under, getattr(module, "register", None))

    def layout_at(self, site: object) -> Callable[..., Any]:
        asks = "site" in inspect.signature(self.layout).parameters
        return functools.partial(self.layout, site=site) if asks else self.layout


@dataclass(frozen=True)
class Site:
    commit_url: str | None = None  # an http(s) address with {sha} in it
    triage: bool = False  # whether the visitor may triage
    code: bool = True  # whether they may see artifacts
    root: str = ""  # the path that the dashboard is under, without a last slash
    # The addresses of the server's own pages, where they are of use to this visitor.
    sign_in: str = ""
    sign_out: str = ""
    projects: str = ""

    def forge_url(self, sha: str) -> str | None:
        return self.commit_url and self.commit_url.replace("{sha}", sha)


READ_ONLY = Site()
