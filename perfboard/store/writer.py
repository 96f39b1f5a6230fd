"""Inserts and looks up many rows at once. SQLAlchemy takes longer to prepare a row than SQLite to insert it."""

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

from perfboard.results import Result
from perfboard.results.columnar import LayoutCache, ResultColumns, ResultLayout
from perfboard.results.json import digest, to_jsonable
from perfboard.results.model import UNKNOWN_PARENTS
from perfboard.results.run import Run
from perfboard.store import blobs, postgres, schema
from perfboard.store.database import StoreError
from perfboard.store.queries import in_literal
from perfboard.store.reader import load_run

Row = dict[str, Any]
KEYS_PER_QUERY = 500
_MAX_PARAMETERS = 999  # what every SQLite takes in one statement


def insert_rows(
    connection: sa.Connection, table: sa.Table, columns: Sequence[str], rows: Sequence[tuple[Any, ...]]
) -> None:
    """In this order. For rows of only numbers, text and bytes."""
    if connection.dialect.name != "sqlite":
        if rows:
            postgres.copy_in(connection, table, columns, rows)
        return
    size = _MAX_PARAMETERS // len(columns)
    whole = len(rows) - len(rows) % size
    joined = [tuple(itertools.chain.from_iterable(rows[start : start + size])) for start in range(0, whole, size)]
    for count, values in (size, joined), (1, list(rows[whole:])):
        if values:
            marks = ", ".join([_placeholders(len(columns))] * count)
            connection.exec_driver_sql(f"INSERT INTO {table.name} ({', '.join(columns)}) VALUES {marks}", values)


def look_up(
    connection: sa.Connection,
    key: sa.Column[str],
    wanted: sa.Column[Any],
    keys: Sequence[str],
    *scope: sa.ColumnElement[bool],
) -> dict[str, Any]:
    """`wanted` holds numbers or text."""
    found: dict[str, Any] = {}
    for start in range(0, len(keys), KEYS_PER_QUERY):
        part = tuple(keys[start : start + KEYS_PER_QUERY])
        if connection.dialect.name == "sqlite" and not scope:
            text = (
                f"SELECT {key.name}, {wanted.name} FROM {key.table.name} WHERE {key.name} IN {_placeholders(len(part))}"
            )
            rows = connection.exec_driver_sql(text, part)
        else:
            rows = connection.execute(sa.select(key, wanted).where(key.in_(part), *scope))
        found.update(map(tuple, rows.all()))
    return found


def get_or_create_ids(
    connection: sa.Connection, key: sa.Column[str], given: Iterable[Row], *scope: sa.ColumnElement[bool]
) -> list[int]:
    """The id of each row, which is inserted unless its key is there already."""
    rows, table = list(given), key.table
    unique = {row[key.name]: row for row in rows}
    found = look_up(connection, key, table.c.id, list(unique), *scope)
    if missing := [name for name in unique if name not in found]:
        # Asking SQLite to return the ids in order would take a statement for each row.
        connection.execute(table.insert(), [unique[name] for name in missing])
        found |= look_up(connection, key, table.c.id, missing, *scope)
    return [found[row[key.name]] for row in rows]


def _placeholders(count: int) -> str:
    return f"({', '.join('?' * count)})"


def append_checksum(digest: str, results: int, values: Sequence[float]) -> str:
    ordered = sorted(filter(None, values))  # without zeros, whose sign SQLite drops
    checksum = zlib.crc32(struct.pack(f"<{len(ordered)}d", *ordered))
    return f"{digest} {results} {len(values)} {checksum:08x}"


def matches_checksum(run: Run, digest: str) -> bool | None:
    """None for one that an earlier release stored, without a seal."""
    start, _, seal = digest.partition(" ")
    values = [metric.value for result in run.results for metric in result.metrics]
    return append_checksum(start, len(run.results), values) == digest if seal else None


Identity = tuple[object, ...]
_RESULT_COLUMNS = "benchmark_id", "status", "reason", "version", "fingerprint", "compiler", "target", "threads"
_BENCHMARK_COLUMNS = "project_id", "name", "params"
_SERIES_COLUMNS = (
    *("benchmark_id", "version", "compiler", "target", "variant"),
    *("machine_id", "threads", "metric", "unit", "better", "exact", "gates"),
)


@dataclass(eq=False)
class _InsertPlan:
    """Where the values of a layout go, for one project, machine and variant."""

    results: list[tuple[Any, ...]]  # the values of `_RESULT_COLUMNS`
    series: list[int]  # of each value
    places: list[int]  # of each value's result
    first_run: int | None = None  # the one that later runs copy their results from


