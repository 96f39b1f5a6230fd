"""Prepares a series' history for display: its points, its changes, the levels between those, and its related series.

A *series* is one metric of one benchmark, and a *level* is the value at which it stays between two changes. Its history
runs along the *trend line*, the tracked branch's measured commits, and a *position* is an index into that. The analysis
stores each series' detected changes, or *findings*, in a *track*.
"""

from __future__ import annotations

import itertools
import json
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfboard.analysis.alerts.updating import update_tracks
from perfboard.analysis.detectors import Detector
from perfboard.analysis.findings.changes import (
    accumulate_small_steps,
    find_changes,
    mark_undone,
    series_track,
    verdict_on,
)
from perfboard.analysis.matrix import SeriesMatrix
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, Verdict, result_key
from perfboard.detect.changes import Array
from perfboard.detect.noise import fast_median, robust_std
from perfboard.detect.two_sample import MIN_HISTORY
from perfboard.results import Commit
from perfboard.results.alerts import Certainty, Finding, Kind
from perfboard.store import Track

BAND_STDS = 2  # the noise band reaches this many standard deviations to each side: about 95% of normal noise

_SETTINGS = "target", "compiler"  # the parameters that say where a case runs, not what it is


@dataclass(frozen=True)
class HistoryPoint:
    """Holds a series' value at one commit.

    For a noisy series that is the median of the commit's runs. For an exact one it is the worst of the machines' latest
    values.
    """

    commit: Commit
    value: float
    low: float
    high: float
    result: int  # the id of the latest run's result, for its artifacts
    fingerprint: str


@dataclass(frozen=True)
class HistoryChange:
    """Describes a change in a history, between its neighbouring points `last_before` and `first_after`."""

    series: Series
    last_before: HistoryPoint
    first_after: HistoryPoint
    before: float
    after: float
    verdict: Verdict
    undone_by: Commit | None  # where the series came back to its earlier level, or passed it
    finding: Finding | None = None

    @property
    def benchmark_edited(self) -> bool:
        return self.last_before.fingerprint != self.first_after.fingerprint


@dataclass(frozen=True)
class SeriesHistory:
    """Holds a series' points along the trend line, oldest first."""

    series: Series
    points: list[HistoryPoint]
    findings: Sequence[Finding] | None = None  # from an analysis of the whole project, which cancels shared noise
    detector: Detector | None = None

    def all_findings(self) -> Sequence[Finding]:
        """Returns the given findings, or else detects them in the points. Some are too small to count as changes."""
        if self.findings is not None:
            return self.findings
        commits, values = [point.commit.sha for point in self.points], [point.value for point in self.points]
        found = find_changes(self.series, commits, values, self.detector)
        return mark_undone(accumulate_small_steps(found, self.series), self.series)

    def changes(self) -> list[HistoryChange]:
        """Returns the findings that exceed the series' thresholds, oldest first."""
        places = {point.commit.sha: place for place, point in enumerate(self.points)}
        changes = []
        for found in self.all_findings():
            verdict = verdict_on(self.series, found)
            if verdict is not Verdict.SAME and places.get(found.commit):  # the first point has none before it
                around = self.points[places[found.commit] - 1], self.points[places[found.commit]]
                undone_by = self.points[places[found.undone_by]].commit if found.undone_by in places else None
                changes.append(HistoryChange(self.series, *around, *found.levels, verdict, undone_by, found))
        return changes


@dataclass(frozen=True)
class Regression:
    """Holds everything that got worse at one commit."""

    commit: Commit
    changes: list[HistoryChange]

    @property
    def undone_by(self) -> Commit | None:
        """Returns the commit by which all of its changes had been undone, if they have."""
        undoing = [change.undone_by for change in self.changes if change.undone_by]
        return max(undoing, key=lambda commit: commit.date) if len(undoing) == len(self.changes) else None


