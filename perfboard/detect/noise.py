"""Learns a series' noise from the series: its scale at each value, its shape, and how long it lingers."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from perfboard.detect.changes import Array, Indices
from perfboard.detect.potts import solve_potts

DENSITY_RANGE, BINS_PER_SCALE = 48, 8  # the density is a table over this many scales on each side
BANDWIDTH = 1.0  # in scales, over the fifth root of the number of residuals
PRIOR_WEIGHT = 20.0  # the residuals that the assumed shape is worth
TAIL_WEIGHT = 0.012  # the weight of a very wide distribution, so that no value is impossible
SCALE_PENALTY = 3.0  # times log(n), for a change of scale
MIN_SCALE_SEGMENT = 12  # values
CORRELATION_MARGIN = 0.5  # standard errors of a correlation
CORRELATION_BIAS = 10.0  # values, whose correlation each fitted level hides
SPIKE_STDS = 2.5  # standard deviations; further values are spikes

_GRID = np.arange(-DENSITY_RANGE * BINS_PER_SCALE, DENSITY_RANGE * BINS_PER_SCALE + 1) / BINS_PER_SCALE
_TRIM_SHARE, _TRIM_RMS = 0.8, 0.6616  # the root mean square of the smallest 80% of a standard normal variable
_CORE_SHARE, _CORE_QUANTILE = 0.3, 0.3853  # and the size that its smallest 30% stay under
_MAD = 0.6745


def fast_median(values: Array) -> float:
    """The median, at a tenth of NumPy's overhead."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] / 2 + ordered[(len(ordered) - 1) // 2] / 2)


def robust_std(residuals: Array) -> float:
    """A standard deviation that spikes do not move."""
    return fast_median(np.abs(residuals)) / _MAD


def local_scale(values: Array, least: float) -> Array:
    """The width of the noise around each value. It comes from neighbours' differences, so steps hardly count."""
    differences = np.diff(values)
    overall = max(_scale_of_differences(differences), least)
    scale = np.full(len(values), overall)
    if len(differences) < 2 * MIN_SCALE_SEGMENT:
        return scale
    sizes = np.log(np.abs(differences) + overall / 4)
    scatter = max(float(np.std(sizes[2:] - sizes[:-2])) / math.sqrt(2), 0.5)
    penalty = SCALE_PENALTY * math.log(len(values))
    edges = solve_potts(sizes, np.full(len(sizes), scatter), lambda z: z * z / 2, penalty, MIN_SCALE_SEGMENT).edges
    if len(edges) > 2:
        scale[:] = least
        for start, stop in itertools.pairwise(edges):
            # The edge is not known exactly, and too wide a scale does less harm than too narrow a one.
            near = scale[max(start - 1, 0) : stop + 2]
            np.maximum(near, _scale_of_differences(differences[start:stop]) or overall / 2, out=near)
    return scale


def _scale_of_differences(differences: Array) -> float:
    sizes = np.sort(np.abs(differences))
    count = len(sizes)
    kept = sizes[: max(1, int(_TRIM_SHARE * count))]
    usual = math.sqrt(kept @ kept / len(kept) / 2) / _TRIM_RMS
    # Noise with two levels or many spikes has a narrow core, which tells the most about the level.
    core = (
        float(sizes[int(_CORE_SHARE * count)])
        / _CORE_QUANTILE
        / math.sqrt(2)
        * (1 + 4 / math.sqrt(count) + 30 / count**1.5)
    )
    ties = int(np.searchsorted(sizes, 0, "right"))
    if ties == count or ties < 0.15 * count:
        return min(usual, core)
    # Rounded values: the noise is the flicker between neighbouring ones. Without flicker, any step is clear.
    flicker = float(np.mean(differences[1:] * differences[:-1] < 0))
    return max(min(usual, core), float(sizes[ties]) * max(math.sqrt(flicker), 0.02))


def variance_inflation(residuals: Array, segments: int) -> float:
    """How many values are worth one independent one, from the correlation between neighbours."""
    limit = SPIKE_STDS * max(robust_std(residuals), float(np.mean(np.abs(residuals))) / 2, 0.5)
    clipped = np.clip(residuals, -limit, limit)
    clipped -= clipped.mean()
    found = float(clipped[1:] @ clipped[:-1]) / max(float(clipped @ clipped), 0.1 * len(clipped))
    beyond_chance = max(found - (1 - found**2) * CORRELATION_MARGIN / math.sqrt(len(clipped)), 0)
    # Levels that were fitted to lingering noise have taken some of its correlation with them.
    rho = min(beyond_chance * (1 + min(CORRELATION_BIAS * segments / len(clipped), 0.4)), 0.9)
    return (1 + rho) / (1 - rho)


