"""Draws the page of one alert: its commit, why it changed, its series and its triage.

An *alert* groups the changes, or *findings*, that got worse at one commit. A *series* is one metric of one benchmark,
and *triage* is what people have decided and noted about the alert.
"""

from typing import Any

import numpy as np
from dash import html

from perfboard.analysis.findings.changes import culprit_range
from perfboard.analysis.matrix import SeriesMatrix
from perfboard.analysis.project import Project
from perfboard.analysis.why.artifacts import ArtifactDiff
from perfboard.analysis.why.explanations import Explanation, Why, explain_alert
from perfboard.report import alert_text, explanations, text
from perfboard.results.alerts import Alert, Finding, Kind
from perfboard.ui import parts, triage_form, urls
from perfboard.ui.charts.tiles import change_figure
from perfboard.ui.page import READ_ONLY, Site
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.urls import Address, Query

UNDER = "/"  # the path of the tab that this page belongs to
SERIES_PER_PAGE = 8
ROWS_PER_PAGE = 15
MAX_EXPLAINED = 4  # benchmarks that are explained here; every series has a link to its own explanation
MAX_REASONS = 4  # lines in one explanation
DIFF_LINES = 40
CHART_RADIUS = 30  # measured commits on each side of a change, in its chart
_PARAMETERS = "id", "page", "others_page", "commits_page"


def layout(snapshot: ProjectSnapshot, query: Query, site: Site = READ_ONLY) -> Any:
    project = snapshot.project
    alert = next((alert for alert in snapshot.alerts if str(alert.id) == query.get("id")), None)
    if alert is None:
        back = parts.link("Go to the overview", urls.overview(), "button")
        return parts.notice("There is no such alert", "The overview lists the open and the closed ones.", back)

    address = urls.address_builder("/alert", query, _PARAMETERS)
    why = snapshot.cached(("why", alert.id), lambda: explain_alert(project, alert, MAX_EXPLAINED, diffs="first"))
    main = [
        _other_findings_card(project, alert, query, address),
        _why_card(project, alert, why, site),
        _series_card(project, alert, query, address),
    ]
    side = [triage_form.card(alert, site), _commits_card(project, alert, site, query, address)]
    return [
        _heading(project, alert, site),
        *(parts.banner(remark, "info") for remark in alert_text.remarks(project, alert)),
        html.Div([html.Div(main), html.Aside(side)], className="with-side"),
    ]


def _heading(project: Project, alert: Alert, site: Site) -> Any:
    state = html.Span(parts.state_badge(alert), id="alert-state")
    forge = site.forge_url(alert.commit)
    actions = [parts.external_link("View the commit ↗", forge, "button")] if forge else []
    if alert.since:
        actions.append(parts.link("Compare before and after", urls.compare(alert.since, alert.until), "button"))
    crumbs = [parts.link("Overview", urls.overview()), f" / Alert {alert.id}"]
    title = alert_text.title(project, alert) or alert.commit[:8]
    return parts.heading(title, [state, *parts.alert_byline(project, alert)], *actions, above=crumbs)


def _why_card(project: Project, alert: Alert, why: Why, site: Site) -> Any:
    """Returns the explanations of the benchmarks that changed most. Benchmarks with the same reasons share one."""
    alike: dict[tuple[str, ...], list[Explanation]] = {}
    for found in why.explanations:
        alike.setdefault(tuple(explanations.reasons_for(found, MAX_REASONS)), []).append(found)
    body = [parts.banner(line) for line in explanations.suspect_lines(why.suspects, explanations.MAX_NAMED)]
    alike.pop((), None)
    body += [
        _explanation(reasons, members, is_first=number == 0) for number, (reasons, members) in enumerate(alike.items())
    ]
    if site.code and (advice := explanations.advice_for(why)):
        body.append(parts.muted(parts.with_code(advice)))
    if not body:
        return None
    hint = f"The {len(why.explanations)} benchmarks that changed most; each series below links to its own."
    return parts.card("Why it changed", *body, hint=hint if why.unexplained else None)


def _explanation(reasons: tuple[str, ...], members: list[Explanation], is_first: bool) -> Any:
    first = members[0]
    url = urls.why(first.base.sha, first.head.sha, first.series[0].id)
    others = "; ".join(map(explanations.subject, members[1:]))
    names = html.Div([html.H3(explanations.subject(first)), parts.muted(others and f"Likewise: {others}")])
    top = html.Div([names, parts.link("See why, side by side →", url, "button primary")], className="card-top")
    shown = explanations.hunk_diffs(first.difference.blames)[:1] + first.difference.diffs
    diffs = [_diff_excerpt(diff, is_first) for diff in shown if diff.lines]
    return html.Div([top, parts.reason_list(reasons), *diffs], className="explanation")


