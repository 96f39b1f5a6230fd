"""Compares two measurements of a noisy metric that were taken in different processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfboard.detect.steps import change_points

# Samples from one process say nothing about the next process. Until a history shows otherwise, runs are taken to
# differ by this much, and the assumption weighs as much as this many runs.
ASSUMED_NOISE, ASSUMED_RUNS = 0.12, 2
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
    logs = np.log([value for value in history if value > 0])
    # Spikes count in full: either side may be one.
    levels = (
        np.split(logs, [change.index for change in change_points(np.exp(logs))]) if len(logs) >= MIN_HISTORY else []
    )
    squares, freedom = sum(float(level.var()) * len(level) for level in levels), sum(len(level) - 1 for level in levels)
    between = (ASSUMED_RUNS * ASSUMED_NOISE**2 + squares) / (ASSUMED_RUNS + freedom)
    variance = sum((between + float(np.mean([e.variance for e in side]))) / len(side) for side in (base, head))
    before, after = (float(np.median([estimate.median for estimate in side])) for side in (base, head))
    margin = math.exp(min(SPREAD * math.sqrt(variance), 50))
    return Ratio(after / before, after / before / margin, after / before * margin)