def _plan_inserts(
    connection: sa.Connection, layout: ResultLayout, project: int, machine: int, variant: str
) -> _InsertPlan:
    names = [(project, name, params) for name, params, _, _ in layout.identities]
    benchmarks = _get_or_create_by_hash(connection, schema.benchmarks, _BENCHMARK_COLUMNS, names)
    results, identities, places = [], list[Identity](), []
    for place, (benchmark, r) in enumerate(zip(benchmarks, layout.results, strict=True)):
        results.append((benchmark, str(r.status), r.reason, r.version, r.fingerprint, r.compiler, r.target, r.threads))
        for m in r.metrics:
            where = (None, None) if m.exact else (machine, r.threads)
            what = m.name, m.unit, str(m.better), m.exact, bool(m.gates)
            identities.append((benchmark, r.version, r.compiler, r.target, variant, *where, *what))
            places.append(place)
    return _InsertPlan(results, _get_or_create_by_hash(connection, schema.series, _SERIES_COLUMNS, identities), places)


def _add_commits(connection: sa.Connection, runs: list[Run], project: int) -> dict[str, int]:
    table = schema.commits
    given = [commit for run in runs if run.commit for commit in (run.commit, *run.ancestors)]
    # Of several accounts of one commit, the first that knows its parents counts.
    chosen = {commit.sha: commit for commit in reversed(given)}
    chosen |= {commit.sha: commit for commit in reversed(given) if commit.is_placed}
    rows = {
        sha: vars(chosen[sha]) | {"project_id": project, "parents": " ".join(chosen[sha].parents), "accepts": None}
        for sha in dict.fromkeys(commit.sha for commit in given)
    }
    numbers = dict(
        zip(rows, get_or_create_ids(connection, table.c.sha, rows.values(), table.c.project_id == project), strict=True)
    )
    is_unplaced = (table.c.project_id == project) & (table.c.parents == " ".join(UNKNOWN_PARENTS))
    for sha in look_up(
        connection, table.c.sha, table.c.id, [sha for sha in rows if chosen[sha].is_placed], is_unplaced
    ):
        connection.execute(table.update().where(table.c.id == numbers[sha]).values(rows[sha]))
    # An earlier run may have known less: an older release made it, or its shallow clone lacked the merged commits.
    for commit in dict.fromkeys(commit for commit in given if commit.accepts):
        is_it = table.c.id == numbers[commit.sha]
        known = connection.scalar(sa.select(table.c.accepts).where(is_it))
        if (accepts := list(dict.fromkeys([*(known or ()), *commit.accepts]))) != known:
            connection.execute(table.update().where(is_it).values(accepts=accepts))
    return numbers


def _get_or_create_by_hash(
    connection: sa.Connection, table: sa.Table, columns: Sequence[str], given: Sequence[Identity]
) -> list[int]:
    """For a table whose key is a hash of `columns`. The rows that are missing are inserted."""
    keys = [_hash_key(columns, identity) for identity in given]
    identities = dict(zip(keys, given, strict=True))
    found = look_up(connection, table.c.key, table.c.id, list(identities))
    missing = [key for key in identities if key not in found]
    rows = [(key, *identities[key]) for key in missing]
    insert_rows(connection, table, ("key", *columns), rows)
    found |= look_up(connection, table.c.key, table.c.id, missing)
    return [found[key] for key in keys]


@functools.lru_cache(1 << 16)  # one run has the series of the run before it
def _hash_key(columns: Sequence[str], identity: Identity) -> str:
    fields = dict(zip(columns, identity, strict=True))
    ending = "" if fields.pop("gates", True) else "-ungated"  # outside the hash, which older stores made without it
    return digest(fields)[:32] + ending


_PLANS_KEPT = 16
_WORTH_COPYING = 100  # results; fewer do better to share a statement with other runs'


class _PendingRun(NamedTuple):
    run: Run
    sheet: ResultColumns  # in place of the run's results
    digest: str


