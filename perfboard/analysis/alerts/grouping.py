"""Gathers the findings that are for the worse into one alert for each culprit commit."""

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

MAX_JOIN_DISTANCE = 5  # measured commits: how far a noisy change is drawn to a cause that other series point at
RECOVERY_COMMITS = 30  # a machine's commits after a shift is undone, which show whether a series came back with it


class _Affinity(enum.IntEnum):
    """How good a reason there is to put a noisy change with the findings at a nearby commit."""

    NONE = 0
    IN_THEIR_RANGE = 1  # they are noisy too, and its own commit could be their cause
    IN_OWN_RANGE = 2  # their commit could be its cause
    SUITE_SHIFT = 3  # its whole suite moved there
    EXACT_TWIN = 4  # an exact metric of its benchmark moved there


def group_findings(project: Project, tracks: Mapping[str, Track]) -> list[Alert]:
    """Oldest first, and not yet numbered."""
    suites = {suite.track: suite for suite in noisy_suites(project)}
    found = [finding for track in tracks.values() for finding in track.findings if _is_worse(project, suites, finding)]
    suite_of = {series.id: track for track, suite in suites.items() for series in suite.series}
    votes = Counter(finding.commit for finding in found)
    found.sort(key=lambda finding: _precedence(project, finding, votes[finding.commit]))
    steps: dict[int, list[Finding]] = {}  # by the culprit's position; the first finding is the one that says where
    taken = defaultdict[str, set[int]](set)
    drifts: list[list[Finding]] = []
    for finding in found:
        if finding.kind is Kind.DRIFT:
            home = next((others for others in drifts if _drift_together(project, others[0], finding)), None)
            if home is None:
                home = []
                drifts.append(home)
        else:
            culprit = _choose_culprit(project, finding, steps, suite_of.get(finding.series or 0), taken[finding.track])
            taken[finding.track].add(culprit)
            home = steps.setdefault(culprit, [])
        home.append(finding)
    alerts = [_build_alert(project, suites, findings) for findings in (*steps.values(), *drifts)]
    return sorted(alerts, key=lambda alert: project.positions[alert.commit])


def _is_worse(project: Project, suites: Mapping[str, NoisySuite], finding: Finding) -> bool:
    if finding.series is not None:
        return verdict_on(project.series[finding.series], finding) is Verdict.WORSE
    return suites[finding.track].is_worse(finding) if finding.track in suites else not is_refuted(finding)


def _is_noisy(project: Project, finding: Finding) -> bool:
    return finding.series is not None and not project.series[finding.series].exact


def _precedence(project: Project, finding: Finding, votes: int) -> tuple[object, ...]:
    """Those that say best where their cause is come first, and the rest gather around them."""
    is_suite = finding.series is None and finding.before is not None
    vagueness = _is_noisy(project, finding), is_suite
    reach = culprit_range(finding, project.positions)
    return finding.certainty is Certainty.SUSPECTED, vagueness, -votes, len(reach), reach.stop, finding.track


def _choose_culprit(
    project: Project, finding: Finding, steps: Mapping[int, list[Finding]], suite: str | None, taken: set[int]
) -> int:
    """Its position. `taken` are the culprits of its track's other changes, which cannot be this one's too."""
    own, reach = project.positions[finding.commit], culprit_range(finding, project.positions)
    if finding.kind is not Kind.SHIFT and not _is_noisy(project, finding):
        return own

    def pull(position: int) -> _Affinity:
        others = steps[position]
        if all(other.before is None for other in others) or position in taken:
            return _Affinity.NONE
        is_close = abs(position - own) <= MAX_JOIN_DISTANCE
        surer = _precise_findings(project, others)
        if (position in reach or abs(position - own) == 1) and _has_exact_metric(project, finding, surer):
            return _Affinity.EXACT_TWIN
        shifted = (other for other in surer if other.kind is Kind.SHIFT and other.track == suite)
        if any(position in reach or (is_close and have_similar_size(shift, finding)) for shift in shifted):
            return _Affinity.SUITE_SHIFT
        if is_close and position in reach:
            return _Affinity.IN_OWN_RANGE
        if is_close and not surer and own in culprit_range(others[0], project.positions):
            return _Affinity.IN_THEIR_RANGE
        return _Affinity.NONE

    near = [
        p
        for p in range(min(own - MAX_JOIN_DISTANCE, reach.start), max(own + MAX_JOIN_DISTANCE + 1, reach.stop))
        if p in steps
    ]
    pulls = {position: pull(position) for position in near}
    drawing = [position for position in near if pulls[position] is not _Affinity.NONE]
    return max(drawing, key=lambda position: (pulls[position], -abs(position - own), position), default=own)


