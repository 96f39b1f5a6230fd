"""Finds the changes of the noisy series, such as times, a suite at a time.

A *suite* is all the noisy series of one machine and variant. Their shared noise is cancelled first. A quick test, the
*screen*, then picks the series that may have moved, and the detector runs only on those. The changes that it finds, or
*findings*, are stored in a *track* for each series. The suite's own track holds its *shifts*, in which most of its
series moved together.

A *position* is a commit's index among the tracked branch's measured commits. `delta` holds the runs that are new since
the last analysis, and is None if everything is to be analysed.
"""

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
# once in this many commits, with the series taking turns.
RECHECK_PERIOD = 50
MIN_WINDOW_VALUES = WINDOW // 3  # a series with fewer values in its machine's window is read from its beginning


def update_noisy_tracks(
    project: Project, old: Mapping[str, Track], delta: ChangedRuns | None
) -> Iterator[tuple[str, Track]]:
    """Yields the key and the new track of each series and suite that the runs in `delta` may have changed."""
    for suite in noisy_suites(project):
        if delta is None or len(suite.own_runs(delta.runs)):
            yield from _SuiteWindow(project, suite, old, delta).tracks()


class _SuiteWindow:
    """Analyses a suite's runs from `WINDOW` commits before the first changed one; in a full analysis, all of them."""

    def __init__(
        self, project: Project, suite: NoisySuite, old: Mapping[str, Track], delta: ChangedRuns | None
    ) -> None:
        self.project, self.suite, self.old, self.delta = project, suite, old, delta
        runs = suite.own_runs(project.trend_runs)
        self.measured = np.unique(runs["position"].to_numpy(int))
        # How many of the suite's commits come before the first changed one.
        self.known = int(np.searchsorted(self.measured, suite.own_runs(delta.runs)["position"].min())) if delta else 0
        self.start = self._position_before(WINDOW)
        self.earlier_runs = runs[runs["position"] < self.start]
        self.runs = runs[runs["position"] >= self.start]

    def _position_before(self, commits: int) -> int:
        """Returns the position that lies this many of the suite's commits before the first changed one, or else 0."""
        return int(self.measured[self.known - commits]) if self.known > commits else 0

    def tracks(self) -> Iterator[tuple[str, Track]]:
        """Yields the suite's own track, and then those of the series that were analysed."""
        raw = SeriesMatrix.read(self.project, self.suite.series, self.runs)
        shared = shared_noise(raw.values)
        yield self.suite.track, self._suite_track(shared, raw.positions)
        matrix = SeriesMatrix(shared.corrected, raw.positions).medians()
        rows = self._rows_to_analyse(matrix, self.delta) if self.delta else range(len(self.suite.series))
        counts = matrix.counts()
        thin = [row for row in rows if self.start and counts[row] < MIN_WINDOW_VALUES]
        earlier_values = SeriesMatrix.read_earlier(
            self.project, {row: self.suite.series[row] for row in thin}, self.earlier_runs
        )

        def analyse(row: int) -> tuple[str, Track]:
            series = self.suite.series[row]
            positions, values = matrix.row(row, earlier_values.get(row))
            return series_track(series), self._series_track(series, positions, values, row in earlier_values)

        # A plugin's detector may print or keep state, and so stays in this process.
        yield from map(analyse, rows) if self.project.detectors else parallel_map(analyse, rows)

    def _rows_to_analyse(self, matrix: SeriesMatrix, delta: ChangedRuns) -> list[int]:
        """Returns the rows of the series that need a new analysis."""
        changed = self.suite.own_runs(delta.runs)
        went = changed[~changed["commit"].isin(self.project.positions)]
        lost_a_value = SeriesMatrix.read(self.project, self.suite.series, went).counts() > 0
        is_new = np.isfinite(matrix.values) & np.isin(matrix.positions, changed["position"])
        # The screen sees only the newest values, so it would miss a new value at an old commit.
        out_of_sight = is_new[:, :-RECENT].sum(axis=1) > 0
        tracks = [self.old.get(series_track(series), Track()) for series in self.suite.series]
        baselines = [SegmentSummary(*track.summary) if track.summary else summarize_segment(()) for track in tracks]
        screened = screen(baselines, matrix.newest(RECENT))
        young = self._position_before(RECENT)
        added = len(self.measured) - self.known

        def is_unsettled(finding: Finding) -> bool:
            """Returns whether more values can still move the finding, resize it or withdraw it."""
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
        """Analyses one series. If `is_whole`, the values reach back to its beginning, and replace all old findings."""
        found = find_changes(series, self._commits(positions), values, self.project.detectors.get(series.detector))
        if not is_whole:
            found = self._splice(series_track(series), found)
        found = accumulate_small_steps(found, series)
        settled = [f.settled_at for f in found if f.certainty is Certainty.CONFIRMED]
        began = self.project.positions[settled[-1]] if settled else 0
        return Track(mark_undone(found, series), list(summarize_segment(values[positions >= began])))

    def _suite_track(self, shared: SharedNoise, positions: Indices) -> Track:
        """Returns the track of the suite's shifts. Levels are multiples of the first, and a rise is for the worse."""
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
        found = self._splice(suite.track, found)
        return Track(mark_undone(list(itertools.accumulate(found, _chain_shift))), None)

    def _splice(self, track: str, found: list[Finding]) -> list[Finding]:
        """Returns the findings in the window, after the track's old ones from before it."""
        if not self.start:
            return found
        old = self.old.get(track, Track()).findings
        return splice_findings(old, found, self.project.positions, self.start, self._position_before(WINDOW // 2))

    def _commits(self, positions: Indices) -> Sequence[str]:
        return [self.project.trend[position].sha for position in positions.tolist()]


def _orient_shift(shift: Finding, power: int) -> Finding:
    """Returns the shift as a ratio from 1, raised to `power`: -1 for throughputs, which get worse as they fall."""
    before, after = shift.levels
    ratio = (after / before) ** power
    if shift.low is None or shift.high is None or before + shift.low <= 0:
        return dataclasses.replace(shift, before=1.0, after=ratio, low=None, high=None)
    low, high = sorted((1 + bound / before) ** power - 1 for bound in (shift.low, shift.high))
    return dataclasses.replace(shift, before=1.0, after=ratio, low=low, high=high)


def _chain_shift(earlier: Finding, shift: Finding) -> Finding:
    """Returns `shift`, scaled to begin at the level where the `earlier` one ended."""
    scale = earlier.levels[1] / shift.levels[0]
    low, high = (None if bound is None else bound * scale for bound in (shift.low, shift.high))
    return dataclasses.replace(shift, before=earlier.after, after=shift.levels[1] * scale, low=low, high=high)
