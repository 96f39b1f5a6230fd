"""Decides from pairs of measurements whether a metric has moved, and may be asked again as pairs come in."""

from __future__ import annotations

import enum
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from perfboard.detect.changes import Array
from perfboard.detect.noise import fast_median
from perfboard.detect.steps import change_points

FALSE_ALARM_RATE = 0.01  # the chance that a report on unchanged code calls anything worse
# The numbers of pairs at which a verdict is sought, and once more when time is up. Each look gets an equal share.
LOOKS = 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 100
MISS_RATE = 0.01  # the chance, at one look, of calling a change of the size sought none
DETECTABLE_CHANGE = 5 / 3  # that size, in least changes
MIN_PAIR_NOISE = 0.005  # a few pairs can agree better than this by luck
MAX_PAIR_NOISE = 0.3  # of a pair, unless the pairs show more


class Move(enum.Enum):
    UP = enum.auto()
    DOWN = enum.auto()
    NONE = enum.auto()
    UNDECIDED = enum.auto()


@dataclass(frozen=True)
class PairedResult:
    """In logarithms of head / base. The interval is the one that the verdict rests on."""

    move: Move
    value: float
    low: float
    high: float


def pair_log_ratio(base: Sequence[float], head: Sequence[float]) -> float:
    """The logarithm of head / base in one pair of processes, from neighbouring samples if there are equally many."""
    before, after = (np.array(side if len(base) == len(head) else [np.median(side)]) for side in (base, head))
    if min(before.min(), after.min()) > 0:
        return float(np.median(np.log(after) - np.log(before)))
    size = np.abs(before) / 2 + np.abs(after) / 2  # close to the logarithm where there is one
    return float(np.median((after - before) / np.where(size > 0, size, 1)))


def trimmed_mean_test(shifts: Sequence[float], least_change: float, family: int) -> PairedResult:
    """A t test of the trimmed mean (Tukey and McLaughlin), for one of `family` metrics in a report."""
    count = len(shifts)
    cut = max(count - 2, 0) // 5
    ordered = np.sort(shifts)
    value, kept = float(ordered[cut : count - cut].mean()), count - 2 * cut
    clipped = ordered.clip(ordered[cut], ordered[count - cut - 1])
    squares = max(float(np.square(clipped - clipped.mean()).sum()), MIN_PAIR_NOISE**2 * (kept - 1))
    error, chance = math.sqrt(squares / (kept * max(kept - 1, 1))), FALSE_ALARM_RATE / family / (len(LOOKS) + 1)
    strict, lenient = (-float(stdtrit(kept - 1, p)) * error if kept > 1 else math.inf for p in (chance, MISS_RATE))
    # Too few pairs say nothing of the noise, and the slower a benchmark has become, the fewer it gets.
    strict = min(strict, -float(ndtri(chance)) * max(MAX_PAIR_NOISE / math.sqrt(count), 3 * error))
    if abs(value) >= math.log1p(least_change):
        move = Move.UNDECIDED if abs(value) <= strict else Move.UP if value > 0 else Move.DOWN
    elif abs(value) + lenient < math.log1p(max(DETECTABLE_CHANGE * least_change, 0.01)):
        return PairedResult(Move.NONE, value, value - lenient, value + lenient)
    else:
        move = Move.UNDECIDED
    return PairedResult(move, value, value - strict, value + strict)


# Samples from one process say nothing about the next process. Until a history shows otherwise, runs are taken to
# differ by this much, and the assumption weighs as much as this many runs.
ASSUMED_NOISE, ASSUMED_RUNS = 0.12, 2
MAX_RESIDUAL = 0.35  # spikes count, since either side may be one; but one huge spike must not hide every change
MIN_HISTORY = 5  # among fewer points, a change cannot be told from noise
INTERVAL_ERRORS = 3.0  # the interval's half-width, in standard errors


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
class PastValues:
    """A series' values, and the indices at which its level changed. Without those, they are searched for."""

    values: Array
    edges: Sequence[int] | None = None

    def only(self, kept: NDArray[np.bool_]) -> PastValues:
        if kept.all():
            return self
        return PastValues(self.values[kept], self.edges and [int(kept[:edge].sum()) for edge in self.edges])


def compare_levels(
    base: Sequence[Estimate], head: Sequence[Estimate], history: Sequence[float] | PastValues
) -> Ratio | None:
    """head / base, with an interval that counts the noise between runs in `history`. None unless all are positive."""
    if any(estimate.median <= 0 for estimate in (*base, *head)):
        return None
    past = _as_past(history)
    past = past.only(past.values > 0)
    squares, freedom = _residual_squares(PastValues(np.log(past.values), past.edges), MAX_RESIDUAL)
    between = (ASSUMED_RUNS * ASSUMED_NOISE**2 + squares) / (ASSUMED_RUNS + freedom)
    variance = sum((between + statistics.fmean([e.variance for e in side])) / len(side) for side in (base, head))
    before, after = (statistics.median([estimate.median for estimate in side]) for side in (base, head))
    margin = math.exp(min(INTERVAL_ERRORS * math.sqrt(variance), 50))
    return Ratio(after / before, after / before / margin, after / before * margin)


def differ_beyond_noise(
    base: Sequence[Estimate], head: Sequence[Estimate], history: Sequence[float] | PastValues
) -> bool:
    """For values that have no ratio. No noise can be assumed without a scale, so this needs a history."""
    squares, freedom = _residual_squares(_as_past(history), math.inf)
    lower, upper = sorted((base, head), key=lambda side: side[0].median)
    gap = min(estimate.low for estimate in upper) - max(estimate.high for estimate in lower)
    return freedom > 0 and gap > INTERVAL_ERRORS * math.sqrt(2 * squares / freedom)


def _as_past(history: Sequence[float] | PastValues) -> PastValues:
    return history if isinstance(history, PastValues) else PastValues(np.array(history, dtype=float))


def _residual_squares(past: PastValues, clip: float) -> tuple[float, int]:
    """The sum of squared distances from the level at the time, and its degrees of freedom."""
    values, edges = past.values, past.edges
    if len(values) < MIN_HISTORY:
        return 0, 0
    if edges is None:
        # Shifted to reach zero, so that the detector does not take logarithms again.
        edges = [change.index for change in change_points(values - values.min())]
    levels = [values[start:stop] for start, stop in itertools.pairwise(sorted({0, *edges, len(values)}))]
    distances = np.minimum(np.abs(np.concatenate([level - fast_median(level) for level in levels])), clip)
    return float(distances @ distances), len(values) - len(levels)
