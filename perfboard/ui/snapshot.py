"""The analysed state of a project, shared by every page until the store changes."""

import threading
from functools import cached_property

from perfboard.analysis.history import History, Regression, histories, regressions
from perfboard.analysis.project import InGit, Project
from perfboard.store import Store


class Snapshot:
    def __init__(self, project: Project) -> None:
        self.project = project

    @cached_property
    def histories(self) -> dict[int, History]:
        return histories(self.project)

    @cached_property
    def regressions(self) -> list[Regression]:
        return regressions(self.project, self.histories.values())


class Snapshots:
    def __init__(self, store: Store, project: str, branch: str | None, in_git: InGit) -> None:
        self._store, self._project, self._branch, self._in_git = store, project, branch, in_git
        self._lock = threading.Lock()
        self._latest: tuple[object, Snapshot] | None = None

    def current(self) -> Snapshot:
        with self._lock:
            branch = self._latest and self._latest[1].project.branch
            stamp = self._store.stamp(), branch and self._in_git(branch)[:1]
            if self._latest is None or self._latest[0] != stamp:
                self._latest = stamp, Snapshot(Project(self._store, self._project, self._branch, self._in_git))
            return self._latest[1]
