"""The questions that can be asked of results, points and samples, across runs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

import sqlalchemy as sa

from perfboard.results import Status
from perfboard.store import blobs, schema
from perfboard.store.querying import Queries, among
from perfboard.store.schema import benchmarks, points, projects, results, runs

if TYPE_CHECKING:
    import pandas as pd

_POINTS_AT_ONCE = 50_000
_FEW_SERIES = 8  # about as many as a result has points


class Measurements(Queries):
    def points(
        self,
        project: str,
        of_series: Collection[int] | None = None,
        of_runs: Collection[str] | None = None,
        from_run: int = 0,
    ) -> pd.DataFrame:
        """series, run, result, fingerprint, value, low, high and count, from the results that are ok, oldest first.

        `from_run` is a run's number: what was stored before it is not read.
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
            # The sum makes SQLite read the runs' points, and not try every series on each of their results.
            query = query.where(among(points.c.series_id + 0, of_series))
        else:
            # Series imply their project; naming it too makes SQLite try each of them on each of its results.
            query = query.where(among(points.c.series_id, of_series))
        if of_runs is not None:
            query = query.where(runs.c.uid.in_(list(of_runs)))
        if from_run:  # as a bound on each series' scan; with a long list of runs, SQLite tries every pair instead
            ((floor,),) = self._rows(sa.select(sa.func.min(results.c.id + 0)).where(results.c.run_id >= from_run))
            query = query.where(points.c.result_id >= (floor or 0))
        return self._frame(query.order_by(runs.c.started, runs.c.id, points.c.result_id, points.c.series_id))

    def values(self, of_series: Sequence[int], run_numbers: Collection[int]) -> Iterator[pd.DataFrame]:
        """series, run (its number) and value, from the results that are ok. In no order, and in pieces of some MB."""
        import numpy as np
        import pandas as pd

        firsts = sa.select(sa.func.min(results.c.id)).where(results.c.run_id == runs.c.id).scalar_subquery()
        ((floor,),) = self._rows(sa.select(sa.func.min(firsts)).select_from(runs).where(among(runs.c.id, run_numbers)))
        query = sa.select(points.c.series_id.label("series"), results.c.run_id.label("run"), points.c.value)
        # Each series is one scan, from the first result that can matter. The sum keeps the database from trying every
        # result of the runs on each series instead.
        query = query.select_from(points.join(results)).where(
            points.c.result_id >= (floor or 0),
            among(results.c.run_id + 0, run_numbers),
            results.c.status == Status.OK.value,
        )
        step = max(1, _POINTS_AT_ONCE // len(run_numbers)) if floor is not None else 0
        for start in range(0, len(of_series), step) if step else ():
            rows = self._numbers(query.where(among(points.c.series_id, of_series[start : start + step])))
            yield pd.DataFrame(np.array(rows, [("series", int), ("run", int), ("value", float)]))

    def _is_narrower(self, of_series: Collection[int], run_numbers: Collection[int]) -> bool:
        """Whether these are a smaller share of all the series than those are of all the runs."""
        counts = (sa.select(sa.func.count()).select_from(table).scalar_subquery() for table in (schema.series, runs))
        ((all_series, all_runs),) = self._rows(sa.select(*counts))
        return bool(len(of_series) * all_runs <= len(run_numbers) * all_series)

    def flat(
        self,
        run_numbers: Collection[int],
        of_benchmarks: Collection[int] | None,
        of_series: Collection[int] | None,
        **having: Collection[str],
    ) -> pd.DataFrame:
        """A row for each point of any result, and unless series are chosen, for each result that has none.

        `having` gives the texts that a result's status, compiler or target may be.
        """
        query = sa.select(
            results.c.run_id.label("number"),
            *results.c["benchmark_id", "status", "reason", "version", "compiler", "target", "threads"],
            *points.c["series_id", "value", "low", "high"],
            sa.func.coalesce(points.c["count"], 0).label("samples"),
        )
        query = query.select_from(results.join(points, isouter=of_series is None))
        by_series = of_series is not None and of_benchmarks is None and self._is_narrower(of_series, run_numbers)
        # The sums leave SQLite one list to start from, and keep it from trying every pair of the numbers in two.
        by_runs = not (of_benchmarks or by_series)
        query = query.where(among(results.c.run_id if by_runs else results.c.run_id + 0, run_numbers))
        if of_benchmarks is not None:
            query = query.where(among(results.c.benchmark_id, of_benchmarks))
        if of_series is not None:
            query = query.where(among(points.c.series_id if by_series else points.c.series_id + 0, of_series))
        query = query.where(*(results.c[column].in_(list(texts)) for column, texts in having.items()))
        return self._frame(query.order_by(results.c.id, points.c.series_id))

    def outcomes(self, run_number: int) -> tuple[list[int], list[tuple[int, Status, str]]]:
        """The numbers of a run's benchmarks that are ok; and the number, status and reason of each other one."""
        in_run, is_ok = results.c.run_id == int(run_number), results.c.status == Status.OK.value
        others = self._rows(sa.select(*results.c["benchmark_id", "status", "reason"]).where(in_run, ~is_ok))
        fine = self._numbers(sa.select(results.c.benchmark_id).where(in_run, is_ok))
        return [number for (number,) in fine], [(number, Status(status), reason) for number, status, reason in others]

    def exact_series(self, run_number: int) -> list[int]:
        """Returns the ids of the exact series that have a value in a run's results that are ok."""
        query = sa.select(points.c.series_id).select_from(points.join(results).join(schema.series))
        chosen = results.c.run_id == int(run_number), results.c.status == Status.OK.value, schema.series.c.exact
        return [number for (number,) in self._numbers(query.where(*chosen))]

    def results(self, of_runs: Collection[str]) -> pd.DataFrame:
        """benchmark, params, variant, machine (its number), status and reason, oldest first."""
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
        """By result. `of_series` are the ids that one series has had."""
        table = schema.samples
        chosen = among(table.c.series_id, of_series), among(table.c.result_id, of_results)
        rows = self._rows(sa.select(table.c.result_id, table.c.data).where(*chosen))
        return {result: blobs.unpack_samples(data) for result, data in rows}
