"""Draws the Explorer, which lists every series to search, filter and open. Only the shown rows' values are read.

A *series* is one metric of one benchmark over time, and a `Finding` is a change that the analysis detected in it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dash import html

from perfboard.analysis.findings.changes import series_track, verdict_on
from perfboard.analysis.series import Series, Verdict
from perfboard.analysis.views.history import newest_values
from perfboard.analysis.views.suites import suite_of
from perfboard.report import alert_text, text
from perfboard.results.alerts import Certainty, Finding
from perfboard.ui import controls, grids, parts, urls
from perfboard.ui.grids import cell_line
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.urls import Query

TAB = "Explorer"
SPARK_COMMITS = 60  # the commits in a sparkline
SPARK_SIZE = 120, 28  # its width and height
MIN_SPAN = 0.2  # a noisy sparkline spans at least this share of its level, so that its noise does not look like a step


@dataclass(frozen=True)
class _SeriesRow:
    """Holds what the Explorer filters and sorts a series by."""

    series: Series
    change: Finding | None  # its latest change
    position: int | None  # that change's index among the tracked branch's measured commits
    state: str  # a key of _STATES


_STATES = {"regressed": "Regressed", "changed": "Changed", "steady": "Never changed"}
_FILTERS: dict[str, Callable[[Series], str]] = {
    "suite": lambda series: suite_of(series.benchmark),
    "metric": lambda series: series.metric.partition("[")[0],
    "target": lambda series: series.target,
    "compiler": lambda series: series.compiler,
    "variant": lambda series: series.variant,
    "machine": lambda series: series.machine,
}
_COLUMNS: dict[str, dict[str, Any]] = {
    "benchmark": {"flex": 3.2, "minWidth": 200} | grids.AUTO_HEIGHT,
    "metric": {"flex": 1.8, "minWidth": 150} | grids.AUTO_HEIGHT,
    "trend": {"cellRenderer": "Sparkline", "sortable": False, "flex": 0, "width": 156},
    "latest": {"sortable": False, "minWidth": 110},
    "change": {"headerName": "Last change", "flex": 1.4, "minWidth": 170, "sortingOrder": ["desc", "asc", None]},
}
_SORTS: dict[str, Callable[[_SeriesRow], Any]] = {
    "benchmark": lambda entry: entry.series.order,
    "metric": lambda entry: entry.series.metric,
    "change": lambda entry: entry.position,
}


def layout(snapshot: ProjectSnapshot, query: Query) -> Any:
    entries = _series_rows(snapshot)
    if not entries:
        return parts.notice("There is no series yet", parts.NO_RUNS)
    filters = [
        controls.filter_by(name, name.title(), {value: value for value in _filter_values(snapshot)[name]}, query)
        for name in _FILTERS
    ]
    filters.append(controls.filter_by("state", "State", _STATES, query))
    return [
        parts.heading("Explorer", f"Every series, with its last {SPARK_COMMITS} commits. Open one for its history."),
        html.Div([controls.search(query, "Benchmark, metric, target or machine"), *filters], className="filters"),
        *grids.grid(_COLUMNS, grid_page(snapshot, query), query),
    ]


def grid_page(snapshot: ProjectSnapshot, query: Query) -> grids.GridPage:
    """Returns the page of rows that the query's filters, search and order give."""
    everything = entries = _series_rows(snapshot)
    for name in _FILTERS.keys() & query.keys():
        entries = [entry for entry in entries if _FILTERS[name](entry.series) == query[name]]
    if state := query.get("state"):
        entries = [entry for entry in entries if entry.state == state or (state == "changed" and entry.change)]
    if "q" in query:
        entries = [entry for entry in entries if controls.matches(query, *_search_texts(entry.series))]
    shown, pager = grids.paginate(grids.sort_items(entries, _SORTS, query), "/series", query)
    values = newest_values(snapshot.project, [entry.series for entry in shown], SPARK_COMMITS)
    rows = [_row(snapshot, entry, own) for entry, own in zip(shown, values, strict=True)]
    return grids.GridPage(rows, grids.row_count(len(entries), len(everything), "series"), pager)


