"""Picks, from many series at once, those whose newest values call for a new analysis.

`change_points` takes milliseconds a series, and most series do not move from one night to the next. So an analysis
stores a summary of each series' last *segment*, the values since its last change, whose median is the *level*. Then
`screen` tests the newest values against it as a control chart does:

1. A Shewhart test: the newest value is far from the level.
2. A cumulative sum (CUSUM), taken backwards: for some k, the mean of the newest k values is far from the level.
3. A runs test: too many of the newest values all miss the *core*, the interval where the values were densest.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfboard.detect.changes import as_matrix, as_series

WINDOW = 300  # how many of a series' newest values are enough for `change_points`
RECENT = 32  # how many of a series' newest values are enough for `screen`

MIN_COUNT = 8  # a segment with fewer values says too little about its noise, and is always picked
OUTLIER_LIMIT = 4.0  # test 1: standard deviations from the level, for the newest value
CUSUM_LIMIT = 3.3  # test 2: standard errors from the level, for the mean of the newest k values
CUSUM_CLIP = 3.0  # standard deviations at which each value is clipped in that mean, so that a spike cannot decide it
CORE_SHARE = 0.35  # test 3: the core is three times as wide as the shortest interval with this share of the values
CORE_MISS_CHANCE = 0.003  # the newest values may all miss the core, while the chance of that is at least this
MAX_MAGNITUDE = 1e307  # values are clipped to this, so that their differences are finite


class SegmentSummary(NamedTuple):
    """Describes a series' last segment in a few finite numbers. `SegmentSummary(*stored)` restores a stored one."""

    level: float
    below: float  # the noise on each side of the level, as a standard deviation
    above: float
    points: int  # the number of values
    core_low: float = 0.0  # where values are densest, which a step empties even if the noise is wide
    core_high: float = 0.0
    core_share: float = 0.0  # the share of the values that lie in the core


def summarize_segment(segment: Iterable[float | None]) -> SegmentSummary:
    """Summarizes the values since a series' last confirmed change: `values[change.index:]`, or all if it has none."""
    values = as_series(segment)
    values = np.clip(values[np.isfinite(values)][-WINDOW:], -MAX_MAGNITUDE, MAX_MAGNITUDE)
    if not len(values):
        return SegmentSummary(0.0, 0.0, 0.0, 0)
    low, level, high = np.quantile(values, [0.16, 0.5, 0.84]).tolist()
    ordered, span = np.sort(values), int(CORE_SHARE * len(values))
    widths = ordered[span:] - ordered[: len(ordered) - span]
    first, width = float(ordered[widths.argmin()]), float(widths.min())
    core = first - width, first + 2 * width
    share = float(np.sum((values >= core[0]) & (values <= core[1]))) / (len(values) + 1)
    return SegmentSummary(level, level - low, high - level, len(values), *core, share)


def screen(summaries: Sequence[SegmentSummary], recent: ArrayLike) -> NDArray[np.bool_]:
    """Returns, for each series, whether it may have left its level, so that `change_points` must look at it.

    It errs towards True, and is True for a segment that is still short. A series with a suspected change needs a new
    analysis whatever this says, or the change would never be withdrawn.

    Args:
        summaries: The summary of each series' last segment.
        recent: A row for each series, with its last `RECENT` values or more, oldest first, whether or not the summary
            includes them. Gaps and padding are NaN, anywhere in a row. Where a row is longer than the segment, tests 1
            and 2 ignore its older values.

    Example:
        >>> summary = summarize_segment([10.1, 9.9, 10.0, 10.2, 9.8, 10.0, 10.1, 9.9])
        >>> screen([summary, summary], [[10.1, 9.9, 10.0], [10.1, 9.9, 12.0]]).tolist()
        [False, True]
    """
    values = as_matrix(recent)
    if len(values) != len(summaries):
        raise ValueError(f"there are {len(summaries)} summaries, but recent values of {len(values)} series")
    if not values.size:
        return np.zeros(len(values), bool)
    level, below, above, points, core_low, core_high, core_share = np.array(summaries, dtype=float).T[:, :, None]
    values = np.clip(values[:, ::-1], -MAX_MAGNITUDE, MAX_MAGNITUDE)
    distance = values - level
    noise = np.maximum(np.where(distance < 0, below, above), np.maximum(np.abs(level) * 1e-9, 1e-100))
    present = np.isfinite(distance)
    age = np.cumsum(present, axis=1)  # the columns are now newest first, and the newest value has age 1
    with np.errstate(over="ignore"):  # an infinite score is as good as a huge one
        scores = np.where(present & (age <= points), distance / noise, 0)
    is_outlier = (age == 1) & (np.abs(scores) > OUTLIER_LIMIT)
    cusum = np.cumsum(np.clip(scores, -CUSUM_CLIP, CUSUM_CLIP), axis=1)
    has_drifted = np.abs(cusum) > CUSUM_LIMIT * np.sqrt(np.maximum(age, 1))
    away = np.cumsum((values >= core_low) & (values <= core_high), axis=1) == 0
    left_core = away & ((1 - core_share) ** age < CORE_MISS_CHANCE)
    moved: NDArray[np.bool_] = (is_outlier | has_drifted | left_core | (present & (points < MIN_COUNT))).any(axis=1)
    return moved
