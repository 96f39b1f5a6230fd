"""Alerts in a terminal: a list of them, and one in full."""

from collections.abc import Sequence

from rich.console import Console

from perfboard.analysis.project import Project
from perfboard.analysis.why.explaining import Why, explain
from perfboard.report import explanations, text
from perfboard.report.alerts import words
from perfboard.report.terminal import DIFF_LINES, indented, plain_text, print_diff, print_table
from perfboard.results.alerts import Alert, State

LISTED_FINDINGS = 8
LISTED_REASONS = 2
SHOWN_COMMITS = 20

_STYLES = {State.OPEN: "bold red", State.ACKNOWLEDGED: "bold yellow", State.FIXED: "green"}


def print_alerts(console: Console, project: Project, alerts: Sequence[Alert]) -> None:
    for alert in alerts:
        _print_heading(console, project, alert)
        _print_findings(console, project, alert, LISTED_FINDINGS)
        if alert.withdrawn:
            continue
        why = explain(project, alert, limit=1, diffs=False)
        lines = [line for found in why.explanations for line in explanations.reasons_for(found, LISTED_REASONS)]
        if lines := [*lines, *explanations.suspicions(why.suspects, explanations.MAX_NAMED)]:
            _print_lines(console, [*lines, ""])


def print_alert(console: Console, project: Project, alert: Alert, why: Why, whole_diffs: bool) -> None:
    _print_heading(console, project, alert)
    commit, commits = project.commits[alert.commit], project.between(alert.since, alert.until)
    _print_lines(console, [text.byline(commit)], "dim")
    _print_findings(console, project, alert, len(alert.findings))
    if 1 < len(commits) <= SHOWN_COMMITS:
        console.print("Commits that could be the cause", style="bold")
        listed = (
            f"{c.short}  {c.subject}" + ("" if c.sha in project.positions else "  (not measured)") for c in commits
        )
        _print_lines(console, [*listed, ""])
    if alert.triage:
        console.print("Triage", style="bold")
        decisions = (
            f"{t.time:%Y-%m-%d %H:%M} UTC  {words.entry_label(t)}  {t.note}  {t.link}".rstrip() for t in alert.triage
        )
        _print_lines(console, [*decisions, ""])
    for line in explanations.suspicions(why.suspects):
        console.print(plain_text(line + "\n", "yellow"))
    _print_explanations(console, why, whole_diffs)


def _print_explanations(console: Console, why: Why, whole_diffs: bool) -> None:
    is_cut = False
    for found in why.explanations:
        if not (reasons := explanations.reasons_for(found)):
            continue
        console.print(
            plain_text(f"{explanations.subject(found)}, from {found.base.short} to {found.head.short}", "bold")
        )
        _print_lines(console, [*reasons, ""])
        diffs = found.difference.diffs if whole_diffs else list(explanations.telling_diffs(found.difference))
        is_cut |= len(diffs) < len(found.difference.diffs)
        for diff in diffs:
            print_diff(console, diff, None if whole_diffs else DIFF_LINES)
            is_cut |= not whole_diffs and len(diff.lines) > DIFF_LINES
            console.print()
    if why.unexplained:
        console.print(f"{text.plural(why.unexplained, 'smaller change')} not explained; --all explains every one.")
    elif is_cut:
        console.print("--all prints every diff whole.")


def _print_heading(console: Console, project: Project, alert: Alert) -> None:
    state = plain_text(f"{words.mark(alert)} alert {alert.id} ({words.status(alert)})", _STYLES.get(alert.state, ""))
    console.print(state + plain_text(f"  {alert.commit[:8]}  {words.title(project, alert)}", "bold"))
    noted = [f"{label}: {value}" for label, value in (("note", alert.note), ("link", alert.link)) if value]
    _print_lines(console, [*words.remarks(project, alert), *noted])


def _print_findings(console: Console, project: Project, alert: Alert, limit: int) -> None:
    rows = [list(map(plain_text, words.cells(project, finding, alert))) for finding in alert.findings[:limit]]
    print_table(console, words.Cells._fields, rows)
    if left_out := len(alert.findings) - len(rows):
        _print_lines(console, [f"and {left_out} more, which `perfboard alerts {alert.id}` lists", ""])


def _print_lines(console: Console, lines: Sequence[str], style: str = "") -> None:
    for line in lines:
        console.print(indented(plain_text(line, style)) if line else "")
