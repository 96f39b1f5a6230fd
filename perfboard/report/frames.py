"""Gives a store's results, runs and alerts as pandas frames, for `perfboard.open` and for plugins' pages.

Text that is absent is an empty string, and a number or a time that is absent is NaN or NaT.
"""

import contextlib
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import date
from typing import Any

import pandas as pd

from perfboard.analysis.alerts.ranking import rank_alerts
from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.errors import PerfboardError
from perfboard.policy import accepts, matches
from perfboard.report import alert_text
from perfboard.results import Status
from perfboard.results.alerts import Alert, Finding, State
from perfboard.store import StoreError

Choice = str | Collection[str] | None  # one, any of several, or all
Time = str | date | None

_TIME = "datetime64[us, UTC]"
_TYPES: dict[str, Any] = {  # every other column is text
    **dict.fromkeys(("date", "started"), _TIME),
    **dict.fromkeys(("value", "low", "high", "before", "after", "change"), "float64"),
    **dict.fromkeys(("id", "alert", "findings", "version", "threads", "samples"), "int64"),
    "position": "Int64",
    "dirty": "bool",
}
_CHANGE = "benchmark", "metric", "before", "after", "change", "unit", "params", "compiler", "target", "variant"

# The columns of each frame.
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


class Frames:
    """Provides the queries. `projects` is called for each query, so that it sees the runs added since the last."""

    def __init__(self, projects: Callable[[], Sequence[Project]]) -> None:
        self._projects = projects

    def results(
        self,
        benchmark: Choice = None,
        metric: Choice = None,
        *,
        compiler: Choice = None,
        target: Choice = None,
        variant: Choice = None,
        status: Choice = None,
        commit: Choice = None,
        branch: Choice = None,
        since: Time = None,
        until: Time = None,
    ) -> pd.DataFrame:
        """Returns a row for each value, and one for each result that has none, in the order of `runs`.

        `benchmark` and `metric` are patterns with * and ?, and `commit` is the start of a hash.
        """
        choices = {"compiler": compiler, "target": target, "status": _valid_names(status, Status, "status")}
        having = {column: _as_list(choice) for column, choice in choices.items() if choice is not None}
        parts = []
        for project in self._projects():
            runs = _select_runs(project, variant, commit, branch, since, until)
            rows = _value_rows(project, runs["number"].tolist(), benchmark, metric, having)
            parts.append(runs.merge(rows, on="number"))
        return _typed_frame(parts, RESULTS)

    def runs(
        self,
        *,
        variant: Choice = None,
        commit: Choice = None,
        branch: Choice = None,
        since: Time = None,
        until: Time = None,
    ) -> pd.DataFrame:
        """Returns a row for each run: the tracked branch's in the order of its commits, then the others in order of
        time.

        `since` and `until` go by the commit's date, else the run's, and are included. A bare time is in UTC.
        """
        return _typed_frame([_select_runs(p, variant, commit, branch, since, until) for p in self._projects()], RUNS)

    def alerts(self, state: Choice = None) -> pd.DataFrame:
        """Returns a row for each alert with its largest change, the most pressing first.

        Without `state`, that is every alert but the withdrawn ones.
        """
        return _typed_frame([pd.DataFrame([_alert_row(*pair) for pair in self._alerts(state)])], ALERTS)

    def findings(self, state: Choice = None) -> pd.DataFrame:
        """Returns a row for each finding of the alerts that `alerts` gives: each thing that got worse."""
        rows = [_finding_row(project, alert, f) for project, alert in self._alerts(state) for f in alert.findings]
        return _typed_frame([pd.DataFrame(rows)], FINDINGS)

    def _alerts(self, state: Choice) -> list[tuple[Project, Alert]]:
        """Updates the alerts, as every command that shows them does, and returns those in the given states."""
        states = _valid_names(state, State, "state")
        wanted = set(State) - {State.WITHDRAWN} if states is None else states
        found = []
        for project in self._projects():
            try:
                update = update_alerts(project)
                project, alerts = update.project, update.alerts
            except StoreError as error:  # a store that cannot be written can still be read
                warnings.warn(f"the alerts of {project.name} may be out of date: {error}", stacklevel=3)
                alerts = rank_alerts(project.store.alerts(project.name).alerts())
                project = project.reloaded()
            found += [(project, alert) for alert in alerts if alert.state in wanted]
        return found


def _select_runs(
    project: Project, variant: Choice, commit: Choice, branch: Choice, since: Time, until: Time
) -> pd.DataFrame:
    runs = _run_rows(project)
    for column, choice in ("variant", variant), ("branch", branch):
        if choice is not None:
            runs = runs[runs[column].isin(_as_list(choice))]
    if commit is not None:
        runs = runs[runs["commit"].str.startswith(tuple(start.lower() for start in _as_list(commit)))]
    if since is not None:
        runs = runs[runs["date"].fillna(runs["started"]) >= _parse_time(since, "since")]
    if until is not None:
        runs = runs[runs["date"].fillna(runs["started"]) <= _parse_time(until, "until", at_the_end=True)]
    return runs


