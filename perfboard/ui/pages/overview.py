"""Draws the front page: the last nightly, the alerts, worst first, and each suite's heat map and trend.

The *last nightly* is the runs of the tracked branch's newest commit. An *alert* groups the changes, or *findings*, that
got worse at one commit. A *suite* is a file of benchmarks, and its *trend* is the geometric mean of one metric.
"""

import functools
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

from dash import html

from perfboard.analysis.project import Project
from perfboard.analysis.series import Verdict
from perfboard.analysis.views.runs import ListedRun, last_nightly
from perfboard.analysis.views.suites import (
    HeatRow,
    Trend,
    heat_rows,
    heat_window,
    positions_run,
    suite_of,
    trend_metrics,
    trends,
)
from perfboard.analysis.why.explanations import explain_alert
from perfboard.report import alert_text, explanations, text
from perfboard.results import Status
from perfboard.results.alerts import Alert, State
from perfboard.ui import parts, urls
from perfboard.ui.charts.heat_map import heat_figure
from perfboard.ui.charts.tiles import growth_label, trend_figure
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.urls import Address, Query

TAB = "Overview"
ALERTS_PER_PAGE = 6
LATELY_CLOSED = 3  # closed alerts that are listed below the open ones
LISTED_FINDINGS = 2  # findings in an alert's row
UNSTABLE_PER_PAGE = 10
SUITES_PER_PAGE = 12
METRICS_IN_A_ROW = 4  # the others are folded away
NAMES_WIDTH, LEAST_CELL_WIDTH = 130, 17  # pixels; the heat map scrolls if it has less room than these need
_HEAT_LEGEND = ("worse", "✗", "worse"), ("better", "✓", "better"), ("", "", "no change"), ("absent", "", "not run")
_PARAMETERS = "show", "page", "metric", "suites_page", "unstable_page"


def layout(snapshot: ProjectSnapshot, query: Query) -> Any:
    project, alerts = snapshot.project, snapshot.alerts
    if not project.trend:
        others = [parts.link("See the other runs", urls.runs(), "button live-only")] if len(project.runs) else []
        return parts.notice(f"No run is on {project.branch or 'a branch'} yet", parts.NO_RUNS, *others)

    address = urls.address_builder("/", query, _PARAMETERS)
    scope = f"{text.plural(len(project.trend), 'measured commit')} of {project.branch or 'the history'}"
    return [
        parts.heading("Overview", scope),
        parts.banner(f"These alerts are out of date: {snapshot.problem}") if snapshot.problem else None,
        html.Div([_alert_stat(alerts), *_nightly_stats(project), _series_stat(project)], className="stats"),
        _alerts_card(snapshot, alerts, query, address),
        _suite_cards(snapshot, alerts, query, address),
        _unstable_card(snapshot, query, address),
    ]


def _alert_stat(alerts: Sequence[Alert]) -> Any:
    counts = Counter(alert.state for alert in alerts)
    unsure = sum(map(alert_text.is_unconfirmed, alerts))
    others = {"unconfirmed": unsure, "acknowledged": counts[State.ACKNOWLEDGED], "fixed": counts[State.FIXED]}
    detail = ", ".join(f"{count} {name}" for name, count in others.items() if count)
    value, kind = (f"✗ {counts[State.OPEN]} open", "worse") if counts[State.OPEN] else ("✓ 0 open", "better")
    return parts.stat("Alerts", value, detail, kind)


def _nightly_stats(project: Project) -> list[Any]:
    runs, commit = last_nightly(project), project.trend[-1]
    value, kind = _nightly_outcome(runs)
    worst = max(reversed(runs), key=lambda run: (bool(run.problem), run.tally[Status.FAILED]))
    when = parts.link(parts.timestamp(max(run.started for run in runs)), urls.run(worst.id))
    skipped = sum(run.tally[Status.SKIPPED] for run in runs)
    detail = [when, f" · {skipped:,} skipped" if skipped else ""]
    subject = [html.Span(commit.subject, title=commit.subject)]
    if len(project.trend) > 1:
        subject = [parts.link(subject, urls.compare(head=commit.sha))]
    name = "Newest measured commit" if runs[0].problem else "Newest commit"
    return [parts.stat("Last nightly", value, detail, kind), parts.stat(name, commit.short, subject)]


