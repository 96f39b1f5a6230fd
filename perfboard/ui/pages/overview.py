"""The front page: the last nightly, the alerts, worst first, and how each suite has fared."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from dash import html

from perfboard.analysis.project import Project
from perfboard.analysis.views.runs import Entry, last_nightly
from perfboard.analysis.views.trends import suite_of
from perfboard.analysis.why.explaining import explain
from perfboard.report import explanations, text
from perfboard.report.alerts import words
from perfboard.results import Status
from perfboard.results.alerts import Alert, State
from perfboard.ui import parts, urls
from perfboard.ui.pages import alert_parts, overview_suites
from perfboard.ui.snapshot import Snapshot
from perfboard.ui.urls import Address, Query

TAB = "Overview"
ALERTS_A_PAGE = 6
LATELY_CLOSED = 3
LISTED_FINDINGS = 2
UNSTABLE_A_PAGE = 10
_PARAMETERS = "show", "page", "metric", "suites_page", "unstable_page"


def layout(snapshot: Snapshot, query: Query) -> Any:
    project, alerts = snapshot.project, snapshot.alerts
    if not project.trend:
        others = [parts.link("See the other runs", urls.runs(), "button live-only")] if len(project.runs) else []
        return parts.notice(f"No run is on {project.branch or 'a branch'} yet", parts.NO_RUNS, *others)

    address = urls.changing("/", query, _PARAMETERS)
    scope = f"{text.plural(len(project.trend), 'measured commit')} of {project.branch or 'the history'}"
    return [
        parts.heading("Overview", scope),
        parts.banner(f"These alerts are out of date: {snapshot.problem}") if snapshot.problem else None,
        html.Div([_alert_stat(alerts), *_nightly_stats(project), _series_stat(project)], className="stats"),
        _alerts(snapshot, alerts, query, address),
        overview_suites.cards(snapshot, alerts, query, address),
        _unstable(snapshot, query, address),
    ]


def _alert_stat(alerts: Sequence[Alert]) -> Any:
    counts = Counter(alert.state for alert in alerts)
    unsure = sum(map(words.is_unconfirmed, alerts))
    others = {"unconfirmed": unsure, "acknowledged": counts[State.ACKNOWLEDGED], "fixed": counts[State.FIXED]}
    detail = ", ".join(f"{count} {name}" for name, count in others.items() if count)
    value, kind = (f"✗ {counts[State.OPEN]} open", "worse") if counts[State.OPEN] else ("✓ 0 open", "better")
    return parts.stat("Alerts", value, detail, kind)


def _nightly_stats(project: Project) -> list[Any]:
    runs, commit = last_nightly(project), project.trend[-1]
    value, kind = _outcome(runs)
    worst = max(reversed(runs), key=lambda run: (bool(run.problem), run.tally[Status.FAILED]))
    when = parts.link(parts.moment(max(run.started for run in runs)), urls.run(worst.id))
    skipped = sum(run.tally[Status.SKIPPED] for run in runs)
    detail = [when, f" · {skipped:,} skipped" if skipped else ""]
    subject = [html.Span(commit.subject, title=commit.subject)]
    if len(project.trend) > 1:
        subject = [parts.link(subject, urls.compare(head=commit.sha))]
    name = "Newest measured commit" if runs[0].problem else "Newest commit"
    return [parts.stat("Last nightly", value, detail, kind), parts.stat(name, commit.short, subject)]


def _outcome(runs: Sequence[Entry]) -> tuple[str, str]:
    """In words, and as a colour."""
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


def _alerts(snapshot: Snapshot, alerts: Sequence[Alert], query: Query, address: Address) -> Any:
    positions, shows_closed = snapshot.project.positions, query.get("show") == "closed"
    standing = [alert for alert in alerts if not alert.state.is_closed]
    closed = [alert for alert in alerts if alert.state.is_closed]
    closed.sort(key=lambda alert: (alert.withdrawn, -positions.get(alert.commit, -1)))
    listed, pager = parts.paged_by("page", closed if shows_closed else standing, ALERTS_A_PAGE, query, address)
    row = functools.partial(_row, snapshot)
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


def _row(snapshot: Snapshot, alert: Alert) -> Any:
    project = snapshot.project
    title = [parts.link(words.title(project, alert) or alert.commit[:8], urls.alert(alert.id), "title")]
    about = [
        html.P([*title, " ", alert_parts.state_badge(alert)]),
        parts.muted([f"Alert {alert.id} · ", *alert_parts.byline(project, alert)]),
        html.P(alert.note, className="note"),
    ]
    if alert.state.is_closed:
        return html.Li(html.Div(about))
    why = next(filter(None, map(alert_parts.why_url, alert.standing)), None)
    cause = html.P(found, className="cause") if (found := _cause(snapshot, alert)) else None
    button = parts.link("Why →", why, "button") if why else parts.link("Details →", urls.alert(alert.id), "button")
    return html.Li([html.Div([*about, cause]), html.Div(_findings(project, alert), className="moves"), button])


def _findings(project: Project, alert: Alert) -> list[Any]:
    """The largest of each metric, since the same change usually shows on several targets and inputs."""
    lines: dict[str, Any] = {}
    for finding in alert.standing:
        series = project.series.get(finding.series or 0)
        key = series.metric.partition("[")[0] if series else finding.kind
        if key not in lines and len(lines) < LISTED_FINDINGS:
            cells = words.cells(project, finding, alert)
            what = html.Span(f"{cells.metric} {alert_parts.movement(cells)}".strip())
            where = html.Span(cells.benchmark.rpartition("::")[2], className="muted", title=cells.benchmark)
            lines[key] = html.P([alert_parts.change_badge(finding), what, where])
    more = len(alert.standing) - len(lines)
    return [*lines.values(), parts.muted(f"and {more:,} more") if more else None]


def _cause(snapshot: Snapshot, alert: Alert) -> str:
    """The first line of its explanation."""
    known = snapshot.cached("causes", dict[int, str])
    if alert.id not in known:
        why = explain(snapshot.project, alert, limit=1, diffs=False)
        lines = [line for found in why.explanations for line in explanations.reasons_for(found, 1)]
        lines += [text.with_reason(text.joined(f.label, f.metric), f.reason) for f in alert.standing[:1] if f.reason]
        known[alert.id] = next(iter([*lines, *explanations.suspicions(why.suspects, 3)]), "")
    return known[alert.id]


def _unstable(snapshot: Snapshot, query: Query, address: Address) -> Any:
    listed, pager = parts.paged_by("unstable_page", snapshot.unstable, UNSTABLE_A_PAGE, query, address)
    lines = [html.P(parts.link(words.instability(snapshot.project, f), urls.history(f.series or 0))) for f in listed]
    hint = "They differed between two runs of one commit, so a change of that size proves nothing."
    return parts.card("Unstable exact metrics", *lines, pager, hint=hint) if listed else None
