"""Follows the exact series. Each one's summary is its level, so a run that leaves it there costs one comparison."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from perfboard.analysis.changes import changes_of, series_track, span, with_instability, with_undoing
from perfboard.analysis.grid import Grid
from perfboard.analysis.news import News
from perfboard.analysis.project import Project
from perfboard.analysis.verdicts import Series, Verdict
from perfboard.detect import RECENT
from perfboard.detect.change import Array, Indices
from perfboard.results.alerts import Finding, Kind
from perfboard.store import Track

_SERIES_AT_ONCE = 1000


def follow_exact(project: Project, old: Mapping[str, Track], news: News | None) -> Iterator[tuple[str, Track]]:
    """The tracks that have changed."""
    pending = [series for number, series in project.series.items() if series.exact and number == series.id]
    if news is not None:
        pending = _moved(project, pending, old, news)
    # The whole history is read only where the last few commits do not say what the level was.
    for start in dict.fromkeys([max(0, news.first - RECENT) if news else 0, 0]):
        runs, batches, pending = project.trend_runs[project.trend_runs["position"] >= start], _batches(pending), []
        for batch in batches:
            grid = Grid.read(project, batch, runs)
            for row, series in enumerate(batch):
                positions, values = grid.row(row)
                kept: list[Finding] = []
                if news and start:
                    if series.slack(1) or not len(positions) or positions[0] >= news.first:
                        pending.append(series)
                        continue
                    earlier = old.get(series_track(series), Track((), None)).findings
                    kept = [f for f in earlier if _lies_before(project, f, int(positions[0]))]
                yield series_track(series), _track(project, series, positions, values, kept)


def _batches(of_series: Sequence[Series]) -> list[Sequence[Series]]:
    return [of_series[start : start + _SERIES_AT_ONCE] for start in range(0, len(of_series), _SERIES_AT_ONCE)]


def _lies_before(project: Project, finding: Finding, first: int) -> bool:
    """A window that begins at `first` sees whether that commit is unstable, but not how the series got there."""
    return project.positions.get(finding.commit, first + 1) < first + (finding.kind is not Kind.UNSTABLE)


def _moved(project: Project, of_series: Sequence[Series], old: Mapping[str, Track], news: News) -> list[Series]:
    tracks = [old.get(series_track(series), Track((), None)) for series in of_series]
    levels = np.array([track.summary for track in tracks], float).reshape(-1, 1)
    grid = Grid.read(project, of_series, news.runs)
    measured = grid.counts()
    differs = (grid.values == levels).sum(axis=1) < measured

    def is_settled(finding: Finding) -> bool:
        return 0 < span(finding, project.positions).stop <= news.first

    return [
        series
        for row, (series, track) in enumerate(zip(of_series, tracks, strict=True))
        if differs[row] or (measured[row] and not all(map(is_settled, track.findings[-2:])))
    ]


def _track(project: Project, series: Series, positions: Indices, values: Array, kept: list[Finding]) -> Track:
    if not len(values):
        return Track((), None)
    measured, firsts = np.unique(positions, return_index=True)
    commits = [project.trend[position].sha for position in measured.tolist()]
    latest = values[np.append(firsts[1:], len(values)) - 1]
    changes = changes_of(series, commits, latest)
    lows, highs = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
    unstable = [
        Finding(Kind.UNSTABLE, series_track(series), commits[n], None, commits[n], series.id, low, high)
        for n in np.flatnonzero(lows != highs)
        if series.judge(low := float(lows[n]), high := float(highs[n])) is not Verdict.SAME
    ]
    found = kept + sorted(changes + unstable, key=lambda finding: project.positions[finding.commit])
    return Track(with_undoing(with_instability(found), series), changes[-1].after if changes else float(latest[0]))
