"""The columns of the pandas frames, their types, and the rows of runs, alerts and findings."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from perfboard.analysis.project import Project
from perfboard.report.alerts import words
from perfboard.results.alerts import Alert, Finding

_TIME = "datetime64[us, UTC]"
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("date", "started"), _TIME),
    **dict.fromkeys(("value", "low", "high", "before", "after", "change"), "float64"),
    **dict.fromkeys(("id", "alert", "findings", "version", "threads", "samples"), "int64"),
    "position": "Int64",
    "dirty": "bool",
}
_CHANGE = "benchmark", "metric", "before", "after", "change", "unit", "params", "compiler", "target", "variant"

RUNS = (
    *("run", "commit", "subject", "date", "position", "branch", "dirty", "started", "variant", "machine", "problem"),
    "project",
)
RESULTS = (
    *("commit", "benchmark", "metric", "value", "unit", "status", "reason", "low", "high", "samples", "better", "kind"),
    *("params", "version", "compiler", "target", "variant", "machine", "threads"),
    *("subject", "date", "position", "branch", "dirty", "run", "started", "project"),
)
ALERTS = (
    *("id", "state", "certainty", "commit", "subject", "author", "date", "title", "findings", *_CHANGE),
    *("since", "until", "undone_by", "note", "link", "project"),
)
FINDINGS = "alert", "state", "certainty", "commit", "kind", *_CHANGE, "machine", "reason", "undone_by", "project"


def typed(parts: Sequence[pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
    """The same columns and types, whether or not there are rows."""
    filled = [part.reindex(columns=list(columns)) for part in parts if len(part)]
    frame = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame(columns=list(columns))
    return pd.DataFrame({name: _column(frame[name], _TYPES.get(name)) for name in columns})


def _column(values: "pd.Series[Any]", kind: Any) -> "pd.Series[Any]":
    if kind is None:
        return values.astype(object).where(values.notna(), "").astype(str) if values.hasnans else values.astype(str)
    column: pd.Series[Any] = (pd.to_datetime(values, utc=True) if kind == _TIME else values).astype(kind)
    return column


def run_rows(project: Project) -> pd.DataFrame:
    """With each run's `number` in the store."""
    runs, commits = project.runs, project.commits
    on_the_line = project.trend_runs["position"] if len(runs) else None
    about = runs.assign(
        subject=runs["commit"].map({sha: commit.subject for sha, commit in commits.items()}),
        date=runs["commit"].map({sha: commit.date for sha, commit in commits.items()}),
        position=on_the_line,
        machine=runs["machine"].map(project.store.machines()),
        project=project.name,
    )
    rows = typed([about], RUNS).assign(number=runs["number"].astype(int))
    return rows.sort_values(["position", "started"], kind="stable")


def alert_row(project: Project, alert: Alert) -> dict[str, Any]:
    commit = project.commits[alert.commit]
    return {
        **(finding_row(project, alert, alert.standing[0]) if alert.findings else {}),
        **{name: getattr(alert, name) for name in ("id", "commit", "since", "until", "undone_by", "note", "link")},
        **{name: getattr(commit, name) for name in ("subject", "author", "date")},
        "state": alert.state.value,
        "certainty": alert.certainty.value,
        "title": words.title(project, alert),
        "findings": len(alert.findings),
        "project": project.name,
    }


def finding_row(project: Project, alert: Alert, finding: Finding) -> dict[str, Any]:
    about: dict[str, Any]
    if finding.series is not None:
        about = vars(project.series[finding.series])
    else:
        about = {"benchmark" if finding.before is None else "machine": finding.label, "variant": finding.variant}
        about |= {"metric": finding.metric}
    before, after = finding.before, finding.after
    return {
        **about,
        **{name: getattr(finding, name) for name in ("commit", "before", "after", "reason", "undone_by")},
        "alert": alert.id,
        "state": alert.state.value,
        "certainty": finding.certainty.value,
        "kind": finding.kind.value,
        "change": (after - before) / abs(before) if before and after is not None else None,
        "project": project.name,
    }
