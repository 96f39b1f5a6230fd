"""Tests whether a noisy metric differs between two commits, a base and a head.

A check measures in *pairs*: two processes, one for each commit, that take turns. `trimmed_mean_test` is a group
sequential test of those, which is repeated as more pairs come in. A comparison of stored runs has no pairs, so
`compare_levels` takes the noise between runs from the series' history. The *least change* is the smallest relative
change that matters to the user.
"""

from __future__ import annotations

import enum
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perfboard.detect.changes import Array
from perfboard.detect.noise import fast_median
from perfboard.detect.steps import change_points

# Paired measurements. Noise is the standard deviation of a pair's log ratio.
FALSE_ALARM_RATE = 0.01  # the chance that a whole report on unchanged code calls anything worse
# A look is a test of the pairs so far. There is one at each of these counts, and one more when time is up.
LOOKS = 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 100
DETECTABLE_CHANGE = 5 / 3  # a change of this many times the least change must hardly ever be missed
MISS_RATE = 0.01  # the chance, at one look, of missing such a change
MIN_PAIR_NOISE = 0.005  # the least noise that is believed, since a few pairs can agree better by luck
MAX_PAIR_NOISE = 0.3  # the most noise that is assumed, unless the pairs show more

# Unpaired measurements. Samples from one process say nothing about the next process. So until a history shows
# otherwise, runs are taken to differ by ASSUMED_NOISE in logarithms, a prior that weighs as much as ASSUMED_RUNS runs.
ASSUMED_NOISE, ASSUMED_RUNS = 0.12, 2
MAX_RESIDUAL = 0.35  # a past spike counts as noise only up to this size, so that it cannot hide every change
MIN_HISTORY = 5  # among fewer values, a change cannot be told from noise
INTERVAL_ERRORS = 3.0  # the interval's half-width, in standard errors


class Move(enum.Enum):
    """Says whether the head's value is higher than the base's, lower, the same, or not yet known to be any of these."""

    UP = enum.auto()
    DOWN = enum.auto()
    NONE = enum.auto()
    UNDECIDED = enum.auto()


@dataclass(frozen=True)
class PairedResult:
    """Holds the verdict of a paired test, the estimate of log(head / base), and the interval behind the verdict."""

    move: Move
    value: float
    low: float
    high: float


def pair_log_ratio(base: Sequence[float], head: Sequence[float]) -> float:
    """Returns log(head / base) for one pair of processes.

    With equally many samples it is the median over neighbouring samples, and otherwise that of the two medians. Where a
    value is not positive, the difference over the mean size stands in for it.
    """
    before, after = (np.array(side if len(base) == len(head) else [np.median(side)]) for side in (base, head))
    if min(before.min(), after.min()) > 0:
        return float(np.median(np.log(after) - np.log(before)))
    size = np.abs(before) / 2 + np.abs(after) / 2  # close to the logarithm where there is one
    return float(np.median((after - before) / np.where(size > 0, size, 1)))


def trimmed_mean_test(log_ratios: Sequence[float], least_change: float, family: int) -> PairedResult:
    """Tests whether the pairs show a change, by Tukey and McLaughlin's t test of the trimmed mean.

    The verdict is UP or DOWN if the estimate reaches `least_change` and its interval excludes zero. The chance of a
    false alarm is divided among the metrics and the looks (Bonferroni). The verdict is NONE if the estimate is smaller,
    and an equivalence test rules out `DETECTABLE_CHANGE` times the least change.

    Args:
        log_ratios: The `pair_log_ratio` of each pair so far; at least one.
        least_change: The smallest change that matters; 0.05 is 5%.
        family: The number of metrics in the report that could raise an alarm.

    Example:
        >>> trimmed_mean_test([0.09, 0.11, 0.10, 0.10, 0.12, 0.08], least_change=0.05, family=1).move.name
        'UP'
        >>> trimmed_mean_test([0.3, -0.1, 0.2, 0.0], least_change=0.05, family=1).move.name
        'UNDECIDED'
    """
    from scipy.special import ndtri, stdtrit  # `perfboard comment` imports this module in a job without SciPy

    count = len(log_ratios)
    cut = max(count - 2, 0) // 5  # trimmed from each end: up to a fifth
    ordered = np.sort(log_ratios)
    value, kept = float(ordered[cut : count - cut].mean()), count - 2 * cut
    winsorized = ordered.clip(ordered[cut], ordered[count - cut - 1])
    squares = max(float(np.square(winsorized - winsorized.mean()).sum()), MIN_PAIR_NOISE**2 * (kept - 1))
    error = math.sqrt(squares / (kept * max(kept - 1, 1)))
    chance = FALSE_ALARM_RATE / family / (len(LOOKS) + 1)

    def half_width(tail: float) -> float:
        return -float(stdtrit(kept - 1, tail)) * error if kept > 1 else math.inf

    # With very few pairs the t interval is endless, and the slower a benchmark has become, the fewer pairs it gets.
    # So the interval is capped by a normal one, under a pessimistic guess at the noise.
    cap = -float(ndtri(chance)) * max(MAX_PAIR_NOISE / math.sqrt(count), 3 * error)
    strict, lenient = min(half_width(chance), cap), half_width(MISS_RATE)
    if abs(value) >= math.log1p(least_change):
        direction = Move.UP if value > 0 else Move.DOWN
        move = Move.UNDECIDED if abs(value) <= strict else direction
    elif abs(value) + lenient < math.log1p(max(DETECTABLE_CHANGE * least_change, 0.01)):
        return PairedResult(Move.NONE, value, value - lenient, value + lenient)
    else:
        move = Move.UNDECIDED
    return PairedResult(move, value, value - strict, value + strict)