def _nightly_outcome(runs: Sequence[ListedRun]) -> tuple[str, str]:
    """Returns how the nightly went, as text and as a CSS class."""
    tally = sum((run.tally for run in runs), Counter[Status]())
    if any(run.problem for run in runs):
        return "✗ partly measured" if tally else "✗ not measured", "worse"
    if tally[Status.FAILED]:
        return f"✗ {tally[Status.FAILED]:,} failed", "worse"
    if tally[Status.OK]:
        return f"✓ {tally[Status.OK]:,} passed", "better"
    return "✗ nothing ran", "worse"


def _series_stat(project: Project) -> Any:
    series = {one.id: one.benchmark for one in project.series.values()}
    names = set(series.values())
    detail = f"{text.plural(len(names), 'benchmark')} in {text.plural(len(set(map(suite_of, names))), 'suite')}"
    return parts.stat("Series", f"{len(series):,}", detail)


def _alerts_card(snapshot: ProjectSnapshot, alerts: Sequence[Alert], query: Query, address: Address) -> Any:
    """Returns a page of the alerts that need attention, or of the closed ones if the query asks for those."""
    positions, shows_closed = snapshot.project.positions, query.get("show") == "closed"
    standing = [alert for alert in alerts if not alert.state.is_closed]
    closed = [alert for alert in alerts if alert.state.is_closed]
    closed.sort(key=lambda alert: (alert.withdrawn, -positions.get(alert.commit, -1)))
    listed, pager = parts.paged_by("page", closed if shows_closed else standing, ALERTS_PER_PAGE, query, address)
    row = functools.partial(_alert_row, snapshot)
    empty = "No alert has been closed." if shows_closed else "✓ Nothing is waiting for a decision."
    body = [html.Ul(list(map(row, listed)), className="alerts") if listed else html.P(empty, className="empty"), pager]
    lately = [alert for alert in closed if not alert.withdrawn][:LATELY_CLOSED]
    if lately and not shows_closed and not pager:
        body += [html.H3("Lately closed", className="divider"), html.Ul(list(map(row, lately)), className="alerts")]
    views = [
        parts.link(f"To do {len(standing)}", address(show=None, page=None), current=not shows_closed),
        parts.link(f"Closed {len(closed)}", address(show="closed", page=None), current=shows_closed),
    ]
    hint = "Newest first." if shows_closed else "What got worse, by the commit that caused it. Worst first."
    return parts.card("Regressions", *body, hint=hint, actions=[parts.choices("Which alerts", views)])


def _alert_row(snapshot: ProjectSnapshot, alert: Alert) -> Any:
    project = snapshot.project
    title = [parts.link(alert_text.title(project, alert) or alert.commit[:8], urls.alert(alert.id), "title")]
    about = [
        html.P([*title, " ", parts.state_badge(alert)]),
        parts.muted([f"Alert {alert.id} · ", *parts.alert_byline(project, alert)]),
        html.P(alert.note, className="note"),
    ]
    if alert.state.is_closed:
        return html.Li(html.Div(about))
    why = next(filter(None, map(parts.why_url, alert.relevant_findings)), None)
    first_line = _cause(snapshot, alert)
    cause = html.P(parts.with_code(first_line), className="cause") if first_line else None
    button = parts.link("Why →", why, "button") if why else parts.link("Details →", urls.alert(alert.id), "button")
    return html.Li([html.Div([*about, cause]), html.Div(_finding_lines(project, alert), className="moves"), button])


def _finding_lines(project: Project, alert: Alert) -> list[Any]:
    """Returns a line for each metric's largest finding, as one change usually shows on several targets and inputs."""
    lines: dict[str, Any] = {}
    for finding in alert.relevant_findings:
        series = project.series.get(finding.series or 0)
        key = series.metric.partition("[")[0] if series else finding.kind
        if key not in lines and len(lines) < LISTED_FINDINGS:
            cells = alert_text.cells(project, finding, alert)
            what = html.Span(f"{cells.metric} {parts.movement(cells)}".strip())
            where = html.Span(cells.benchmark.rpartition("::")[2], className="muted", title=cells.benchmark)
            lines[key] = html.P([parts.finding_badge(finding), what, where])
    more = len(alert.relevant_findings) - len(lines)
    return [*lines.values(), parts.muted(f"and {more:,} more") if more else None]


