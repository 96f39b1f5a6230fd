"""Learns a series' noise from the series: its scale at each value, its shape, and how long it lingers."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from perfboard.detect.change import Array
from perfboard.detect.path import cheapest_path

REACH, BINS_PER_SCALE = 48, 8  # the density is a table over this many scales on each side
BANDWIDTH = 1.0  # in scales, over the fifth root of the number of residuals
PRIOR_COUNT = 20.0  # the residuals that the assumed shape is worth
TAIL = 0.012  # the weight of a very wide distribution, so that no value is impossible
SCALE_PENALTY = 3.0  # times log(n), for a change of scale
SHORTEST_SCALE = 12  # values
CHANCE = 0.5  # standard errors of a correlation
ABSORBED = 10.0  # values, whose correlation each fitted level hides
CLIP = 2.5  # standard deviations; further values are spikes

_GRID = np.arange(-REACH * BINS_PER_SCALE, REACH * BINS_PER_SCALE + 1) / BINS_PER_SCALE
_KEPT, _KEPT_RMS = 0.8, 0.6616  # the root mean square of the smallest 80% of a standard normal variable
_CORE, _CORE_BELOW = 0.3, 0.3853  # and the size that its smallest 30% stay under
_MAD = 0.6745


def middle(values: Array) -> float:
    """The median, at a tenth of NumPy's overhead."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] / 2 + ordered[(len(ordered) - 1) // 2] / 2)


def spread(residuals: Array) -> float:
    """A standard deviation that spikes do not move."""
    return middle(np.abs(residuals)) / _MAD


def local_scale(values: Array, least: float) -> Array:
    """The width of the noise around each value. It comes from neighbours' differences, so steps hardly count."""
    differences = np.diff(values)
    overall = max(_scale(differences), least)
    scale = np.full(len(values), overall)
    if len(differences) < 2 * SHORTEST_SCALE:
        return scale
    sizes = np.log(np.abs(differences) + overall / 4)
    scatter = max(float(np.std(sizes[2:] - sizes[:-2])) / math.sqrt(2), 0.5)
    penalty = SCALE_PENALTY * math.log(len(values))
    edges = cheapest_path(sizes, np.full(len(sizes), scatter), lambda z: z * z / 2, penalty, SHORTEST_SCALE).edges
    if len(edges) > 2:
        scale[:] = least
        for start, stop in itertools.pairwise(edges):
            # The edge is not known exactly, and too wide a scale does less harm than too narrow a one.
            near = scale[max(start - 1, 0) : stop + 2]
            np.maximum(near, _scale(differences[start:stop]) or overall / 2, out=near)
    return scale


def _scale(differences: Array) -> float:
    sizes = np.sort(np.abs(differences))
    count = len(sizes)
    kept = sizes[: max(1, int(_KEPT * count))]
    usual = math.sqrt(kept @ kept / len(kept) / 2) / _KEPT_RMS
    # Noise with two levels or many spikes has a narrow core, which tells the most about the level.
    core = float(sizes[int(_CORE * count)]) / _CORE_BELOW / math.sqrt(2) * (1 + 4 / math.sqrt(count) + 30 / count**1.5)
    ties = int(np.searchsorted(sizes, 0, "right"))
    if ties == count or ties < 0.15 * count:
        return min(usual, core)
    # Rounded values: the noise is the flicker between neighbouring ones. Without flicker, any step is clear.
    flicker = float(np.mean(differences[1:] * differences[:-1] < 0))
    return max(min(usual, core), float(sizes[ties]) * max(math.sqrt(flicker), 0.02))


def inflation_of(residuals: Array, segments: int) -> float:
    """How many values are worth one independent one, from the correlation between neighbours."""
    limit = CLIP * max(spread(residuals), float(np.mean(np.abs(residuals))) / 2, 0.5)
    clipped = np.clip(residuals, -limit, limit)
    clipped -= clipped.mean()
    found = float(clipped[1:] @ clipped[:-1]) / max(float(clipped @ clipped), 0.1 * len(clipped))
    beyond_chance = max(found - (1 - found**2) * CHANCE / math.sqrt(len(clipped)), 0)
    # Levels that were fitted to lingering noise have taken some of its correlation with them.
    rho = min(beyond_chance * (1 + min(ABSORBED * segments / len(clipped), 0.4)), 0.9)
    return (1 + rho) / (1 - rho)


@dataclass(frozen=True, eq=False)
class Density:
    """Called with residuals in scales, it gives their negative log-likelihood, less that of the likeliest."""

    costs: Array

    def __call__(self, residuals: Array) -> Array:
        bins = residuals * BINS_PER_SCALE + (len(_GRID) // 2 + 0.5)
        np.clip(bins, 0, len(_GRID) - 1, out=bins)
        return self.costs.take(bins.astype(np.intp))


def assumed_density(width: float = 1) -> Density:
    return _density(_assumed(width))


def learned_density(residuals: Array, blur: float = 0) -> Density:
    """A kernel estimate, whose kernels are wider where residuals are sparse. `blur` widens them all, in scales."""
    count, width = len(residuals), max(spread(residuals), 1)
    ordered = np.sort(residuals)
    ranks, near = np.arange(count), max(2, round(math.sqrt(count) / 3))
    above, below = (
        ordered[np.minimum(ranks + near, count - 1)] - ordered,
        ordered - ordered[np.maximum(ranks - near, 0)],
    )
    gaps = np.minimum(np.where(ranks + near < count, above, np.inf), np.where(ranks >= near, below, np.inf))
    narrowest = math.hypot(BANDWIDTH * count**-0.2, blur)
    doublings = np.round(np.log2(np.clip(gaps / narrowest, 1, 16)))
    bins = np.round((np.clip(ordered, -2 * REACH, 2 * REACH) + REACH) * BINS_PER_SCALE).astype(np.intp)
    inside = (bins >= 0) & (bins < len(_GRID))
    total = PRIOR_COUNT * _assumed(math.hypot(min(width, 1.5), blur))
    for doubling in np.unique(doublings[inside]):
        bandwidth = narrowest * 2**doubling
        offsets = _GRID[np.abs(_GRID) <= 4 * bandwidth]
        kernel = np.exp(-0.5 * (offsets / bandwidth) ** 2) / (bandwidth * math.sqrt(2 * math.pi))
        total += np.convolve(np.bincount(bins[inside & (doublings == doubling)], minlength=len(_GRID)), kernel, "same")
    return _density(total / (count + PRIOR_COUNT))


def _assumed(width: float) -> Array:
    """Student's t with 4 degrees of freedom."""
    density: Array = 0.375 / width * (1 + (_GRID / width) ** 2 / 4) ** -2.5
    return density


def _density(density: Array) -> Density:
    costs = -np.log(density + TAIL / (4 + np.abs(_GRID)))
    return Density(costs - costs.min())
