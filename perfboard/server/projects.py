"""The projects of a server: the state and the dashboard of each, made when they are first asked for."""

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

VISITOR = "perfboard.visitor"  # in the environ that a dashboard is called with


def slug_of(project: str) -> str:
    """One segment of a path. Proxies and WSGI undo a percent sign's escapes, and browsers resolve dots."""
    return re.sub(r"~|^\.", lambda found: f"%{ord(found[0]):02X}", quote(project, safe="")).replace("%", "~")


def project_of(slug: str) -> str:
    return unquote(slug.replace("~", "%"))


@dataclass
class ServedProjects:
    store: ResultStore
    main: str  # its dashboard is at the top, and each other's under /p/NAME
    config: Config
    access: AccessControl
    prefix: str
    pages: Mapping[str, Page]
    detectors: DetectorLookup
    _snapshots: dict[str, SnapshotCache] = field(default_factory=dict)
    _dashboards: dict[str, Dash] = field(default_factory=dict)
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def root(self, project: str) -> str:
        return self.prefix if project == self.main else f"{self.prefix}/p/{slug_of(project)}"

    def seen_by(self, visitor: Visitor) -> list[str]:
        """A token's project counts before it has a run."""
        own = {token.project for token in visitor.tokens}
        return sorted(own.union(self.store.projects() if visitor.reads_all else ()))

    def current(self, project: str) -> ProjectSnapshot:
        """With its alerts brought up to date."""
        return self._snapshots_of(project).current()

    def dashboard(self, project: str) -> Dash:
        with self._lock:
            if project not in self._dashboards:
                commit_url = commit_urls.commit_url(self.config) if is_configured(project, self.config) else None
                site = Site(commit_url, triage=True, root=self.root(project))
                as_visited = functools.partial(self._as_visited, project)
                self._dashboards[project] = create_app(self._snapshots_of(project), self.pages, site, as_visited)
            return self._dashboards[project]

    def warm_up(self) -> None:
        """Makes the main project's dashboard, and reads what its pages share."""
        self.dashboard(self.main)
        warm_up(self._snapshots_of(self.main), self.pages)

    def _as_visited(self, project: str, site: Site) -> Site:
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
        """The policy is read for each page, or a server that runs for weeks would keep undoing an edit to it."""
        if not is_configured(project, self.config):
            return SnapshotCache(self.store, project, detectors=self.detectors)
        root = self.config.root
        in_git = functools.partial(commands.first_parents, root)
        return SnapshotCache(
            self.store, project, self.config.branch, in_git, lambda: load_config(root).policy, self.detectors
        )
