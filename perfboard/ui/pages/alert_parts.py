"""Pieces of an alert that the overview and the alert's own page share."""

from typing import Any

from dash import html

from perfboard.analysis.project import Project
from perfboard.report.alerts import words
from perfboard.results.alerts import Alert, Finding
from perfboard.ui import parts, urls

_KINDS = {"✗": "worse", "✓": "better", "?": "unsure", "!": "info"}


def state_badge(alert: Alert) -> Any:
    return parts.badge(f"{words.mark(alert)} {words.status(alert)}", _KINDS.get(words.mark(alert), ""))


def byline(project: Project, alert: Alert) -> list[Any]:
    commit = project.commits[alert.commit]
    return [html.Code(commit.short), parts.further(commit.author, f"{commit.date:%Y-%m-%d}")]


def why_url(finding: Finding) -> str | None:
    """None unless it is a series' change between two commits."""
    if finding.series is None or finding.since is None:
        return None
    return urls.why(finding.since, finding.until, finding.series)


def movement(cells: words.Cells) -> str:
    return f"{cells.before} → {cells.after}" if cells.before else ""


def change_badge(finding: Finding) -> Any:
    return parts.badge(words.size(finding), "" if finding.undone_by else "worse")
