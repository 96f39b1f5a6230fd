"""Keeps the analysed state and the dashboard of each project that a server shows, made on first use.

A project's analysed state at one moment is a *snapshot*, which the API and the dashboard's pages share.
"""

import functools
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote

from dash import Dash
from flask import has_request_context, request

from perfboard.analysis.detectors import DetectorLookup
from perfboard.analysis.project import is_configured
from perfboard.config import Config, load_config
from perfboard.runner.git import commands, commit_urls
from perfboard.server.access import AccessControl, Visitor
from perfboard.store import ResultStore
from perfboard.ui.app import create_app, warm_up
from perfboard.ui.page import Page, Site
from perfboard.ui.snapshot import ProjectSnapshot, SnapshotCache

VISITOR = "perfboard.visitor"  # the key of the `Visitor` in the WSGI environ that a dashboard is called with


def slug_of(project: str) -> str:
    """Encodes a project's name as one segment of a path, so that "a/b" becomes "a~2Fb".

    It is percent-encoding with ~ for %, because proxies and WSGI undo percent escapes. A leading dot is encoded too,
    because browsers resolve "." and "..".
    """
    return re.sub(r"~|^\.", lambda found: f"%{ord(found[0]):02X}", quote(project, safe="")).replace("%", "~")


def project_of(slug: str) -> str:
    """Returns the project's name that `slug_of` has encoded."""
    return unquote(slug.replace("~", "%"))


@dataclass
class ServedProjects:
    """Holds what all of a server's routes share: its store, its access control and each project's state."""

    store: ResultStore
    main: str  # the project whose dashboard is at the root; the others are under /p/NAME
    config: Config
    access: AccessControl
    prefix: str
    pages: Mapping[str, Page]
    detectors: DetectorLookup
    _snapshots: dict[str, SnapshotCache] = field(default_factory=dict)
    _dashboards: dict[str, Dash] = field(default_factory=dict)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def root(self, project: str) -> str:
        """Returns the path of a project's dashboard, without a slash at its end."""
        return self.prefix if project == self.main else f"{self.prefix}/p/{slug_of(project)}"

    def seen_by(self, visitor: Visitor) -> list[str]:
        """Returns the projects that a visitor may read. A token's project is among them even before it has a run."""
        own = {token.project for token in visitor.tokens}
        return sorted(own.union(self.store.projects() if visitor.reads_all else ()))

    def current(self, project: str) -> ProjectSnapshot:
        """Returns a snapshot of the project, with its alerts brought up to date."""
        return self._snapshots_of(project).current()

    def dashboard(self, project: str) -> Dash:
        with self._lock:
            if project not in self._dashboards:
                commit_url = commit_urls.commit_url(self.config) if is_configured(project, self.config) else None
                site = Site(commit_url, triage=True, root=self.root(project))
                site_for_visitor = functools.partial(self._site_for_visitor, project)
                self._dashboards[project] = create_app(self._snapshots_of(project), self.pages, site, site_for_visitor)
            return self._dashboards[project]

    def warm_up(self) -> None:
        """Makes the main project's dashboard, and reads what its pages share."""
        self.dashboard(self.main)
        warm_up(self._snapshots_of(self.main), self.pages)

    def _site_for_visitor(self, project: str, site: Site) -> Site:
        """Returns the site's options with the triage controls and the links that the current visitor should see."""
        visitor: Visitor | None = request.environ.get(VISITOR) if has_request_context() else None
        if visitor is None:
            return replace(site, triage=False)
        triage = visitor.may_triage(project)
        could_triage = visitor.needs_token and visitor.has_triage and not triage
        has_choice = not visitor.reads_all or self.seen_by(visitor) not in ([], [project])
        return replace(
            site,
            triage=triage,
            sign_in=f"{self.prefix}/sign-in" if could_triage else "",
            sign_out=f"{self.prefix}/sign-out" if visitor.tokens else "",
            projects=f"{self.prefix}/projects" if has_choice else "",
        )

    def _snapshots_of(self, project: str) -> SnapshotCache:
        with self._lock:
            if project not in self._snapshots:
                self._snapshots[project] = self._new_snapshots(project)
            return self._snapshots[project]

    def _new_snapshots(self, project: str) -> SnapshotCache:
        """Makes the source of a project's snapshots.

        The project's policy (its thresholds, aliases and retired benchmarks) is read again for each page. Otherwise a
        server that runs for weeks would keep analysing under the old one, and so undo the effect of an edit.
        """
        if not is_configured(project, self.config):
            return SnapshotCache(self.store, project, detectors=self.detectors)
        root = self.config.root
        in_git = functools.partial(commands.first_parents, root)
        return SnapshotCache(
            self.store, project, self.config.branch, in_git, lambda: load_config(root).policy, self.detectors
        )
