"""Two commits side by side."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import dash_mantine_components as dmc
from dash import Dash, Input, Output, html

from perfboard.analysis.compare import Comparison, Row, Side, compare, find_side
from perfboard.analysis.project import Project
from perfboard.analysis.verdicts import Verdict
from perfboard.report import text
from perfboard.ui import parts
from perfboard.ui.snapshot import Snapshot

_FIGURE = {"type": "rightAligned", "sortable": False}
_COLUMNS: dict[str, dict[str, Any]] = {
    "verdict": {
        "minWidth": 125,
        "cellClassRules": {kind: f"params.data.kind == '{kind}'" for kind in ("worse", "better")},
    },
    "benchmark": {},
    "on": {},
    "metric": {"flex": 1.6},
    "base": _FIGURE,
    "head": _FIGURE,
    "change": {**_FIGURE, "flex": 2, "minWidth": 190},
    "note": {"flex": 2, "tooltipField": "note"},
}


def layout(snapshot: Snapshot, query: Mapping[str, str]) -> Any:
    project = snapshot.project
    measured = _measured_commits(project)
    if len(measured) < 2 and not {"base", "head"} <= query.keys():
        return parts.notice("Comparing takes two measured commits", parts.NO_RUNS)
    base = find_side(project, query.get("base") or measured[1])
    head = find_side(project, query.get("head") or measured[0])
    comparison = compare(project, base, head)
    choices = {sha: f"{sha[:8]}  {project.commits[sha].subject}" for sha in measured}
    pickers = [_picker(name, side, choices) for name, side in (("base", base), ("head", head))]
    columns = {
        name: options
        for name, options in _COLUMNS.items()
        if name != "note" or any(row.note for row in comparison.rows)
    }
    return [
        html.H1("Compare"),
        html.Div(pickers, className="pickers"),
        *_summary(comparison),
        parts.grid("comparison", [_row(row) for row in comparison.rows], columns),
    ]


def _measured_commits(project: Project) -> list[str]:
    """The trend line, newest first, and then the rest."""
    return list(
        dict.fromkeys([commit.sha for commit in reversed(project.trend)] + list(project.runs["commit"].dropna())[::-1])
    )


def _picker(name: str, side: Side, choices: dict[str, str]) -> Any:
    value = side.commit.sha if side.commit and not side.dirty else side.runs[0]
    data = [{"value": key, "label": label} for key, label in ({value: str(side)} | choices).items()]
    return dmc.Select(id=name, label=name.title(), value=value, data=data, searchable=True, allowDeselect=False)


def _summary(comparison: Comparison) -> list[Any]:
    counts = [(verdict, comparison.count(verdict)) for verdict in Verdict]
    badges = [parts.badge(f"{text.MARKS[verdict]} {count} {verdict}", verdict) for verdict, count in counts if count]
    failures = [
        html.P([parts.badge(outcome.status, "worse"), f" {text.with_reason(outcome.benchmark, outcome.reason)}"])
        for outcome in comparison.outcomes
    ]
    return [html.Div(badges, className="tally"), *failures]


def _row(row: Row) -> dict[str, str]:
    base, head = text.before_and_after(row.base, row.head, row.series.unit)
    return {
        "verdict": parts.verdict_label(row.verdict),
        "kind": row.verdict,
        "benchmark": row.series.benchmark,
        "href": parts.history_url(row.series),
        "on": text.setting(row.series),
        "metric": row.series.metric,
        "base": base,
        "head": head,
        "change": text.row_change(row),
        "note": row.note,
    }


def register(app: Dash) -> None:
    @app.callback(Output("url", "search"), Input("base", "value"), Input("head", "value"), prevent_initial_call=True)
    def choose(base: str, head: str) -> str:
        return f"?{urlencode({'base': base, 'head': head})}"