def histories(
    project: Project,
    of_series: Collection[int] | None = None,
    tracks: Mapping[str, Track] | None = None,
    since: int = 0,
) -> dict[int, SeriesHistory]:
    """Returns the histories of some series, or of all, by id, from position `since` of the trend line.

    With `tracks`, their changes are the findings there. Otherwise each history detects its own.
    """
    runs = project.trend_runs[project.trend_runs["position"] >= since] if since else project.trend_runs
    stored = None if of_series is None else project.stored_ids(of_series)
    first_run = int(runs["number"].min()) if since and len(runs) else 0
    points = project.store.points(project.name, stored, from_run=first_run)
    positions = dict(zip(runs["run"].tolist(), runs["position"].tolist(), strict=True))
    machines = dict(zip(runs["run"].tolist(), runs["machine"].tolist(), strict=True))
    pooled = defaultdict[int, dict[int, list[tuple[int, HistoryPoint]]]](dict)
    columns = "series", "run", "value", "low", "high", "result", "fingerprint"
    for number, run, *fields in zip(*(points[name].tolist() for name in columns), strict=True):
        if (position := positions.get(run)) is not None:
            point = HistoryPoint(project.trend[position], *fields)
            pooled[project.series[number].id].setdefault(position, []).append((machines[run], point))
    found: dict[int, SeriesHistory] = {}
    for number in sorted(pooled):
        series = project.series[number]
        line = [_pool_runs(series, pooled[number][position]) for position in sorted(pooled[number])]
        findings = None if tracks is None else tracks.get(series_track(series), Track()).findings
        found[number] = SeriesHistory(series, line, findings, project.detectors.get(series.detector))
    return found


def _pool_runs(series: Series, by_machine: list[tuple[int, HistoryPoint]]) -> HistoryPoint:
    """Returns one point for all the runs of a commit, which are given oldest first with their machines."""
    runs = [point for _, point in by_machine]
    if len(runs) == 1:
        return runs[0]
    if series.exact:
        worst = series.worst(point.value for point in dict(by_machine).values())
        return next(point for point in reversed(runs) if point.value == worst)
    low, high = min(run.low for run in runs), max(run.high for run in runs)
    return replace(runs[-1], value=statistics.median(run.value for run in runs), low=low, high=high)


