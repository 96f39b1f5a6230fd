"""Writes runs into the database: the store's whole write path, from a `Run` down to bulk INSERT statements.

`RunWriter` takes the runs of one transaction, skips those that are stored already, and inserts the rest in batches.
Consecutive runs mostly measure the same things, so they share a `ResultLayout`, which is everything about their results
but the numbers. The ids of a layout's benchmarks and series are looked up once, into an `_InsertPlan`, and each later
run adds little more than its numbers. Each number is a *point* in a *series*, which is one metric of one benchmark over
time.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import operator
import struct
import zlib
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import sqlalchemy as sa

from perfboard.results.columnar import LayoutCache, ResultColumns, ResultLayout
from perfboard.results.json import digest, to_jsonable
from perfboard.results.model import UNKNOWN_PARENTS, Result
from perfboard.results.run import Run
from perfboard.store import blobs, postgres, schema
from perfboard.store.errors import IdTakenError
from perfboard.store.queries import in_literal
from perfboard.store.reader import load_run

Values = tuple[Any, ...]  # one row's values, in the order of its columns

_ROWS_AT_ONCE = 100_000  # results and points in one batch
# A run adds to the last page of each of its series. Those pages should stay in memory from one run to the next.
_CACHE_KIB = 64 << 10
_PLANS_KEPT = 16
_WORTH_COPYING = 100  # a run with fewer results shares an INSERT with other runs, instead of copying earlier rows
_KEYS_PER_QUERY = 500
_MAX_PARAMETERS = 999  # the most that every version of SQLite allows in one statement

_RESULT_COLUMNS = "benchmark_id", "status", "reason", "version", "fingerprint", "compiler", "target", "threads"
_BENCHMARK_COLUMNS = "project_id", "name", "params"
_SERIES_COLUMNS = (
    *("benchmark_id", "version", "compiler", "target", "variant"),
    *("machine_id", "threads", "metric", "unit", "better", "exact", "gates"),
)


class _PendingRun(NamedTuple):
    """Holds a run that has been accepted but not yet inserted."""

    run: Run
    columns: ResultColumns  # the results to store; `run.results` is ignored
    digest: str


@dataclass(eq=False)
class _InsertPlan:
    """Says which rows the values of one layout go to, for one project, machine and variant."""

    result_rows: list[Values]  # the values of `_RESULT_COLUMNS` for each result
    series_ids: list[int]  # for each value
    result_indices: list[int]  # for each value, the position of its result
    template_run: int | None = None  # the id of an inserted run whose result rows later runs can copy


class RunWriter:
    """Adds runs within one transaction. It holds them back until there are enough for a few large statements."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._layouts = connection, LayoutCache()
        # The ids in a plan are valid only if this transaction commits, so plans do not outlive the writer.
        self._plan = functools.lru_cache(_PLANS_KEPT)(functools.partial(_plan_inserts, connection))
        self._pending: dict[str, _PendingRun] = {}
        self._pending_rows = 0
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KIB}")

    def add(self, run: Run, columns: ResultColumns | None = None) -> bool:
        """Adds a run, or returns False if it is stored already. Raises IdTakenError if another run has its id.

        An importer that already has the results as `columns` passes those, and `run.results` is then ignored.
        """
        columns = columns or self._layouts.to_columns(run.results)
        run_digest = _append_checksum(_digest(run, columns), len(columns.layout.results), columns.values)
        if stored_digest := self._stored_digest(run.id):
            if stored_digest != run_digest:
                stored = self.run(run.id)
                if _comparable_content(run, columns) != _comparable_content(stored, stored.results):
                    raise IdTakenError(run.id)
            return False
        if self._pending and next(iter(self._pending.values())).run.project != run.project:
            self.flush()
        self._pending[run.id] = _PendingRun(run, columns, run_digest)
        self._pending_rows += len(columns.layout.results) + len(columns.values)
        if self._pending_rows >= _ROWS_AT_ONCE or len(self._pending) == _KEYS_PER_QUERY:
            self.flush()
        return True

    def run(self, uid: str) -> Run:
        """Returns a run that is stored or has just been added, without its artifacts."""
        if uid in self._pending:
            self.flush()
        found = load_run(self._connection, uid, artifacts=False)
        assert found is not None
        return found

    def flush(self) -> None:
        """Inserts the runs that have been held back."""
        if self._pending:
            self._insert(list(self._pending.values()))
        self._pending, self._pending_rows = {}, 0

    def _stored_digest(self, uid: str) -> str | None:
        if uid in self._pending:
            return self._pending[uid].digest
        return _look_up(self._connection, schema.runs.c.uid, schema.runs.c.digest, [uid]).get(uid)

    def _insert(self, batch: list[_PendingRun]) -> None:
        """Inserts some runs of one project, with a few statements for each table."""
        connection, runs = self._connection, [pending.run for pending in batch]
        (project,) = _get_or_create_ids(connection, schema.projects.c.name, [{"name": runs[0].project}])
        machine_rows = [{"key": run.machine.key} | vars(run.machine) for run in runs]
        machines = _get_or_create_ids(connection, schema.machines.c.key, machine_rows)
        commits = _add_commits(connection, runs, project)
        run_rows, plans = [], []
        for (run, columns, run_digest), machine in zip(batch, machines, strict=True):
            commit = commits[run.commit.sha] if run.commit else None
            ids = {"project_id": project, "machine_id": machine, "commit_id": commit}
            run_rows.append(_run_row(run) | ids | {"digest": run_digest})
            plans.append(self._plan(columns.layout, project, machine, run.variant))
        run_ids = _get_or_create_ids(connection, schema.runs.c.uid, run_rows)
        result_ids = _add_results(connection, run_ids, plans)
        all_columns = [pending.columns for pending in batch]
        _add_points(connection, zip(all_columns, plans, result_ids, strict=True))
        _add_artifacts(connection, zip(all_columns, result_ids, strict=True))


