"""Keeps what analysis has worked out, and the triage, which is the only part that cannot be worked out again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from perfboard.results.alerts import TRIAGE_FIELDS, Alert, Certainty, Finding, Kind, State, Triage
from perfboard.results.json import to_jsonable
from perfboard.store.database import Database, StoreError
from perfboard.store.schema import alerts, analyses, projects, tracks, triage


@dataclass(frozen=True)
class Track:
    """One thing that is followed from commit to commit: all that was found, and what the next analysis starts from."""

    findings: tuple[Finding, ...] = ()
    summary: Any = None  # in JSON's types


@dataclass(frozen=True)
class Checkpoint:
    """How far a project has been analysed, and under which settings."""

    generation: int  # 0 before the first analysis
    settings: dict[str, Any]
    commits: dict[str, int]  # the trend line in order, with the number of runs that each commit had


class AlertStore:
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
        """Of the tracks that have any, which are few."""
        query = sa.select(tracks.c.key, tracks.c.findings).where(sa.cast(tracks.c.findings, sa.Text) != "[]")
        with self._database.transaction() as connection:
            rows = connection.execute(query.where(tracks.c.project_id == self._project).order_by(tracks.c.key))
            return {key: tuple(map(_finding, found)) for key, found in rows}

    def alerts(self) -> list[Alert]:
        """In order of id."""
        with self._database.transaction() as connection:
            return self._alerts(connection)

    def generation(self) -> int:
        """Of the latest checkpoint."""
        with self._database.transaction() as connection:
            return (
                connection.scalar(sa.select(analyses.c.generation).where(analyses.c.project_id == self._project)) or 0
            )

    def save(
        self,
        checkpoint: Checkpoint,
        changed: Mapping[str, Track],
        dropped: Collection[str],
        revise: Callable[[list[Alert]], Sequence[Alert]],
    ) -> Sequence[Alert] | None:
        """Saves an analysis whole and returns the alerts; or None, with nothing changed, if a rival came first.

        `revise` turns the stored alerts into the new ones under the write lock, so it misses nobody's triage.
        """
        with self._database.transaction(write=True) as connection:
            project = self._lock(connection)
            mine = analyses.c.project_id == project
            if (connection.scalar(sa.select(analyses.c.generation).where(mine)) or 0) != checkpoint.generation - 1:
                return None
            connection.execute(analyses.delete().where(mine))
            row = vars(checkpoint) | {"project_id": project, "commits": list(checkpoint.commits.items())}
            connection.execute(analyses.insert(), row)
            self._save_tracks(connection, project, changed, dropped)
            stored = {alert.id: alert for alert in self._alerts(connection)}
            revised = revise(list(stored.values()))
            for alert in revised:
                if alert != stored.get(alert.id):
                    self._save_alert(connection, project, alert, stored.get(alert.id))
        return revised

    def add_triage(self, number: int, decide: Callable[[Alert], Alert]) -> Alert:
        """`decide` is given the stored alert under the write lock, and returns it with a new entry."""
        with self._database.transaction(write=True) as connection:
            project = self._lock(connection)
            found = self._alerts(connection, alerts.c.number == number)
            if not found:
                raise StoreError(f"project {self._name} has no alert {number}")
            self._save_alert(connection, project, decide(found[0]), found[0])
            return self._alerts(connection, alerts.c.number == number)[0]

    def add_notified(self, notices: Mapping[int, str]) -> None:
        """Takes a notice for each of some alerts' numbers."""
        with self._database.transaction(write=True) as connection:
            mine = alerts.c.project_id == self._lock(connection)
            for number, told in connection.execute(sa.select(*alerts.c["number", "notified"]).where(mine)).all():
                if number in notices:
                    same = alerts.update().where(mine, alerts.c.number == number)
                    connection.execute(same.values(notified=sorted({*(told or ()), notices[number]})))

    def replace(self, generation: int, revise: Callable[[list[Alert]], Sequence[Alert]]) -> Sequence[Alert] | None:
        """Like `save`, but numbers may change too. None, with nothing changed, if a rival has analysed since."""
        with self._database.transaction(write=True) as connection:
            project = self._lock(connection)
            mine = analyses.c.project_id == project
            if (connection.scalar(sa.select(analyses.c.generation).where(mine)) or 0) != generation:
                return None
            stored = self._alerts(connection)
            if (revised := revise(stored)) != stored:
                for table in triage, alerts:
                    connection.execute(table.delete().where(table.c.project_id == project))
                for alert in revised:
                    self._save_alert(connection, project, alert, None)
                connection.execute(analyses.update().where(mine).values(generation=generation + 1))
        return revised

    def _lock(self, connection: sa.Connection) -> int:
        """The project's id. SQLite has locked the whole file already; other databases lock this row."""
        project: int | None = connection.scalar(
            sa.select(projects.c.id).where(projects.c.name == self._name).with_for_update(key_share=True)
        )
        if project is None:
            raise StoreError(f"the store has no project {self._name}")
        return project

    def _alerts(self, connection: sa.Connection, *chosen: sa.ColumnElement[bool]) -> list[Alert]:
        decided = defaultdict[int, list[Triage]](list)
        for row in connection.execute(
            sa.select(triage).where(triage.c.project_id == self._project).order_by(triage.c.time, triage.c.id)
        ):
            sets = TRIAGE_FIELDS if row.sets is None else tuple(row.sets)
            covers = tuple(map(_finding, row.covers or ()))
            decided[row.number].append(Triage(State(row.state), row.note, row.link, row.time, sets, covers))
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
                triage=tuple(decided[row.number]),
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
    scope = {"sets": entry.sets, "covers": list(map(vars, entry.covers or ()))}
    return {"project_id": project, "number": number, "time": entry.time, **texts, **scope}


def _finding(fields: dict[str, Any]) -> Finding:
    typed: dict[str, Any] = {"kind": Kind(fields["kind"]), "certainty": Certainty(fields["certainty"])}
    return Finding(**fields | typed)
