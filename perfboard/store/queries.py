"""Queries the results, points and samples of many runs at once.

A point is the value of one metric in one result, and a series is that metric's points over all runs. A run's "number"
is its row id in this store, and its "id" is the text in its run file.

Several queries write `column + 0`. That keeps SQLite from using the column's index, where its planner would otherwise
choose a far slower plan.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from perfboard.results import Status
from perfboard.store import blobs, schema
from perfboard.store.database import Database
from perfboard.store.schema import benchmarks, points, projects, results, runs

if TYPE_CHECKING:
    import pandas as pd

_ROWS_PER_FETCH = 200  # so few that they are freed before the garbage collector looks at them
_POINTS_AT_ONCE = 50_000
_FEW_SERIES = 8  # about as many as a result has points


class QueryBase:
    """Runs SELECT statements, each in a transaction of its own."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def _rows(self, query: sa.Select[*tuple[Any, ...]]) -> list[Any]:
        with self._database.transaction() as connection:
            return list(connection.execute(query).all())

    def _raw_rows(self, query: sa.Select[*tuple[Any, ...]]) -> list[tuple[Any, ...]]:
        """Returns the driver's own rows, in two thirds of the time of `_rows`.

        The query must select only numbers, since SQLAlchemy does not decode the values.
        """
        with self._database.transaction() as connection, connection.execute(query) as result:
            return list(result.cursor.fetchall())

    def _frame(self, query: sa.Select[*tuple[Any, ...]]) -> pd.DataFrame:
        import pandas as pd

        with self._database.transaction() as connection:
            result = connection.execute(query)
            # pandas probes each of SQLAlchemy's rows for attributes, which takes several times as long as the query.
            rows = [tuple(row) for part in result.partitions(_ROWS_PER_FETCH) for row in part]
            return pd.DataFrame(rows, columns=list(result.keys()))


def in_literal(column: sa.ColumnElement[int], numbers: Collection[int]) -> sa.ColumnElement[bool]:
    """Returns `column IN (...)` with the numbers written out, since a database limits the number of parameters."""
    return column.in_(sa.bindparam(None, [int(n) for n in numbers], sa.Integer, expanding=True, literal_execute=True))


