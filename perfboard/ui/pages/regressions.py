"""The front page: the alerts, worst first."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from dash import dcc, html

from perfboard.analysis.alerts import unstable
from perfboard.analysis.project import Project
from perfboard.analysis.why import explain
from perfboard.report import alerts as words
from perfboard.report import text
from perfboard.results.alerts import Alert, Finding, Kind, State
from perfboard.ui import parts
from perfboard.ui.snapshot import Snapshot

ALERTS_A_PAGE = 25
LISTED_FINDINGS = 12


def layout(snapshot: Snapshot, query: Mapping[str, str]) -> Any:
    project, known = snapshot.project, snapshot.alerts
    if not project.trend:
        return parts.notice(f"No run is on {project.branch or 'a branch'} yet", parts.NO_RUNS)
    if "alert" in query:
        named = [_card(project, alert, whole=True) for alert in known if str(alert.id) == query["alert"]]
        return named or parts.notice("There is no such alert", "Choose one under Regressions.")
    alerts = [alert for alert in known if alert.state is not State.WITHDRAWN]
    standing = sum(not alert.state.is_closed for alert in alerts)
    undone = sum(alert.state is State.FIXED for alert in alerts)
    dismissed = len(alerts) - standing - undone
    counts = f"{standing} open and {undone} undone" + f", with {dismissed} accepted or false" * bool(dismissed)
    scope = f"{text.plural(len(project.trend), 'measured commit')} of {project.branch or 'the history'}"
    pages = max(1, -(-len(alerts) // ALERTS_A_PAGE))
    page = next((number for number in range(pages) if str(number + 1) == query.get("page")), 0)
    cards = [_card(project, alert) for alert in alerts[page * ALERTS_A_PAGE :][:ALERTS_A_PAGE]]
    return [
        parts.heading("Regressions", f"{counts}, in {scope}."),
        *[parts.notice("These alerts are out of date", snapshot.problem)] * bool(snapshot.problem),
        *(cards or [parts.notice("No metric got worse", "Series has every history.")]),
        *[_pager(page, pages)] * (pages > 1),
        *_unstable(snapshot),
    ]


def _pager(page: int, pages: int) -> Any:
    links = (
        dcc.Link(str(number + 1), f"/?page={number + 1}", className="current" * (number == page))
        for number in range(pages)
    )
    return html.Nav(list(links))


def _unstable(snapshot: Snapshot) -> list[Any]:
    lines = [html.P(words.instability(snapshot.project, finding)) for finding in unstable(snapshot.tracks)]
    return [html.Section([html.H2("Unstable exact metrics"), *lines], className="card")] * bool(lines)


def _card(project: Project, alert: Alert, whole: bool = False) -> Any:
    commit = project.commits[alert.commit]
    byline: list[Any] = [" · ".join(filter(None, (f"Alert {alert.id}", commit.author, f"{commit.date:%Y-%m-%d}")))]
    if alert.since:
        byline += [" · ", dcc.Link("compare before and after", parts.commits_url(alert.since, alert.until))]
    if not whole:
        byline += [" · ", html.A("details and diffs", href=f"/?{urlencode({'alert': alert.id})}")]
    title = html.H2([html.Code(commit.short), words.title(project, alert)])
    colour = {"✗": "worse", "✓": "better", "?": "unsure"}.get(words.mark(alert), "")
    state = parts.badge(f"{words.mark(alert)} {words.status(alert)}", colour)
    top = html.Div([html.Div([title, html.P(byline, className="muted")]), state], className="card-top")
    remarks = [html.P(remark) for remark in words.remarks(project, alert)]
    body = [*_triage(alert), *remarks, *_findings(project, alert, whole), *_why(project, alert, whole)]
    return html.Section([top, *body], className="card")


def _triage(alert: Alert) -> list[Any]:
    link = [html.A(alert.link, href=alert.link, rel="noreferrer")] * bool(alert.link)
    return [html.P([alert.note, " ", *link], className="note")] * bool(alert.note or alert.link)


def _findings(project: Project, alert: Alert, whole: bool) -> list[Any]:
    shown = alert.findings if whole else alert.findings[:LISTED_FINDINGS]
    found: list[Any] = [_absence(finding) for finding in shown if finding.before is None]
    if rows := [_row(project, alert, finding) for finding in shown if finding.before is not None]:
        names = "Benchmark", "On", "Metric", "Before", "After", "Change"
        table = html.Table([html.Thead(html.Tr(list(map(html.Th, names)))), html.Tbody(rows)], className="changes")
        found.append(html.Div(table, className="scrolls"))
    left_out = len(alert.findings) - len(shown)
    return found + [html.P(f"and {left_out} more, under details", className="muted")] * bool(left_out)


def _absence(finding: Finding) -> Any:
    """A benchmark that fails or is gone has no values for the table."""
    is_failing = finding.kind is Kind.FAILING
    name = finding.label + f" on {finding.variant}" * bool(finding.variant)
    said = text.with_reason(name, finding.reason) if is_failing else name
    badge = parts.badge("fails" if is_failing else "disappeared", "" if finding.undone_by else "worse")
    return html.P([badge, f" {said}" + (f" (until {finding.undone_by[:8]})" if finding.undone_by else "")])


def _row(project: Project, alert: Alert, finding: Finding) -> Any:
    name, *cells, change, note = words.cells(project, finding, alert)
    link = name if finding.series is None else dcc.Link(name, parts.history_url(project.series[finding.series]))
    last = html.Td([change, html.Div(note, className="muted")])
    return html.Tr([html.Td(link), *map(html.Td, cells), last])


def _why(project: Project, alert: Alert, whole: bool) -> list[Any]:
    if alert.state.is_closed and not whole:
        return []
    why = explain(project, alert) if whole else explain(project, alert, limit=1, diffs=False)
    limit = None if whole else words.MAX_NAMED
    found: list[Any] = [html.P(line) for line in words.suspicions(why.suspects, limit)]
    for explanation in why.explanations:
        if reasons := words.reasons_for(explanation, None if whole else 3):
            found += [html.H3(f"Why: {words.subject(explanation)}"), html.Ul(list(map(html.Li, reasons)))]
            found += parts.diffs(explanation.difference) if whole else []
    if whole and why.unexplained:
        more = f"`perfboard alerts {alert.id} --all` explains the {text.plural(why.unexplained, 'smaller change')} too."
        found.append(html.P(more, className="muted"))
    return [html.Div(found, className="why")] * bool(found)
