"""The front page: each commit that made something worse."""

from collections.abc import Mapping
from typing import Any

from dash import dcc, html

from perfboard.analysis.compare import find_side, statuses
from perfboard.analysis.history import Change, Regression
from perfboard.analysis.project import Project
from perfboard.report import text
from perfboard.results import Status
from perfboard.ui import parts
from perfboard.ui.snapshot import Snapshot


def layout(snapshot: Snapshot, query: Mapping[str, str]) -> Any:
    project, found = snapshot.project, snapshot.regressions
    if not project.trend:
        return parts.notice(f"No run is on {project.branch or 'a branch'} yet", parts.NO_RUNS)
    standing = sum(regression.undone_by is None for regression in found)
    scope = f"{text.plural(len(project.trend), 'measured commit')} of {project.branch or 'the history'}"
    summary = f"{standing} open and {len(found) - standing} undone, in {scope} and {len(snapshot.histories)} series."
    cards = [_card(regression) for regression in sorted(found, key=lambda regression: regression.undone_by is not None)]
    return [
        parts.heading("Regressions", summary),
        *_failures(project),
        *(cards or [parts.notice("No metric got worse", "Series has every history.")]),
    ]


def _failures(project: Project) -> list[Any]:
    """A benchmark that fails has no value, and so shows no regression."""
    newest = project.trend[-1]
    found = statuses(project, find_side(project, newest.sha).runs)
    failed = [(subject[0], reason) for subject, (status, reason) in found.items() if status is Status.FAILED]
    title = html.H2(
        f"✗ {text.plural(len(failed), 'benchmark')} failed at the newest commit, {newest.short}", className="worse"
    )
    lines = [html.P(text.with_reason(name, reason)) for name, reason in failed]
    return [html.Section([title, *lines], className="card")] * bool(failed)


def _card(regression: Regression) -> Any:
    undone_by = regression.undone_by
    state = parts.badge(f"✓ undone by {undone_by.short}", "better") if undone_by else parts.badge("✗ open", "worse")
    header = html.Thead(html.Tr([html.Th(name) for name in ("Benchmark", "On", "Metric", "Before", "After", "Change")]))
    table = html.Table([header, html.Tbody([_row(change) for change in regression.changes])], className="changes")
    return parts.commit_card(regression.commit, regression.changes[0], state, [html.Div(table, className="scrolls")])


def _row(change: Change) -> Any:
    series = change.series
    cells: list[Any] = [
        dcc.Link(series.benchmark, parts.history_url(series)),
        text.setting(series),
        series.metric,
        *text.before_and_after(change.before, change.after, series.unit),
        text.relative(change.before, change.after) or "from 0",
    ]
    return html.Tr([html.Td(cell) for cell in cells])
