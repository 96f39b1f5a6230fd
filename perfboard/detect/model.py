"""Splits a series into steps, drift and noise, by estimating each in turn from the others."""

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

MIN_SEGMENT = 3  # values at a level
STEP_PENALTY = 5.5  # plus log(n): the log-likelihood that a step must gain
SHORT_SERIES_PENALTY = 20.0  # over n, added to it: few values give a poor estimate of the noise
INITIAL_PENALTY_SHARE = 0.7  # of the penalty, for the first guess
MAX_ROUNDS = 3
MAX_INFLATION = 1.5  # of the penalty, for noise that lingers; beyond this the density is blurred instead
DRIFT_PENALTY = 1.0  # as a share of a step's
BEND_PENALTY = 0.3  # more, for one that begins within the series


@dataclass(frozen=True, eq=False)
class SeriesModel:
    """values = trend + path.fitted + scale * noise"""

    path: Segmentation
    slopes: list[Slope]
    trend: Array
    scale: Array
    density: NoiseDensity
    inflation: float  # how many values are worth one independent one
    penalty: float


def fit_model(values: Array) -> SeriesModel:
    """For two or more finite values that are not all the same."""
    count = len(values)
    penalty = STEP_PENALTY + math.log(count) + SHORT_SERIES_PENALTY / count
    ordered = np.sort(values)
    least = float(ordered[-1 - count // 50] - ordered[count // 50]) * 1e-5 or float(np.ptp(values)) * 1e-9
    scale, trend, slopes = local_scale(values, least), np.zeros(count), list[Slope]()
    stairs = path = _initial_segmentation(values, scale, penalty)
    for _ in range(2):  # a steep drift passes for noise, and hides what else there is, until it has been taken out
        if len(stairs.levels) == 1 or not (slopes := _find_robust_slopes(values, trend, scale, path, penalty)):
            return _fit_steps_and_noise(
                values, [], local_scale(values, least) if trend.any() else scale, stairs, penalty
            )
        trend = cumulative_trend(slopes, count)
        scale = np.maximum(local_scale(values - trend, least), scale / 10)
        path = _initial_segmentation(values - trend, scale, penalty)
    found = _fit_steps_and_noise(values, slopes, scale, path, penalty)
    if len(kept := _slopes_that_beat_steps(values, found)) < len(slopes):
        return _fit_steps_and_noise(
            values, kept, scale, _initial_segmentation(values - cumulative_trend(kept, count), scale, penalty), penalty
        )
    return found


def _fit_steps_and_noise(
    values: Array, slopes: list[Slope], scale: Array, path: Segmentation, penalty: float
) -> SeriesModel:
    """Learns the noise from the steps and the steps from the noise, until they agree."""
    trend = cumulative_trend(slopes, len(values))
    flat = values - trend
    path = _merge_noise_patterns(flat, scale, path)
    for _ in range(MAX_ROUNDS):
        residuals = (flat - path.fitted) / scale
        # A second level of the noise must lie within the density's table.
        widen = max(float(np.sort(np.abs(residuals))[int(0.92 * (len(flat) - 1))]) / (0.8 * DENSITY_RANGE), 1)
        scale, residuals = scale * widen, residuals / widen
        inflation = variance_inflation(residuals, len(path.levels))
        blur = math.sqrt(max(inflation / MAX_INFLATION - 1, 0)) * max(robust_std(residuals), 1)
        density, raised = kernel_density(residuals, blur), penalty * min(inflation, MAX_INFLATION)
        previous, path = path, solve_potts(flat, scale, density, raised, MIN_SEGMENT)
        path = _refine_levels(flat, scale, density, _merge_noise_patterns(flat, scale, path))
        if np.array_equal(previous.edges, path.edges):
            break
    return SeriesModel(path, slopes, trend, scale, density, inflation, raised)


def _slopes_that_beat_steps(values: Array, found: SeriesModel) -> list[Slope]:
    """Slopes were chosen by least squares. The noise's own density tells a few small steps from a drift better."""
    stairs = solve_potts(values, found.scale, found.density, found.penalty, MIN_SEGMENT)
    stairs = _refine_levels(values, found.scale, found.density, stairs)
    gains = np.zeros(len(values))
    for sign, path, flat in (1, stairs, values), (-1, found.path, values - found.trend):
        gains += sign * found.density((flat - path.fitted) / found.scale)
        gains[path.edges[1:-1]] += sign * found.penalty
    return [
        slope
        for run in monotonic_runs(found.slopes)
        if gains[max(run[0].first - MIN_SEGMENT, 0) : run[-1].last + MIN_SEGMENT + 1].sum()
        > found.penalty * (DRIFT_PENALTY + BEND_PENALTY * (run[0].first > 0))
        for slope in run
    ]


def _initial_segmentation(values: Array, scale: Array, penalty: float) -> Segmentation:
    density = prior_density()
    return _refine_levels(
        values, scale, density, solve_potts(values, scale, density, INITIAL_PENALTY_SHARE * penalty, MIN_SEGMENT)
    )


def _refine_levels(values: Array, scale: Array, density: NoiseDensity, path: Segmentation) -> Segmentation:
    """Frees the levels from the grid on which they were found."""
    starts, lengths = path.edges[:-1], np.diff(path.edges)
    offsets = np.linspace(-0.6, 0.6, 13)[:, None] * np.minimum.reduceat(scale, starts)
    costs = np.add.reduceat(density((values - path.fitted - np.repeat(offsets, lengths, axis=1)) / scale), starts, 1)
    likelihood = np.exp(costs.min(axis=0) - costs)
    return Segmentation(path.edges, path.levels + (offsets * likelihood).sum(axis=0) / likelihood.sum(axis=0))


def _find_robust_slopes(values: Array, trend: Array, scale: Array, path: Segmentation, penalty: float) -> list[Slope]:
    fitted = trend + _merge_noise_patterns(values - trend, scale, path).fitted
    residuals = (values - fitted) / scale
    limit = SPIKE_STDS * max(robust_std(residuals), 1)
    # Spikes say nothing about the level, so they are put on it and hardly count.
    near = np.abs(residuals) < 1.4 * limit
    kept = np.clip(residuals, -limit, limit) * near
    variance = max(float(kept @ kept) / max(int(near.sum()), 1), 0.5) * variance_inflation(residuals, 1)
    return find_slopes(fitted + kept * scale, np.where(near, 1, 0.01) / (variance * scale**2), path.edges, penalty)


MAX_EXCURSION = 12  # values; a level that is left within as many, for the one before, may be noise
MIN_RECURRENCES = 3  # this many visits of about one size are noise
PATTERN_WINDOW = 200  # values on each side, among which habits are sought
MAX_BURST = 12  # values; no longer stay is taken for a run of spikes
BURST_MARGIN = 3  # the values by which a stay must outlast every run of spikes
SPIKE_SHARE = 0.6  # a spike of this share of a step's size, or more, is like it
MIN_MODE_GAP = 3.0  # scales; levels that are closer share values anyway
MIXTURE_WINDOW, MIXTURE_SHARE = (
    50,
    0.1,
)  # among this many values beside a step, this share at its other level makes a mix


def _merge_noise_patterns(values: Array, scale: Array, path: Segmentation) -> Segmentation:
    path = _merge_bursts(values, scale, path)
    while len(visits := _recurring_excursions(path)):
        path = _drop_edges(path, np.concatenate([visits, visits + 1]))
    return _drop_edges(path, np.array(flips)) if (flips := _mixture_edges(values, scale, path)) else path


def _mixture_edges(values: Array, scale: Array, path: Segmentation) -> list[int]:
    """Edges at which only the mix of two kinds of machine changed."""
    jumps, flips = np.diff(path.levels), []
    # For each edge, whether the new level was common before it, and the old one after it.
    early, late = np.zeros((2, len(path.edges)), bool)
    for at, jump in enumerate(jumps.tolist(), 1):
        start, edge, stop = path.edges[at - 1 : at + 2].tolist()
        if abs(jump) > MIN_MODE_GAP * min(scale[edge - 1], scale[edge]):
            early[at] = _is_common(values[max(start, edge - MIXTURE_WINDOW) : edge], path.levels[at], jump)
            late[at] = _is_common(values[edge : min(stop, edge + MIXTURE_WINDOW)], path.levels[at - 1], jump)
            if early[at] and late[at]:
                flips.append(at)
            if early[at - 1] and late[at] and _cancel_out(jumps[at - 2], jumps[at - 1]):
                flips += [at - 1, at]
    return flips


def _is_common(values: Array, level: float, jump: float) -> bool:
    return bool(np.sum(np.abs(values - level) < abs(jump) / 4) >= max(MIXTURE_SHARE * len(values), 3))


def _recurring_excursions(path: Segmentation) -> Indices:
    """Segments of a series that keeps going to another level and coming back, as on two kinds of machine."""
    if len(path.levels) < 2 * MIN_RECURRENCES:
        return np.zeros(0, np.intp)
    jumps = np.diff(path.levels)
    out, back = jumps[:-1], jumps[1:]
    visits = np.flatnonzero(_cancel_out(out, back) & (np.diff(path.edges)[1:-1] <= MAX_EXCURSION))
    starts, sizes = path.edges[visits + 1], np.log(np.abs(out[visits]))
    nearby = zip(
        np.searchsorted(starts, starts - PATTERN_WINDOW),
        np.searchsorted(starts, starts + PATTERN_WINDOW),
        sizes,
        strict=True,
    )
    habits = np.array(
        [np.sum(np.abs(sizes[first:stop] - size) < 0.5) >= MIN_RECURRENCES for first, stop, size in nearby], bool
    )
    segments: Indices = visits[habits] + 1
    return segments


def _cancel_out(out: Array, back: Array) -> NDArray[np.bool_]:
    return np.less(np.abs(out + back), 0.4 * np.minimum(np.abs(out), np.abs(back)))


def _merge_bursts(values: Array, scale: Array, path: Segmentation) -> Segmentation:
    """Spikes come in runs, which a density cannot know. A short segment must outlast those of its size."""
    lengths, last = np.diff(path.edges), len(path.levels) - 1
    if not last or lengths.min() > MAX_BURST:
        return path
    residuals, dropped = values - path.fitted, []
    for at in np.flatnonzero(lengths <= MAX_BURST).tolist():
        start, stop = path.edges[at : at + 2]
        neighbours = [other for other in (at - 1, at + 1) if 0 <= other <= last]
        nearest = min(neighbours, key=lambda other: abs(path.levels[other] - path.levels[at]))
        size = path.levels[at] - path.levels[nearest]
        if lengths[nearest] < lengths[at] or not size:
            continue
        around = slice(max(start - PATTERN_WINDOW, 0), stop + PATTERN_WINDOW)
        spikes = residuals[around] / scale[around] * scale[start] / size > SPIKE_SHARE
        longest = np.diff(np.flatnonzero(np.concatenate([[True], ~spikes, [True]]))).max() - 1
        if np.sum(residuals[start:stop] / size > -0.5) < longest + BURST_MARGIN:
            dropped.append(max(at, nearest))
            if len(neighbours) == 2 and _cancel_out(size, path.levels[2 * at - nearest] - path.levels[at]):
                dropped += [at, at + 1]
    return _drop_edges(path, np.array(dropped)) if dropped else path


def _drop_edges(path: Segmentation, dropped: Indices) -> Segmentation:
    """Without the edges of these numbers. Segments that join take the level at which they spent longest."""
    kept, lengths = np.delete(np.arange(len(path.edges)), dropped), np.diff(path.edges)
    levels = [
        np.sort(np.repeat(path.levels[a:b], lengths[a:b]))[lengths[a:b].sum() // 2] for a, b in itertools.pairwise(kept)
    ]
    return Segmentation(path.edges[kept], np.array(levels))
