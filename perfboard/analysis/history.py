"""Series along the trend line, and the commits at which they changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from perfboard.analysis.project import Project
from perfboard.analysis.verdicts import Series, Verdict
from perfboard.detect import change_points, exact_changes
from perfboard.results import Commit

LEFT_WHEN_UNDONE = 0.25  # of a noisy change: a level is never met again exactly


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

    @property
    def benchmark_edited(self) -> bool:
        return self.last_before.fingerprint != self.first_after.fingerprint


@dataclass(frozen=True)
class History:
    series: Series
    points: list[Point]

    def changes(self) -> list[Change]:
        found = (exact_changes if self.series.exact else change_points)([point.value for point in self.points])
        changes = []
        for number, step in enumerate(found):
            if (verdict := self.series.judge(step.before, step.after)) is not Verdict.SAME:
                back = (later for later in found[number + 1 :] if self._is_back(step.before, step.after, later.after))
                undone_by = next((self.points[later.index].commit for later in back), None)
                around = self.points[step.index - 1], self.points[step.index]
                changes.append(Change(self.series, *around, step.before, step.after, verdict, undone_by))
        return changes

    def _is_back(self, before: float, after: float, now: float) -> bool:
        slack = 0 if self.series.exact else LEFT_WHEN_UNDONE * abs(after - before)
        return now <= before + slack if after > before else now >= before - slack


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


def histories(project: Project, of_series: Collection[int] | None = None) -> dict[int, History]:
    positions = {commit.sha: position for position, commit in enumerate(project.trend)}
    points = project.store.points(project.name, of_series).merge(project.clean_runs[["run", "commit"]], on="run")
    points = points.assign(position=points["commit"].map(positions)).dropna(subset="position")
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
        history = found.setdefault(number, History(series, []))
        history.points.append(Point(project.trend[int(position)], *levels, result, fingerprint))
    return found


def regressions(project: Project, of_histories: Collection[History] | None = None) -> list[Regression]:
    """Newest first."""
    by_commit = defaultdict[str, list[Change]](list)
    for history in histories(project).values() if of_histories is None else of_histories:
        for change in history.changes():
            if change.verdict is Verdict.WORSE:
                by_commit[change.first_after.commit.sha].append(change)
    return [
        Regression(commit, sorted(by_commit[commit.sha], key=lambda change: change.series.order))
        for commit in reversed(project.trend)
        if commit.sha in by_commit
    ]
