"""Puts new runs into the tables. Many small runs share each statement."""

import functools
import hashlib
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from perfboard.results.json import plain
from perfboard.results.run import Run
from perfboard.results.sheet import Sheet
from perfboard.store import blobs, bulk, schema
from perfboard.store.catalogue import OF_RESULT, Plan, add_commits, plan_for
from perfboard.store.querying import among

_PLANS_KEPT = 16
_WORTH_COPYING = 100  # results; fewer do better to share a statement with other runs'


class Entry(NamedTuple):
    run: Run
    sheet: Sheet  # in place of the run's results
    digest: str


class Inserter:
    """For one transaction, within which the ids in its plans hold."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._plan = functools.lru_cache(_PLANS_KEPT)(functools.partial(plan_for, connection))

    def insert(self, entries: list[Entry]) -> None:
        """Of one project."""
        connection, runs = self._connection, [entry.run for entry in entries]
        (project,) = bulk.ids(connection, schema.projects.c.name, [{"name": runs[0].project}])
        machines = bulk.ids(connection, schema.machines.c.key, ({"key": r.machine.key} | vars(r.machine) for r in runs))
        commits = add_commits(connection, runs, project)
        rows = [
            {"uid": run.id, "digest": digest, "project_id": project, "machine_id": machine}
            | {name: getattr(run, name) for name in ("started", "branch", "dirty", "variant", "packages", "scope")}
            | {"paired": plain(run.paired) or None, "problem": run.problem, "facts": run.facts or None}
            | {"commit_id": commits[run.commit.sha] if run.commit else None}
            for (run, _, digest), machine in zip(entries, machines, strict=True)
        ]
        plans = [
            self._plan(sheet.layout, project, machine, run.variant)
            for (run, sheet, _), machine in zip(entries, machines, strict=True)
        ]
        numbers = iter(_add_results(connection, bulk.ids(connection, schema.runs.c.uid, rows), plans))
        results = [list(itertools.islice(numbers, len(plan.results))) for plan in plans]
        placed = list(zip((entry.sheet for entry in entries), plans, results, strict=True))
        _add_points(connection, placed)
        _add_artifacts(connection, ((ids[p], texts) for s, _, ids in placed for p, texts in s.artifacts.items()))


def _add_results(connection: sa.Connection, runs: list[int], plans: list[Plan]) -> Sequence[int]:
    """Returns their ids, which rise in the order of insertion."""
    table, columns, rows = schema.results, ("run_id", *OF_RESULT), list[tuple[Any, ...]]()
    for run, plan in zip(runs, plans, strict=True):
        if plan.first_run is None or len(plan.results) < _WORTH_COPYING:
            rows += [(run, *result) for result in plan.results]
            plan.first_run = run
        else:
            bulk.append(connection, table, columns, rows)
            rows = []
            alike = sa.select(sa.literal(run), *table.c[OF_RESULT]).where(table.c.run_id == plan.first_run)
            connection.execute(table.insert().from_select(columns, alike.order_by(table.c.id)))
    bulk.append(connection, table, columns, rows)
    return connection.scalars(sa.select(table.c.id).where(among(table.c.run_id, runs)).order_by(table.c.id)).all()


def _add_points(connection: sa.Connection, placed: Iterable[tuple[Sheet, Plan, list[int]]]) -> None:
    points, samples = list[tuple[Any, ...]](), []
    for sheet, plan, ids in placed:
        results, values = map(ids.__getitem__, plan.places), sheet.values
        if not sheet.samples:
            points += zip(plan.series, results, values, values, values, itertools.repeat(0))
            continue
        for series, result, value, taken in zip(plan.series, results, values, sheet.samples, strict=True):
            low, high = _quartiles(sorted(taken)) if len(taken) > 1 else (value, value)
            points.append((series, result, value, low, high, len(taken)))
            if taken:
                samples.append((series, result, blobs.pack_samples(taken)))
    points.sort(key=operator.itemgetter(0))  # as the table is
    bulk.append(connection, schema.points, ("series_id", "result_id", "value", "low", "high", "count"), points)
    bulk.append(connection, schema.samples, ("series_id", "result_id", "data"), samples)


def _quartiles(ordered: Sequence[float]) -> tuple[float, float]:
    """As `statistics.quantiles` has them by its inclusive method, in a third of its time and without overflow."""
    (low, beyond_low), (high, beyond_high) = divmod(len(ordered) - 1, 4), divmod(3 * (len(ordered) - 1), 4)
    return (
        ordered[low] * (1 - beyond_low / 4) + ordered[low + 1] * (beyond_low / 4),
        ordered[high] * (1 - beyond_high / 4) + ordered[high + 1] * (beyond_high / 4),
    )


def _add_artifacts(connection: sa.Connection, results: Iterable[tuple[int, dict[str, str]]]) -> None:
    links, texts, table = [], {}, schema.artifacts
    for number, artifacts in results:
        for position, (name, text) in enumerate(artifacts.items()):
            texts[key := hashlib.sha256(text.encode()).hexdigest()] = text
            links.append((number, position, name, key))
    known = bulk.look_up(connection, table.c.key, table.c.id, list(texts))
    new = {key: {"key": key, "data": blobs.pack_text(text)} for key, text in texts.items() if key not in known}
    known.update(zip(new, bulk.ids(connection, table.c.key, new.values()), strict=True))
    rows = [(*link, known[key]) for *link, key in links]
    bulk.append(connection, schema.result_artifacts, ("result_id", "position", "name", "artifact_id"), rows)
