"""Fits the model `value = trend + level + scale * noise` to a series, for steps.py to read changes from.

The level is piecewise constant, and its edges are the series' steps. The trend is piecewise linear, and its slopes are
the drifts. The noise has a *scale*, which is its width at each value, and a density of any shape. Each part is
estimated in turn from the others:

1. The scale comes from the differences between neighbours.
2. A Potts segmentation (the best piecewise-constant fit, with a penalty for each piece) gives the first levels. It
   assumes a *prior density*, Student's t.
3. A piecewise-linear regression looks for slopes. If it finds any, steps 1 to 3 are repeated once without the trend.
4. The density is estimated from the residuals, and the series is segmented again under it, until the edges settle.
5. Slopes that do not beat steps under that density are dropped, and step 4 is repeated.

The segmentation takes residuals to be independent. So in step 4, a few rules remove the steps that are really patterns
of the noise.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perfboard.detect.changes import Array, Indices
from perfboard.detect.drift import Slope, cumulative_trend, find_slopes, monotonic_runs
from perfboard.detect.noise import (
    DENSITY_RANGE,
    SPIKE_STDS,
    NoiseDensity,
    kernel_density,
    local_scale,
    prior_density,
    robust_std,
    variance_inflation,
)
from perfboard.detect.potts import Segmentation, solve_potts

MIN_SEGMENT = 3  # the fewest values that make a level
MAX_ROUNDS = 3  # how often the density and the segmentation are estimated from each other

# Among n values, a step must gain STEP_PENALTY + log(n) + SHORT_SERIES_PENALTY / n in log-likelihood.
STEP_PENALTY = 5.5
SHORT_SERIES_PENALTY = 20.0  # few values give a poor estimate of the noise
INITIAL_PENALTY_SHARE = 0.7  # the first segmentation has this share of the penalty, and so errs towards more steps
MAX_INFLATION = 1.5  # correlated noise raises the penalty by this factor at most; beyond it, the density is widened
DRIFT_PENALTY = 1.0  # what a drift must gain over steps alone, as a multiple of a step's penalty
BEND_PENALTY = 0.3  # added to that for a drift that begins after the first value

# Patterns of noise that look like steps; see `_merge_noise_patterns`.
PATTERN_WINDOW = 200  # similar spikes and excursions are sought among this many values on each side
MAX_BURST = 12  # no segment of more values is taken for a burst of spikes
BURST_MARGIN = 3  # a segment must be longer than the longest burst by this many values
SPIKE_SHARE = 0.6  # a residual counts towards a burst if it exceeds this share of the segment's step
MAX_EXCURSION = 12  # the most values in an excursion
MIN_RECURRENCES = 3  # this many excursions of about one size are noise
MIN_MODE_GAP = 3.0  # scales; levels that are closer overlap anyway, and so say nothing about a mixture
MIXTURE_WINDOW = 50  # the values that are examined on each side of a step
MIXTURE_SHARE = 0.1  # a side is a mixture if this share of those lie at the other side's level


@dataclass(frozen=True, eq=False)
class SeriesModel:
    """Holds a fitted model, in which `values = trend + segments.fitted + scale * noise`.

    Attributes:
        segments: The piecewise-constant level.
        slopes, trend: The drifts, and how far they have moved the level at each value.
        scale, density: The noise's width at each value, and its distribution in scales.
        inflation: How many of the correlated values are worth one independent value.
        penalty: The log-likelihood that a step had to gain, after the allowance for that correlation.
    """

    segments: Segmentation
    slopes: list[Slope]
    trend: Array
    scale: Array
    density: NoiseDensity
    inflation: float
    penalty: float


def fit_model(values: Array) -> SeriesModel:
    """Fits the model to two or more finite values that are not all the same."""
    count = len(values)
    penalty = STEP_PENALTY + math.log(count) + SHORT_SERIES_PENALTY / count
    ordered = np.sort(values)
    # The floor of the scale: a tiny share of the range between the 2% and 98% quantiles, else of the whole range.
    least = float(ordered[-1 - count // 50] - ordered[count // 50]) * 1e-5 or float(np.ptp(values)) * 1e-9
    scale, trend, slopes = local_scale(values, least), np.zeros(count), list[Slope]()
    steps_only = segments = _initial_segmentation(values, scale, penalty)
    for _ in range(2):  # a steep drift passes for noise, and hides what else there is, until it has been taken out
        slopes = _find_robust_slopes(values, trend, scale, segments, penalty) if len(steps_only.levels) > 1 else []
        if not slopes:
            scale_without_trend = local_scale(values, least) if trend.any() else scale
            return _fit_steps_and_noise(values, [], scale_without_trend, steps_only, penalty)
        trend = cumulative_trend(slopes, count)
        scale = np.maximum(local_scale(values - trend, least), scale / 10)
        segments = _initial_segmentation(values - trend, scale, penalty)
    found = _fit_steps_and_noise(values, slopes, scale, segments, penalty)
    kept = _slopes_that_beat_steps(values, found)
    if len(kept) < len(slopes):
        segments = _initial_segmentation(values - cumulative_trend(kept, count), scale, penalty)
        return _fit_steps_and_noise(values, kept, scale, segments, penalty)
    return found


def _fit_steps_and_noise(
    values: Array, slopes: list[Slope], scale: Array, segments: Segmentation, penalty: float
) -> SeriesModel:
    """Estimates the density from the residuals and the segments under that density, until the edges settle."""
    trend = cumulative_trend(slopes, len(values))
    detrended = values - trend
    segments = _merge_noise_patterns(detrended, scale, segments)
    for _ in range(MAX_ROUNDS):
        residuals = (detrended - segments.fitted) / scale
        # If the noise has a second peak, the scale is widened until that lies within the density's table.
        far_residual = float(np.sort(np.abs(residuals))[int(0.92 * (len(detrended) - 1))])
        widen = max(far_residual / (0.8 * DENSITY_RANGE), 1)
        scale, residuals = scale * widen, residuals / widen
        inflation = variance_inflation(residuals, len(segments.levels))
        blur = math.sqrt(max(inflation / MAX_INFLATION - 1, 0)) * max(robust_std(residuals), 1)
        density, raised = kernel_density(residuals, blur), penalty * min(inflation, MAX_INFLATION)
        previous, segments = segments, solve_potts(detrended, scale, density, raised, MIN_SEGMENT)
        segments = _refine_levels(detrended, scale, density, _merge_noise_patterns(detrended, scale, segments))
        if np.array_equal(previous.edges, segments.edges):
            break
    return SeriesModel(segments, slopes, trend, scale, density, inflation, raised)


def _slopes_that_beat_steps(values: Array, found: SeriesModel) -> list[Slope]:
    """Returns the slopes that are likelier than steps alone, under the noise's own density.

    They were chosen by least squares, which is worse at telling a few small steps from a drift.
    """
    steps_only = solve_potts(values, found.scale, found.density, found.penalty, MIN_SEGMENT)
    steps_only = _refine_levels(values, found.scale, found.density, steps_only)
    gains = np.zeros(len(values))  # at each value: the cost with steps alone, less the cost with the slopes
    for sign, segments, detrended in (1, steps_only, values), (-1, found.segments, values - found.trend):
        gains += sign * found.density((detrended - segments.fitted) / found.scale)
        gains[segments.edges[1:-1]] += sign * found.penalty
    kept = []
    for run in monotonic_runs(found.slopes):
        first, last = run[0].first, run[-1].last
        gain = gains[max(first - MIN_SEGMENT, 0) : last + MIN_SEGMENT + 1].sum()
        if gain > found.penalty * (DRIFT_PENALTY + BEND_PENALTY * (first > 0)):
            kept += run
    return kept


def _initial_segmentation(values: Array, scale: Array, penalty: float) -> Segmentation:
    """Segments the series under the prior density, with a lowered penalty."""
    density = prior_density()
    segments = solve_potts(values, scale, density, INITIAL_PENALTY_SHARE * penalty, MIN_SEGMENT)
    return _refine_levels(values, scale, density, segments)


def _refine_levels(values: Array, scale: Array, density: NoiseDensity, segments: Segmentation) -> Segmentation:
    """Moves each level off the grid on which it was found, to the likelihood-weighted mean of the levels around it."""
    starts, lengths = segments.edges[:-1], np.diff(segments.edges)
    offsets = np.linspace(-0.6, 0.6, 13)[:, None] * np.minimum.reduceat(scale, starts)
    residuals = (values - segments.fitted - np.repeat(offsets, lengths, axis=1)) / scale  # a row for each offset
    costs = np.add.reduceat(density(residuals), starts, 1)
    likelihood = np.exp(costs.min(axis=0) - costs)
    return Segmentation(segments.edges, segments.levels + (offsets * likelihood).sum(axis=0) / likelihood.sum(axis=0))


def _find_robust_slopes(
    values: Array, trend: Array, scale: Array, segments: Segmentation, penalty: float
) -> list[Slope]:
    """Calls `find_slopes` on the values with their spikes taken out, since those would distort a least-squares fit."""
    fitted = trend + _merge_noise_patterns(values - trend, scale, segments).fitted
    residuals = (values - fitted) / scale
    limit = SPIKE_STDS * max(robust_std(residuals), 1)
    # Spikes say nothing about the level, so they are put on it and hardly count.
    near = np.abs(residuals) < 1.4 * limit
    kept = np.clip(residuals, -limit, limit) * near
    variance = max(float(kept @ kept) / max(int(near.sum()), 1), 0.5) * variance_inflation(residuals, 1)
    return find_slopes(fitted + kept * scale, np.where(near, 1, 0.01) / (variance * scale**2), segments.edges, penalty)


def _merge_noise_patterns(values: Array, scale: Array, segments: Segmentation) -> Segmentation:
    """Returns the segmentation without the steps that three kinds of correlated noise produce.

    These sketches show the patterns, in none of which the series has really changed:

        a burst of spikes       0 0 9 9 0 0 0 0 9 9 9 0 0 0 0   hardly longer than the series' other bursts
        recurring excursions    0 5 5 5 0 5 5 5 0 5 5 5 0 0 0   three or more, as on two kinds of machine
        a change of mixture     0 5 0 0 5 0 0 5 5 0 5 5 0 5 5   both levels are common on both sides
    """
    segments = _merge_bursts(values, scale, segments)
    while len(excursions := _recurring_excursions(segments)):
        segments = _drop_edges(segments, np.concatenate([excursions, excursions + 1]))
    flips = _mixture_edges(values, scale, segments)
    return _drop_edges(segments, np.array(flips)) if flips else segments


def _mixture_edges(values: Array, scale: Array, segments: Segmentation) -> list[int]:
    """Returns the numbers of the edges at which only the proportions of two levels changed, as of two machines."""
    jumps, flips = np.diff(segments.levels), []
    # For each edge, whether the new level was common before it, and the old one after it.
    early, late = np.zeros((2, len(segments.edges)), bool)
    for at, jump in enumerate(jumps.tolist(), 1):
        start, edge, stop = segments.edges[at - 1 : at + 2].tolist()
        if abs(jump) > MIN_MODE_GAP * min(scale[edge - 1], scale[edge]):
            early[at] = _is_common(values[max(start, edge - MIXTURE_WINDOW) : edge], segments.levels[at], jump)
            late[at] = _is_common(values[edge : min(stop, edge + MIXTURE_WINDOW)], segments.levels[at - 1], jump)
            if early[at] and late[at]:
                flips.append(at)
            if early[at - 1] and late[at] and _cancel_out(jumps[at - 2], jumps[at - 1]):
                flips += [at - 1, at]
    return flips


def _is_common(values: Array, level: float, jump: float) -> bool:
    """Returns whether enough of the values lie within a quarter of the jump from `level`."""
    return bool(np.sum(np.abs(values - level) < abs(jump) / 4) >= max(MIXTURE_SHARE * len(values), 3))


def _recurring_excursions(segments: Segmentation) -> Indices:
    """Returns the numbers of the short segments that leave a level and return to it, where that happens repeatedly."""
    if len(segments.levels) < 2 * MIN_RECURRENCES:
        return np.zeros(0, np.intp)
    jumps = np.diff(segments.levels)
    out, back = jumps[:-1], jumps[1:]
    excursions = np.flatnonzero(_cancel_out(out, back) & (np.diff(segments.edges)[1:-1] <= MAX_EXCURSION))
    starts, sizes = segments.edges[excursions + 1], np.log(np.abs(out[excursions]))
    nearby = zip(
        np.searchsorted(starts, starts - PATTERN_WINDOW),
        np.searchsorted(starts, starts + PATTERN_WINDOW),
        sizes,
        strict=True,
    )
    recurs = np.array(
        [np.sum(np.abs(sizes[first:stop] - size) < 0.5) >= MIN_RECURRENCES for first, stop, size in nearby], bool
    )
    numbers: Indices = excursions[recurs] + 1
    return numbers


def _cancel_out(out: Array, back: Array) -> NDArray[np.bool_]:
    """Returns whether the jump `back` undoes the jump `out`, to within 40%."""
    return np.less(np.abs(out + back), 0.4 * np.minimum(np.abs(out), np.abs(back)))


def _merge_bursts(values: Array, scale: Array, segments: Segmentation) -> Segmentation:
    """Merges each short segment into a neighbour, unless it clearly outlasts nearby bursts of spikes of its size."""
    lengths, last = np.diff(segments.edges), len(segments.levels) - 1
    if not last or lengths.min() > MAX_BURST:
        return segments
    residuals, dropped = values - segments.fitted, []
    for at in np.flatnonzero(lengths <= MAX_BURST).tolist():
        start, stop = segments.edges[at : at + 2]
        neighbours = [other for other in (at - 1, at + 1) if 0 <= other <= last]
        nearest = min(neighbours, key=lambda other: abs(segments.levels[other] - segments.levels[at]))
        size = segments.levels[at] - segments.levels[nearest]
        if lengths[nearest] < lengths[at] or not size:
            continue
        around = slice(max(start - PATTERN_WINDOW, 0), stop + PATTERN_WINDOW)
        spikes = residuals[around] / scale[around] * scale[start] / size > SPIKE_SHARE
        # The longest burst nearby is the widest gap between values that are not spikes.
        longest = np.diff(np.flatnonzero(np.concatenate([[True], ~spikes, [True]]))).max() - 1
        if np.sum(residuals[start:stop] / size > -0.5) < longest + BURST_MARGIN:
            dropped.append(max(at, nearest))
            if len(neighbours) == 2 and _cancel_out(size, segments.levels[2 * at - nearest] - segments.levels[at]):
                dropped += [at, at + 1]
    return _drop_edges(segments, np.array(dropped)) if dropped else segments


def _drop_edges(segments: Segmentation, dropped: Indices) -> Segmentation:
    """Removes the edges with these numbers. Segments that merge take the median of their levels, weighted by length."""
    kept, lengths = np.delete(np.arange(len(segments.edges)), dropped), np.diff(segments.edges)
    levels = [
        np.sort(np.repeat(segments.levels[a:b], lengths[a:b]))[lengths[a:b].sum() // 2]
        for a, b in itertools.pairwise(kept)
    ]
    return Segmentation(segments.edges[kept], np.array(levels))
