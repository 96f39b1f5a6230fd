"""Series along the trend line, and the commits at which they changed."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from perfboard.analysis.detectors import Detector
from perfboard.analysis.findings.changes import added_up, changes_of, series_track, verdict_on, with_undoing
from perfboard.analysis.findings.tracking import follow
from perfboard.analysis.grid import Grid
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, Verdict
from perfboard.results import Commit
from perfboard.results.alerts import Certainty, Finding
from perfboard.store import Track


@dataclass(frozen=True)
class Point:
    """A commit's runs, pooled: their median if the metric is noisy, else the worst of each machine's latest."""

    commit: Commit
    value: float
    low: float
    high: float
    result: int  # of the latest run, for its artifacts
    fingerprint: str


@dataclass(frozen=True)
class Change:
    """The cause lies after `last_before`, up to and including `first_after`."""

    series: Series
    last_before: Point
    first_after: Point
    before: float
    after: float
    verdict: Verdict
    undone_by: Commit | None  # where the series came back to its earlier level, or passed it
    finding: Finding | None = None

    @property
    def benchmark_edited(self) -> bool:
        return self.last_before.fingerprint != self.first_after.fingerprint


@dataclass(frozen=True)
class History:
    series: Series
    points: list[Point]
    findings: Sequence[Finding] | None = None  # from an analysis of the whole project, which cancels shared noise
    detector: Detector | None = None

    def found(self) -> Sequence[Finding]:
        """Its findings, or else those of its own points. Some are too small to count as changes."""
        if self.findings is not None:
            return self.findings
        commits, values = [point.commit.sha for point in self.points], [point.value for point in self.points]
        found = changes_of(self.series, commits, values, self.detector)
        return with_undoing(added_up(found, self.series), self.series)

    def changes(self) -> list[Change]:
        places = {point.commit.sha: place for place, point in enumerate(self.points)}
        changes = []
        for found in self.found():
            if (verdict := verdict_on(self.series, found)) is not Verdict.SAME and places.get(found.commit):
                around = self.points[places[found.commit] - 1], self.points[places[found.commit]]
                undone_by = self.points[places[found.undone_by]].commit if found.undone_by in places else None
                changes.append(Change(self.series, *around, *found.levels, verdict, undone_by, found))
        return changes


@dataclass(frozen=True)
class Regression:
    """Everything that got worse at one commit."""

    commit: Commit
    changes: list[Change]

    @property
    def undone_by(self) -> Commit | None:
        """The commit by which all of it had been undone."""
        undoing = [change.undone_by for change in self.changes if change.undone_by]
        return max(undoing, key=lambda commit: commit.date) if len(undoing) == len(self.changes) else None


def histories(
    project: Project,
    of_series: Collection[int] | None = None,
    tracks: Mapping[str, Track] | None = None,
    since: int = 0,
) -> dict[int, History]:
    """With `tracks`, their changes are the ones found there. They start at position `since` of the trend line."""
    runs = project.trend_runs[project.trend_runs["position"] >= since] if since else project.trend_runs
    stored = None if of_series is None else project.stored_ids(of_series)
    first_run = int(runs["number"].min()) if since and len(runs) else 0
    points = project.store.points(project.name, stored, from_run=first_run)
    positions = dict(zip(runs["run"].tolist(), runs["position"].tolist(), strict=True))
    machines = dict(zip(runs["run"].tolist(), runs["machine"].tolist(), strict=True))
    pooled = defaultdict[int, dict[int, list[tuple[int, Point]]]](dict)
    columns = "series", "run", "value", "low", "high", "result", "fingerprint"
    for number, run, *fields in zip(*(points[name].tolist() for name in columns), strict=True):
        if (position := positions.get(run)) is not None:
            point = Point(project.trend[position], *fields)
            pooled[project.series[number].id].setdefault(position, []).append((machines[run], point))
    found: dict[int, History] = {}
    for number in sorted(pooled):
        series = project.series[number]
        line = [_pooled(series, pooled[number][position]) for position in sorted(pooled[number])]
        findings = None if tracks is None else tracks.get(series_track(series), Track()).findings
        found[number] = History(series, line, findings, project.detectors.get(series.detector))
    return found


def _pooled(series: Series, by_machine: list[tuple[int, Point]]) -> Point:
    runs = [point for _, point in by_machine]
    if len(runs) == 1:
        return runs[0]
    if series.exact:
        worst = series.worst(point.value for point in dict(by_machine).values())
        return next(point for point in reversed(runs) if point.value == worst)
    low, high = min(run.low for run in runs), max(run.high for run in runs)
    return replace(runs[-1], value=statistics.median(run.value for run in runs), low=low, high=high)


def newest_values(project: Project, of_series: Sequence[Series], commits: int) -> list[list[float]]:
    """Of each series, at up to this many commits. Only one that has few of the newest is read from its beginning."""
    runs, found = project.trend_runs, {}
    pending = list(of_series)
    for start in dict.fromkeys([max(len(project.trend) - commits, 0), 0]) if len(runs) else ():
        grid = Grid.read(project, pending, runs[runs["position"] >= start])
        medians = grid.medians()
        for row, series in enumerate(pending):
            positions, values = (grid if series.exact else medians).row(row)
            found[series] = values[np.diff(positions, append=-1) != 0][-commits:].tolist()  # a commit's latest
        pending = [series for series in pending if len(found[series]) < commits // 4]
    return [found.get(series, []) for series in of_series]


def regressions(project: Project, of_histories: Collection[History] | None = None) -> list[Regression]:
    """The confirmed changes for the worse, newest first. `alerts` also has failures, suspected changes and triage."""
    if of_histories is None:
        of_histories = histories(project, tracks=follow(project, {}, None)).values()
    by_commit = defaultdict[str, list[Change]](list)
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
