"""Reads the values of many series at once, as a matrix with a row for each series and a column for each run.

A *series* is one metric of one benchmark over time. The *trend line* is the tracked branch's measured commits, oldest
first, and a *position* is an index into it.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfboard.analysis.project import Project
from perfboard.analysis.series import Series
from perfboard.detect.changes import Array, Indices

SeriesValues = tuple[Indices, Array]  # one series' positions and values


@dataclass(frozen=True, eq=False)
class SeriesMatrix:
    """Holds the values of some series in some runs, and where each run's commit is on the trend line."""

    values: Array  # NaN where a run has no value
    positions: Indices  # the trend line position of each column's commit, in order

    @classmethod
    def read(cls, project: Project, of_series: Sequence[Series], runs: pd.DataFrame) -> SeriesMatrix:
        """Reads the series' values in `runs`: rows of `project.trend_runs`, or other runs with a `position`."""
        values = np.full((len(of_series), len(runs)), np.nan)
        rows = {series.id: row for row, series in enumerate(of_series)}
        stored = project.stored_ids(rows)
        row_of = np.array([rows[project.series[number].id] for number in stored], int)
        columns = pd.Index(runs["number"])
        for part in project.store.values(stored, list(columns)):
            if len(part):
                found = row_of[np.searchsorted(stored, part["series"].to_numpy())]
                values[found, columns.get_indexer(pd.Index(part["run"]))] = part["value"].to_numpy()
        return cls(values, runs["position"].to_numpy(int))

    @classmethod
    def read_earlier(
        cls, project: Project, by_row: Mapping[int, Series], runs: pd.DataFrame
    ) -> dict[int, SeriesValues]:
        """Returns each commit's median in the earlier `runs`, for rows of a matrix that have too few values."""
        if not by_row:
            return {}
        earlier = cls.read(project, list(by_row.values()), runs).medians()
        return {row: earlier.row(number) for number, row in enumerate(by_row)}

    def medians(self) -> SeriesMatrix:
        """Returns the matrix with one column for each commit, which holds the median of its runs."""
        positions, firsts, counts = np.unique(self.positions, return_index=True, return_counts=True)
        pooled = self.values[:, firsts]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # none of a commit's runs has a value
            for column in np.flatnonzero(counts > 1):
                pooled[:, column] = np.nanmedian(self.values[:, firsts[column] :][:, : counts[column]], axis=1)
        return SeriesMatrix(pooled, positions)

    def counts(self) -> Indices:
        """Returns the number of values that each series has."""
        counts: Indices = np.isfinite(self.values).sum(axis=1)
        return counts

    def row(self, number: int, earlier: SeriesValues | None = None) -> SeriesValues:
        """Returns the positions at which a series has a value, and those values, appended to the `earlier` ones."""
        present = np.isfinite(self.values[number])
        positions, values = self.positions[present], self.values[number, present]
        if earlier is None:
            return positions, values
        return np.append(earlier[0], positions), np.append(earlier[1], values)

    def newest(self, count: int) -> Array:
        """Returns each series' last `count` values without their gaps, padded on the left with NaN."""
        order = np.argsort(np.isfinite(self.values), axis=1, kind="stable")
        return np.take_along_axis(self.values, order[:, -count:], axis=1)
