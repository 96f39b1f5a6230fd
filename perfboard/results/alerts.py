"""Defines findings, alerts and triage.

A finding is one change that the analysis found in a history. An alert groups the findings that got worse at one commit,
and has a number. Its triage is the log of what people decided and noted about it.

A *series* is one metric of one benchmark over time, and a *suite* is all the noisy series of one machine and variant. A
finding is *undone* once a later commit has reversed it. A decision *covers* the findings that its author saw, and a
commit message's `Perf-Accept` trailer *accepts* a regression as intended.
"""

import enum
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from urllib.parse import urlsplit

from perfboard.results.json import digest

TRIAGE_FIELDS = "state", "note", "link"


class Kind(enum.StrEnum):
    """Lists the kinds of finding."""

    STEP = "step"  # a sudden change of level
    DRIFT = "drift"  # a gradual change, over many commits
    SHIFT = "shift"  # a whole suite moved on one machine
    FAILING = "failing"
    MISSING = "missing"
    UNSTABLE = "unstable"  # an exact metric differed between two runs of one commit


class Certainty(enum.StrEnum):
    """Lists how sure a finding can be, surest first."""

    CONFIRMED = "confirmed"
    SUSPECTED = "suspected"  # too new to tell from a spike
    UNSTABLE = "unstable"  # an exact change no larger than two runs of one commit have shown


class State(enum.StrEnum):
    """Lists the states of an alert. Open and acknowledged alerts still need attention; all others are closed."""

    OPEN = "open"
    ACKNOWLEDGED = "acknowledged"
    ACCEPTED = "accepted"
    FALSE_ALARM = "false-alarm"
    FIXED = "fixed"
    WITHDRAWN = "withdrawn"  # analysis no longer finds it; the one state that nobody can set

    @property
    def is_closed(self) -> bool:
        return self not in (State.OPEN, State.ACKNOWLEDGED)


@dataclass(frozen=True)
class Finding:
    """Describes something that happened to a series, a suite or a benchmark, for better or worse.

    The cause lies after the commit `since`, up to and including `until`, and `commit` is the likeliest. All three
    commits were measured.
    """

    kind: Kind
    track: str  # the key of the series, suite or benchmark, which stays the same from one analysis to the next
    commit: str
    since: str | None  # None if nothing was measured before
    until: str
    series: int | None = None
    before: float | None = None
    after: float | None = None
    low: float | None = None  # the interval of after - before
    high: float | None = None
    certainty: Certainty = Certainty.CONFIRMED
    undone_by: str | None = None
    label: str = ""  # a benchmark's name, a suite's machine, or the only machines on which an exact series changed
    variant: str = ""  # set only if `series` is not
    reason: str = ""
    accepted: str = ""  # the pattern of the Perf-Accept trailer that covers it
    metric: str = ""  # the exact metric that is missing, if its benchmark is not
    successors: str = ""  # a hash of the metrics and values that came in place of that one
    uncovered: bool = False  # it came or grew after its alert was acknowledged or closed

    @property
    def levels(self) -> tuple[float, float]:
        """Returns the values before and after. A failure or a disappearance has none, and must not be asked."""
        assert self.before is not None
        assert self.after is not None
        return self.before, self.after

    @property
    def settled_at(self) -> str:
        """Returns the commit at which the series had reached its new level."""
        return self.until if self.kind is Kind.DRIFT else self.commit


@dataclass(frozen=True)
class Triage:
    """Holds one entry in an alert's triage.

    The entry changes only the fields that `sets` names. The others are what its author saw at the time.
    """

    state: State
    note: str
    link: str
    time: datetime
    sets: tuple[str, ...] = TRIAGE_FIELDS
    covers: tuple[Finding, ...] | None = None  # the findings that it decides; None in older synced files

    @property
    def key(self) -> tuple[object, ...]:
        """Returns what identifies the entry among its copies, in any store and from any release."""
        return self.time, self.state, self.note, self.link

    def __post_init__(self) -> None:
        if self.state is State.WITHDRAWN:
            raise ValueError("only analysis withdraws an alert; mark it false-alarm instead")
        if self.link and not _is_web_address(self.link):
            raise ValueError(f"the link must be an http or https address, not {self.link!r}")


def merge_triage(entries: Iterable[Triage]) -> tuple[Triage, ...]:
    """Merges copies of triage entries, and returns each entry once, oldest first.

    A merged entry covers every finding that any of its copies covers.
    """
    found: dict[tuple[object, ...], Triage] = {}
    for entry in entries:
        known = found.get(entry.key)
        if known is None or known.covers is None:
            found[entry.key] = entry
        elif entry.covers:
            found[entry.key] = replace(known, covers=tuple(dict.fromkeys(known.covers + entry.covers)))
    return tuple(sorted(found.values(), key=lambda entry: entry.time))


