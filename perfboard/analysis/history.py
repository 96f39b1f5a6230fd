"""Series along the trend line, and the commits at which they changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from perfboard.analysis.changes import added_up, changes_of, series_track, verdict_on, with_undoing
from perfboard.analysis.project import Project
from perfboard.analysis.tracking import follow
from perfboard.analysis.verdicts import Series, Verdict
from perfboard.results import Commit
from perfboard.results.alerts import Certainty, Finding
from perfboard.store import Track


@dataclass(frozen=True)
class Point:
    """A commit's runs, pooled: their median if the metric is noisy, the latest if it is exact."""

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

    def changes(self) -> list[Change]:
        findings = self.findings
        if findings is None:
            commits, values = [point.commit.sha for point in self.points], [point.value for point in self.points]
            findings = with_undoing(added_up(changes_of(self.series, commits, values), self.series), self.series)
        places = {point.commit.sha: place for place, point in enumerate(self.points)}
        changes = []
        for found in findings:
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
    project: Project, of_series: Collection[int] | None = None, tracks: Mapping[str, Track] | None = None
) -> dict[int, History]:
    """With `tracks`, their changes are the ones found there."""
    points = project.store.points(project.name, None if of_series is None else project.stored_ids(of_series))
    points = points.merge(project.trend_runs[["run", "position"]], on="run")
    points["series"] = points["series"].map({number: series.id for number, series in project.series.items()})
    pooled = points.groupby(["series", "position"]).agg(
        median=("value", "median"),
        latest=("value", "last"),
        low=("low", "min"),
        high=("high", "max"),
        result=("result", "last"),
        fingerprint=("fingerprint", "last"),
    )
    found: dict[int, History] = {}
    for number, position, median, latest, low, high, result, fingerprint in pooled.reset_index().itertuples(
        index=False
    ):
        series = project.series[number]
        levels = (latest,) * 3 if series.exact else (median, low, high)
        if number not in found:
            track = None if tracks is None else tracks.get(series_track(series), Track((), None))
            found[number] = History(series, [], track.findings if track else None)
        found[number].points.append(Point(project.trend[int(position)], *levels, result, fingerprint))
    return found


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
