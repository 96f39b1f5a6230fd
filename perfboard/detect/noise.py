"""Estimates a series' noise from the series itself, with statistics that spikes and steps hardly move.

The noise has three properties. Its *scale* is its width at each value, about a standard deviation; residuals are
divided by it, and are then "in scales". Its *variance inflation* says how much neighbouring residuals are correlated.
Its *density* gives the likelihood of a residual, and may be skewed or have two peaks.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from perfboard.detect.changes import Array, Indices
from perfboard.detect.potts import solve_potts

# The scale.
SCALE_PENALTY = 3.0  # times log(n): the log-likelihood that a change of scale must gain
MIN_SCALE_SEGMENT = 12  # the fewest differences that can have a scale of their own
SPIKE_STDS = 2.5  # a residual of more standard deviations than this is a spike, and is clipped

# The autocorrelation.
CORRELATION_MARGIN = 0.5  # standard errors that are taken off the estimate, as due to chance
CORRELATION_BIAS = 10.0  # each fitted level lowers the estimate by about this many values' share, which is added back

# The density. Residuals are in scales.
DENSITY_RANGE = 48  # it is tabulated this far to each side of zero
BINS_PER_SCALE = 8  # the table's resolution
BANDWIDTH = 1.0  # the narrowest kernel's standard deviation is this times n ** -0.2, as in Scott's rule
PRIOR_WEIGHT = 20.0  # the prior density counts as much as this many residuals
TAIL_WEIGHT = 0.012  # the weight of a very wide distribution that is mixed in, so that no value is impossible

_GRID = np.arange(-DENSITY_RANGE * BINS_PER_SCALE, DENSITY_RANGE * BINS_PER_SCALE + 1) / BINS_PER_SCALE

# These make robust estimates agree with the standard deviation of normal noise. For a standard normal z:
_TRIM_SHARE, _TRIM_RMS = 0.8, 0.6616  # the root mean square of the smallest 80% of |z|
_CORE_SHARE, _CORE_QUANTILE = 0.3, 0.3853  # the 30% quantile of |z|
_MAD = 0.6745  # the median of |z|


def fast_median(values: Array) -> float:
    """Returns the median, at a tenth of `np.median`'s overhead."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] / 2 + ordered[(len(ordered) - 1) // 2] / 2)


def robust_std(residuals: Array) -> float:
    """Returns a standard deviation about zero that spikes do not move: the scaled median absolute deviation."""
    return fast_median(np.abs(residuals)) / _MAD