def _cause(snapshot: ProjectSnapshot, alert: Alert) -> str:
    """Returns the first line of an alert's explanation."""
    known = snapshot.cached("causes", dict[int, str])
    if alert.id not in known:
        why = explain_alert(snapshot.project, alert, limit=1, diffs=False)
        lines = [line for found in why.explanations for line in explanations.reasons_for(found, 1)]
        lines += [
            text.with_reason(text.join(f.label, f.metric), f.reason) for f in alert.relevant_findings[:1] if f.reason
        ]
        known[alert.id] = next(iter([*lines, *explanations.suspect_lines(why.suspects, 3)]), "")
    return known[alert.id]


def _unstable_card(snapshot: ProjectSnapshot, query: Query, address: Address) -> Any:
    listed, pager = parts.paged_by("unstable_page", snapshot.unstable, UNSTABLE_PER_PAGE, query, address)
    lines = [
        html.P(parts.link(alert_text.instability(snapshot.project, f), urls.history(f.series or 0))) for f in listed
    ]
    hint = "They differed between two runs of one commit, so a change of that size proves nothing."
    return parts.card("Unstable exact metrics", *lines, pager, hint=hint) if listed else None


def _suite_cards(snapshot: ProjectSnapshot, alerts: Sequence[Alert], query: Query, address: Address) -> Any:
    """Returns the heat map and the trends of one page of suites."""
    project = snapshot.project
    ran = snapshot.cached("coverage", lambda: positions_run(project))
    rows = heat_rows(project, ran, alerts, chain(*snapshot.findings.values()))
    every = list(dict.fromkeys(row.suite for row in rows))
    suites, pager = parts.paged_by("suites_page", every, SUITES_PER_PAGE, query, address)
    if not suites:
        return None
    both = [
        _heat_card(project, [row for row in rows if row.suite in suites], pager),
        _trends_card(snapshot, suites, query.get("metric"), address),
    ]
    return html.Div(both, className="columns" if len(every) == 1 else "")


def _heat_card(project: Project, rows: Sequence[HeatRow], pager: Any) -> Any:
    commits = len(heat_window(project))
    chart = parts.chart(heat_figure(project, rows), "Heat map of suites by commits", "heat", linked=True)
    wide = html.Div(chart, style={"minWidth": NAMES_WIDTH + LEAST_CELL_WIDTH * commits})
    key = [html.Span([html.I(mark, className=kind), label]) for kind, mark, label in _HEAT_LEGEND]
    hint = f"The last {text.plural(commits, 'commit')}. A stronger shade is a larger change; a click opens it."
    return parts.card(
        "Suites by commit", html.Div(wide, className="heat"), html.P(key, className="key"), pager, hint=hint
    )


def _trends_card(snapshot: ProjectSnapshot, suites: Sequence[str], asked: str | None, address: Address) -> Any:
    metrics = snapshot.cached("metrics", lambda: trend_metrics(snapshot.project, chain(*snapshot.findings.values())))
    if not metrics:
        return None
    metric = asked if asked and asked in metrics else metrics[0]
    found = snapshot.cached(("trends", metric), lambda: trends(snapshot.project, metric, snapshot.recent))
    tiles = [_trend_tile(suite, found[suite], is_alone=len(suites) == 1) for suite in suites if suite in found]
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
    if len(folded) < 2:  # a single link takes no more room than "More" would
        folded = []
    more = html.Details([html.Summary("More"), choices(folded)], className="more live-only") if folded else None
    return html.Div([choices([name for name in metrics if name not in folded]), more], className="actions metrics")


def _trend_tile(suite: str, trend: Trend, is_alone: bool) -> Any:
    level, series = trend.levels[-1], trend.series[0]
    change, verdict = growth_label(level), series.judge(1, round(level, 3))
    # A noisy mean can move by chance, and only an alert proves a change. So it gets no mark and no colour.
    label = f"{text.MARKS[verdict]} {change}" if series.exact and verdict is not Verdict.SAME else change
    scope = f"{len(trend.series):,} series over {text.plural(len(trend.commits), 'commit')}; {series.better} is better"
    top = [
        html.H3(parts.link(suite, urls.explorer(suite=suite, metric=series.metric))),
        parts.badge(label, verdict if series.exact else ""),
    ]
    figure = trend_figure(trend, 130 if is_alone else 110)
    chart = parts.chart(figure, f"Geometric mean of {suite}: {change}", f"trend {suite}", linked=True)
    return html.Div([html.Div(top, className="tile-top"), parts.muted(scope), chart], className="tile")
