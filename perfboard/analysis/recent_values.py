"""The newest values of the noisy series, from which a comparison takes its noise and the overview its trends."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from perfboard.analysis.findings.changes import series_track
from perfboard.analysis.findings.incremental import runs_since_checkpoint
from perfboard.analysis.matrix import SeriesMatrix
from perfboard.analysis.noisy_suites import NoisySuite, noisy_suites
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series
from perfboard.detect.two_sample import PastValues
from perfboard.results import Commit
from perfboard.results.alerts import Certainty, Finding

NOISE_WINDOW = 100  # the latest points of a history, from which its noise is taken
RECENT_COMMITS = NOISE_WINDOW + 1  # the head of a comparison is left out of them
MIN_RECENT_VALUES = (
    NOISE_WINDOW // 2
)  # a series with fewer values at its machine's newest commits is read from its beginning


class RecentValues:
    """A stored run never changes, so only those that `earlier` has not seen are read."""

    def __init__(
        self, project: Project, earlier: RecentValues | None = None, of_series: Collection[int] | None = None
    ) -> None:
        self._project, self._suites = project, noisy_suites(project)
        if of_series is not None:
            wanted = set(of_series)
            self._suites = [
                replace(suite, series=[s for s in suite.series if s.id in wanted]) for suite in self._suites
            ]
        known = earlier._frames if earlier and earlier._project.policy == project.policy else {}
        self._frames: dict[str, pd.DataFrame] = {}  # for each suite: a row to each series, a column to each run
        self._grids: dict[str, SeriesMatrix] = {}
        for suite in self._suites:
            runs = suite.among(project.trend_runs)
            runs = runs[runs["position"].isin(runs["position"].unique()[-RECENT_COMMITS:])]
            frame = self._frames[suite.track] = self._read(suite, runs, known.get(suite.track, pd.DataFrame()))
            self._grids[suite.track] = SeriesMatrix(frame.to_numpy(), runs["position"].to_numpy(int)).medians()

    def _read(self, suite: NoisySuite, runs: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
        ids, numbers = [series.id for series in suite.series], runs["number"].to_numpy()
        values = known.reindex(index=ids, columns=numbers).to_numpy(float, copy=True)
        if (unseen := ~np.isin(numbers, known.columns)).any():
            values[:, unseen] = SeriesMatrix.read(self._project, suite.series, runs[unseen]).values
        return pd.DataFrame(values, ids, numbers)

    @cached_property
    def series(self) -> list[Series]:
        return [series for suite in self._suites for series in suite.series]

    @cached_property
    def grid(self) -> SeriesMatrix:
        """A row to each of `series`, and a column to each of the trend line's newest commits."""
        positions = np.arange(len(self._project.trend))[-RECENT_COMMITS:]
        parts = (pd.DataFrame(g.values, columns=g.positions).reindex(columns=positions) for g in self._grids.values())
        return SeriesMatrix(np.vstack([np.empty((0, len(positions))), *(part.to_numpy() for part in parts)]), positions)

    @cached_property
    def findings(self) -> Mapping[str, Sequence[Finding]] | None:
        """By track, for the tracks that have any. None unless the stored analysis has seen exactly these runs."""
        store, news = self._project.store.alerts(self._project.name), runs_since_checkpoint(self._project)
        found = store.findings()
        is_current = news is not None and news.runs.empty and store.generation() == self._project.checkpoint.generation
        return found if is_current else None

    def pasts(self, of_series: Iterable[Series], without: Commit | None) -> dict[int, PastValues]:
        """By each series' id."""
        wanted = {series.id for series in of_series}
        left_out = self._project.positions.get(without.sha, -1) if without else -1
        found = {}
        for suite in self._suites:
            grid = self._grids[suite.track]
            rows = [row for row, series in enumerate(suite.series) if series.id in wanted]
            runs, counts = suite.among(self._project.trend_runs), grid.counts()
            earlier = runs[~runs["position"].isin(grid.positions)]
            thin = {row: suite.series[row] for row in rows if counts[row] < MIN_RECENT_VALUES and len(earlier)}
            beginnings = SeriesMatrix.beginnings(self._project, thin, earlier)
            shifts = self._changes(suite.track)
            for row in rows:
                series = suite.series[row]
                positions, values = grid.row(row, beginnings.get(row))
                kept = np.flatnonzero(positions != left_out)[-NOISE_WINDOW:]
                changes = shifts + self._changes(series_track(series))
                edges = np.searchsorted(positions[kept], changes).tolist() if changes else []
                found[series.id] = PastValues(values[kept], None if self.findings is None else edges)
        return found

    def _changes(self, track: str) -> list[int]:
        found = (self.findings or {}).get(track, ())
        return [self._project.positions[f.commit] for f in found if f.certainty is Certainty.CONFIRMED]
