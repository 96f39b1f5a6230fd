"""How runs went: what they attempted, what failed, and what it printed."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from perfboard.results import Status
from perfboard.store.querying import Queries, among
from perfboard.store.schema import benchmarks, results


class Outcome(NamedTuple):
    result: int
    benchmark: str
    status: Status
    reason: str


class RunLog(Queries):
    """Runs are named by their numbers."""

    def tallies(self, runs: Collection[int]) -> dict[int, Counter[Status]]:
        found = {int(run): Counter[Status]() for run in runs}
        query = sa.select(*results.c["run_id", "status"], sa.func.count()).where(_in(runs))
        for run, status, count in self._rows(query.group_by(*results.c["run_id", "status"])):
            found[run][Status(status)] = count
        return found

    def with_failures(self) -> set[int]:
        query = sa.select(results.c.run_id + 0).where(results.c.status == Status.FAILED.value)  # a scan, by no index
        return {run for (run,) in self._rows(query.distinct())}

    def not_ok(self, run: int) -> list[Outcome]:
        """In the order in which they ran."""
        query = sa.select(results.c.id, benchmarks.c.name, *results.c["status", "reason"]).join(benchmarks)
        query = query.where(_in([run]), results.c.status != Status.OK.value).order_by(results.c.id)
        return [Outcome(result, name, Status(status), reason) for result, name, status, reason in self._rows(query)]

    def attempts(self, runs: Collection[int]) -> dict[int, list[int]]:
        """For each benchmark's number, the runs that did not skip it."""
        query = sa.select(*results.c["benchmark_id", "run_id"])
        found = defaultdict[int, list[int]](list)
        for benchmark, run in self._rows(query.where(_in(runs), results.c.status != Status.SKIPPED.value)):
            found[benchmark].append(run)
        return dict(found)

    def appearances(self, of_benchmarks: Collection[int]) -> list[tuple[int, int]]:
        """Returns a benchmark's number and a run's for each result of these benchmarks."""
        query = sa.select(*results.c["benchmark_id", "run_id"]).where(among(results.c.benchmark_id, of_benchmarks))
        return self._numbers(query) if of_benchmarks else []

    def first_runs(self, of_benchmarks: Collection[int]) -> list[tuple[int, int]]:
        """Returns each benchmark's number with that of the first stored run that has it."""
        own = sa.select(results.c.run_id).where(results.c.benchmark_id == benchmarks.c.id)
        query = sa.select(benchmarks.c.id, own.order_by(results.c.id).limit(1).scalar_subquery())
        return self._numbers(query.where(among(benchmarks.c.id, of_benchmarks))) if of_benchmarks else []


def _in(runs: Collection[int]) -> sa.ColumnElement[bool]:
    return results.c.run_id.in_([int(run) for run in runs])
