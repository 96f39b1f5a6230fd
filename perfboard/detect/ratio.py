"""Compares two measurements of a noisy metric that were taken in different processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfboard.detect.change import Array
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


def compare_levels(base: Sequence[Estimate], head: Sequence[Estimate], history: Sequence[float]) -> Ratio | None:
    """head / base, with an interval that counts the noise between runs in `history`. None unless all are positive."""
    if any(estimate.median <= 0 for estimate in (*base, *head)):
        return None
    squares, freedom = _scatter(np.log([value for value in history if value > 0]), LARGEST_RESIDUAL)
    between = (ASSUMED_RUNS * ASSUMED_NOISE**2 + squares) / (ASSUMED_RUNS + freedom)
    variance = sum((between + float(np.mean([e.variance for e in side]))) / len(side) for side in (base, head))
    before, after = (float(np.median([estimate.median for estimate in side])) for side in (base, head))
    margin = math.exp(min(SPREAD * math.sqrt(variance), 50))
    return Ratio(after / before, after / before / margin, after / before * margin)


def are_apart(base: Sequence[Estimate], head: Sequence[Estimate], history: Sequence[float]) -> bool:
    """For values that have no ratio. No noise can be assumed without a scale, so this needs a history."""
    squares, freedom = _scatter(np.array(history, dtype=float), math.inf)
    lower, upper = sorted((base, head), key=lambda side: side[0].median)
    gap = min(estimate.low for estimate in upper) - max(estimate.high for estimate in lower)
    return freedom > 0 and gap > SPREAD * math.sqrt(2 * squares / freedom)


def _scatter(values: Array, clip: float) -> tuple[float, int]:
    """The sum of squared distances from the level at the time, and its degrees of freedom."""
    if len(values) < MIN_HISTORY:
        return 0, 0
    # Shifted to reach zero, so that the detector does not take logarithms again.
    levels = np.split(values, [change.index for change in change_points(values - values.min())])
    residuals = np.concatenate([level - np.median(level) for level in levels])
    return float(np.sum(np.minimum(np.abs(residuals), clip) ** 2)), len(values) - len(levels)
