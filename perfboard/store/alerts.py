"""Stores what the analysis has found, and people's triage, which is the only part that cannot be computed again.

A *finding* is one detected change, an *alert* groups the findings that got worse at one commit, and *triage* is the log
of people's decisions and notes about an alert.

Several processes may analyse one project at once. They use optimistic locking: each analysis has the next generation
number, and is saved only if no other has taken that number.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from perfboard.results.alerts import TRIAGE_FIELDS, Alert, Certainty, Finding, Kind, State, Triage
from perfboard.results.json import to_jsonable
from perfboard.store.database import Database
from perfboard.store.errors import StoreError
from perfboard.store.schema import alerts, analyses, projects, tracks, triage


@dataclass(frozen=True)
class Track:
    """Holds the analysis of one series, suite or set of benchmarks: its findings, and a summary to resume from."""

    findings: tuple[Finding, ...] = ()
    summary: Any = None  # in JSON's types


@dataclass(frozen=True)
class Checkpoint:
    """Records how far a project has been analysed, and under which settings."""

    generation: int  # 0 before the first analysis
    settings: dict[str, Any]
    commits: dict[str, int]  # the tracked branch's measured commits in order, each with its number of runs


class AlertStore:
    """Reads and writes one project's checkpoint, tracks, alerts and triage."""

    def __init__(self, database: Database, project: str) -> None:
        self._database, self._name = database, project
        self._project = sa.select(projects.c.id).where(projects.c.name == project).scalar_subquery()

    def checkpoint(self) -> Checkpoint:
        with self._database.transaction() as connection:
            row = connection.execute(sa.select(analyses).where(analyses.c.project_id == self._project)).first()
        return Checkpoint(row.generation, row.settings, dict(row.commits)) if row else Checkpoint(0, {}, {})

    def tracks(self) -> dict[str, Track]:
        with self._database.transaction() as connection:
            rows = connection.execute(
                sa.select(tracks).where(tracks.c.project_id == self._project).order_by(tracks.c.key)
            )
            return {row.key: Track(tuple(map(_finding, row.findings)), row.summary) for row in rows}

    def findings(self) -> dict[str, tuple[Finding, ...]]:
        """Returns the findings by track, for the few tracks that have any."""
        query = sa.select(tracks.c.key, tracks.c.findings).where(sa.cast(tracks.c.findings, sa.Text) != "[]")
        with self._database.transaction() as connection:
            rows = connection.execute(query.where(tracks.c.project_id == self._project).order_by(tracks.c.key))
            return {key: tuple(map(_finding, found)) for key, found in rows}

    def alerts(self) -> list[Alert]:
        """Returns the project's alerts, in order of id."""
        with self._database.transaction() as connection:
            return self._load_alerts(connection)

    def generation(self) -> int:
        """Returns the generation of the latest analysis, or 0 if there has been none."""
        with self._database.transaction() as connection:
            return self._generation(connection)

    def save(
        self,
        checkpoint: Checkpoint,
        changed: Mapping[str, Track],
        dropped: Collection[str],
        revise: Callable[[list[Alert]], Sequence[Alert]],
    ) -> Sequence[Alert] | None:
        """Saves an analysis in one transaction and returns the alerts, or returns None if another was saved first.

        `revise` turns the stored alerts into the new ones. It runs under the write lock, so it misses nobody's triage.
        """
        with self._database.transaction(write=True) as connection:
            project = self._lock(connection)
            in_project = analyses.c.project_id == project
            if self._generation(connection) != checkpoint.generation - 1:
                return None
            connection.execute(analyses.delete().where(in_project))
            row = vars(checkpoint) | {"project_id": project, "commits": list(checkpoint.commits.items())}
            connection.execute(analyses.insert(), row)
            self._save_tracks(connection, project, changed, dropped)
            stored = {alert.id: alert for alert in self._load_alerts(connection)}
            revised = revise(list(stored.values()))
            for alert in revised:
                if alert != stored.get(alert.id):
                    self._save_alert(connection, project, alert, stored.get(alert.id))
        return revised

    def add_triage(self, number: int, decide: Callable[[Alert], Alert]) -> Alert:
        """Records a triage entry, and returns the alert as it is then stored.

        `decide` is given the stored alert under the write lock, and returns it with the new entry.
        """
        with self._database.transaction(write=True) as connection:
            project = self._lock(connection)
            found = self._load_alerts(connection, alerts.c.number == number)
            if not found:
                raise StoreError(f"project {self._name} has no alert {number}")
            self._save_alert(connection, project, decide(found[0]), found[0])
            return self._load_alerts(connection, alerts.c.number == number)[0]

    def add_notified(self, keys: Mapping[int, str]) -> None:
        """Records that destinations have been told of alerts. `keys` maps an alert's id to its notification key."""
        with self._database.transaction(write=True) as connection:
            in_project = alerts.c.project_id == self._lock(connection)
            for number, known in connection.execute(sa.select(*alerts.c["number", "notified"]).where(in_project)).all():
                if number in keys:
                    same = alerts.update().where(in_project, alerts.c.number == number)
                    connection.execute(same.values(notified=sorted({*(known or ()), keys[number]})))

    def replace(self, generation: int, revise: Callable[[list[Alert]], Sequence[Alert]]) -> Sequence[Alert] | None:
        """Replaces all the alerts by what `revise` makes of them, which may renumber them, and returns the new ones.

        Returns None, with nothing changed, if the stored analysis is no longer of `generation`.
        """
        with self._database.transaction(write=True) as connection:
            project = self._lock(connection)
            in_project = analyses.c.project_id == project
            if self._generation(connection) != generation:
                return None
            stored = self._load_alerts(connection)
            revised = revise(stored)
            if revised != stored:
                for table in triage, alerts:
                    connection.execute(table.delete().where(table.c.project_id == project))
                for alert in revised:
                    self._save_alert(connection, project, alert, None)
                connection.execute(analyses.update().where(in_project).values(generation=generation + 1))
        return revised

    def _generation(self, connection: sa.Connection) -> int:
        return connection.scalar(sa.select(analyses.c.generation).where(analyses.c.project_id == self._project)) or 0

    def _lock(self, connection: sa.Connection) -> int:
        """Locks the project's row and returns its id. On SQLite, the transaction has locked the whole file already."""
        project: int | None = connection.scalar(
            sa.select(projects.c.id).where(projects.c.name == self._name).with_for_update(key_share=True)
        )
        if project is None:
            raise StoreError(f"the store has no project {self._name}")
        return project

    def _load_alerts(self, connection: sa.Connection, *chosen: sa.ColumnElement[bool]) -> list[Alert]:
        """Returns the alerts that meet the conditions, each with its triage."""
        entries = defaultdict[int, list[Triage]](list)
        for row in connection.execute(
            sa.select(triage).where(triage.c.project_id == self._project).order_by(triage.c.time, triage.c.id)
        ):
            sets = TRIAGE_FIELDS if row.sets is None else tuple(row.sets)
            covers = tuple(map(_finding, row.covers or ()))
            entries[row.number].append(Triage(State(row.state), row.note, row.link, row.time, sets, covers))
        query = sa.select(alerts).where(alerts.c.project_id == self._project, *chosen).order_by(alerts.c.number)
        return [
            Alert(
                id=row.number,
                commit=row.culprit,
                since=row.since,
                until=row.until,
                findings=tuple(map(_finding, row.findings)),
                withdrawn=row.withdrawn,
                undone_by=row.undone_by,
                triage=tuple(entries[row.number]),
                notified=tuple(row.notified or ()),
            )
            for row in connection.execute(query)
        ]

    def _save_tracks(
        self, connection: sa.Connection, project: int, changed: Mapping[str, Track], dropped: Collection[str]
    ) -> None:
        if stale := [{"stale": key} for key in (*changed, *dropped)]:
            same = (tracks.c.project_id == project) & (tracks.c.key == sa.bindparam("stale"))
            connection.execute(tracks.delete().where(same), stale)
        if rows := [
            {"project_id": project, "key": key, "findings": list(map(vars, track.findings)), "summary": track.summary}
            for key, track in changed.items()
        ]:
            connection.execute(tracks.insert(), rows)

    def _save_alert(self, connection: sa.Connection, project: int, alert: Alert, stored: Alert | None) -> None:
        """Inserts an alert, or updates it if `stored` is its earlier version."""
        row = {name: getattr(alert, name) for name in ("since", "until", "withdrawn", "undone_by", "notified")}
        row |= {"culprit": alert.commit, "findings": list(map(vars, alert.findings))}
        if stored:
            connection.execute(alerts.update().where(alerts.c.project_id == project, alerts.c.number == alert.id), row)
        else:
            connection.execute(alerts.insert(), row | {"project_id": project, "number": alert.id})
        if alert.triage != (stored.triage if stored else ()):
            connection.execute(triage.delete().where(triage.c.project_id == project, triage.c.number == alert.id))
            connection.execute(triage.insert(), [_triage_row(project, alert.id, entry) for entry in alert.triage])


def _triage_row(project: int, number: int, entry: Triage) -> dict[str, Any]:
    texts = {"state": entry.state.value, "note": to_jsonable(entry.note), "link": entry.link}
    coverage = {"sets": entry.sets, "covers": list(map(vars, entry.covers or ()))}
    return {"project_id": project, "number": number, "time": entry.time, **texts, **coverage}


def _finding(fields: dict[str, Any]) -> Finding:
    typed: dict[str, Any] = {"kind": Kind(fields["kind"]), "certainty": Certainty(fields["certainty"])}
    return Finding(**fields | typed)