@dataclass(frozen=True, eq=False)
class NoiseDensity:
    """Called with residuals in scales, it gives their negative log-likelihood, less that of the likeliest."""

    costs: Array

    def __call__(self, residuals: Array) -> Array:
        bins = residuals * BINS_PER_SCALE + (len(_GRID) // 2 + 0.5)
        np.clip(bins, 0, len(_GRID) - 1, out=bins)
        return self.costs.take(bins.astype(np.intp))


def prior_density(width: float = 1) -> NoiseDensity:
    return _from_probabilities(_student_t(width))


def kernel_density(residuals: Array, blur: float = 0) -> NoiseDensity:
    """A kernel estimate, whose kernels are wider where residuals are sparse. `blur` widens them all, in scales."""
    count, width = len(residuals), max(robust_std(residuals), 1)
    ordered = np.sort(residuals)
    ranks, near = np.arange(count), max(2, round(math.sqrt(count) / 3))
    above, below = (
        ordered[np.minimum(ranks + near, count - 1)] - ordered,
        ordered - ordered[np.maximum(ranks - near, 0)],
    )
    gaps = np.minimum(np.where(ranks + near < count, above, np.inf), np.where(ranks >= near, below, np.inf))
    narrowest = math.hypot(BANDWIDTH * count**-0.2, blur)
    doublings = np.round(np.log2(np.clip(gaps / narrowest, 1, 16)))
    bins = np.round((np.clip(ordered, -2 * DENSITY_RANGE, 2 * DENSITY_RANGE) + DENSITY_RANGE) * BINS_PER_SCALE).astype(
        np.intp
    )
    inside = (bins >= 0) & (bins < len(_GRID))
    total = PRIOR_WEIGHT * _student_t(math.hypot(min(width, 1.5), blur))
    for doubling in np.unique(doublings[inside]):
        bandwidth = narrowest * 2**doubling
        offsets = _GRID[np.abs(_GRID) <= 4 * bandwidth]
        kernel = np.exp(-0.5 * (offsets / bandwidth) ** 2) / (bandwidth * math.sqrt(2 * math.pi))
        total += np.convolve(np.bincount(bins[inside & (doublings == doubling)], minlength=len(_GRID)), kernel, "same")
    return _from_probabilities(total / (count + PRIOR_WEIGHT))


def _student_t(width: float) -> Array:
    """Student's t with 4 degrees of freedom."""
    density: Array = 0.375 / width * (1 + (_GRID / width) ** 2 / 4) ** -2.5
    return density


def _from_probabilities(density: Array) -> NoiseDensity:
    costs = -np.log(density + TAIL_WEIGHT / (4 + np.abs(_GRID)))
    return NoiseDensity(costs - costs.min())


def row_medians(rows: Array) -> Array:
    """Along the last axis, without the gaps. NumPy's own is slow, and warns where there is nothing but gaps."""
    ordered, counts = np.sort(rows), np.sum(~np.isnan(rows), axis=-1, keepdims=True)
    middles = np.take_along_axis(ordered, np.concatenate([(counts - 1) // 2, counts // 2], axis=-1), axis=-1)
    found: Array = middles.sum(axis=-1) / 2
    return found


def previous_columns(rows: Array) -> Indices:
    """For each column but the first, the nearest one before it that has a value; 0 if none has."""
    return np.maximum.accumulate(np.where(np.isnan(rows), 0, np.arange(rows.shape[1])), axis=1)[:, :-1]


def row_differences(rows: Array) -> Array:
    """Each value less the one before it in its row. Levels drop out of these, and a step is one outlier."""
    return rows[:, 1:] - np.take_along_axis(rows, previous_columns(rows), axis=1)


def row_stds(rows: Array) -> Array:
    """Each row's standard deviation about 0, robustly, and never 0."""
    sizes = np.abs(rows)
    mean = np.nansum(sizes, axis=1) / np.maximum(np.sum(~np.isnan(sizes), axis=1), 1)
    found: Array = np.fmax(np.fmax(1.4826 * row_medians(sizes), mean / 4), 1e-9)
    return found
