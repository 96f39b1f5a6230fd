"""Builds the notification that a notifier is given, which has some alerts both in plain words and as data."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from perfboard.analysis.project import Project
from perfboard.analysis.why.explanations import explain_alert
from perfboard.report import alert_text, explanations
from perfboard.report.escaping import one_line
from perfboard.report.json import alert_document
from perfboard.results.alerts import Alert, Finding

MAX_LISTED = 8  # how many of an alert's findings (its changed metrics), or of a digest's alerts, are listed
MAX_LINE = 300
MAX_FINDINGS = 20  # in an alert's data


@dataclasses.dataclass(frozen=True)
class Notification:
    """Holds what one message is to say. It is about one alert, or is a digest of the rest of a long list."""

    project: str
    branch: str | None
    lines: Sequence[str]  # plain text, of which the last says how to learn more
    alerts: Sequence[dict[str, Any]]  # as `perfboard alerts --format json` prints them, with the worst findings only


def notification_of(project: Project, alerts: Sequence[Alert]) -> Notification:
    """Describes a single alert in detail, or several in a digest with a line for each."""
    lines = _alert_lines(project, alerts[0]) if len(alerts) == 1 else _digest_lines(project, alerts)
    tidied = [one_line(" ".join(line.split()), MAX_LINE) for line in lines]
    return Notification(project.name, project.branch, tidied, [_document(project, alert) for alert in alerts])


def _document(project: Project, alert: Alert) -> dict[str, Any]:
    worst = dataclasses.replace(alert, findings=alert.relevant_findings[:MAX_FINDINGS])
    return alert_document(project, worst) | {"more_findings": len(alert.findings) - len(worst.findings)}


def _headline(project: Project, alert: Alert) -> str:
    return f"alert {alert.id} at {alert.commit[:8]}: {alert_text.title(project, alert)}"


def _alert_lines(project: Project, alert: Alert) -> Iterator[str]:
    yield f"{project.name}: {_headline(project, alert)}"
    for finding in alert.relevant_findings[:MAX_LISTED]:
        yield _bullet(project, alert, finding)
    if left_out := len(alert.relevant_findings[MAX_LISTED:]):
        yield f"and {left_out} more"
    yield from alert_text.remarks(project, alert)
    why = explain_alert(project, alert, 1, diffs=False)
    for explanation in why.explanations:
        yield from explanations.reasons_for(explanation, 3)
    yield from explanations.suspect_lines(why.suspects, explanations.MAX_NAMED)
    yield f"`perfboard alerts {alert.id}` shows why."


def _bullet(project: Project, alert: Alert, finding: Finding) -> str:
    name, on, metric, before, after, change, note = alert_text.cells(project, finding, alert)
    subject = f"{name} on {on}" if on else name
    levels = f"{before} → {after}," if before else ""
    remark = f"({note})" if note else ""
    return f"• {subject}: {metric} {levels} {change} {remark}"


def _digest_lines(project: Project, alerts: Sequence[Alert]) -> Iterator[str]:
    yield f"{project.name}: {len(alerts)} more alerts are open"
    yield from (f"• {_headline(project, alert)}" for alert in alerts[:MAX_LISTED])
    if left_out := len(alerts[MAX_LISTED:]):
        yield f"and {left_out} more"
    yield "`perfboard alerts` lists them."
