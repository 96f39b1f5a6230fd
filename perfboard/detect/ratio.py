"""Compares two measurements of a noisy metric that were taken in different processes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfboard.detect.noise import run_to_run

# Samples from one process say nothing about the next process. Until a history shows otherwise, runs are taken to
# differ by this much, and the assumption weighs as much as this many runs.
ASSUMED_NOISE, ASSUMED_RUNS = 0.10, 2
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
    seen = max(0, len(logs) - 2)  # one difference may be the very change in question
    between = (ASSUMED_RUNS * ASSUMED_NOISE**2 + seen * run_to_run(logs) ** 2) / (ASSUMED_RUNS + seen)
    variance = sum((between + float(np.mean([e.variance for e in side]))) / len(side) for side in (base, head))
    before, after = (float(np.median([estimate.median for estimate in side])) for side in (base, head))
    margin = math.exp(min(SPREAD * math.sqrt(variance), 50))
    return Ratio(after / before, after / before / margin, after / before * margin)
