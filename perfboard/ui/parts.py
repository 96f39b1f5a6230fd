"""Pieces that several pages use. Users' text only ever becomes a component's text, never markup."""

import itertools
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import dash_ag_grid as dag
from dash import dcc, html

from perfboard.analysis.history import Change
from perfboard.analysis.verdicts import Series, Verdict
from perfboard.analysis.why import Difference
from perfboard.report import text
from perfboard.results import Commit

NO_RUNS = "Record one with `perfboard run` or `pytest --perfboard` on a clean checkout, then reload this page."
_LINE_KINDS = {"+": "added", "-": "removed", "@": "muted"}


def history_url(series: Series) -> str:
    return f"/history?{urlencode({'series': series.id})}"


def compare_url(change: Change) -> str:
    return commits_url(change.last_before.commit.sha, change.first_after.commit.sha)


def commits_url(base: str, head: str) -> str:
    return f"/compare?{urlencode({'base': base, 'head': head})}"


def heading(title: str, subtitle: str) -> Any:
    return html.Div([html.H1(title), html.P(subtitle, className="muted")], className="heading")


def notice(title: str, advice: str) -> Any:
    return html.Section([html.H2(title), html.P(advice, className="muted")], className="card notice")


def badge(label: str, kind: str) -> Any:
    return html.Span(label, className=f"badge {kind}")


def verdict_label(verdict: Verdict) -> str:
    return f"{text.MARKS[verdict]} {verdict}"


def commit_card(commit: Commit, change: Change, state: Any, body: Sequence[Any]) -> Any:
    title = html.H2([html.Code(commit.short), commit.subject])
    byline: list[Any] = [
        f"{commit.author} · {commit.date:%Y-%m-%d} · ",
        dcc.Link("compare with the previous measured commit", compare_url(change)),
    ]
    top = html.Div([html.Div([title, html.P(byline, className="muted")]), state], className="card-top")
    return html.Section([top, *body], className="card")


def diffs(difference: Difference) -> list[Any]:
    """Folded, but for the one where the change began."""
    found = []
    for diff in difference.diffs:
        # Neighbouring lines of one kind share a component: a listing can have thousands.
        runs = itertools.groupby(diff.lines, key=lambda line: _LINE_KINDS.get(line[:1], ""))
        lines = html.Pre([html.Div("\n".join(run), className=kind) for kind, run in runs], className="diff")
        is_open = diff.name == (difference.first_stage or difference.diffs[0].name)
        found.append(html.Details([html.Summary(diff.name), lines], open=is_open))
    return found


def grid(name: str, rows: list[dict[str, Any]], columns: dict[str, dict[str, Any]]) -> Any:
    """The benchmark column links to each row's `href`."""
    definitions = [{"field": field, **options} for field, options in columns.items()]
    for definition in definitions:
        if definition["field"] == "benchmark":
            definition |= {"cellRenderer": "PageLink", "flex": 3, "minWidth": 260, "tooltipField": "benchmark"}
    return dag.AgGrid(
        id=name,
        rowData=rows,
        columnDefs=definitions,
        defaultColDef={"flex": 1, "minWidth": 100, "cellDataType": False},
        dashGridOptions={"enableCellTextSelection": True, "rowHeight": 34},
        style={"height": "max(320px, calc(100vh - 290px))"},
    )
