"""Puts alerts and their findings into words, which the terminal, the dashboard and the notifiers share.

A *finding* is one change or failure that the analysis detected, and an *alert* groups those that got worse at one
commit. A *drift* is a gradual change over many commits, and a *shift* a change of most of a machine's series at once.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfboard.analysis.project import Project
from perfboard.report import text
from perfboard.results.alerts import Alert, Certainty, Finding, Kind, State, Triage

MARKS = {
    State.OPEN: "✗",
    State.ACKNOWLEDGED: "!",
    State.ACCEPTED: "=",
    State.FALSE_ALARM: "-",
    State.FIXED: "✓",
    State.WITHDRAWN: "-",
}


class FindingCells(NamedTuple):
    """Holds the texts of one row in a table of findings."""

    benchmark: str
    on: str
    metric: str
    before: str
    after: str
    change: str
    note: str


NUMBER_COLUMNS = "before", "after", "change"


def is_unconfirmed(alert: Alert) -> bool:
    return alert.state is State.OPEN and alert.certainty is not Certainty.CONFIRMED


def mark(alert: Alert) -> str:
    return "?" if is_unconfirmed(alert) else MARKS[alert.state]


def status(alert: Alert) -> str:
    """Returns an alert's state with its qualifier, such as "open, suspected" or "fixed, undone by 1a2b3c4d"."""
    words = [alert.state.replace("-", " ")]
    if alert.is_reopened:
        words[0] += " again"
    if alert.withdrawn:
        if alert.state is not State.WITHDRAWN:
            words.append("no longer found")
    elif alert.undone_by:
        words.append(f"undone by {alert.undone_by[:8]}")
    elif alert.certainty is not Certainty.CONFIRMED:
        words.append(alert.certainty)
    return ", ".join(words)


def entry_label(entry: Triage) -> str:
    """Returns the state that an entry of triage sets, or else what it changes, such as "note and link"."""
    return entry.state.replace("-", " ") if "state" in entry.sets else " and ".join(entry.sets) or "no change"


def title(project: Project, alert: Alert) -> str:
    """Returns the subject of the alert's commit. A drift has no single culprit, so its title gives its length."""
    if Kind.DRIFT in alert.kinds:
        return f"Drift over {text.plural(len(project.between(alert.since, alert.until)), 'commit')}"
    return project.commits[alert.commit].subject


def remarks(project: Project, alert: Alert) -> Iterator[str]:
    """Yields sentences with what the table of findings does not show, such as the range that holds the cause."""
    commits = project.between(alert.since, alert.until)
    earlier = [alert.since, *(commit.sha for commit in commits)]
    has_gaps = any(commit.parents[:1] != (sha,) for sha, commit in zip(earlier, commits, strict=False))
    if alert.decision and alert.is_reopened:
        yield f"It is open again: it holds more than when it was marked {entry_label(alert.decision)}."
    if alert.since is None:
        yield "This is the first commit that was measured, so the cause may be older."
    elif Kind.DRIFT in alert.kinds:
        yield f"It moved gradually over {alert.since[:8]}..{alert.until[:8]}; no one commit is the cause."
    elif len(commits) > 1 or has_gaps:
        unmeasured = sum(commit.sha not in project.positions for commit in commits)
        count = text.join(f"{len(commits)} commits", f"{unmeasured} of them not measured" if unmeasured else "")
        extent = ", whose commits the store does not all know" if has_gaps else f": {count}"
        yield f"The cause is in {alert.since[:8]}..{alert.until[:8]}{extent}."
    if Kind.SHIFT in alert.kinds:
        yield "The whole suite moved together: suspect the machine or a package as well as the commit."
    missing = [finding for finding in alert.findings if finding.kind is Kind.MISSING and not finding.undone_by]
    if any(finding.metric for finding in missing):
        yield "A regression in a metric that disappeared would no longer show. If that is meant, accept the alert."
    if any(not finding.metric for finding in missing):
        yield "If a benchmark was renamed or removed on purpose, list it under aliases or retired in [tool.perfboard]."


def cells(project: Project, finding: Finding, alert: Alert | None = None) -> FindingCells:
    """Returns a finding's row. If its `alert` is given, the note leaves out what the alert's status already says."""
    note = text.join(*_notes(finding, alert), by="; ")
    change = size(finding)
    if bounds := interval(finding):
        change += f" ({bounds})"
    if finding.before is None:
        note = text.join(text.summary_line(finding.reason), note, by="; ")
        return FindingCells(finding.label, finding.variant, finding.metric, "", "", change, note)
    if finding.series is None:
        return FindingCells("the whole suite", text.join(finding.label, finding.variant), "", "", "", change, note)
    series = project.series[finding.series]
    on = text.join(text.setting(series), series.machine if project.has_several_machines else "")
    before, after = text.before_and_after(*finding.levels, series.unit)
    return FindingCells(series.benchmark, on, series.metric, before, after, change, note)


def size(finding: Finding) -> str:
    """Returns the change in a word or a number, such as "+12%" or "fails"."""
    if finding.before is None:
        return "fails" if finding.kind is Kind.FAILING else "disappeared"
    return text.percent_change(*finding.levels) or "from 0"


def interval(finding: Finding) -> str:
    """Returns the interval of the change, such as "+9% to +15%", or "" if there is none or its ends read the same."""
    if not finding.before or finding.low is None or finding.high is None:
        return ""
    low, high = (
        text.percent_change(finding.before, finding.before + end) or "0%" for end in (finding.low, finding.high)
    )
    return f"{low} to {high}" if low != high else ""


def qualifiers(finding: Finding) -> list[str]:
    """Returns the words that set a finding apart from a confirmed step, such as "suspected" and "drift"."""
    found: list[str] = [] if finding.certainty is Certainty.CONFIRMED else [finding.certainty]
    return [*found, "drift"] if finding.kind is Kind.DRIFT else found


def _notes(finding: Finding, alert: Alert | None) -> Iterator[str]:
    is_undone_whole = alert and alert.undone_by and all(f.undone_by == alert.undone_by for f in alert.findings)
    if finding.undone_by and not is_undone_whole:
        yield f"undone by {finding.undone_by[:8]}"
    yield from qualifiers(finding)
    if finding.series is not None and finding.label:
        yield f"only on {finding.label}"
    if finding.uncovered and not finding.undone_by:
        yield "new or larger since the decision"
    if finding.accepted and not (alert and alert.state is State.ACCEPTED):
        yield f"accepted by Perf-Accept: {finding.accepted}"


def instability(project: Project, finding: Finding) -> str:
    """Returns a line about an exact metric that had two values at one commit."""
    name, on, metric, low, high, *_ = cells(project, finding)
    return f"{text.name_on(name, on)}: {metric} was both {low} and {high} at {finding.commit[:8]}"


def tally(alerts: Sequence[Alert]) -> str:
    """Counts alerts by state, as in "2 open (1 unconfirmed), 1 fixed"."""
    counts = Counter(alert.state for alert in alerts)
    unsure = sum(map(is_unconfirmed, alerts))
    opened = f"{counts[State.OPEN]} open" + (f" ({unsure} unconfirmed)" if unsure else "")
    closed = (f"{counts[state]} {state.replace('-', ' ')}" for state in list(State)[1:] if counts[state])
    return text.join(opened, *closed)