def newest_values(project: Project, of_series: Sequence[Series], commits: int) -> list[list[float]]:
    """Returns each series' values at up to this many commits.

    Only a series that has few values at the trend line's newest commits is read from its beginning.
    """
    runs, found = project.trend_runs, {}
    pending = list(of_series)
    starts = dict.fromkeys([max(len(project.trend) - commits, 0), 0])  # the newest commits, and then all
    for start in starts if len(runs) else ():
        matrix = SeriesMatrix.read(project, pending, runs[runs["position"] >= start])
        medians = matrix.medians()
        for row, series in enumerate(pending):
            positions, values = (matrix if series.exact else medians).row(row)
            found[series] = values[np.diff(positions, append=-1) != 0][-commits:].tolist()  # each commit's latest run
        pending = [series for series in pending if len(found[series]) < commits // 4]
    return [found.get(series, []) for series in of_series]


def regressions(project: Project, of_histories: Collection[SeriesHistory] | None = None) -> list[Regression]:
    """Returns the confirmed changes for the worse by commit, newest first.

    Unlike alerts, they leave out failures, suspected changes and triage.
    """
    if of_histories is None:
        of_histories = histories(project, tracks=update_tracks(project, {}, None)).values()
    by_commit = defaultdict[str, list[HistoryChange]](list)
    for history in of_histories:
        for change in history.changes():
            is_suspected = change.finding and change.finding.certainty is Certainty.SUSPECTED
            if change.verdict is Verdict.WORSE and not is_suspected:
                by_commit[change.first_after.commit.sha].append(change)
    return [
        Regression(commit, sorted(by_commit[commit.sha], key=lambda change: change.series.order))
        for commit in reversed(project.trend)
        if commit.sha in by_commit
    ]


@dataclass(frozen=True)
class Level:
    """Describes the level from point `first` to point `last`. Its `start` and `end` differ only in a drift."""

    first: int
    last: int
    start: float
    end: float


@dataclass(frozen=True)
class LevelFit:
    """Holds the levels of a noisy history, and the width of the noise band around them."""

    levels: list[Level]
    noise: float  # half the band's width: a share of the level if `is_relative`, else in the metric's unit
    is_relative: bool

    def margin(self, level: float) -> float:
        return self.noise * level if self.is_relative else self.noise


def fit_levels(history: SeriesHistory, positions: Mapping[str, int]) -> LevelFit | None:
    """Returns the levels between a history's confirmed changes; None if it is exact, or too short to show its noise."""
    if history.series.exact or len(history.points) < MIN_HISTORY:
        return None
    values = np.array([point.value for point in history.points])
    places = [positions[point.commit.sha] for point in history.points]
    edges, drifts = {0, len(values)}, []
    for finding in history.all_findings():
        if finding.certainty is Certainty.CONFIRMED and {finding.commit, finding.until} <= positions.keys():
            first = int(np.searchsorted(places, positions[finding.commit]))
            stop = int(np.searchsorted(places, positions[finding.until], "right"))
            edges.add(first)
            if finding.kind is Kind.DRIFT:
                edges.add(stop)
                drifts.append(range(first, stop))
    levels = [
        _fit_level(values, first, stop, any(first in drift for drift in drifts))
        for first, stop in itertools.pairwise(sorted(edges))
    ]
    line = np.concatenate([np.linspace(level.start, level.end, level.last - level.first + 1) for level in levels])
    is_relative = bool(min(values.min(), line.min()) > 0)
    return LevelFit(levels, BAND_STDS * robust_std((values - line) / (line if is_relative else 1)), is_relative)


def _fit_level(values: Array, first: int, stop: int, slopes: bool) -> Level:
    """Fits a level to `values[first:stop]` in a way that spikes do not affect.

    The level is their median or, if `slopes` is true, a line through the medians of their two halves.
    """
    own = values[first:stop]
    if not slopes or len(own) < MIN_HISTORY:
        return Level(first, stop - 1, fast_median(own), fast_median(own))
    early, late = (fast_median(half) for half in np.array_split(own, 2))
    return Level(first, stop - 1, early - (late - early) / 2, late + (late - early) / 2)


def versions_of(project: Project, series: Series) -> list[Series]:
    """Returns all the versions of a series, including itself, oldest first."""
    same = {other for other in _of_same_function(project, series) if other.lineage == series.lineage}
    return sorted(same, key=lambda other: (other.version, other.id))


def other_metrics(project: Project, series: Series) -> list[Series]:
    """Returns a series for each metric of the same result, including this one, from its own machine if possible."""
    same = [other for other in _of_same_function(project, series) if result_key(other) == result_key(series)]
    same.sort(key=lambda other: (other == series, other.machine == series.machine, other.version, other.id))
    return sorted({other.metric: other for other in same}.values(), key=lambda other: (other.exact, other.metric))


def counterparts(project: Project, series: Series) -> list[Series]:
    """Returns the newest version of the same case and metric for each other target, compiler, variant and machine."""
    measure, case = (series.metric, series.unit), _case_key(series)
    same = (other for other in _of_same_function(project, series) if (other.metric, other.unit) == measure)
    newest = {o.lineage: o for o in sorted(same, key=lambda other: other.version) if _case_key(o) == case}
    return sorted((o for lineage, o in newest.items() if lineage != series.lineage), key=lambda other: other.order)


def _of_same_function(project: Project, series: Series) -> Iterable[Series]:
    function = series.benchmark.partition("[")[0]
    return (other for other in project.series.values() if other.benchmark.partition("[")[0] == function)


def _case_key(series: Series) -> object:
    """Returns a series' parameters and the words of its pytest id, without those that name a target or a compiler."""
    params, settings = json.loads(series.params), [series.target, series.compiler]
    own = {name: value for name, value in params.items() if name not in _SETTINGS and value not in settings}
    words = f"-{series.benchmark.partition('[')[2].removesuffix(']')}-"
    for setting in filter(None, [*(str(params[name]) for name in params.keys() - own.keys()), *settings]):
        words = words.replace(f"-{setting}-", "-", 1)
    return own, words.strip("-")