def _diff_excerpt(diff: ArtifactDiff, is_open: bool) -> Any:
    lines = diff.lines[:DIFF_LINES]
    if rest := len(diff.lines) - len(lines):
        lines.append(f"@@ {text.plural(rest, 'more line')}, side by side @@")
    return parts.folded(f"The diff of {diff.name}", parts.diff_lines(lines), is_open=is_open)


def _series_card(project: Project, alert: Alert, query: Query, address: Address) -> Any:
    """Returns a tile with a small chart for each series that got worse, a page at a time."""
    every = [finding for finding in alert.findings if finding.series is not None]
    if not every:
        return None
    findings, pager = parts.paged_by("page", every, SERIES_PER_PAGE, query, address)
    ranges = [culprit_range(finding, project.positions) for finding in findings]
    reaches = list(filter(None, ranges)) or [range(0)]
    first = min(reach.start for reach in reaches) - CHART_RADIUS
    last = max(reach.stop for reach in reaches) + CHART_RADIUS
    runs = project.trend_runs[project.trend_runs["position"].between(first, last)]
    series = {finding.series: project.series[finding.series or 0] for finding in findings}
    matrix = SeriesMatrix.read(project, list(series.values()), runs).medians()
    tiles = [_tile(project, alert, finding, *matrix.row(list(series).index(finding.series))) for finding in findings]
    count = len({finding.series for finding in every})
    return parts.card(f"{count:,} series got worse", html.Div(tiles, className="tiles wide"), pager)


def _tile(project: Project, alert: Alert, finding: Finding, positions: np.ndarray, values: np.ndarray) -> Any:
    series, cells = project.series[finding.series or 0], alert_text.cells(project, finding, alert)
    top = [html.H3(f"{cells.metric} {parts.movement(cells)}"), parts.finding_badge(finding)]
    name = [parts.link(cells.benchmark, urls.history(series.id)), f" on {cells.on}" if cells.on else ""]
    chart = None
    if len(values) and finding.commit in project.positions:  # else a rebase has taken it off the trend line
        culprit = int(np.searchsorted(positions, project.positions[finding.commit]))
        figure = change_figure(series, [project.trend[position] for position in positions], values.tolist(), culprit)
        chart = parts.chart(figure, f"{cells.metric} of {cells.benchmark} around the change")
    notes = html.Span(text.join(alert_text.interval(finding), cells.note, by=" · "), className="muted")
    why = parts.why_url(finding)
    foot = html.P([notes, parts.link("Why →", why) if why else None], className="tile-top")
    return html.Div([html.Div(top, className="tile-top"), parts.muted(name), chart, foot], className="tile")


def _other_findings_card(project: Project, alert: Alert, query: Query, address: Address) -> Any:
    """Returns the table of the findings that have no series: failures, disappearances and shifts of a whole suite."""
    every = [finding for finding in alert.findings if finding.series is None]
    findings, pager = parts.paged_by("others_page", every, ROWS_PER_PAGE, query, address)
    rows = []
    for finding in findings:
        cells, runs = alert_text.cells(project, finding, alert), project.trend_runs
        runs = runs[(runs["commit"] == finding.until) & (runs["variant"] == finding.variant)]
        log = None
        if finding.kind is Kind.FAILING and len(runs):
            url = urls.run(runs["run"].iloc[0]) if len(runs) == 1 else urls.runs(commit=finding.until)
            log = parts.link("Log →", url, "live-only")
        rows.append(
            [
                text.join(text.name_on(cells.benchmark, cells.on), cells.metric),
                parts.finding_badge(finding),
                cells.note,
                log,
            ]
        )
    table = parts.table(["Benchmark", "Change", "Note", ""], rows, numbers=[""])
    return parts.card("What happened", table, pager) if rows else None


def _commits_card(project: Project, alert: Alert, site: Site, query: Query, address: Address) -> Any:
    """Returns the list of the commits that could be the cause, if there are several."""
    suspects = project.between(alert.since, alert.until)[::-1]
    if len(suspects) < 2:
        return None
    commits, pager = parts.paged_by("commits_page", suspects, ROWS_PER_PAGE, query, address)
    items = []
    for commit in commits:
        url = site.forge_url(commit.sha)
        name = parts.external_link(html.Code(commit.short), url) if url else html.Code(commit.short)
        facts = [name, parts.more_facts(commit.author, "" if commit.sha in project.positions else "not measured")]
        items.append(html.Li([html.P(commit.subject), parts.muted(facts)]))
    return parts.card(f"{len(suspects)} commits could be the cause", html.Ul(items, className="entries"), pager)