# A run's digest


def matches_checksum(run: Run, run_digest: str) -> bool | None:
    """Says whether a run that was read back has the values that were stored.

    Returns None for a run that an earlier release stored without a checksum.
    """
    start, _, checksum = run_digest.partition(" ")
    values = [metric.value for result in run.results for metric in result.metrics]
    return _append_checksum(start, len(run.results), values) == run_digest if checksum else None


def _append_checksum(run_digest: str, result_count: int, values: Sequence[float]) -> str:
    """Appends two counts and a CRC-32, which can be computed again from rows that have lost the metrics' order."""
    ordered = sorted(filter(None, values))  # without zeros, whose sign SQLite drops
    checksum = zlib.crc32(struct.pack(f"<{len(ordered)}d", *ordered))
    return f"{run_digest} {result_count} {len(values)} {checksum:08x}"


def _digest(run: Run, columns: ResultColumns) -> str:
    """Hashes a run's content, so that a run that is sent again is recognised quickly.

    Different digests prove nothing, since another release may hash differently. Such runs are compared in full.
    """
    return digest([_origin(run), columns.layout.digest, hashlib.sha256(array("d", columns.values)).hexdigest()])


def _comparable_content(run: Run, results: Iterable[Result]) -> object:
    """Returns what two copies of a run agree on. That leaves out the order of metrics, which a store does not keep."""
    return _origin(run), [(r.identity, r.status, {m.name: m.value for m in r.metrics}) for r in results]


def _origin(run: Run) -> list[str | None]:
    return [run.project, run.commit.sha if run.commit else None, run.machine.key, run.variant]


# The rows that many runs share: commits, benchmarks and series


def _add_commits(connection: sa.Connection, runs: list[Run], project: int) -> dict[str, int]:
    """Stores the runs' commits and ancestors, completes those that were known in part, and returns the ids by hash."""
    table = schema.commits
    given = [commit for run in runs if run.commit for commit in (run.commit, *run.ancestors)]
    # If a commit is given several times, the first copy whose parents are known is stored.
    chosen = {commit.sha: commit for commit in reversed(given)}
    chosen |= {commit.sha: commit for commit in reversed(given) if commit.is_placed}
    rows = {
        sha: vars(chosen[sha]) | {"project_id": project, "parents": " ".join(chosen[sha].parents), "accepts": None}
        for sha in dict.fromkeys(commit.sha for commit in given)
    }
    in_project = table.c.project_id == project
    ids = dict(zip(rows, _get_or_create_ids(connection, table.c.sha, rows.values(), in_project), strict=True))
    with_parents = [sha for sha in rows if chosen[sha].is_placed]
    lacks_parents = table.c.parents == " ".join(UNKNOWN_PARENTS)
    for sha in _look_up(connection, table.c.sha, table.c.id, with_parents, in_project, lacks_parents):
        connection.execute(table.update().where(table.c.id == ids[sha]).values(rows[sha]))
    # An earlier run may lack some trailers: an older release made it, or its shallow clone lacked merged commits.
    for commit in dict.fromkeys(commit for commit in given if commit.accepts):
        is_this_commit = table.c.id == ids[commit.sha]
        known = connection.scalar(sa.select(table.c.accepts).where(is_this_commit))
        accepts = list(dict.fromkeys([*(known or ()), *commit.accepts]))
        if accepts != known:
            connection.execute(table.update().where(is_this_commit).values(accepts=accepts))
    return ids


