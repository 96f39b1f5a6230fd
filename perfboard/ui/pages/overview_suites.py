"""The overview's heat map and trends."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from dash import html

from perfboard.analysis.project import Project
from perfboard.analysis.series import Verdict
from perfboard.analysis.views import heatmap
from perfboard.analysis.views.trends import Trend, metrics_of, trends
from perfboard.report import text
from perfboard.results.alerts import Alert
from perfboard.ui import parts, urls
from perfboard.ui.charts.heat_map import heat_figure
from perfboard.ui.charts.tiles import growth, trend_figure
from perfboard.ui.snapshot import Snapshot
from perfboard.ui.urls import Address, Query

SUITES_A_PAGE = 12
METRICS_IN_A_ROW = 4  # the others are folded away
NAMES_WIDTH, LEAST_CELL_WIDTH = 130, 17  # pixels; where the heat map has less, it scrolls
_KEY = ("worse", "✗", "worse"), ("better", "✓", "better"), ("", "", "no change"), ("absent", "", "not run")


def cards(snapshot: Snapshot, alerts: Sequence[Alert], query: Query, address: Address) -> Any:
    project = snapshot.project
    ran = snapshot.cached("coverage", lambda: heatmap.coverage(project))
    rows = heatmap.heat_rows(project, ran, alerts, chain(*snapshot.findings.values()))
    every = list(dict.fromkeys(row.suite for row in rows))
    suites, pager = parts.paged_by("suites_page", every, SUITES_A_PAGE, query, address)
    if not suites:
        return None
    both = [
        _heat_card(project, [row for row in rows if row.suite in suites], pager),
        _trends_card(snapshot, suites, query.get("metric"), address),
    ]
    return html.Div(both, className="columns" if len(every) == 1 else "")


def _heat_card(project: Project, rows: Sequence[heatmap.Row], pager: Any) -> Any:
    commits = len(heatmap.window(project))
    chart = parts.chart(heat_figure(project, rows), "Heat map of suites by commits", "heat", linked=True)
    wide = html.Div(chart, style={"minWidth": NAMES_WIDTH + LEAST_CELL_WIDTH * commits})
    key = [html.Span([html.I(mark, className=kind), label]) for kind, mark, label in _KEY]
    hint = f"The last {text.plural(commits, 'commit')}. A stronger shade is a larger change; a click opens it."
    return parts.card(
        "Suites by commit", html.Div(wide, className="heat"), html.P(key, className="key"), pager, hint=hint
    )


def _trends_card(snapshot: Snapshot, suites: Sequence[str], asked: str | None, address: Address) -> Any:
    metrics = snapshot.cached("metrics", lambda: metrics_of(snapshot.project, chain(*snapshot.findings.values())))
    if not metrics:
        return None
    metric = asked if asked and asked in metrics else metrics[0]
    found = snapshot.cached(("trends", metric), lambda: trends(snapshot.project, metric, snapshot.recent))
    tiles = [_tile(suite, found[suite], is_alone=len(suites) == 1) for suite in suites if suite in found]
    empty = html.P(f"No suite has had a {metric} above zero lately. Choose another metric.", className="empty")
    return parts.card(
        "Trends",
        _metric_choices(metrics, metric, address),
        html.Div(tiles, className="tiles") if tiles else empty,
        hint=f"Each suite's geometric mean of {metric}. Benchmarks that come or go do not move it.",
    )


def _metric_choices(metrics: Sequence[str], chosen: str, address: Address) -> Any:
    def choices(names: Sequence[str]) -> Any:
        links = [parts.link(name, address(metric=name), current=name == chosen) for name in names]
        return parts.choices("Metric", links)

    folded = [name for name in metrics[METRICS_IN_A_ROW:] if name != chosen]
    if len(folded) < 2:  # one takes no more room than the fold
        folded = []
    more = html.Details([html.Summary("More"), choices(folded)], className="more live-only") if folded else None
    return html.Div([choices([name for name in metrics if name not in folded]), more], className="actions metrics")


def _tile(suite: str, trend: Trend, is_alone: bool) -> Any:
    level, series = trend.levels[-1], trend.series[0]
    change, verdict = growth(level), series.judge(1, round(level, 3))
    # A noisy mean that has moved is a hint, where an alert is a verdict; so it is given no colour.
    label = f"{text.MARKS[verdict]} {change}" if series.exact and verdict is not Verdict.SAME else change
    scope = f"{len(trend.series):,} series over {text.plural(len(trend.commits), 'commit')}; {series.better} is better"
    top = [
        html.H3(parts.link(suite, urls.explorer(suite=suite, metric=series.metric))),
        parts.badge(label, verdict if series.exact else ""),
    ]
    figure = trend_figure(trend, 130 if is_alone else 110)
    chart = parts.chart(figure, f"Geometric mean of {suite}: {change}", f"trend {suite}", linked=True)
    return html.Div([html.Div(top, className="tile-top"), parts.muted(scope), chart], className="tile")
