"""Groups the findings that are for the worse into one alert for each culprit commit.

The grouping is greedy. Findings that locate their cause best are placed first, each at its own commit. A noisy change
is located only roughly, so it joins a nearby group if there is a reason to. Drifts are grouped by their overlap.

A *finding* is one detected change: a sudden *step*, a gradual *drift*, or a *shift* of most of one machine's noisy
series (its *suite*) at once. Its *range* is the commits that could have caused it, and the *culprit* is the likeliest
of them. A *track* holds the findings about one series or suite, and a *position* is a commit's index among the tracked
branch's measured commits.
"""

import enum
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from perfboard.analysis.alerts.ranking import finding_size, have_similar_size
from perfboard.analysis.findings.changes import UNDONE_REMAINDER, culprit_range, verdict_on
from perfboard.analysis.findings.presence import is_refuted
from perfboard.analysis.matrix import SeriesMatrix
from perfboard.analysis.noisy_suites import NoisySuite, noisy_suites
from perfboard.analysis.project import Project
from perfboard.analysis.series import Verdict
from perfboard.results.alerts import Alert, Certainty, Finding, Kind
from perfboard.store import Track

MAX_JOIN_DISTANCE = 5  # a noisy change can join the findings of a culprit this many measured commits away
RECOVERY_COMMITS = 30  # commits that are read after a shift is undone, to see whether a series recovered too


class _Affinity(enum.IntEnum):
    """Ranks the reasons for putting a noisy change into the group of findings at a nearby commit."""

    NONE = 0
    IN_THEIR_RANGE = 1  # the group's findings are noisy too, and the change's commit could be their cause
    IN_OWN_RANGE = 2  # the group's commit could be the change's cause
    SUITE_SHIFT = 3  # the change's whole suite moved at the group's commit
    EXACT_METRIC = 4  # an exact metric of the same benchmark moved at the group's commit


def group_findings(project: Project, tracks: Mapping[str, Track]) -> list[Alert]:
    """Returns the alerts that the tracks give, oldest first and not yet numbered."""
    suites = {suite.track: suite for suite in noisy_suites(project)}
    found = [finding for track in tracks.values() for finding in track.findings if _is_worse(project, suites, finding)]
    suite_of = {series.id: track for track, suite in suites.items() for series in suite.series}
    votes = Counter(finding.commit for finding in found)
    found.sort(key=lambda finding: _precedence(project, finding, votes[finding.commit]))
    steps: dict[int, list[Finding]] = {}  # by the culprit's position, which the group's first finding chose
    taken = defaultdict[str, set[int]](set)
    drifts: list[list[Finding]] = []
    for finding in found:
        if finding.kind is Kind.DRIFT:
            group = next((others for others in drifts if _drift_together(project, others[0], finding)), None)
            if group is None:
                group = []
                drifts.append(group)
        else:
            culprit = _choose_culprit(project, finding, steps, suite_of.get(finding.series or 0), taken[finding.track])
            taken[finding.track].add(culprit)
            group = steps.setdefault(culprit, [])
        group.append(finding)
    alerts = [_build_alert(project, suites, findings) for findings in (*steps.values(), *drifts)]
    return sorted(alerts, key=lambda alert: project.positions[alert.commit])


def _is_worse(project: Project, suites: Mapping[str, NoisySuite], finding: Finding) -> bool:
    if finding.series is not None:
        return verdict_on(project.series[finding.series], finding) is Verdict.WORSE
    return suites[finding.track].is_worse(finding) if finding.track in suites else not is_refuted(finding)


def _is_noisy(project: Project, finding: Finding) -> bool:
    return finding.series is not None and not project.series[finding.series].exact


def _precedence(project: Project, finding: Finding, votes: int) -> tuple[object, ...]:
    """Returns a sort key that puts first the findings that locate their cause best.

    `votes` counts the findings at the same commit.
    """
    is_suite = finding.series is None and finding.before is not None
    vagueness = _is_noisy(project, finding), is_suite
    culprits = culprit_range(finding, project.positions)
    return finding.certainty is Certainty.SUSPECTED, vagueness, -votes, len(culprits), culprits.stop, finding.track


