"""Defines the object that `perfboard.open` returns, which reads a store into pandas frames."""

import os
from typing import Self

from perfboard.analysis.project import Project
from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.plugins.projects import open_project
from perfboard.report.frames import Frames
from perfboard.store import ResultStore


class OpenStore(Frames):
    """Reads a store into pandas frames. Each call reads it anew, and so sees the runs that have been added since."""

    def __init__(self, db: str | os.PathLike[str] | None = None, project: str | None = None) -> None:
        if db is not None and not (isinstance(db, str | os.PathLike) and os.fspath(db)):
            raise PerfboardError("the store must be a path, or an SQLAlchemy URL as text")
        super().__init__(self._open_projects)
        self._config, self._project = load_config(db=None if db is None else os.fspath(db)), project
        self._store = ResultStore(self._config.db, create=False)
        if project is not None and project not in (known := self._store.projects()):
            self.close()
            raise PerfboardError(f"the store has no project {project}; it has {', '.join(known) or 'none'}")

    @property
    def projects(self) -> list[str]:
        """Returns the names of the projects that the frames hold."""
        return self._store.projects() if self._project is None else [self._project]

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<perfboard store {self._store.name}: .results(), .runs(), .alerts(), .findings()>"

    def _open_projects(self) -> list[Project]:
        return [open_project(self._store, name, self._config) for name in self.projects]