def _precise_findings(project: Project, findings: Iterable[Finding]) -> list[Finding]:
    """Those before the first noisy series'."""
    return list(itertools.takewhile(lambda finding: not _is_noisy(project, finding), findings))


def _has_exact_metric(project: Project, finding: Finding, surer: Iterable[Finding]) -> bool:
    """Whether an exact metric of the same benchmark is among them."""
    subjects = {project.series[other.series].subject for other in surer if other.series is not None}
    return finding.series is not None and project.series[finding.series].subject in subjects


def _drift_together(project: Project, one: Finding, other: Finding) -> bool:
    """Over mostly the same commits."""
    a, b = culprit_range(one, project.positions), culprit_range(other, project.positions)
    return 2 * (min(a.stop, b.stop) - max(a.start, b.start)) >= max(len(a), len(b))


def _recovered_with_shift(
    project: Project, suite: NoisySuite, shift: Finding, findings: Iterable[Finding]
) -> list[Finding]:
    """The symptoms of a shift whose values, since it was undone, are compatible with their earlier level."""
    members = {series.id for series in suite.series}
    symptoms = [finding for finding in findings if finding.series in members and have_similar_size(finding, shift)]
    if not shift.undone_by or not symptoms:
        return []
    runs = suite.among(project.trend_runs)
    runs = runs[runs["position"] >= project.positions[shift.undone_by]]
    runs = runs[runs["position"].isin(runs["position"].unique()[:RECOVERY_COMMITS])]
    of_series = {number: project.series[number] for finding in symptoms if (number := finding.series) is not None}
    grid = SeriesMatrix.read(project, list(of_series.values()), runs).medians()
    rows = {number: row for row, number in enumerate(of_series)}

    def is_back(finding: Finding) -> bool:
        before, after = finding.levels
        _, values = grid.row(rows[finding.series or 0])
        if len(values) < 2:
            return False
        level = float(np.median(values))
        # The standard error of a median, from the median absolute deviation, which a spike does not widen.
        error = 1.86 * float(np.median(np.abs(values - level))) / math.sqrt(len(values))
        return (level - before) / (after - before) <= UNDONE_REMAINDER + 2 * error / abs(after - before)

    return list(filter(is_back, symptoms))


def _build_alert(project: Project, suites: Mapping[str, NoisySuite], findings: list[Finding]) -> Alert:
    lead = findings[0]

    def order(finding: Finding) -> tuple[object, ...]:
        series = project.series.get(finding.series or 0)
        return series is not None, -finding_size(finding), series.order if series else finding.label

    # A suite's series are its symptoms: one of them that is too noisy to show its return must not keep the alert open.
    shifts = [finding for finding in findings if finding.kind is Kind.SHIFT]
    waiting = [finding for finding in findings if not finding.undone_by]
    excused = {
        finding for shift in shifts for finding in _recovered_with_shift(project, suites[shift.track], shift, waiting)
    }
    deciding = [finding for finding in findings if finding not in excused]
    undoing = [finding.undone_by for finding in deciding if finding.undone_by]
    undone_by = max(undoing, key=project.positions.__getitem__) if len(undoing) == len(deciding) else None
    return Alert(0, lead.commit, lead.since, lead.until, tuple(sorted(findings, key=order)), undone_by=undone_by)
