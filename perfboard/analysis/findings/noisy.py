"""Follows the noisy series, a machine at a time: cancels shared noise, screens them, analyses those that moved."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from perfboard.analysis.detectors import DEFAULT
from perfboard.analysis.findings.changes import (
    accumulate_small_steps,
    culprit_range,
    find_changes,
    finding_from,
    mark_undone,
    series_track,
    splice_findings,
)
from perfboard.analysis.findings.incremental import ChangedRuns
from perfboard.analysis.findings.parallel import parallel_map
from perfboard.analysis.matrix import SeriesMatrix
from perfboard.analysis.noisy_suites import NoisySuite, noisy_suites
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series
from perfboard.detect import Shape, SharedNoise, shared_noise
from perfboard.detect.changes import Array, Indices
from perfboard.detect.screening import RECENT, WINDOW, SegmentSummary, screen, summarize_segment
from perfboard.results import Better
from perfboard.results.alerts import Certainty, Finding, Kind
from perfboard.store import Track

# The screen compares with a stored level, and can miss a change that is slow or small. So each series is also analysed
# once in this many commits, a few of them each time.
RECHECK_PERIOD = 50
MIN_WINDOW_VALUES = WINDOW // 3  # a series with fewer values in its machine's window is read from its beginning


def update_noisy_tracks(
    project: Project, old: Mapping[str, Track], news: ChangedRuns | None
) -> Iterator[tuple[str, Track]]:
    """The tracks that have changed."""
    for suite in noisy_suites(project):
        if news is None or len(suite.among(news.runs)):
            yield from _SuiteWindow(project, suite, old, news).tracks()


class _SuiteWindow:
    """A suite's runs from a little before the news; all of them in a full analysis."""

    def __init__(self, project: Project, suite: NoisySuite, old: Mapping[str, Track], news: ChangedRuns | None) -> None:
        self.project, self.suite, self.old, self.news = project, suite, old, news
        runs = suite.among(project.trend_runs)
        self.measured = np.unique(runs["position"].to_numpy(int))
        # How many of the suite's commits come before the news.
        self.known = int(np.searchsorted(self.measured, suite.among(news.runs)["position"].min())) if news else 0
        self.start = self._back(WINDOW)
        self.earlier_runs = runs[runs["position"] < self.start]
        self.runs = runs[runs["position"] >= self.start]

    def _back(self, commits: int) -> int:
        """The position that lies this many of the suite's commits before the news."""
        return int(self.measured[self.known - commits]) if self.known > commits else 0

    def tracks(self) -> Iterator[tuple[str, Track]]:
        raw = SeriesMatrix.read(self.project, self.suite.series, self.runs)
        shared = shared_noise(raw.values)
        yield self.suite.track, self._suite_track(shared, raw.positions)
        grid = SeriesMatrix(shared.corrected, raw.positions).medians()
        rows = self._moved(grid, self.news) if self.news else range(len(self.suite.series))
        counts = grid.counts()
        thin = [row for row in rows if self.start and counts[row] < MIN_WINDOW_VALUES]
        beginnings = SeriesMatrix.beginnings(
            self.project, {row: self.suite.series[row] for row in thin}, self.earlier_runs
        )

        def analysed(row: int) -> tuple[str, Track]:
            series = self.suite.series[row]
            positions, values = grid.row(row, beginnings.get(row))
            return series_track(series), self._series_track(series, positions, values, row in beginnings)

        # A plugin's detector may print or keep state, and so stays in this process.
        yield from map(analysed, rows) if self.project.detectors else parallel_map(analysed, rows)

    def _moved(self, grid: SeriesMatrix, news: ChangedRuns) -> list[int]:
        """The rows of the series that need a new analysis."""
        changed = self.suite.among(news.runs)
        went = changed[~changed["commit"].isin(self.project.positions)]
        lost_a_value = SeriesMatrix.read(self.project, self.suite.series, went).counts() > 0
        is_new = np.isfinite(grid.values) & np.isin(grid.positions, changed["position"])
        # The screen sees only the newest values, which a commit that was filled in need not be among.
        out_of_sight = is_new[:, :-RECENT].sum(axis=1) > 0
        tracks = [self.old.get(series_track(series), Track()) for series in self.suite.series]
        baselines = [SegmentSummary(*track.summary) if track.summary else summarize_segment(()) for track in tracks]
        screened = screen(baselines, grid.newest(RECENT))
        young = self._back(RECENT)
        added = len(self.measured) - self.known

        def is_unsettled(finding: Finding) -> bool:
            """More values can still move it, resize it or withdraw it."""
            return (
                finding.certainty is Certainty.SUSPECTED or culprit_range(finding, self.project.positions).stop > young
            )

        return [
            row
            for row in np.flatnonzero(is_new.any(axis=1) | lost_a_value).tolist()
            if screened[row]
            or self.suite.series[row].detector not in ("", DEFAULT)  # the screen knows only what the default finds
            or lost_a_value[row]
            or out_of_sight[row]
            or not tracks[row].summary
            or any(map(is_unsettled, tracks[row].findings[-1:]))
            or (self.suite.series[row].id + len(self.measured)) % RECHECK_PERIOD < added
        ]

    def _series_track(self, series: Series, positions: Indices, values: Array, is_whole: bool) -> Track:
        found = find_changes(series, self._commits(positions), values, self.project.detectors.get(series.detector))
        if not is_whole:
            found = self._spliced(series_track(series), found)
        found = accumulate_small_steps(found, series)
        settled = [f.settled_at for f in found if f.certainty is Certainty.CONFIRMED]
        began = self.project.positions[settled[-1]] if settled else 0
        return Track(mark_undone(found, series), list(summarize_segment(values[positions >= began])))

    def _suite_track(self, shared: SharedNoise, positions: Indices) -> Track:
        """Levels are multiples of the suite's first, and a rise is for the worse."""
        suite = self.suite
        directions = [{Better.LOWER: 1, Better.HIGHER: -1}.get(Better(s.better), 0) for s in suite.series]
        power = -1 if (np.dot(shared.sensitivity, directions) or sum(directions)) < 0 else 1
        commits, found = self._commits(positions), []
        for shift in shared.shifts:
            finding = dataclasses.replace(
                finding_from(shift, commits, suite.track),
                kind=Kind.DRIFT if shift.shape is Shape.DRIFT else Kind.SHIFT,
                # Columns are runs, so a shift can lie between two runs of one commit.
                since=commits[max(int(np.searchsorted(positions, positions[shift.earliest])) - 1, 0)],
                label=suite.series[0].machine,
                variant=suite.variant,
            )
            found.append(_orient_shift(finding, power))
        found = self._spliced(suite.track, found)
        return Track(mark_undone(list(itertools.accumulate(found, _chain_shift))), None)

    def _spliced(self, track: str, found: list[Finding]) -> list[Finding]:
        if not self.start:
            return found
        old = self.old.get(track, Track()).findings
        return splice_findings(old, found, self.project.positions, self.start, self._back(WINDOW // 2))

    def _commits(self, positions: Indices) -> Sequence[str]:
        return [self.project.trend[position].sha for position in positions.tolist()]


def _orient_shift(shift: Finding, power: int) -> Finding:
    """A suite of throughputs gets worse when its factor falls."""
    before, after = shift.levels
    ratio = (after / before) ** power
    if shift.low is None or shift.high is None or before + shift.low <= 0:
        return dataclasses.replace(shift, before=1.0, after=ratio, low=None, high=None)
    low, high = sorted((1 + bound / before) ** power - 1 for bound in (shift.low, shift.high))
    return dataclasses.replace(shift, before=1.0, after=ratio, low=low, high=high)


def _chain_shift(earlier: Finding, shift: Finding) -> Finding:
    """`shift`, scaled to begin where the one before it ended."""
    scale = earlier.levels[1] / shift.levels[0]
    low, high = (None if bound is None else bound * scale for bound in (shift.low, shift.high))
    return dataclasses.replace(shift, before=earlier.after, after=shift.levels[1] * scale, low=low, high=high)