def _filter_values(snapshot: ProjectSnapshot) -> dict[str, list[str]]:
    """Returns the values that each filter offers."""
    every = snapshot.project.series.values()
    return snapshot.cached("filters", lambda: {name: sorted({*map(of, every)} - {""}) for name, of in _FILTERS.items()})


def _search_texts(series: Series) -> tuple[str, ...]:
    return series.benchmark, series.metric, series.compiler, series.target, series.variant, series.machine


def _series_rows(snapshot: ProjectSnapshot) -> list[_SeriesRow]:
    """Returns a row for every series.

    A series counts as regressed as long as it has a confirmed change for the worse that has not been undone.
    """

    def entry(series: Series) -> _SeriesRow:
        found = [f for f in snapshot.findings.get(series_track(series), ()) if f.commit in snapshot.project.positions]
        changes = [finding for finding in found if verdict_on(series, finding) is not Verdict.SAME]
        if not changes:
            return _SeriesRow(series, None, None, "steady")
        standing = (f for f in changes if not f.undone_by and f.certainty is Certainty.CONFIRMED)
        state = "regressed" if any(verdict_on(series, f) is Verdict.WORSE for f in standing) else "changed"
        return _SeriesRow(series, changes[-1], snapshot.project.positions[changes[-1].commit], state)

    every = snapshot.project.series.values()
    return snapshot.cached("series", lambda: [entry(s) for s in sorted(set(every), key=lambda s: (s.order, s.id))])


def _row(snapshot: ProjectSnapshot, entry: _SeriesRow, values: Sequence[float]) -> dict[str, Any]:
    series, href = entry.series, urls.history(entry.series.id)
    setting = text.join(text.full_setting(series), f"version {series.version}" if series.version != 1 else "")
    machine = series.machine if len(_filter_values(snapshot)["machine"]) > 1 else ""
    return {
        "benchmark": [cell_line(series.benchmark, href=href), cell_line(setting, "detail")],
        "metric": [cell_line(series.metric), cell_line("exact" if series.exact else machine or "noisy", "detail")],
        "trend": _sparkline(series, values) if values else None,
        "latest": [
            cell_line(text.quantity(values[-1], series.unit)) if values else cell_line("off the trend line", "detail")
        ],
        "change": _change_cell(snapshot, series, entry.change) if entry.change else [],
    }


def _change_cell(snapshot: ProjectSnapshot, series: Series, finding: Finding) -> list[dict[str, str]]:
    verdict, commit = verdict_on(series, finding), snapshot.project.commits[finding.commit]
    size = text.join(alert_text.size(finding), *alert_text.qualifiers(finding))
    href = urls.history(series.id, commit=commit.sha)
    return [
        cell_line(f"{text.verdict_label(verdict)} {size}", verdict, href),
        cell_line(f"{commit.short} · {commit.date:%Y-%m-%d}", "detail", label=commit.subject),
    ]


def _sparkline(series: Series, values: Sequence[float]) -> dict[str, str]:
    """Returns the points of an SVG polyline and a description of it, for `Sparkline` in assets/grid.js."""
    width, height = SPARK_SIZE
    low, high = min(values), max(values)
    centre = low / 2 + high / 2
    span = max(high - low, 0 if series.exact else MIN_SPAN * abs(centre)) or 1
    points: list[str] = []
    for number, value in enumerate(values):
        x = width * number / (len(values) - 1) if len(values) > 1 else width
        if series.exact and number and value != values[number - 1]:  # a step, not a slope
            points.append(f"{x:.1f},{points[-1].partition(',')[2]}")
        points.append(f"{x:.1f},{height * (0.5 - (value - centre) / span):.1f}")
    first, last = text.before_and_after(values[0], values[-1], series.unit)
    return {"points": " ".join(points), "text": f"From {first} to {last} in {text.plural(len(values), 'commit')}"}
