"""Picks, from many series at once, those whose newest values call for a new analysis."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfboard.detect.changes import as_matrix, as_series

WINDOW = 300  # the newest values of a series that moved, which are enough for `change_points`
RECENT = 32  # the newest values of every series, which are enough for `screen`

MIN_COUNT = 8  # fewer values say too little about their noise
CUSUM_CLIP = 3.0  # standard deviations; in a sum, a spike counts as no further
OUTLIER_LIMIT = 4.0  # standard deviations, for the newest value
CUSUM_LIMIT = 3.3  # standard errors, for the mean of the newest few
CORE_SHARE = 0.35  # the densest share of a segment's values; its core is three times as wide
CORE_MISS_CHANCE = 0.003  # the chance that the newest few all miss the core
MAX_MAGNITUDE = 1e307  # values are held within this, so that their differences are finite


class SegmentSummary(NamedTuple):
    """A series' current segment, in a few finite numbers that can be stored: `SegmentSummary(*stored)` restores it."""

    level: float
    below: float  # the noise on each side of the level, as a standard deviation
    above: float
    points: int
    core_low: float = 0.0  # where values are densest, which a step empties even if the noise is wide
    core_high: float = 0.0
    core_share: float = 0.0


def summarize_segment(segment: Iterable[float | None]) -> SegmentSummary:
    """Sums up the values since a series' last confirmed change: `values[change.index:]`, or all if it has none."""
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


def screen(baselines: Sequence[SegmentSummary], recent: ArrayLike) -> NDArray[np.bool_]:
    """For each series, whether it may have left its baseline, so that its last `WINDOW` values need `change_points`.

    `recent` has a row to each baseline: the series' last `RECENT` values or more, oldest first, whether or not the
    baseline has seen them. Gaps and padding are NaN, anywhere in a row. Values from before the segment are ignored
    if the row is longer than the segment. It errs towards True, and is True for a segment that is still short.
    A series with a suspected change needs a new analysis whatever this says, or the change is never withdrawn.
    """
    values = as_matrix(recent)
    if len(values) != len(baselines):
        raise ValueError(f"there are {len(baselines)} baselines, but recent values of {len(values)} series")
    if not values.size:
        return np.zeros(len(values), bool)
    level, below, above, points, core_low, core_high, core_share = np.array(baselines, dtype=float).T[:, :, None]
    values = np.clip(values[:, ::-1], -MAX_MAGNITUDE, MAX_MAGNITUDE)
    distance = values - level
    noise = np.maximum(np.where(distance < 0, below, above), np.maximum(np.abs(level) * 1e-9, 1e-100))
    present = np.isfinite(distance)
    age = np.cumsum(present, axis=1)
    with np.errstate(over="ignore"):  # an infinite score is as good as a huge one
        scores = np.where(present & (age <= points), distance / noise, 0)
    alone = (age == 1) & (np.abs(scores) > OUTLIER_LIMIT)
    together = np.abs(np.cumsum(np.clip(scores, -CUSUM_CLIP, CUSUM_CLIP), axis=1)) > CUSUM_LIMIT * np.sqrt(
        np.maximum(age, 1)
    )
    away = np.cumsum((values >= core_low) & (values <= core_high), axis=1) == 0
    deserted = away & ((1 - core_share) ** age < CORE_MISS_CHANCE)
    moved: NDArray[np.bool_] = (alone | together | deserted | (present & (points < MIN_COUNT))).any(axis=1)
    return moved
