"""Marks which of an alert's findings are covered by a person's decision, or by a commit's `Perf-Accept` trailer.

A *finding* is one detected change, and a *decision* is a state, such as "accepted", that somebody gave its alert. A
decision does not cover a finding that came later or has grown since, and the alert is then open again. Both marks are
worked out anew by every analysis. So an alert that a spike has reopened closes again when the spike is withdrawn, and
an alert opens when narrowing its range leaves the trailer's commit out.

A change goes from one *level*, or steady value, to another. A *shift* is a change that most of one machine's noisy
series, its *suite*, make together.
"""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from perfboard.analysis.findings.changes import series_track
from perfboard.analysis.project import Project
from perfboard.analysis.series import LEAST_CHANGE, Series, Verdict
from perfboard.policy import accepts
from perfboard.results import Better
from perfboard.results.alerts import Alert, Finding, Kind, State

Topic = tuple[str, Kind | None]


def topic(project: Project, finding: Finding) -> Topic:
    """Returns a key for what a finding is about.

    It stays the same when a step turns out to be a drift, and when an alias joins two series.
    """
    if finding.series is not None:
        return series_track(project.series[finding.series]), None
    if finding.before is not None:
        return finding.track, None
    prefix, number, variant = finding.track.split("/", 2)
    joined = project.series[int(number)].id if finding.metric else project.benchmarks.number[int(number)]
    return f"{prefix}/{joined}/{variant}", finding.kind


def mark_uncovered(project: Project, alerts: Sequence[Alert]) -> list[Alert]:
    """Returns the alerts in the same order, with `uncovered` set on each finding."""
    coverage = _Coverage(project)
    oldest_first = sorted(alerts, key=lambda alert: project.positions.get(alert.commit, -1))
    marked = {alert.id: coverage.mark(alert) for alert in oldest_first}
    return [marked[alert.id] for alert in alerts]


class _Coverage:
    """Decides which findings the decisions cover. It must get the alerts oldest first.

    The parts of an alert that has split share the size that was decided on, so the earlier parts use some of it up.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        # By decided change and machine: the level at which the first of its parts began.
        self._starts: dict[tuple[Finding, str], float] = {}

    def mark(self, alert: Alert) -> Alert:
        """Returns the alert with `uncovered` set on each finding that its decisions and trailers do not cover."""
        if alert.withdrawn or alert.decision is None or alert.decision.state is State.OPEN:
            return alert.with_uncovered(())
        decided, contested = defaultdict[Topic, list[Finding]](list), set[Topic]()
        for entry in reversed(alert.decisions):
            # Alerts that have merged bring their own decisions, and one of them may still be open.
            holds = entry.state.is_closed or entry.state is alert.decision.state
            for finding in entry.covers or ():
                about = topic(self._project, finding)
                if not holds:
                    contested.add(about)
                elif about not in contested:
                    decided[about].append(finding)
        shifts = [f for findings in decided.values() for f in findings if f.series is None and f.before is not None]

        def is_covered(finding: Finding) -> bool:
            about = topic(self._project, finding)
            if about in contested and about not in decided:
                return False
            return bool(finding.accepted) or self._is_within(finding, decided.get(about, ()), shifts)

        uncovered = [finding for finding in alert.findings if not is_covered(finding)]
        has_series = any(finding.series is not None for finding in alert.findings)
        if has_series and all(finding.series is None for finding in uncovered):
            # A suite's shift only sums up the changes of its series, and those are covered.
            uncovered = [finding for finding in uncovered if finding.before is None]
        return alert.with_uncovered(uncovered)

    def _is_within(self, finding: Finding, decided: Sequence[Finding], shifts: Sequence[Finding]) -> bool:
        """Returns whether a finding is no larger than one that was decided on.

        `decided` are the decided findings on the same topic, and `shifts` the decided shifts of whole suites.
        """
        if finding.before is None:  # it has no size, so only the metrics that replaced a lost one can differ
            return any(finding.successors == other.successors for other in decided)
        series = self._project.series.get(finding.series or 0)
        own = (shift for shift in shifts if series and (shift.label, shift.variant) == (series.machine, series.variant))
        expected = [_expected_from_shift(shift, finding, series) for shift in own] if series else []
        decided = [change for change in decided if not series or self._covers_machines(change, finding)]
        for change in *decided, *_consecutive_sums(series, decided), *expected:
            start = self._starts.get((change, finding.label), finding.before)
            if not _has_grown(series, change, finding, start):
                self._starts[change, finding.label] = start
                return True
        return False

    def _covers_machines(self, decided: Finding, finding: Finding) -> bool:
        """Returns whether a series' change shows only on machines on which the decided one did.

        A change on only some machines has their unique names in its label, and one without a label shows on all.
        """
        if decided.label in ("", finding.label):
            return True
        machines = [name for name in self._project.machine_names if name in finding.label]
        return bool(machines) and all(name in decided.label for name in machines)


def _has_grown(series: Series | None, decided: Finding, finding: Finding, start: float) -> bool:
    """Returns whether a change is larger than the decided one. Its earlier parts, if any, began at level `start`.

    An exact change has grown if it exceeds the decided one by more than the series' tolerance, as a difference or as a
    ratio. A noisy change is compared as a ratio. It must exceed the decided one by the series' `least_change`, and by
    more than the two confidence intervals allow.
    """
    (before, after), (was, became) = finding.levels, decided.levels
    sign = math.copysign(1, after - before)
    start = sign * min(sign * start, sign * before)
    is_exact = series is not None and series.exact
    ratio = start / was if start * was > 0 else 1.0
    scale = min(ratio, 1.0) if is_exact else ratio
    size, allowed = sign * (after - start), scale * abs(became - was)
    doubt = 0.0 if is_exact else _margin(finding, -sign) + scale * _margin(decided, sign)
    if size - allowed <= doubt or math.isclose(size, allowed):
        return False
    return not _is_same(series, start + sign * allowed, after)


def _margin(finding: Finding, direction: float) -> float:
    """Returns how far a finding's interval reaches beyond its estimate, upwards or downwards."""
    bound = finding.high if direction > 0 else finding.low
    return 0.0 if bound is None else max(direction * (bound - (finding.levels[1] - finding.levels[0])), 0.0)


