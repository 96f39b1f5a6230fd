"""Defines `ResultStore`, through which the rest of perfboard adds runs and reads them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Self

import sqlalchemy as sa

from perfboard.results import Commit, Machine
from perfboard.results.run import Run
from perfboard.results.scope import Scope
from perfboard.store import schema
from perfboard.store.alerts import AlertStore
from perfboard.store.database import Database
from perfboard.store.errors import StoreError
from perfboard.store.queries import MeasurementQueries, RunLog
from perfboard.store.reader import commit_of, load_artifacts, load_run, machine_of
from perfboard.store.schema import benchmarks, commits, machines, projects, results, runs, series
from perfboard.store.tokens import TokenStore
from perfboard.store.writer import RunWriter

if TYPE_CHECKING:
    import pandas as pd


class ResultStore(MeasurementQueries):
    """Opens the store at `location`, a path or an SQLAlchemy URL. An older schema is migrated at once."""

    def __init__(self, location: str, create: bool = True) -> None:
        super().__init__(Database(str(location), create))
        self.name = self._database.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def add(self, run: Run) -> bool:
        """Stores the run whole or not at all. Returns False, and changes nothing, if it is there already."""
        return bool(self.add_all([run]))

    def add_all(self, given: Sequence[Run]) -> list[Run]:
        """Stores all the runs or none. Returns those that were not there already."""
        with self.writer() as writer:
            return [run for run in given if writer.add(run)]

    @contextlib.contextmanager
    def writer(self) -> Iterator[RunWriter]:
        """Gives a writer for one transaction, which can take more runs than memory holds. Other writers wait for it."""
        with self._database.transaction(write=True) as connection:
            writer = RunWriter(connection)
            yield writer
            writer.flush()

    def run_ids(self) -> list[str]:
        return [uid for (uid,) in self._rows(sa.select(runs.c.uid))]

    def has_synced_with(self, key: str) -> bool:
        """Says whether `perfboard sync` has ever used the branch or folder whose name has the hash `key`."""
        return bool(self._rows(sa.select(schema.places).where(schema.places.c.key == key)))

    def record_sync_with(self, key: str) -> None:
        with self._database.transaction(write=True) as connection:
            if not connection.execute(sa.select(schema.places).where(schema.places.c.key == key)).first():
                connection.execute(schema.places.insert(), {"key": key})

    def alerts(self, project: str) -> AlertStore:
        return AlertStore(self._database, project)

    def run_log(self) -> RunLog:
        return RunLog(self._database)

    def tokens(self) -> TokenStore:
        return TokenStore(self._database)

    def require_current(self) -> None:
        """Raises if a newer release has migrated the store since it was opened, as may happen under a server."""
        with self._database.transaction() as connection:
            self._database.known_revision(connection)

    def projects(self) -> list[str]:
        return [name for (name,) in self._rows(sa.select(projects.c.name).order_by(projects.c.name))]

    def change_stamp(self) -> tuple[int, int]:
        """Returns a value that changes whenever the stored runs do."""
        count, newest = self._rows(sa.select(sa.func.count(), sa.func.coalesce(sa.func.max(runs.c.id), 0)))[0]
        return count, newest

    def commits(self, project: str) -> dict[str, Commit]:
        rows = self._rows(sa.select(commits).join(projects).where(projects.c.name == project).order_by(commits.c.sha))
        return {row.sha: commit_of(row) for row in rows}

    def runs(self, project: str) -> pd.DataFrame:
        """Returns `all_runs` without those that only hold profiles."""
        return split_profile_runs(self.all_runs(project))[0]

    def all_runs(self, project: str) -> pd.DataFrame:
        """Returns a project's runs without their results, oldest first.

        The columns are run (its id), commit, branch, dirty, started, variant, scope (a `Scope`), paired and problem,
        and then number and machine, which are the row ids of the run and its machine.
        """
        query = sa.select(
            runs.c.uid.label("run"),
            commits.c.sha.label("commit"),
            *runs.c["branch", "dirty", "started", "variant", "scope", "paired", "problem"],
            runs.c.id.label("number"),
            runs.c.machine_id.label("machine"),
        )
        query = query.select_from(runs.join(projects).outerjoin(commits, runs.c.commit_id == commits.c.id))
        frame = self._frame(query.where(projects.c.name == project).order_by(runs.c.started, runs.c.id))
        return frame.assign(scope=frame["scope"].map(Scope.from_entries))

    def series(self, project: str) -> pd.DataFrame:
        """Returns a project's series, indexed by id. An exact one has no machine and 0 threads."""
        query = sa.select(
            series.c.id,
            benchmarks.c.name.label("benchmark"),
            benchmarks.c.params,
            *series.c["version", "metric", "compiler", "target", "variant", "unit", "better", "exact", "gates"],
            sa.func.coalesce(series.c.machine_id, 0).label("machine"),
            sa.func.coalesce(series.c.threads, 0).label("threads"),
        )
        query = query.select_from(series.join(benchmarks).join(projects)).where(projects.c.name == project)
        frame = self._frame(query.order_by(series.c.id))
        described = self.machines()
        return frame.assign(machine=[described.get(number, "") for number in frame["machine"]]).set_index("id")

    def machines(self) -> dict[int, str]:
        """Returns each machine's description, by its number.

        A description ends with part of the machine's key, since two can differ in something that it leaves out.
        """
        return {row.id: f"{machine_of(row)} ({row.key[:6]})" for row in self._rows(sa.select(machines))}

    def benchmarks(self, project: str) -> dict[int, tuple[str, str]]:
        """Returns the name and the parameters of each of a project's benchmarks, by its id."""
        query = sa.select(*benchmarks.c["id", "name", "params"]).join(projects).where(projects.c.name == project)
        return {number: (name, params) for number, name, params in self._rows(query.order_by(benchmarks.c.id))}

    def environment(self, uid: str) -> tuple[Machine, dict[str, str]]:
        """Returns the machine and the package versions of a run."""
        (row,) = self._rows(sa.select(machines, runs.c.packages).join(runs).where(runs.c.uid == uid))
        return machine_of(row), row.packages

    def facts(self, uid: str) -> dict[str, str]:
        """Returns what plugins recorded about a run's machine, such as its kernel."""
        ((facts,),) = self._rows(sa.select(runs.c.facts).where(runs.c.uid == uid))
        return facts or {}

    def artifacts(self, result: int) -> dict[str, str]:
        with self._database.transaction() as connection:
            return load_artifacts(connection, results.c.id == int(result))[int(result)]

    def each_run(self, project: str | None = None, artifacts: bool = True) -> Iterator[Run]:
        """Yields the runs oldest first, one at a time, so that memory does not grow with the store."""
        query = sa.select(runs.c.uid).join(projects).order_by(runs.c.started, runs.c.id)
        for (uid,) in self._rows(query if project is None else query.where(projects.c.name == project)):
            yield self.run(uid, artifacts)

    def run(self, uid: str, artifacts: bool = True) -> Run:
        """Returns a run as it was added, but without its ancestors and with each result's metrics in order of name."""
        with self._database.transaction() as connection:
            if found := load_run(connection, uid, artifacts):
                return found
        raise StoreError(f"there is no run {uid} in {self.name}")


def split_profile_runs(runs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Splits a frame of runs into those that measured, and those that only hold profiles."""
    has_profiles = runs["scope"].map(lambda scope: scope.profiles_only).astype(bool)
    return runs[~has_profiles].reset_index(drop=True), runs[has_profiles]


class StoreWithoutArtifacts(ResultStore):
    """Hides every artifact, for published pages that must not give away code or anything made from it."""

    def artifacts(self, result: int) -> dict[str, str]:
        return {}

    def run(self, uid: str, artifacts: bool = True) -> Run:
        return super().run(uid, artifacts=False)
