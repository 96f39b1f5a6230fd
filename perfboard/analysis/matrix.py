"""Many series' values side by side, as a matrix with a column to each run."""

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
    values: Array  # NaN where a run has no value
    positions: Indices  # of each column's commit on the trend line, in order

    @classmethod
    def read(cls, project: Project, of_series: Sequence[Series], runs: pd.DataFrame) -> SeriesMatrix:
        """`runs` are some of `project.trend_runs`, or other runs with a `position`."""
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
    def beginnings(cls, project: Project, by_row: Mapping[int, Series], runs: pd.DataFrame) -> dict[int, SeriesValues]:
        """For some rows of a grid that holds too few of their values: each commit's median in the runs before it."""
        if not by_row:
            return {}
        earlier = cls.read(project, list(by_row.values()), runs).medians()
        return {row: earlier.row(number) for number, row in enumerate(by_row)}

    def medians(self) -> SeriesMatrix:
        """With one column to each commit."""
        positions, firsts, counts = np.unique(self.positions, return_index=True, return_counts=True)
        pooled = self.values[:, firsts]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # none of a commit's runs has a value
            for column in np.flatnonzero(counts > 1):
                pooled[:, column] = np.nanmedian(self.values[:, firsts[column] :][:, : counts[column]], axis=1)
        return SeriesMatrix(pooled, positions)

    def counts(self) -> Indices:
        """Of each series' values."""
        counts: Indices = np.isfinite(self.values).sum(axis=1)
        return counts

    def row(self, number: int, beginning: SeriesValues | None = None) -> SeriesValues:
        """The positions at which a series has a value, and the values; after those of `beginning`."""
        present = np.isfinite(self.values[number])
        positions, values = self.positions[present], self.values[number, present]
        if beginning is None:
            return positions, values
        return np.append(beginning[0], positions), np.append(beginning[1], values)

    def newest(self, count: int) -> Array:
        """Each series' last values, after as many NaN as it takes."""
        order = np.argsort(np.isfinite(self.values), axis=1, kind="stable")
        return np.take_along_axis(self.values, order[:, -count:], axis=1)