def _plan_inserts(
    connection: sa.Connection, layout: ResultLayout, project: int, machine: int, variant: str
) -> _InsertPlan:
    """Finds or creates the benchmarks and the series of a layout."""
    names = [(project, name, params) for name, params, _, _ in layout.identities]
    benchmarks = _get_or_create_by_hash(connection, schema.benchmarks, _BENCHMARK_COLUMNS, names)
    results, series, result_indices = list[Values](), list[Values](), []
    for index, (benchmark, r) in enumerate(zip(benchmarks, layout.results, strict=True)):
        results.append((benchmark, str(r.status), r.reason, r.version, r.fingerprint, r.compiler, r.target, r.threads))
        for metric in r.metrics:
            hardware = (None, None) if metric.exact else (machine, r.threads)  # an exact series spans all machines
            quantity = metric.name, metric.unit, str(metric.better), metric.exact, bool(metric.gates)
            series.append((benchmark, r.version, r.compiler, r.target, variant, *hardware, *quantity))
            result_indices.append(index)
    series_ids = _get_or_create_by_hash(connection, schema.series, _SERIES_COLUMNS, series)
    return _InsertPlan(results, series_ids, result_indices)


def _get_or_create_by_hash(
    connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: Sequence[Values]
) -> list[int]:
    """Returns each row's id in a table whose `key` is a hash of `columns`, and inserts the rows that are missing."""
    keys = [_hash_key(columns, row) for row in rows]
    by_key = dict(zip(keys, rows, strict=True))
    ids = _look_up(connection, table.c.key, table.c.id, list(by_key))
    missing = [key for key in by_key if key not in ids]
    insert_rows(connection, table, ("key", *columns), [(key, *by_key[key]) for key in missing])
    ids |= _look_up(connection, table.c.key, table.c.id, missing)
    return [ids[key] for key in keys]


@functools.lru_cache(1 << 16)  # consecutive runs mostly have the same series
def _hash_key(columns: Sequence[str], row: Values) -> str:
    fields = dict(zip(columns, row, strict=True))
    ending = "" if fields.pop("gates", True) else "-ungated"  # outside the hash, which older stores made without it
    return digest(fields)[:32] + ending


# A run's own rows


def _run_row(run: Run) -> dict[str, Any]:
    return {
        "uid": run.id,
        "started": run.started,
        "branch": run.branch,
        "dirty": run.dirty,
        "variant": run.variant,
        "packages": run.packages,
        "scope": run.scope.to_entries(),
        "paired": to_jsonable(run.paired) or None,
        "problem": run.problem,
        "facts": run.facts or None,
    }


def _add_results(connection: sa.Connection, run_ids: list[int], plans: list[_InsertPlan]) -> list[list[int]]:
    """Inserts the result rows of some runs, and returns their ids for each run.

    A large run whose plan has been used before gets its rows by INSERT ... SELECT from that earlier run.
    """
    table, columns, rows = schema.results, ("run_id", *_RESULT_COLUMNS), list[Values]()
    for run_id, plan in zip(run_ids, plans, strict=True):
        if plan.template_run is None or len(plan.result_rows) < _WORTH_COPYING:
            rows += [(run_id, *row) for row in plan.result_rows]
            plan.template_run = run_id
        else:
            insert_rows(connection, table, columns, rows)  # first, so that the ids rise in the order of the runs
            rows = []
            copies = sa.select(sa.literal(run_id), *table.c[_RESULT_COLUMNS]).where(table.c.run_id == plan.template_run)
            connection.execute(table.insert().from_select(columns, copies.order_by(table.c.id)))
    insert_rows(connection, table, columns, rows)
    inserted = sa.select(table.c.id).where(in_literal(table.c.run_id, run_ids)).order_by(table.c.id)
    ids = iter(connection.scalars(inserted).all())
    return [list(itertools.islice(ids, len(plan.result_rows))) for plan in plans]


def _add_points(connection: sa.Connection, runs: Iterable[tuple[ResultColumns, _InsertPlan, list[int]]]) -> None:
    """Inserts a point for each value, and its samples. Each run comes with its plan and the ids of its results."""
    point_rows, sample_rows = list[Values](), list[Values]()
    for columns, plan, result_ids in runs:
        results, values = map(result_ids.__getitem__, plan.result_indices), columns.values
        if not columns.samples:  # each value is then its own quartiles
            point_rows += zip(plan.series_ids, results, values, values, values, itertools.repeat(0))
            continue
        for series, result, value, samples in zip(plan.series_ids, results, values, columns.samples, strict=True):
            low, high = _quartiles(sorted(samples)) if len(samples) > 1 else (value, value)
            point_rows.append((series, result, value, low, high, len(samples)))
            if samples:
                sample_rows.append((series, result, blobs.pack_samples(samples)))
    point_rows.sort(key=operator.itemgetter(0))  # by series, as the table is clustered
    insert_rows(connection, schema.points, ("series_id", "result_id", "value", "low", "high", "count"), point_rows)
    insert_rows(connection, schema.samples, ("series_id", "result_id", "data"), sample_rows)