def _value_rows(
    project: Project, runs: Sequence[int], benchmark: Choice, metric: Choice, having: Mapping[str, list[str]]
) -> pd.DataFrame:
    """Returns the matching values of some runs. A renamed benchmark has its current name in all of them."""
    stored = project.store.benchmarks(project.name)
    named = {number: (project.policy.current_name(name), params) for number, (name, params) in stored.items()}
    benchmarks = _matching_ids(benchmark, accepts, {number: name for number, (name, _) in named.items()})
    series = _matching_ids(metric, matches, {number: series.metric for number, series in project.series.items()})
    rows = project.store.result_rows(runs, benchmarks, series, **having)
    of_benchmarks = pd.DataFrame(list(named.values()), list(named), ["benchmark", "params"])
    about = [(s.metric, s.unit, s.better, "exact" if s.exact else "noisy") for s in project.series.values()]
    of_series = pd.DataFrame(about, list(project.series), ["metric", "unit", "better", "kind"])
    for key, table in ("benchmark_id", of_benchmarks), ("series_id", of_series):
        rows = rows.assign(**{str(name): rows[key].map(table[name]) for name in table})
    return rows.astype({"number": int})


def _matching_ids(patterns: Choice, fits: Callable[[str, str], bool], names: Mapping[int, str]) -> list[int] | None:
    """Returns the ids whose names fit any of the patterns, or None if there is no filter."""
    if patterns is None:
        return None
    wanted = _as_list(patterns)
    return [number for number, name in names.items() if any(fits(pattern, name) for pattern in wanted)]


def _as_list(choice: str | Iterable[str]) -> list[str]:
    listed = list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
    if not all(isinstance(item, str) for item in listed):
        raise PerfboardError(f"a filter is text, or a list of texts, not {choice!r}")
    return listed


def _valid_names(choice: Choice, known: Iterable[str], what: str) -> list[str] | None:
    """Returns the chosen names, or raises if one is unknown.

    A typo would otherwise give an empty frame, which looks like good news.
    """
    listed = None if choice is None else _as_list(choice)
    if wrong := [name for name in listed or () if name not in list(known)]:
        raise PerfboardError(f"there is no {what} {wrong[0]!r}; there are {', '.join(known)}")
    return listed


def _parse_time(given: Any, name: str, at_the_end: bool = False) -> pd.Timestamp:
    """Parses a bound of a time range. With `at_the_end`, a day, month or year without a time means its last moment."""
    with contextlib.suppress(ValueError):
        time = pd.Timestamp(given) if isinstance(given, str | date) else pd.NaT
        if isinstance(time, pd.Timestamp):
            is_a_span = ":" not in given if isinstance(given, str) else type(given) is date
            if at_the_end and is_a_span:
                time = pd.Period(str(given)).end_time.floor("us")
            return time if time.tzinfo else time.tz_localize("UTC")
    raise PerfboardError(f"{name} takes a date or a time, such as '2026-01-31', not {given!r}")


def _typed_frame(parts: Sequence[pd.DataFrame], columns: Sequence[str]) -> pd.DataFrame:
    """Joins frames into one with exactly these columns, whose types are the same whether or not there are rows."""
    filled = [part.reindex(columns=list(columns)) for part in parts if len(part)]
    frame = pd.concat(filled, ignore_index=True) if filled else pd.DataFrame(columns=list(columns))
    return pd.DataFrame({name: _column(frame[name], _TYPES.get(name)) for name in columns})


def _column(values: "pd.Series[Any]", kind: Any) -> "pd.Series[Any]":
    if kind is None:
        return values.astype(object).where(values.notna(), "").astype(str) if values.hasnans else values.astype(str)
    column: pd.Series[Any] = (pd.to_datetime(values, utc=True) if kind == _TIME else values).astype(kind)
    return column


def _run_rows(project: Project) -> pd.DataFrame:
    """Returns the frame of a project's runs, with an extra column `number` for each run's id in the store."""
    runs, commits = project.runs, project.commits
    on_the_line = project.trend_runs["position"] if len(runs) else None
    about = runs.assign(
        subject=runs["commit"].map({sha: commit.subject for sha, commit in commits.items()}),
        date=runs["commit"].map({sha: commit.date for sha, commit in commits.items()}),
        position=on_the_line,
        machine=runs["machine"].map(project.store.machines()),
        project=project.name,
    )
    rows = _typed_frame([about], RUNS).assign(number=runs["number"].astype(int))
    return rows.sort_values(["position", "started"], kind="stable")


def _alert_row(project: Project, alert: Alert) -> dict[str, Any]:
    commit = project.commits[alert.commit]
    return {
        **(_finding_row(project, alert, alert.relevant_findings[0]) if alert.findings else {}),
        **{name: getattr(alert, name) for name in ("id", "commit", "since", "until", "undone_by", "note", "link")},
        **{name: getattr(commit, name) for name in ("subject", "author", "date")},
        "state": alert.state.value,
        "certainty": alert.certainty.value,
        "title": alert_text.title(project, alert),
        "findings": len(alert.findings),
        "project": project.name,
    }


def _finding_row(project: Project, alert: Alert, finding: Finding) -> dict[str, Any]:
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
