"""Compares two measurements of a noisy metric that were taken in different processes."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perfboard.detect.change import Array
from perfboard.detect.noise import middle
from perfboard.detect.steps import change_points

# Samples from one process say nothing about the next process. Until a history shows otherwise, runs are taken to
# differ by this much, and the assumption weighs as much as this many runs.
ASSUMED_NOISE, ASSUMED_RUNS = 0.12, 2
LARGEST_RESIDUAL = 0.35  # spikes count, since either side may be one; but one huge spike must not hide every change
MIN_HISTORY = 5  # among fewer points, a change cannot be told from noise
SPREAD = 3.0  # the interval's half-width, in standard errors


@dataclass(frozen=True)
class Estimate:
    """One run's median, with the quartiles and the number of its samples."""

    median: float
    low: float
    high: float
    count: int

    @property
    def variance(self) -> float:
        """Of the median's logarithm, were the samples normal."""
        return (0.93 * (self.high - self.low) / self.median) ** 2 / max(self.count, 1)


@dataclass(frozen=True)
class Ratio:
    value: float
    low: float
    high: float

    @property
    def is_decided(self) -> bool:
        """Whether its interval rules out that nothing changed."""
        return not self.low <= 1 <= self.high


@dataclass(frozen=True, eq=False)
class Past:
    """A series' values, and the indices at which its level changed. Without those, they are searched for."""

    values: Array
    edges: Sequence[int] | None = None

    def only(self, kept: NDArray[np.bool_]) -> Past:
        if kept.all():
            return self
        return Past(self.values[kept], self.edges and [int(kept[:edge].sum()) for edge in self.edges])


def compare_levels(base: Sequence[Estimate], head: Sequence[Estimate], history: Sequence[float] | Past) -> Ratio | None:
    """head / base, with an interval that counts the noise between runs in `history`. None unless all are positive."""
    if any(estimate.median <= 0 for estimate in (*base, *head)):
        return None
    past = _as_past(history)
    past = past.only(past.values > 0)
    squares, freedom = _scatter(Past(np.log(past.values), past.edges), LARGEST_RESIDUAL)
    between = (ASSUMED_RUNS * ASSUMED_NOISE**2 + squares) / (ASSUMED_RUNS + freedom)
    variance = sum((between + statistics.fmean([e.variance for e in side])) / len(side) for side in (base, head))
    before, after = (statistics.median([estimate.median for estimate in side]) for side in (base, head))
    margin = math.exp(min(SPREAD * math.sqrt(variance), 50))
    return Ratio(after / before, after / before / margin, after / before * margin)


def are_apart(base: Sequence[Estimate], head: Sequence[Estimate], history: Sequence[float] | Past) -> bool:
    """For values that have no ratio. No noise can be assumed without a scale, so this needs a history."""
    squares, freedom = _scatter(_as_past(history), math.inf)
    lower, upper = sorted((base, head), key=lambda side: side[0].median)
    gap = min(estimate.low for estimate in upper) - max(estimate.high for estimate in lower)
    return freedom > 0 and gap > SPREAD * math.sqrt(2 * squares / freedom)


def _as_past(history: Sequence[float] | Past) -> Past:
    return history if isinstance(history, Past) else Past(np.array(history, dtype=float))


def _scatter(past: Past, clip: float) -> tuple[float, int]:
    """The sum of squared distances from the level at the time, and its degrees of freedom."""
    values, edges = past.values, past.edges
    if len(values) < MIN_HISTORY:
        return 0, 0
    if edges is None:
        # Shifted to reach zero, so that the detector does not take logarithms again.
        edges = [change.index for change in change_points(values - values.min())]
    levels = [values[start:stop] for start, stop in itertools.pairwise(sorted({0, *edges, len(values)}))]
    distances = np.minimum(np.abs(np.concatenate([level - middle(level) for level in levels])), clip)
    return float(distances @ distances), len(values) - len(levels)
