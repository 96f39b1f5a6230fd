"""Rebuilds a `Run` from its rows in the database."""

import json
from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from perfboard.results import Better, Commit, Machine, Metric, Result, Status
from perfboard.results.run import Paired, Run
from perfboard.results.scope import Scope
from perfboard.store import blobs, schema
from perfboard.store.schema import benchmarks, commits, machines, points, projects, results, runs, samples, series


def load_run(connection: sa.Connection, uid: str, artifacts: bool) -> Run | None:
    """Returns the run with this id, or None. It has no ancestors, and each result's metrics are in order of name."""
    row = connection.execute(sa.select(runs, projects.c.name).join(projects).where(runs.c.uid == uid)).first()
    if row is None:
        return None
    in_run = results.c.run_id == row.id
    metrics, texts = _load_metrics(connection, in_run), load_artifacts(connection, in_run if artifacts else sa.false())
    query = sa.select(results, *benchmarks.c["name", "params"]).join(benchmarks).where(in_run).order_by(results.c.id)
    stored = tuple(
        Result(
            benchmark=r.name,
            status=Status(r.status),
            reason=r.reason,
            params=json.loads(r.params),
            version=r.version,
            fingerprint=r.fingerprint,
            compiler=r.compiler,
            target=r.target,
            threads=r.threads,
            metrics=tuple(metrics[r.id]),
            artifacts=texts[r.id],
        )
        for r in connection.execute(query)
    )
    machine = machine_of(connection.execute(sa.select(machines).where(machines.c.id == row.machine_id)).one())
    commit = connection.execute(sa.select(commits).where(commits.c.id == row.commit_id)).first()
    return Run(
        id=uid,
        project=row.name,
        started=row.started,
        machine=machine,
        results=stored,
        commit=commit_of(commit) if commit else None,
        branch=row.branch,
        dirty=row.dirty,
        variant=row.variant,
        packages=row.packages,
        scope=Scope.from_entries(row.scope),
        paired=tuple(Paired(**fields) for fields in row.paired or ()),
        problem=row.problem,
        facts=row.facts or {},
    )


def load_artifacts(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> dict[int, dict[str, str]]:
    """Returns the artifacts of the results that meet a condition, by the result's id."""
    links = schema.result_artifacts
    query = sa.select(*links.c["result_id", "name"], schema.artifacts.c.data)
    query = query.select_from(links.join(schema.artifacts).join(results)).where(chosen).order_by(links.c.position)
    texts: dict[int, dict[str, str]] = defaultdict(dict)
    for row in connection.execute(query):
        texts[row.result_id][row.name] = blobs.unpack_text(row.data)
    return texts


def _load_metrics(connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> dict[int, list[Metric]]:
    """Returns the metrics of the results that meet a condition, by the result's id."""
    same_point = (samples.c.series_id == points.c.series_id) & (samples.c.result_id == points.c.result_id)
    query = sa.select(series, *points.c["result_id", "value"], samples.c.data)
    query = query.select_from(points.join(results).join(series).outerjoin(samples, same_point))
    metrics = defaultdict(list)
    for row in connection.execute(query.where(chosen).order_by(series.c.metric)):
        unpacked = blobs.unpack_samples(row.data) if row.data else ()
        metrics[row.result_id].append(
            Metric(row.metric, row.value, row.unit, Better(row.better), row.exact, row.gates, unpacked)
        )
    return metrics


def commit_of(row: Any) -> Commit:
    return Commit(row.sha, tuple(row.parents.split()), row.date, row.author, row.subject, tuple(row.accepts or ()))


def machine_of(row: Any) -> Machine:
    return Machine(row.cpu, row.cores, row.arch, row.system, row.gpu)