def _is_same(series: Series | None, one: float, other: float) -> bool:
    """Returns whether two levels count as the same. Without a series, they are those of a suite."""
    return series.judge(one, other) is Verdict.SAME if series else abs(other - one) < LEAST_CHANGE * abs(one)


def _consecutive_sums(series: Series | None, changes: Sequence[Finding]) -> Iterator[Finding]:
    """Yields the sums of changes of which each begins at the level where the last one ended.

    Such changes can become a single finding, when their commits are squashed or more values come in.
    """
    ordered = sorted(
        changes, key=lambda change: math.copysign(1, change.levels[1] - change.levels[0]) * change.levels[0]
    )
    for number, first in enumerate(ordered):
        whole = first
        for later in ordered[number + 1 :]:
            if later.commit != whole.commit and _is_same(series, whole.levels[1], later.levels[0]):
                offset = later.levels[0] - whole.levels[0]
                low, high = (None if bound is None else bound + offset for bound in (later.low, later.high))
                whole = dataclasses.replace(later, before=whole.before, low=low, high=high)
                yield whole


def _expected_from_shift(shift: Finding, finding: Finding, series: Series) -> Finding:
    """Returns the change that a suite's shift would make in one of its series, which may show it only later."""
    ratio = (shift.levels[1] + _margin(shift, 1)) / shift.levels[0]
    after = finding.levels[0] * (1 / ratio if series.better == Better.HIGHER else ratio)
    return dataclasses.replace(finding, after=after, low=None, high=None)


def apply_trailers(project: Project, alerts: Sequence[Alert]) -> list[Alert]:
    """Returns the alerts with `accepted` set on each finding whose range has a commit with a matching trailer."""
    if not any(commit.accepts for commit in project.first_parents):
        return list(alerts)
    names = defaultdict[int, set[str]](set)  # each series' old and new names, since a trailer outlasts a renaming
    stored = project.store.series(project.name)["benchmark"].to_dict()
    for number, series in project.series.items():
        names[series.id] |= {series.benchmark, stored[number]}

    @functools.cache
    def patterns(since: str | None, until: str) -> list[str]:
        return [pattern for commit in project.between(since, until) for pattern in commit.accepts]

    def covering_pattern(alert: Alert, finding: Finding) -> str:
        # A trailer cannot accept a failure, which nobody intends, or a drift, which no single commit causes.
        if finding.kind not in (Kind.STEP, Kind.MISSING):
            return ""
        known_as = {finding.label} if finding.series is None else names[finding.series]
        given = patterns(finding.since, finding.until)
        if finding.series is not None and not project.series[finding.series].exact:  # its own range is an estimate
            given = [*patterns(alert.since, alert.until), *given]
        return next((pattern for pattern in given if any(accepts(pattern, name) for name in known_as)), "")

    def mark(alert: Alert) -> Alert:
        covers = {finding: covering_pattern(alert, finding) for finding in alert.findings}
        of_series = [pattern for finding, pattern in covers.items() if finding.series is not None]
        if of_series and all(of_series):  # a suite's shift only sums up the changes of its series
            covers |= {finding: of_series[0] for finding in covers if finding.kind is Kind.SHIFT}
        findings = tuple(dataclasses.replace(f, accepted=covers[f]) if covers[f] else f for f in alert.findings)
        return dataclasses.replace(alert, findings=findings)

    return list(map(mark, alerts))