def _choose_culprit(
    project: Project, finding: Finding, steps: Mapping[int, list[Finding]], suite: str | None, taken: set[int]
) -> int:
    """Returns the position of the group that a finding joins or starts.

    `steps` are the groups so far, and `suite` is the track of the finding's suite. `taken` are the culprits of the
    other changes on the finding's own track, which cannot be this one's too.
    """
    own, culprits = project.positions[finding.commit], culprit_range(finding, project.positions)
    if finding.kind is not Kind.SHIFT and not _is_noisy(project, finding):
        return own

    def affinity(position: int) -> _Affinity:
        others = steps[position]
        if all(other.before is None for other in others) or position in taken:
            return _Affinity.NONE
        is_close = abs(position - own) <= MAX_JOIN_DISTANCE
        precise = _precise_findings(project, others)
        if (position in culprits or abs(position - own) == 1) and _has_exact_metric(project, finding, precise):
            return _Affinity.EXACT_METRIC
        shifted = (other for other in precise if other.kind is Kind.SHIFT and other.track == suite)
        if any(position in culprits or (is_close and have_similar_size(shift, finding)) for shift in shifted):
            return _Affinity.SUITE_SHIFT
        if is_close and position in culprits:
            return _Affinity.IN_OWN_RANGE
        if is_close and not precise and own in culprit_range(others[0], project.positions):
            return _Affinity.IN_THEIR_RANGE
        return _Affinity.NONE

    start = min(own - MAX_JOIN_DISTANCE, culprits.start)
    stop = max(own + MAX_JOIN_DISTANCE + 1, culprits.stop)
    near = [position for position in range(start, stop) if position in steps]
    affinities = {position: affinity(position) for position in near}
    candidates = [position for position in near if affinities[position] is not _Affinity.NONE]
    return max(candidates, key=lambda position: (affinities[position], -abs(position - own), position), default=own)


def _precise_findings(project: Project, findings: Iterable[Finding]) -> list[Finding]:
    """Returns the findings at the start of a group that locate it well: all those before the first noisy one."""
    return list(itertools.takewhile(lambda finding: not _is_noisy(project, finding), findings))


def _has_exact_metric(project: Project, finding: Finding, precise: Iterable[Finding]) -> bool:
    """Returns whether one of the precise findings is of an exact metric of the same benchmark as `finding`."""
    subjects = {project.series[other.series].subject for other in precise if other.series is not None}
    return finding.series is not None and project.series[finding.series].subject in subjects


def _drift_together(project: Project, one: Finding, other: Finding) -> bool:
    """Returns whether two drifts share at least half of the longer one's commits."""
    a, b = culprit_range(one, project.positions), culprit_range(other, project.positions)
    return 2 * (min(a.stop, b.stop) - max(a.start, b.start)) >= max(len(a), len(b))


def _recovered_with_shift(
    project: Project, suite: NoisySuite, shift: Finding, findings: Iterable[Finding]
) -> list[Finding]:
    """Returns the findings of the series that moved with a suite's shift, and came back when the shift was undone."""
    members = {series.id for series in suite.series}
    followers = [finding for finding in findings if finding.series in members and have_similar_size(finding, shift)]
    if not shift.undone_by or not followers:
        return []
    runs = suite.own_runs(project.trend_runs)
    runs = runs[runs["position"] >= project.positions[shift.undone_by]]
    runs = runs[runs["position"].isin(runs["position"].unique()[:RECOVERY_COMMITS])]
    of_series = {number: project.series[number] for finding in followers if (number := finding.series) is not None}
    matrix = SeriesMatrix.read(project, list(of_series.values()), runs).medians()
    rows = {number: row for row, number in enumerate(of_series)}

    def is_back(finding: Finding) -> bool:
        before, after = finding.levels
        _, values = matrix.row(rows[finding.series or 0])
        if len(values) < 2:
            return False
        level = float(np.median(values))
        # The standard error of a median, from the median absolute deviation, which a spike does not widen.
        error = 1.86 * float(np.median(np.abs(values - level))) / math.sqrt(len(values))
        return (level - before) / (after - before) <= UNDONE_REMAINDER + 2 * error / abs(after - before)

    return list(filter(is_back, followers))


def _build_alert(project: Project, suites: Mapping[str, NoisySuite], findings: list[Finding]) -> Alert:
    """Returns a group's alert, whose range is that of its first finding. It is undone once all its findings are."""
    lead = findings[0]

    def order(finding: Finding) -> tuple[object, ...]:
        series = project.series.get(finding.series or 0)
        return series is not None, -finding_size(finding), series.order if series else finding.label

    # A series that followed its suite's shift, but is too noisy to show its return, must not keep the alert open.
    shifts = [finding for finding in findings if finding.kind is Kind.SHIFT]
    waiting = [finding for finding in findings if not finding.undone_by]
    recovered = {
        finding for shift in shifts for finding in _recovered_with_shift(project, suites[shift.track], shift, waiting)
    }
    deciding = [finding for finding in findings if finding not in recovered]
    undoing = [finding.undone_by for finding in deciding if finding.undone_by]
    undone_by = max(undoing, key=project.positions.__getitem__) if len(undoing) == len(deciding) else None
    return Alert(0, lead.commit, lead.since, lead.until, tuple(sorted(findings, key=order)), undone_by=undone_by)