@dataclass(frozen=True)
class Estimate:
    """Holds one run's median, with the quartiles and the number of its samples."""

    median: float
    low: float
    high: float
    count: int

    @property
    def variance(self) -> float:
        """Returns the variance of the median's logarithm, taking the samples to be normal."""
        return (0.93 * (self.high - self.low) / self.median) ** 2 / max(self.count, 1)


@dataclass(frozen=True)
class Ratio:
    """Holds head / base, and its confidence interval."""

    value: float
    low: float
    high: float

    @property
    def is_decided(self) -> bool:
        """Returns whether the interval rules out that nothing changed."""
        return not self.low <= 1 <= self.high


@dataclass(frozen=True, eq=False)
class PastValues:
    """Holds a series' history, and the indices at which its level changed. If those are None, they are searched for."""

    values: Array
    edges: Sequence[int] | None = None

    def only(self, kept: NDArray[np.bool_]) -> PastValues:
        """Returns the history with only the values that `kept` marks, and its edges moved to match."""
        if kept.all():
            return self
        return PastValues(self.values[kept], self.edges and [int(kept[:edge].sum()) for edge in self.edges])


def compare_levels(
    base: Sequence[Estimate], head: Sequence[Estimate], history: Sequence[float] | PastValues
) -> Ratio | None:
    """Returns the ratio of the two sides' medians, or None unless every run's median is positive.

    The interval counts the noise within each run, and the noise between runs that `history` shows around its levels.

    Example:
        Without a history, 20% between two single runs proves nothing.

        >>> ratio = compare_levels([Estimate(10, 10, 10, 1)], [Estimate(12, 12, 12, 1)], history=[])
        >>> round(ratio.low, 2), round(ratio.high, 2), ratio.is_decided
        (0.72, 2.0, False)
    """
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
    """Returns whether the two sides' quartiles lie further apart than noise explains, for values that have no ratio.

    No noise can be assumed without a scale, so it is False unless there is a history.
    """
    squares, freedom = _residual_squares(_as_past(history), math.inf)
    lower, upper = sorted((base, head), key=lambda side: side[0].median)
    gap = min(estimate.low for estimate in upper) - max(estimate.high for estimate in lower)
    return freedom > 0 and gap > INTERVAL_ERRORS * math.sqrt(2 * squares / freedom)


def _as_past(history: Sequence[float] | PastValues) -> PastValues:
    return history if isinstance(history, PastValues) else PastValues(np.array(history, dtype=float))


def _residual_squares(past: PastValues, clip: float) -> tuple[float, int]:
    """Returns the sum of squared distances from the segments' medians, each clipped, and its degrees of freedom."""
    values, edges = past.values, past.edges
    if len(values) < MIN_HISTORY:
        return 0, 0
    if edges is None:
        # Shifted to reach zero, so that the detector does not take logarithms again.
        edges = [change.index for change in change_points(values - values.min())]
    levels = [values[start:stop] for start, stop in itertools.pairwise(sorted({0, *edges, len(values)}))]
    distances = np.minimum(np.abs(np.concatenate([level - fast_median(level) for level in levels])), clip)
    return float(distances @ distances), len(values) - len(levels)
