"""Deletes the samples and artifacts of runs, and gives their space back.

*Samples* are the single measurements behind a noisy metric's value, and *artifacts* are texts such as logs and
generated code. The values themselves, called *points*, are never deleted.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from perfboard.store import schema
from perfboard.store.database import Database
from perfboard.store.queries import in_literal
from perfboard.store.schema import artifacts, result_artifacts, results, samples

_RUNS_AT_ONCE = 20  # in one transaction, so that other writers get their turns


@dataclass(frozen=True)
class Prunable:
    """Says how much pruning would delete."""

    samples: int  # the number of points that have some
    artifacts: int  # the number that no other run has
    bytes: int  # the stored size of both


class Pruner:
    """Deletes the samples of the runs `with_samples` and the artifacts of the runs `with_artifacts`, by number."""

    def __init__(self, database: Database, with_samples: Sequence[int], with_artifacts: Sequence[int]) -> None:
        self._database, self._runs = database, {samples: with_samples, result_artifacts: with_artifacts}

    def prunable(self) -> Prunable:
        """Counts what `delete` would remove."""
        links = result_artifacts.join(results)
        in_use = sa.select(1).select_from(links).where(result_artifacts.c.artifact_id == artifacts.c.id)
        unused = ~in_use.where(~in_literal(results.c.run_id + 0, self._runs[result_artifacts])).exists()
        with self._database.transaction() as connection:
            sampled, sample_bytes = connection.execute(
                _count_and_size(samples).where(_of_runs(samples, self._runs[samples]))
            ).one()
            texts, text_bytes = connection.execute(_count_and_size(artifacts).where(unused)).one()
        return Prunable(sampled, texts, sample_bytes + text_bytes)

    def delete(self) -> None:
        """Deletes in small transactions. If it is stopped, the store is valid, and the next call finishes the work."""
        for table, runs in self._runs.items():
            for start in range(0, len(runs), _RUNS_AT_ONCE):
                with self._database.transaction(write=True) as connection:
                    connection.execute(table.delete().where(_of_runs(table, runs[start : start + _RUNS_AT_ONCE])))
        with self._database.transaction(write=True) as connection:
            in_use = sa.exists().where(result_artifacts.c.artifact_id == artifacts.c.id)
            connection.execute(artifacts.delete().where(~in_use))

    def compact(self) -> None:
        """Gives the freed space back to the file system. It rewrites what is left, so it needs room for that."""
        statements = ["VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"]
        if not self._database.is_sqlite:
            statements = [f"VACUUM (FULL, ANALYZE) {table.name}" for table in (*self._runs, artifacts)]
        with self._database.outside_transaction() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)


def size_of(database: Database) -> int:
    """Returns the store's size on disk, in bytes."""
    if database.is_sqlite:
        files = [f"{database.file}{ending}" for ending in ("", "-wal")]
        return sum(os.path.getsize(file) for file in files if os.path.exists(file))
    with database.transaction() as connection:
        sizes = (sa.func.pg_total_relation_size(sa.func.to_regclass(name)) for name in schema.metadata.tables)
        return sum(connection.execute(sa.select(*sizes)).one())


def _of_runs(table: sa.Table, runs: Sequence[int]) -> sa.ColumnElement[bool]:
    return table.c.result_id.in_(sa.select(results.c.id).where(in_literal(results.c.run_id, runs)))


def _count_and_size(table: sa.Table) -> sa.Select[int, int]:
    return sa.select(sa.func.count(), sa.func.coalesce(sa.func.sum(sa.func.length(table.c.data)), 0))