class Inserter:
    """For one transaction, within which the ids in its plans hold."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self._plan = functools.lru_cache(_PLANS_KEPT)(functools.partial(_plan_inserts, connection))

    def insert(self, entries: list[_PendingRun]) -> None:
        """Of one project."""
        connection, runs = self._connection, [entry.run for entry in entries]
        (project,) = get_or_create_ids(connection, schema.projects.c.name, [{"name": runs[0].project}])
        machines = get_or_create_ids(
            connection, schema.machines.c.key, ({"key": r.machine.key} | vars(r.machine) for r in runs)
        )
        commits = _add_commits(connection, runs, project)
        rows = [
            {"uid": run.id, "digest": digest, "project_id": project, "machine_id": machine}
            | {name: getattr(run, name) for name in ("started", "branch", "dirty", "variant", "packages")}
            | {"paired": to_jsonable(run.paired) or None, "problem": run.problem, "facts": run.facts or None}
            | {"scope": run.scope.to_entries(), "commit_id": commits[run.commit.sha] if run.commit else None}
            for (run, _, digest), machine in zip(entries, machines, strict=True)
        ]
        plans = [
            self._plan(sheet.layout, project, machine, run.variant)
            for (run, sheet, _), machine in zip(entries, machines, strict=True)
        ]
        numbers = iter(_add_results(connection, get_or_create_ids(connection, schema.runs.c.uid, rows), plans))
        results = [list(itertools.islice(numbers, len(plan.results))) for plan in plans]
        placed = list(zip((entry.sheet for entry in entries), plans, results, strict=True))
        _add_points(connection, placed)
        _add_artifacts(connection, ((ids[p], texts) for s, _, ids in placed for p, texts in s.artifacts.items()))


def _add_results(connection: sa.Connection, runs: list[int], plans: list[_InsertPlan]) -> Sequence[int]:
    """Returns their ids, which rise in the order of insertion."""
    table, columns, rows = schema.results, ("run_id", *_RESULT_COLUMNS), list[tuple[Any, ...]]()
    for run, plan in zip(runs, plans, strict=True):
        if plan.first_run is None or len(plan.results) < _WORTH_COPYING:
            rows += [(run, *result) for result in plan.results]
            plan.first_run = run
        else:
            insert_rows(connection, table, columns, rows)
            rows = []
            alike = sa.select(sa.literal(run), *table.c[_RESULT_COLUMNS]).where(table.c.run_id == plan.first_run)
            connection.execute(table.insert().from_select(columns, alike.order_by(table.c.id)))
    insert_rows(connection, table, columns, rows)
    return connection.scalars(sa.select(table.c.id).where(in_literal(table.c.run_id, runs)).order_by(table.c.id)).all()


def _add_points(connection: sa.Connection, placed: Iterable[tuple[ResultColumns, _InsertPlan, list[int]]]) -> None:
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
    insert_rows(connection, schema.points, ("series_id", "result_id", "value", "low", "high", "count"), points)
    insert_rows(connection, schema.samples, ("series_id", "result_id", "data"), samples)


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
    known = look_up(connection, table.c.key, table.c.id, list(texts))
    new = {key: {"key": key, "data": blobs.pack_text(text)} for key, text in texts.items() if key not in known}
    known.update(zip(new, get_or_create_ids(connection, table.c.key, new.values()), strict=True))
    rows = [(*link, known[key]) for *link, key in links]
    insert_rows(connection, schema.result_artifacts, ("result_id", "position", "name", "artifact_id"), rows)


_ROWS_AT_ONCE = 100_000  # results and points
# A run adds to the last page of each of its series. Those pages should stay in memory from one run to the next.
_CACHE_KIB = 64 << 10


class IdTakenError(StoreError):
    def __init__(self, run: Run) -> None:
        super().__init__(f"a different run with the id {run.id} is already stored")


class RunWriter:
    """Holds runs back until there are enough for a few large statements."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._inserter, self._layouts = connection, Inserter(connection), LayoutCache()
        self._held: dict[str, _PendingRun] = {}
        self._size = 0
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(f"PRAGMA cache_size = -{_CACHE_KIB}")

    def add(self, run: Run, sheet: ResultColumns | None = None) -> bool:
        """False if it is there already. `sheet` stands for its results."""
        sheet = sheet or self._layouts.to_columns(run.results)
        own = append_checksum(_digest(run, sheet), len(sheet.layout.results), sheet.values)
        stored = look_up(self._connection, schema.runs.c.uid, schema.runs.c.digest, [run.id])
        if known := self._held[run.id].digest if run.id in self._held else stored.get(run.id):
            if known != own and _comparable_content(run, sheet) != _comparable_content(
                other := self.run(run.id), other.results
            ):
                raise IdTakenError(run)
            return False
        if self._held and next(iter(self._held.values())).run.project != run.project:
            self.flush()
        self._held[run.id] = _PendingRun(run, sheet, own)
        self._size += len(sheet.layout.results) + len(sheet.values)
        if self._size >= _ROWS_AT_ONCE or len(self._held) == KEYS_PER_QUERY:
            self.flush()
        return True

    def run(self, uid: str) -> Run:
        """One that is stored or has just been added, without its artifacts."""
        if uid in self._held:
            self.flush()
        found = load_run(self._connection, uid, artifacts=False)
        assert found is not None
        return found

    def flush(self) -> None:
        if self._held:
            self._inserter.insert(list(self._held.values()))
        self._held, self._size = {}, 0


def _origin(run: Run) -> list[str | None]:
    return [run.project, run.commit.sha if run.commit else None, run.machine.key, run.variant]


def _digest(run: Run, sheet: ResultColumns) -> str:
    """Only a shortcut: runs whose digests differ, as those from another release may, are compared in full."""
    return digest([_origin(run), sheet.layout.digest, hashlib.sha256(array("d", sheet.values)).hexdigest()])


def _comparable_content(run: Run, results: Iterable[Result]) -> object:
    """Without the order of its metrics, which a run loses on its way through a store."""
    return _origin(run), [(r.identity, r.status, {m.name: m.value for m in r.metrics}) for r in results]