def _quartiles(ordered: Sequence[float]) -> tuple[float, float]:
    """Returns the outer quartiles of `statistics.quantiles`' inclusive method, in a third of its time.

    Unlike that function, it cannot overflow.
    """
    low, beyond_low = divmod(len(ordered) - 1, 4)
    high, beyond_high = divmod(3 * (len(ordered) - 1), 4)
    return (
        ordered[low] * (1 - beyond_low / 4) + ordered[low + 1] * (beyond_low / 4),
        ordered[high] * (1 - beyond_high / 4) + ordered[high + 1] * (beyond_high / 4),
    )


def _add_artifacts(connection: sa.Connection, runs: Iterable[tuple[ResultColumns, list[int]]]) -> None:
    """Stores each distinct text once, under its SHA-256, and links the results to their texts."""
    links, texts, table = [], {}, schema.artifacts
    for columns, result_ids in runs:
        for index, artifacts in columns.artifacts.items():
            for position, (name, text) in enumerate(artifacts.items()):
                key = hashlib.sha256(text.encode()).hexdigest()
                texts[key] = text
                links.append((result_ids[index], position, name, key))
    ids = _look_up(connection, table.c.key, table.c.id, list(texts))
    new = {key: {"key": key, "data": blobs.pack_text(text)} for key, text in texts.items() if key not in ids}
    ids.update(zip(new, _get_or_create_ids(connection, table.c.key, new.values()), strict=True))
    rows = [(*link, ids[key]) for *link, key in links]
    insert_rows(connection, schema.result_artifacts, ("result_id", "position", "name", "artifact_id"), rows)


# Bulk statements. On SQLite they are plain SQL, because SQLAlchemy takes longer to prepare a row than to insert it.


def insert_rows(connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: Sequence[Values]) -> None:
    """Inserts rows in the order given. Their values must be numbers, text or bytes."""
    if connection.dialect.name != "sqlite":
        if rows:
            postgres.copy_in(connection, table, columns, rows)
        return
    # Full groups of rows go into a multi-row INSERT, and the remainder into a single-row one.
    size = _MAX_PARAMETERS // len(columns)
    grouped = len(rows) - len(rows) % size
    groups = [tuple(itertools.chain.from_iterable(rows[start : start + size])) for start in range(0, grouped, size)]
    for count, values in (size, groups), (1, list(rows[grouped:])):
        if values:
            marks = ", ".join([_placeholders(len(columns))] * count)
            connection.exec_driver_sql(f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES {marks}", values)


def _look_up(
    connection: sa.Connection,
    key: sa.Column[str],
    wanted: sa.Column[Any],
    keys: Sequence[str],
    *conditions: sa.ColumnElement[bool],
) -> dict[str, Any]:
    """Maps each of `keys` that is in the column `key` to its row's `wanted`, which must hold numbers or text."""
    found: dict[str, Any] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        part = tuple(keys[start : start + _KEYS_PER_QUERY])
        if connection.dialect.name == "sqlite" and not conditions:
            select = f"SELECT {key.name}, {wanted.name} FROM {key.table.name}"
            rows = connection.exec_driver_sql(f"{select} WHERE {key.name} IN {_placeholders(len(part))}", part)
        else:
            rows = connection.execute(sa.select(key, wanted).where(key.in_(part), *conditions))
        found.update(map(tuple, rows.all()))
    return found


def _get_or_create_ids(
    connection: sa.Connection, key: sa.Column[str], given: Iterable[dict[str, Any]], *conditions: sa.ColumnElement[bool]
) -> list[int]:
    """Returns the id of each row, which is inserted unless its key is there already."""
    rows, table = list(given), key.table
    unique = {row[key.name]: row for row in rows}
    ids = _look_up(connection, key, table.c.id, list(unique), *conditions)
    if missing := [name for name in unique if name not in ids]:
        # Asking SQLite to return the ids in order would take a statement for each row.
        connection.execute(table.insert(), [unique[name] for name in missing])
        ids |= _look_up(connection, key, table.c.id, missing, *conditions)
    return [ids[row[key.name]] for row in rows]


def _placeholders(count: int) -> str:
    return f"({', '.join('?' * count)})"