class MeasurementQueries(QueryBase):
    """Reads measured values. It is the base class of `ResultStore`."""

    def points(
        self,
        project: str,
        of_series: Collection[int] | None = None,
        of_runs: Collection[str] | None = None,
        from_run: int = 0,
    ) -> pd.DataFrame:
        """Returns the points of the results that are ok, oldest first.

        The columns are series, run, result, fingerprint, value, low, high and count. `of_runs` holds runs' ids.
        `from_run` is a run's number, and nothing that was stored before that run is read.
        """
        query = sa.select(
            points.c.series_id.label("series"),
            runs.c.uid.label("run"),
            points.c.result_id.label("result"),
            results.c.fingerprint,
            *points.c["value", "low", "high", "count"],
        )
        query = query.select_from(points.join(results).join(runs)).where(results.c.status == Status.OK.value)
        if of_series is None:
            query = query.join(projects).where(projects.c.name == project)
        elif of_runs is not None and len(of_series) > _FEW_SERIES:
            # The `+ 0` makes SQLite read the runs' points, and not try every series on each of their results.
            query = query.where(in_literal(points.c.series_id + 0, of_series))
        else:
            # The project is not named, since SQLite would then try every series on each of the project's results.
            query = query.where(in_literal(points.c.series_id, of_series))
        if of_runs is not None:
            query = query.where(runs.c.uid.in_(list(of_runs)))
        if from_run:  # this bounds each series' scan, whereas a long list of runs makes SQLite try every pair
            ((first_result,),) = self._rows(
                sa.select(sa.func.min(results.c.id + 0)).where(results.c.run_id >= from_run)
            )
            query = query.where(points.c.result_id >= (first_result or 0))
        return self._frame(query.order_by(runs.c.started, runs.c.id, points.c.result_id, points.c.series_id))

    def values(self, of_series: Sequence[int], run_numbers: Collection[int]) -> Iterator[pd.DataFrame]:
        """Yields the values of the results that are ok, in frames of a few MB and in no order.

        The columns are series, run (its number) and value.
        """
        import numpy as np
        import pandas as pd

        firsts = sa.select(sa.func.min(results.c.id)).where(results.c.run_id == runs.c.id).scalar_subquery()
        ((first_result,),) = self._rows(
            sa.select(sa.func.min(firsts)).select_from(runs).where(in_literal(runs.c.id, run_numbers))
        )
        if first_result is None:
            return
        query = sa.select(points.c.series_id.label("series"), results.c.run_id.label("run"), points.c.value)
        # Each series is one scan, from the first result that can matter. The `+ 0` keeps the database from trying
        # every result of the runs on each series instead.
        query = query.select_from(points.join(results)).where(
            points.c.result_id >= first_result,
            in_literal(results.c.run_id + 0, run_numbers),
            results.c.status == Status.OK.value,
        )
        step = max(1, _POINTS_AT_ONCE // len(run_numbers))
        for start in range(0, len(of_series), step):
            rows = self._raw_rows(query.where(in_literal(points.c.series_id, of_series[start : start + step])))
            yield pd.DataFrame(np.array(rows, [("series", int), ("run", int), ("value", float)]))

    def _are_series_more_selective(self, of_series: Collection[int], run_numbers: Collection[int]) -> bool:
        """Says whether these series are a smaller share of all series than these runs are of all runs."""
        counts = (sa.select(sa.func.count()).select_from(table).scalar_subquery() for table in (schema.series, runs))
        ((all_series, all_runs),) = self._rows(sa.select(*counts))
        return bool(len(of_series) * all_runs <= len(run_numbers) * all_series)

    def result_rows(
        self,
        run_numbers: Collection[int],
        of_benchmarks: Collection[int] | None,
        of_series: Collection[int] | None,
        **allowed: Collection[str],
    ) -> pd.DataFrame:
        """Returns a row for each point of any result and, unless series are chosen, for each result without points.

        `allowed` gives the values that a result's `status`, `compiler` or `target` may have.
        """
        query = sa.select(
            results.c.run_id.label("number"),
            *results.c["benchmark_id", "status", "reason", "version", "compiler", "target", "threads"],
            *points.c["series_id", "value", "low", "high"],
            sa.func.coalesce(points.c["count"], 0).label("samples"),
        )
        query = query.select_from(results.join(points, isouter=of_series is None))
        by_series = (
            of_series is not None and of_benchmarks is None and self._are_series_more_selective(of_series, run_numbers)
        )
        # Only one list of ids keeps its index, or SQLite would try every pair of ids from two lists.
        by_runs = not (of_benchmarks or by_series)
        query = query.where(in_literal(results.c.run_id if by_runs else results.c.run_id + 0, run_numbers))
        if of_benchmarks is not None:
            query = query.where(in_literal(results.c.benchmark_id, of_benchmarks))
        if of_series is not None:
            query = query.where(in_literal(points.c.series_id if by_series else points.c.series_id + 0, of_series))
        query = query.where(*(results.c[column].in_(list(texts)) for column, texts in allowed.items()))
        return self._frame(query.order_by(results.c.id, points.c.series_id))

    def outcomes(self, run_number: int) -> tuple[list[int], list[tuple[int, Status, str]]]:
        """Returns the ids of a run's benchmarks that are ok, and the id, status and reason of each other one."""
        in_run, is_ok = results.c.run_id == int(run_number), results.c.status == Status.OK.value
        others = self._rows(sa.select(*results.c["benchmark_id", "status", "reason"]).where(in_run, ~is_ok))
        succeeded = self._raw_rows(sa.select(results.c.benchmark_id).where(in_run, is_ok))
        unsuccessful = [(number, Status(status), reason) for number, status, reason in others]
        return [number for (number,) in succeeded], unsuccessful

    def exact_series(self, run_number: int) -> list[int]:
        """Returns the ids of the exact series that have a value in a run's results that are ok."""
        query = sa.select(points.c.series_id).select_from(points.join(results).join(schema.series))
        chosen = results.c.run_id == int(run_number), results.c.status == Status.OK.value, schema.series.c.exact
        return [number for (number,) in self._raw_rows(query.where(*chosen))]

    def results(self, of_runs: Collection[str]) -> pd.DataFrame:
        """Returns the results of the runs with these ids, oldest first.

        The columns are benchmark, params, variant, machine (its number), status and reason.
        """
        query = sa.select(
            benchmarks.c.name.label("benchmark"),
            benchmarks.c.params,
            runs.c.variant,
            runs.c.machine_id.label("machine"),
            *results.c["status", "reason"],
        )
        query = query.select_from(results.join(runs).join(benchmarks, results.c.benchmark_id == benchmarks.c.id))
        return self._frame(query.where(runs.c.uid.in_(list(of_runs))).order_by(runs.c.started, results.c.id))

    def samples(self, of_series: Collection[int], of_results: Collection[int]) -> dict[int, tuple[float, ...]]:
        """Returns one series' samples, by result. `of_series` holds all the ids that the series has had."""
        table = schema.samples
        chosen = in_literal(table.c.series_id, of_series), in_literal(table.c.result_id, of_results)
        rows = self._rows(sa.select(table.c.result_id, table.c.data).where(*chosen))
        return {result: blobs.unpack_samples(data) for result, data in rows}


class UnsuccessfulResult(NamedTuple):
    """Describes a result that failed or was skipped. `result` is its id, by which its artifacts are found."""

    result: int
    benchmark: str
    status: Status
    reason: str


class RunLog(QueryBase):
    """Reads which benchmarks each run attempted, and how they ended. Its methods take and return runs' numbers."""

    def status_counts(self, runs: Collection[int]) -> dict[int, Counter[Status]]:
        """Returns each run's number of results of each status."""
        found = {int(run): Counter[Status]() for run in runs}
        query = sa.select(*results.c["run_id", "status"], sa.func.count()).where(_in_runs(runs))
        for run, status, count in self._rows(query.group_by(*results.c["run_id", "status"])):
            found[run][Status(status)] = count
        return found

    def runs_with_failures(self) -> set[int]:
        query = sa.select(results.c.run_id + 0).where(results.c.status == Status.FAILED.value)  # a scan, with no index
        return {run for (run,) in self._rows(query.distinct())}

    def unsuccessful_results(self, run: int) -> list[UnsuccessfulResult]:
        """Returns a run's failed and skipped results, in the order in which they ran."""
        query = sa.select(results.c.id, benchmarks.c.name, *results.c["status", "reason"]).join(benchmarks)
        query = query.where(_in_runs([run]), results.c.status != Status.OK.value).order_by(results.c.id)
        return [
            UnsuccessfulResult(result, name, Status(status), reason)
            for result, name, status, reason in self._rows(query)
        ]

    def attempts(self, runs: Collection[int]) -> dict[int, list[int]]:
        """Returns, for each benchmark's id, those of these runs that did not skip it."""
        query = sa.select(*results.c["benchmark_id", "run_id"])
        found = defaultdict[int, list[int]](list)
        for benchmark, run in self._rows(query.where(_in_runs(runs), results.c.status != Status.SKIPPED.value)):
            found[benchmark].append(run)
        return dict(found)

    def appearances(self, of_benchmarks: Collection[int]) -> list[tuple[int, int]]:
        """Returns a (benchmark id, run number) pair for each result of these benchmarks."""
        query = sa.select(*results.c["benchmark_id", "run_id"]).where(in_literal(results.c.benchmark_id, of_benchmarks))
        return self._raw_rows(query) if of_benchmarks else []

    def first_runs(self, of_benchmarks: Collection[int]) -> list[tuple[int, int]]:
        """Returns a (benchmark id, run number) pair for each benchmark, with the first stored run that has it."""
        own = sa.select(results.c.run_id).where(results.c.benchmark_id == benchmarks.c.id)
        query = sa.select(benchmarks.c.id, own.order_by(results.c.id).limit(1).scalar_subquery())
        return self._raw_rows(query.where(in_literal(benchmarks.c.id, of_benchmarks))) if of_benchmarks else []


def _in_runs(runs: Collection[int]) -> sa.ColumnElement[bool]:
    return results.c.run_id.in_([int(run) for run in runs])
