"""Makes a static site's page for each benchmark, with the history of each metric, and the index of those pages."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dash import html

from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, result_key
from perfboard.analysis.views.history import HistoryChange, SeriesHistory
from perfboard.report import text
from perfboard.report.comparison_lines import MAIN_METRICS
from perfboard.ui import parts, urls
from perfboard.ui.charts.history import history_figure
from perfboard.ui.pages.history import change_badge, change_label
from perfboard.ui.searchable import TableCell, searchable_table
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.static import files

BENCHMARKS_AT_ONCE = 20
CHART_HEIGHT = 280

BenchmarkHistories = list[list[SeriesHistory]]  # for each metric and machine, the history of each version


def read_benchmarks(snapshot: ProjectSnapshot, commits: int) -> Iterator[BenchmarkHistories]:
    """Yields each benchmark's histories at their newest `commits`, reading a few at a time to bound the memory."""
    project = snapshot.project
    ordered = sorted(
        set(project.series.values()), key=lambda s: (result_key(s), _metric_order(s), s.lineage, s.version)
    )
    groups = [list(group) for _, group in itertools.groupby(ordered, key=result_key)]
    since = max(len(project.trend) - commits, 0)
    for start in range(0, len(groups), BENCHMARKS_AT_ONCE):
        batch = groups[start : start + BENCHMARKS_AT_ONCE]
        wanted = [series for group in batch for series in group]
        found = snapshot.histories_of([series.id for series in wanted], since)
        current = {history.series.lineage for history in found.values()}
        ended = [series.id for series in wanted if series.lineage not in current]
        if since and ended:  # they have no value at the newest commits, so their own last ones are shown
            found |= {n: replace(h, points=h.points[-commits:]) for n, h in snapshot.histories_of(ended).items()}
        for group in batch:
            if measured := [found[series.id] for series in group if series.id in found]:
                yield [list(versions) for _, versions in itertools.groupby(measured, key=lambda h: h.series.lineage)]


def _metric_order(series: Series) -> tuple[bool, bool]:
    """Sorts the main metrics first, and those of single tensors last."""
    return series.metric not in MAIN_METRICS, "[" in series.metric


def benchmark_page(project: Project, benchmark: BenchmarkHistories, commits: int) -> list[Any]:
    """Returns a benchmark's page: a chart for each metric that varies, and a table of the constant ones."""
    series, total = benchmark[0][0].series, len(project.trend)
    scope = f"the newest {commits:,} of {total:,} measured commits" if commits < total else ""
    about = text.join(text.full_setting(series), scope, by=" · ")
    heading = parts.heading(series.benchmark, about, above=parts.link("Benchmarks", urls.explorer()))
    charts = [_card(project, versions) for versions in benchmark if not _is_constant(versions)]
    constants = [
        [
            html.Span(versions[0].series.metric, id=files.anchor(versions[0].series)),
            _latest(versions),
            *_commit_range(versions),
        ]
        for versions in benchmark
        if _is_constant(versions)
    ]
    steady = parts.table(("Metric", "Value", "From", "To"), constants)
    return [heading, html.Div(charts, className="columns"), parts.card("Constant", steady) if constants else None]


def _is_constant(versions: Sequence[SeriesHistory]) -> bool:
    """Returns whether an exact metric has never changed. Most have not, and their charts would bury the others."""
    history, *others = versions
    return history.series.exact and not others and len({point.value for point in history.points}) == 1


def _commit_range(versions: Sequence[SeriesHistory]) -> list[Any]:
    ends = versions[0].points[0].commit, versions[-1].points[-1].commit
    return [[html.Code(commit.short), f" {commit.date:%Y-%m-%d}"] for commit in ends]


def _card(project: Project, versions: Sequence[SeriesHistory]) -> Any:
    series = versions[-1].series
    figure = history_figure(versions, project.trend, height=CHART_HEIGHT)
    rows = [_change_row(change) for change in _changes([list(versions)])]
    card = parts.card(
        series.metric,
        parts.chart(figure, f"The history of {series.metric}; its changes are listed below"),
        parts.table(("Commit", "Change", ""), rows, [""]) if rows else None,
        hint=text.join(text.direction(series), series.machine, text.threads(series), by=" · "),
        actions=[html.B(_latest(versions))],
    )
    card.id = files.anchor(series)
    return card


def _changes(benchmark: BenchmarkHistories) -> list[HistoryChange]:
    """Returns the changes of all a benchmark's metrics, newest first."""
    changes = (change for versions in benchmark for history in versions for change in history.changes())
    return sorted(changes, key=lambda change: change.first_after.commit.date, reverse=True)


def _change_row(change: HistoryChange) -> list[Any]:
    commit = change.first_after.commit
    undone = parts.muted(f"undone by {change.undone_by.short}") if change.undone_by else None
    return [
        [html.Code(commit.short), f" {commit.subject}"],
        [change_badge(change), undone],
        parts.link("Why →", urls.why(change.last_before.commit.sha, commit.sha, change.series.id)),
    ]


def _latest(versions: Sequence[SeriesHistory]) -> str:
    return text.quantity(versions[-1].points[-1].value, versions[-1].series.unit)


def index_row(benchmark: BenchmarkHistories) -> list[TableCell]:
    """Returns a benchmark's row for `index_page`."""
    series, by_metric = benchmark[0][0].series, {versions[0].series.metric: versions for versions in benchmark}
    main = [by_metric.get(name) for name in MAIN_METRICS]
    last = TableCell()
    for change in _changes(benchmark)[:1]:
        commit = change.first_after.commit
        label = f"{change.series.metric} {change_label(change)}"
        last = TableCell(f"{commit.date:%Y-%m-%d} {commit.short}", key=commit.date.toordinal(), detail=label)
    return [
        TableCell(series.benchmark, href=files.history_file(series), detail=text.full_setting(series)),
        *(
            TableCell(_latest(versions), key=versions[-1].points[-1].value) if versions else TableCell()
            for versions in main
        ),
        TableCell(str(len(by_metric)), key=len(by_metric)),
        last,
    ]


def index_page(rows: Sequence[Sequence[TableCell]]) -> list[Any]:
    if not rows:
        return [parts.notice("No benchmark has a history yet", "Record one with `perfboard run`, and publish again.")]
    columns = "Benchmark", *MAIN_METRICS.values(), "Metrics", "Last change"
    heading = parts.heading("Benchmarks", "The latest values. Each name leads to its charts.")
    return [heading, html.Section(searchable_table("benchmarks", columns, rows), className="card")]