@dataclass(frozen=True)
class Alert:
    """Holds everything that got worse at one commit. A withdrawn alert keeps the findings that it last had."""

    id: int  # counts from 1 in each project, and is never used again
    commit: str
    since: str | None
    until: str
    findings: tuple[Finding, ...]
    withdrawn: bool = False
    undone_by: str | None = None  # the commit by which all of it had been undone
    triage: tuple[Triage, ...] = ()  # oldest first
    notified: tuple[str, ...] = ()  # the `notification_key` of each destination that has been told, sorted

    @property
    def decisions(self) -> list[Triage]:
        """Returns the triage entries that set a state, oldest first."""
        return [entry for entry in self.triage if "state" in entry.sets]

    @property
    def decision(self) -> Triage | None:
        """Returns the latest triage entry that sets a state, which is the one in force."""
        return next(reversed(self.decisions), None)

    @property
    def is_reopened(self) -> bool:
        """Says whether the alert has a finding that is not undone and that its decision does not cover."""
        is_live = not self.withdrawn and not self.undone_by
        return is_live and any(finding.uncovered and not finding.undone_by for finding in self.findings)

    @property
    def state(self) -> State:
        """Returns the alert's state.

        A person's decision to close it holds unless the alert is reopened. Otherwise it is accepted if nobody has
        decided and Perf-Accept trailers cover it, withdrawn if the analysis no longer finds it, and fixed if it is
        undone.
        """
        decision = self.decision
        chosen = decision.state if decision and not self.is_reopened else State.OPEN
        if chosen.is_closed:
            return chosen
        findings = self.relevant_findings
        if not decision and not self.withdrawn and findings and all(finding.accepted for finding in findings):
            return State.ACCEPTED
        if self.withdrawn:
            return State.WITHDRAWN
        return State.FIXED if self.undone_by else chosen

    @property
    def note(self) -> str:
        """Returns the latest note. An alert that only trailers have accepted has those as its note."""
        written = next((entry.note for entry in reversed(self.triage) if "note" in entry.sets), "")
        if written or self.decision or self.state is not State.ACCEPTED:
            return written
        return "; ".join(dict.fromkeys(f"Perf-Accept: {finding.accepted}" for finding in self.relevant_findings))

    @property
    def link(self) -> str:
        return next((entry.link for entry in reversed(self.triage) if "link" in entry.sets), "")

    @property
    def relevant_findings(self) -> tuple[Finding, ...]:
        """Returns the findings that matter now, as a headline or a bisection should use them.

        Of the findings that are not undone, these are the uncovered ones, else those that no trailer accepts, else all.
        If every finding is undone, the same choice is made among all of them.
        """
        lasting = tuple(finding for finding in self.findings if not finding.undone_by) or self.findings
        uncovered = tuple(finding for finding in lasting if finding.uncovered)
        return uncovered or tuple(finding for finding in lasting if not finding.accepted) or lasting

    @property
    def fingerprint(self) -> str:
        """Returns a hash of what got worse and by how much, by which a decision can say what its author saw."""
        return digest([(f.kind, f.track, f.before, f.after, f.reason) for f in self.findings])[:16]

    def notification_key(self, destination: str) -> str:
        """Returns the entry that `notified` gets once a destination has been told.

        A reopened alert has a new key, so that it is announced again.
        """
        if self.decision and self.is_reopened:
            return f"{destination} after {self.decision.time.timestamp()}"
        return destination

    def with_uncovered(self, uncovered: Collection[Finding]) -> "Alert":
        """Returns the alert with only these of its findings marked as uncovered."""
        marked = set(uncovered)
        findings = (f if f.uncovered == (f in marked) else replace(f, uncovered=f in marked) for f in self.findings)
        return replace(self, findings=tuple(findings))

    @property
    def certainty(self) -> Certainty:
        """Returns the certainty of the surest relevant finding."""
        return min((finding.certainty for finding in self.relevant_findings), key=list(Certainty).index)

    @property
    def kinds(self) -> list[Kind]:
        found = {finding.kind for finding in self.findings}
        return [kind for kind in Kind if kind in found]


def _is_web_address(link: str) -> bool:
    try:
        parts = urlsplit(link)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and link.isprintable() and " " not in link
