"""Keeps the newest values of the noisy series, from which a comparison takes its noise and the overview its trends.

A *suite* is all the noisy series of one machine and variant. A *position* is a commit's index among the tracked
branch's measured commits. A *track* is the key under which the detected changes, or *findings*, of a series or a suite
are stored.
"""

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

NOISE_WINDOW = 100  # a series' noise is estimated from this many of its newest values
RECENT_COMMITS = NOISE_WINDOW + 1  # one more is kept, since the head of a comparison is left out
MIN_RECENT_VALUES = NOISE_WINDOW // 2  # a series with fewer values at those commits is read from its beginning


class RecentValues:
    """Holds the values of the noisy series, or only of `of_series`, at each machine's newest commits.

    A stored run never changes, so only the runs that `earlier` does not hold are read from the store.
    """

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
        self._frames: dict[str, pd.DataFrame] = {}  # by suite: a row for each series, a column for each run
        self._matrices: dict[str, SeriesMatrix] = {}
        for suite in self._suites:
            runs = suite.own_runs(project.trend_runs)
            runs = runs[runs["position"].isin(runs["position"].unique()[-RECENT_COMMITS:])]
            frame = self._frames[suite.track] = self._read(suite, runs, known.get(suite.track, pd.DataFrame()))
            self._matrices[suite.track] = SeriesMatrix(frame.to_numpy(), runs["position"].to_numpy(int)).medians()

    def _read(self, suite: NoisySuite, runs: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
        """Returns a suite's values in `runs`, reading only the runs that `known` has no column for."""
        ids, numbers = [series.id for series in suite.series], runs["number"].to_numpy()
        values = known.reindex(index=ids, columns=numbers).to_numpy(float, copy=True)
        if (unseen := ~np.isin(numbers, known.columns)).any():
            values[:, unseen] = SeriesMatrix.read(self._project, suite.series, runs[unseen]).values
        return pd.DataFrame(values, ids, numbers)

    @cached_property
    def series(self) -> list[Series]:
        return [series for suite in self._suites for series in suite.series]

    @cached_property
    def matrix(self) -> SeriesMatrix:
        """Returns the values, with a row for each of `series` and a column for each of the newest commits."""
        positions = np.arange(len(self._project.trend))[-RECENT_COMMITS:]
        parts = (
            pd.DataFrame(g.values, columns=g.positions).reindex(columns=positions) for g in self._matrices.values()
        )
        return SeriesMatrix(np.vstack([np.empty((0, len(positions))), *(part.to_numpy() for part in parts)]), positions)

    @cached_property
    def findings(self) -> Mapping[str, Sequence[Finding]] | None:
        """Returns the stored findings by track, or None unless the stored analysis has seen exactly these runs."""
        store, delta = self._project.store.alerts(self._project.name), runs_since_checkpoint(self._project)
        found = store.findings()
        has_seen_all = delta is not None and delta.runs.empty
        is_current = has_seen_all and store.generation() == self._project.checkpoint.generation
        return found if is_current else None

    def past_values(self, of_series: Iterable[Series], without: Commit | None) -> dict[int, PastValues]:
        """Returns each series' newest values and their changes, by its id, leaving out the commit `without`."""
        wanted = {series.id for series in of_series}
        left_out = self._project.positions.get(without.sha, -1) if without else -1
        found = {}
        for suite in self._suites:
            matrix = self._matrices[suite.track]
            rows = [row for row, series in enumerate(suite.series) if series.id in wanted]
            runs, counts = suite.own_runs(self._project.trend_runs), matrix.counts()
            earlier = runs[~runs["position"].isin(matrix.positions)]
            thin = {row: suite.series[row] for row in rows if counts[row] < MIN_RECENT_VALUES and len(earlier)}
            earlier_values = SeriesMatrix.read_earlier(self._project, thin, earlier)
            shifts = self._change_positions(suite.track)
            for row in rows:
                series = suite.series[row]
                positions, values = matrix.row(row, earlier_values.get(row))
                kept = np.flatnonzero(positions != left_out)[-NOISE_WINDOW:]
                changes = shifts + self._change_positions(series_track(series))
                edges = np.searchsorted(positions[kept], changes).tolist() if changes else []
                found[series.id] = PastValues(values[kept], None if self.findings is None else edges)
        return found

    def _change_positions(self, track: str) -> list[int]:
        """Returns the positions of a track's confirmed changes."""
        found = (self.findings or {}).get(track, ())
        return [self._project.positions[f.commit] for f in found if f.certainty is Certainty.CONFIRMED]
