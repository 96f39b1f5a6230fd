"""Writes runs as flat records for `perfboard export`: one for each metric, or one for a result that has none."""

import csv
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TextIO

from perfboard.report.escaping import escape_formula
from perfboard.results import Commit, Metric
from perfboard.results.json import canonical_json, to_jsonable
from perfboard.results.run import Run

COLUMNS = (
    *("commit", "benchmark", "metric", "value", "unit", "status", "reason", "better", "kind", "params", "version"),
    *("compiler", "target", "variant", "machine", "threads", "project", "branch", "dirty", "date", "run", "started"),
    *("gates", "cpu", "cores", "arch", "system", "gpu", "parents", "author", "subject"),
    *("accepts", "scope", "ancestors"),
)
UNKNOWN = "unknown"  # in the column `parents`, for a commit whose parents are not known
_ANCESTORS_PER_ROW = 50  # a spreadsheet cuts a cell off at 32,767 characters

Commits = Callable[[str], Mapping[str, Commit]]  # gives all the known commits of a project, by hash


def records(runs: Iterable[Run], commits: Commits = lambda project: {}) -> Iterator[dict[str, Any]]:
    """Yields the rows of the export.

    A run's rows also carry those of its ancestors that no earlier row has. Without the commits that were not measured,
    an import would know neither the order of the measured ones nor the trailers between them.
    """
    unwritten = functools.cache(lambda project: dict(commits(project)))
    for run in runs:
        of_run, rows = _run_fields(run), []
        for result in run.results:
            known = of_run | vars(result)
            for of_metric in [_metric_fields(metric) for metric in result.metrics] or [{}]:
                rows.append({column: of_metric.get(column, known.get(column)) for column in COLUMNS})
        ancestors = _take_ancestors(run.commit, unwritten(run.project)) if run.commit and rows else []
        for number, ancestor in enumerate(ancestors):
            row = rows[min(number // _ANCESTORS_PER_ROW, len(rows) - 1)]
            row["ancestors"] = [*(row["ancestors"] or ()), to_jsonable(ancestor)]
        yield from rows


def _take_ancestors(commit: Commit, unwritten: dict[str, Commit]) -> list[Commit]:
    """Removes a commit and its first parents from `unwritten`, and returns those parents, newest first."""
    unwritten.pop(commit.sha, None)
    ancestors = []
    while commit.parents and commit.parents[0] in unwritten:
        commit = unwritten.pop(commit.parents[0])
        ancestors.append(commit)
    return ancestors


def _run_fields(run: Run) -> dict[str, Any]:
    fields = {name: getattr(run, name) for name in ("variant", "project", "branch", "dirty")}
    fields |= {"run": run.id, "started": run.started.isoformat(), "machine": str(run.machine)}
    fields |= vars(run.machine) | {"scope": to_jsonable(run.scope)}
    if commit := run.commit:
        fields |= {"commit": commit.sha, "date": commit.date.isoformat()}
        fields |= {"author": commit.author, "subject": commit.subject}
        fields["accepts"] = list(commit.accepts) or None
        fields["parents"] = " ".join(commit.parents) if commit.is_placed else UNKNOWN
    return fields


def _metric_fields(metric: Metric) -> dict[str, Any]:
    return {
        "metric": metric.name,
        "value": metric.value,
        "unit": metric.unit,
        "better": metric.better,
        "kind": "exact" if metric.exact else "noisy",
        "gates": metric.gates,
    }


def write_csv(runs: Iterable[Run], file: TextIO, commits: Commits = lambda project: {}) -> None:
    writer = csv.writer(file)
    writer.writerow(COLUMNS)
    writer.writerows(map(_cell, record.values()) for record in records(runs, commits))


def write_json(runs: Iterable[Run], file: TextIO, commits: Commits = lambda project: {}) -> None:
    file.write("[")
    for number, record in enumerate(records(runs, commits)):
        file.write(("," if number else "") + "\n" + json.dumps(record))
    file.write("\n]\n")


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return canonical_json(value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    return escape_formula(value) if isinstance(value, str) else value
