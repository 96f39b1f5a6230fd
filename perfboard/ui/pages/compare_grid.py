"""The grid of Compare: a row to each benchmark, or to each metric."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from dash import html

from perfboard.analysis.compare.commits import Row
from perfboard.analysis.series import RANKS, Verdict
from perfboard.report import text
from perfboard.report.compare import words
from perfboard.report.compare.lines import MAIN_METRICS, Line, relative_change
from perfboard.ui import controls, grids, parts, urls
from perfboard.ui.grids import piece
from perfboard.ui.pages.compare_sides import Compared, compared
from perfboard.ui.snapshot import Snapshot
from perfboard.ui.urls import Query

LISTED_OTHERS = 3  # changed metrics in one cell; a link leads to all of them

_SHOWN = {"different": "All but the same"} | {verdict.value: verdict.title() for verdict in Verdict}
_LARGEST_FIRST = {"sortingOrder": ["desc", "asc", None]}
_BENCHMARK = {"flex": 3.4, "minWidth": 190} | grids.GROWS
_OTHERS = {"headerName": "Other metrics", "flex": 2.1, "minWidth": 190} | _LARGEST_FIRST | grids.GROWS
_MAIN: dict[str, dict[str, Any]] = {
    "time": {"flex": 2.1, "minWidth": 215},
    "vector_factor": {"flex": 1.2, "minWidth": 130},
    "dispatches": {"flex": 1.2, "minWidth": 115},
}


def _change_of(metric: str, line: Line) -> float | None:
    return relative_change(line.cells[metric]) if metric in line.cells else None


_SORTS: dict[str, Callable[[Line], Any]] = {
    "benchmark": lambda line: line.series.order,
    "verdict": lambda line: RANKS[line.verdict],
    "metric": lambda line: line.series.metric,
    "change": lambda line: relative_change(line.rows[0]),
    "others": lambda line: sum(row.verdict is not Verdict.SAME for row in line.others),
    **{metric: functools.partial(_change_of, metric) for metric in MAIN_METRICS},
}


def layout(snapshot: Snapshot, query: Query) -> list[Any]:
    found = compared(snapshot, query)
    columns: dict[str, dict[str, Any]] = {"benchmark": _BENCHMARK, "verdict": {"minWidth": 115}}
    if _is_by_metric(found, query):
        columns |= {"metric": {"flex": 1.6, "minWidth": 150}, "change": _MAIN["time"] | _LARGEST_FIRST}
    else:
        for metric in (metric for metric in MAIN_METRICS if any(metric in line.cells for line in found.lines)):
            columns[metric] = _MAIN[metric] | _LARGEST_FIRST | {"headerName": MAIN_METRICS[metric]}
        if any(len(line.rows) > len(line.cells) for line in found.lines):
            columns["others"] = _OTHERS
    filters = [
        controls.search(query, "Benchmark, target or metric"),
        controls.filter_by("show", "Verdict", _SHOWN, query),
    ]
    return [html.Div(filters, className="filters"), *grids.grid(columns, listing(snapshot, query), query)]


def _is_by_metric(found: Compared, query: Query) -> bool:
    return query.get("rows") == "metrics" or not any(line.cells for line in found.lines)


def listed(found: Compared, query: Query) -> Sequence[Line]:
    """Those that the search and the filter leave, in the order that is asked for."""
    lines = found.metric_lines if _is_by_metric(found, query) else found.lines
    if shown := query.get("show"):
        wanted = set(Verdict) - {Verdict.SAME} if shown == "different" else {shown}
        lines = [line for line in lines if line.verdicts & wanted]
    if "q" in query:
        lines = [line for line in lines if controls.matches(query, *_searched(line))]
    return grids.ordered(lines, _SORTS, query)


def _searched(line: Line) -> list[str]:
    return [line.series.benchmark, line.setting, *(row.series.metric for row in line.rows)]


def listing(snapshot: Snapshot, query: Query) -> grids.Listing:
    found = compared(snapshot, query)
    lines = listed(found, query)
    by_metric = _is_by_metric(found, query)
    shown, pager = grids.paged(lines, "/compare", query)

    unpaged = {name: value for name, value in query.items() if name != "page"}
    address = urls.changing("/compare", unpaged)
    views = [
        parts.link("By benchmark", address(rows=None, sort=None), current=not by_metric),
        parts.link("By metric", address(rows="metrics", sort=None), current=by_metric),
    ]
    actions = [
        parts.choices("Rows", views) if any(line.cells for line in found.lines) else None,
        html.A("Download CSV", href=urls.address("/compare.csv", **unpaged), className="button", download=""),
        html.Button("Copy as Markdown", value=urls.address("/compare.md", **unpaged), className="button copies"),
    ]
    total = len(found.metric_lines if by_metric else found.lines)
    noun = "metric" if by_metric else "benchmark"
    counted = grids.count(len(lines), total, noun if total == 1 else f"{noun}s")
    rows = [_row(found, line, by_metric, address(rows="metrics", q=line.series.benchmark, show=None)) for line in shown]
    return grids.Listing(rows, [counted, html.Div(actions, className="actions")], pager)


def _row(found: Compared, line: Line, by_metric: bool, all_metrics: str) -> dict[str, Any]:
    main = line.cells.get("time", line.rows[0]) if line.verdict is Verdict.SAME else line.rows[0]
    href = urls.history(main.series.id)
    notes = dict.fromkeys(note for row in line.rows for note in row.note.split("; ") if note)
    row = {
        "benchmark": [piece(line.series.benchmark, href=href), *(piece(n, "detail") for n in (line.setting, *notes))],
        "verdict": [piece(text.verdict_label(line.verdict), line.verdict), *_why(found, main)],
    }
    if by_metric:
        return row | {"metric": [piece(main.series.metric)], "change": _cell(main)}
    return row | {metric: _cell(cell) for metric, cell in line.cells.items()} | {"others": _others(line, all_metrics)}


def _why(found: Compared, row: Row) -> list[dict[str, str]]:
    """Why follows one series, which a pair from two machines is not."""
    base, head = found.names
    is_pair = found.machines and (row.note or not row.series.exact)
    if is_pair or base == head or row.base is None or row.head is None:
        return []
    return [piece("Diff →" if row.verdict is Verdict.SAME else "Why →", "detail", urls.why(base, head, row.series.id))]


def _cell(row: Row) -> list[dict[str, str]]:
    values = piece(words.values(row), "value", urls.history(row.series.id))
    return [values, piece(words.marked_change(row), f"detail {row.verdict}", label=row.verdict)]


def _others(line: Line, all_metrics: str) -> list[dict[str, str]]:
    changed = [row for row in line.others if row.verdict is not Verdict.SAME][:LISTED_OTHERS]
    pieces = [
        piece(
            f"{text.MARKS[row.verdict]} {row.series.metric} {text.relative(row.base, row.head) or words.values(row)}",
            f"detail {row.verdict}",
            urls.history(row.series.id),
            f"{row.verdict}: {words.values(row)} {words.marked_change(row)}",
        )
        for row in changed
    ]
    rest = line.others[len(changed) :]
    if rest:
        word = "the same" if all(row.verdict is Verdict.SAME for row in rest) else "more"
        pieces.append(piece(f"{len(rest)} {word}", "detail value", all_metrics))
    return pieces
