"""Finds or adds the rows that many runs refer to: commits, benchmarks and series."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from perfboard.results.json import digest
from perfboard.results.model import UNKNOWN_PARENTS
from perfboard.results.run import Run
from perfboard.results.sheet import Layout
from perfboard.store import bulk, schema

Identity = tuple[object, ...]
OF_RESULT = "benchmark_id", "status", "reason", "version", "fingerprint", "compiler", "target", "threads"
_OF_BENCHMARK = "project_id", "name", "params"
_OF_SERIES = (
    *("benchmark_id", "version", "compiler", "target", "variant"),
    *("machine_id", "threads", "metric", "unit", "better", "exact", "gates"),
)


@dataclass(eq=False)
class Plan:
    """Where the values of a layout go, for one project, machine and variant."""

    results: list[tuple[Any, ...]]  # the values of `OF_RESULT`
    series: list[int]  # of each value
    places: list[int]  # of each value's result
    first_run: int | None = None  # the one that later runs copy their results from


def plan_for(connection: sa.Connection, layout: Layout, project: int, machine: int, variant: str) -> Plan:
    names = [(project, name, params) for name, params, _, _ in layout.identities]
    benchmarks = _keyed_ids(connection, schema.benchmarks, _OF_BENCHMARK, names)
    results, identities, places = [], list[Identity](), []
    for place, (benchmark, r) in enumerate(zip(benchmarks, layout.results, strict=True)):
        results.append((benchmark, str(r.status), r.reason, r.version, r.fingerprint, r.compiler, r.target, r.threads))
        for m in r.metrics:
            where = (None, None) if m.exact else (machine, r.threads)
            what = m.name, m.unit, str(m.better), m.exact, bool(m.gates)
            identities.append((benchmark, r.version, r.compiler, r.target, variant, *where, *what))
            places.append(place)
    return Plan(results, _keyed_ids(connection, schema.series, _OF_SERIES, identities), places)


def add_commits(connection: sa.Connection, runs: list[Run], project: int) -> dict[str, int]:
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
        zip(rows, bulk.ids(connection, table.c.sha, rows.values(), table.c.project_id == project), strict=True)
    )
    is_unplaced = (table.c.project_id == project) & (table.c.parents == " ".join(UNKNOWN_PARENTS))
    for sha in bulk.look_up(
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


def _keyed_ids(
    connection: sa.Connection, table: sa.Table, columns: Sequence[str], given: Sequence[Identity]
) -> list[int]:
    """For a table whose key is a hash of `columns`. The rows that are missing are inserted."""
    keys = [_key(columns, identity) for identity in given]
    identities = dict(zip(keys, given, strict=True))
    found = bulk.look_up(connection, table.c.key, table.c.id, list(identities))
    missing = [key for key in identities if key not in found]
    rows = [(key, *identities[key]) for key in missing]
    bulk.append(connection, table, ("key", *columns), rows)
    found |= bulk.look_up(connection, table.c.key, table.c.id, missing)
    return [found[key] for key in keys]


@functools.lru_cache(1 << 16)  # one run has the series of the run before it
def _key(columns: Sequence[str], identity: Identity) -> str:
    fields = dict(zip(columns, identity, strict=True))
    ending = "" if fields.pop("gates", True) else "-ungated"  # outside the hash, which older stores made without it
    return digest(fields)[:32] + ending
