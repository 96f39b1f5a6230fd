"""Opens the store and its projects, and loads their libraries only then."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perfboard.analysis.project import Project
    from perfboard.config import Config
    from perfboard.store import ResultStore


def open_store(config: Config, no_code: bool) -> ResultStore:
    from perfboard.store.store import ResultStore, StoreWithoutArtifacts

    return (StoreWithoutArtifacts if no_code else ResultStore)(config.db, create=False)


def open_project(store: ResultStore, name: str, config: Config) -> Project:
    from perfboard.plugins import projects

    return projects.open_project(store, name, config)