def row_medians(rows: Array) -> Array:
    """Returns the medians along the last axis, ignoring NaN. `np.nanmedian` is slow, and warns of a row of only NaN."""
    ordered, counts = np.sort(rows), np.sum(~np.isnan(rows), axis=-1, keepdims=True)
    middles = np.take_along_axis(ordered, np.concatenate([(counts - 1) // 2, counts // 2], axis=-1), axis=-1)
    found: Array = middles.sum(axis=-1) / 2
    return found


def previous_columns(rows: Array) -> Indices:
    """Returns, for each column but the first, the nearest earlier column that is not NaN in that row; 0 if none is."""
    return np.maximum.accumulate(np.where(np.isnan(rows), 0, np.arange(rows.shape[1])), axis=1)[:, :-1]


def row_differences(rows: Array) -> Array:
    """Returns each value less the previous one in its row, across gaps. Levels drop out, and a step is one outlier."""
    return rows[:, 1:] - np.take_along_axis(rows, previous_columns(rows), axis=1)


def row_stds(rows: Array) -> Array:
    """Returns each row's robust standard deviation about zero, ignoring NaN. It is never 0."""
    sizes = np.abs(rows)
    mean = np.nansum(sizes, axis=1) / np.maximum(np.sum(~np.isnan(sizes), axis=1), 1)
    found: Array = np.fmax(np.fmax(1.4826 * row_medians(sizes), mean / 4), 1e-9)
    return found


def local_scale(values: Array, least: float) -> Array:
    """Returns the noise's scale at each value, which is at least `least`.

    It is estimated from the differences between neighbours, in which a step is only one outlier. Changes of the scale
    are found by a Potts segmentation of the logarithms of the differences' sizes.
    """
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
    """Returns the noise's scale from neighbours' differences: the lesser of a trimmed and a quantile estimate."""
    sizes = np.sort(np.abs(differences))
    count = len(sizes)
    kept = sizes[: max(1, int(_TRIM_SHARE * count))]
    usual = math.sqrt(kept @ kept / len(kept) / 2) / _TRIM_RMS
    # Noise with two levels or many spikes has a narrow core, which tells the most about the level.
    small_sample_margin = 1 + 4 / math.sqrt(count) + 30 / count**1.5
    core = float(sizes[int(_CORE_SHARE * count)]) / _CORE_QUANTILE / math.sqrt(2) * small_sample_margin
    ties = int(np.searchsorted(sizes, 0, "right"))
    if ties == count or ties < 0.15 * count:
        return min(usual, core)
    # Many ties mean rounded values, whose noise is the flicker between adjacent ones. Without flicker, any step shows.
    flicker = float(np.mean(differences[1:] * differences[:-1] < 0))
    return max(min(usual, core), float(sizes[ties]) * max(math.sqrt(flicker), 0.02))


def variance_inflation(residuals: Array, segments: int) -> float:
    """Returns how many correlated values are worth one independent value: 1 for white noise, and at most 19.

    This is (1 + r) / (1 - r), the factor by which AR(1) noise inflates the variance of a mean. r is the lag-1
    autocorrelation of the winsorized residuals. `segments` is the number of levels that were fitted to obtain them.
    """
    limit = SPIKE_STDS * max(robust_std(residuals), float(np.mean(np.abs(residuals))) / 2, 0.5)
    clipped = np.clip(residuals, -limit, limit)
    clipped -= clipped.mean()
    found = float(clipped[1:] @ clipped[:-1]) / max(float(clipped @ clipped), 0.1 * len(clipped))
    beyond_chance = max(found - (1 - found**2) * CORRELATION_MARGIN / math.sqrt(len(clipped)), 0)
    # Levels that were fitted to correlated noise have taken some of its correlation with them.
    rho = min(beyond_chance * (1 + min(CORRELATION_BIAS * segments / len(clipped), 0.4)), 0.9)
    return (1 + rho) / (1 - rho)


@dataclass(frozen=True, eq=False)
class NoiseDensity:
    """Holds the noise's density as a table of costs, for use as the cost function of `solve_potts`.

    Called with residuals in scales, it returns their negative log-likelihoods, less that of the likeliest residual.
    """

    costs: Array

    def __call__(self, residuals: Array) -> Array:
        bins = residuals * BINS_PER_SCALE + (len(_GRID) // 2 + 0.5)
        np.clip(bins, 0, len(_GRID) - 1, out=bins)
        return self.costs.take(bins.astype(np.intp))


def prior_density(width: float = 1) -> NoiseDensity:
    """Returns the density that is assumed before any residuals are known: Student's t, whose tails allow for spikes."""
    return _from_probabilities(_student_t(width))


def kernel_density(residuals: Array, blur: float = 0) -> NoiseDensity:
    """Returns an adaptive Gaussian kernel density estimate of the residuals, mixed with the prior density.

    Kernels are wider where residuals are sparse, so that a few spikes make similar spikes likely too. `blur` widens all
    the kernels, in scales.
    """
    count, width = len(residuals), max(robust_std(residuals), 1)
    ordered = np.sort(residuals)
    ranks, near = np.arange(count), max(2, round(math.sqrt(count) / 3))
    # A kernel is as wide as the distance to its residual's `near`-th neighbour, on the side where that is closer.
    above = ordered[np.minimum(ranks + near, count - 1)] - ordered
    below = ordered - ordered[np.maximum(ranks - near, 0)]
    gaps = np.minimum(np.where(ranks + near < count, above, np.inf), np.where(ranks >= near, below, np.inf))
    narrowest = math.hypot(BANDWIDTH * count**-0.2, blur)
    # Widths are rounded to powers of two, so that five convolutions at most serve all the kernels.
    doublings = np.round(np.log2(np.clip(gaps / narrowest, 1, 16)))
    clipped = np.clip(ordered, -2 * DENSITY_RANGE, 2 * DENSITY_RANGE)
    bins = np.round((clipped + DENSITY_RANGE) * BINS_PER_SCALE).astype(np.intp)
    inside = (bins >= 0) & (bins < len(_GRID))
    total = PRIOR_WEIGHT * _student_t(math.hypot(min(width, 1.5), blur))
    for doubling in np.unique(doublings[inside]):
        bandwidth = narrowest * 2**doubling
        offsets = _GRID[np.abs(_GRID) <= 4 * bandwidth]
        kernel = np.exp(-0.5 * (offsets / bandwidth) ** 2) / (bandwidth * math.sqrt(2 * math.pi))
        total += np.convolve(np.bincount(bins[inside & (doublings == doubling)], minlength=len(_GRID)), kernel, "same")
    return _from_probabilities(total / (count + PRIOR_WEIGHT))


def _student_t(width: float) -> Array:
    """Returns the density of Student's t with 4 degrees of freedom, at each point of the table."""
    density: Array = 0.375 / width * (1 + (_GRID / width) ** 2 / 4) ** -2.5
    return density


def _from_probabilities(density: Array) -> NoiseDensity:
    """Converts a tabulated density to costs, after adding the wide tail."""
    costs = -np.log(density + TAIL_WEIGHT / (4 + np.abs(_GRID)))
    return NoiseDensity(costs - costs.min())
