"""Finds the points at which a series moves to a new level."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from perfboard.detect.change import Array, ChangePoint, as_series

MIN_SEGMENT = 2  # one point alone is a spike
CLIP = 2.5  # standard deviations; a point further from its level counts as no further
PENALTY = 3.0  # times log(n): what a change must explain, in variances
SHORT_PENALTY = 200.0  # over n: added to it, because few points give a poor estimate of the noise
SHORT_SERIES = 60
MAX_LEVELS = 400

_KEPT = 0.8  # the largest differences are steps and spikes
_KEPT_RMS = 0.6616  # the root mean square of the smallest 80% of a standard normal variable
_KEPT_BELOW = 1.2816  # and the size that they stay under


def change_points(values: Iterable[float | None], *, everything: bool = False) -> list[ChangePoint]:
    """The confirmed changes of a noisy series, in order: steps, and drifts that begin within it.

    `everything` adds what has no confirmed point of change: a drift that is under way from the start (its index is
    that of the second value), and at most one suspected step, which comes last. Values that are not finite are gaps.
    """
    given = as_series(values)
    positions = np.flatnonzero(np.isfinite(given))
    series = given[positions]
    if len(series) < 2 * MIN_SEGMENT or series.min() == series.max():
        return []
    scaled = np.log(series) if series.min() > 0 else series
    # Where most neighbours are equal the estimate is 0; any real step is far above this floor.
    noise = max(_noise(scaled), float(np.ptp(scaled)) * 1e-3)
    edges = _segment(scaled / noise)
    # Neighbours that resemble each other hide noise from that estimate, but not from the residuals.
    residuals = np.concatenate([part - np.median(part) for part in np.split(scaled, edges[1:-1])])
    edges = _segment(scaled / max(noise, float(np.quantile(np.abs(residuals), _KEPT)) / _KEPT_BELOW))
    levels = [float(np.median(series[start:stop])) for start, stop in itertools.pairwise(edges)]
    changes = zip(edges[1:-1], levels, levels[1:], strict=False)
    found = [(edge, before, after, True) for edge, before, after in changes if before != after]
    if everything and abs(scaled[-1] - np.median(scaled[edges[-2] :])) > 6 * noise:
        found.append((len(series) - 1, levels[-1], float(series[-1]), False))
    described = []
    for edge, before, after, confirmed in found:
        error, size = noise * (before if series.min() > 0 else 1), after - before
        interval = size - error, size + error
        index, earliest = int(positions[edge]), int(positions[edge - 1]) + 1
        certainty = 2 * abs(size) / error
        described.append(ChangePoint(index, before, after, *interval, earliest, index, certainty, confirmed=confirmed))
    return described


def _noise(values: Array) -> float:
    """A standard deviation, from the differences between neighbours, so that a change of level hardly counts."""
    differences = np.sort(np.abs(np.diff(values)))
    kept = differences[: max(1, int(_KEPT * len(differences)))]
    return float(np.sqrt(np.mean(kept**2)) / _KEPT_RMS / math.sqrt(2))


def _segment(series: Array) -> list[int]:
    """The cheapest path through a grid of levels, for a series whose noise is 1. Returns each segment's edges."""
    count = len(series)
    levels = np.unique(np.round(np.quantile(series, np.linspace(0, 1, MAX_LEVELS)) * 4) / 4)
    penalty = PENALTY * math.log(count) + SHORT_PENALTY / count
    # Short series raise the clip with the penalty, so that two points far from the rest can still pay for a change.
    clip = max(CLIP**2, 1.2 * penalty / MIN_SEGMENT) if count < SHORT_SERIES else CLIP**2
    cost, began = np.zeros(len(levels)), np.zeros(len(levels), int)
    starts = np.zeros(count, int)  # where the last segment of the best path up to each point begins
    for index, value in enumerate(series):
        switch = cost.min() + penalty
        began[cost > switch] = index
        cost = np.minimum(cost, switch) + np.minimum((levels - value) ** 2, clip)
        starts[index] = began[cost.argmin()]
    edges = [count]
    while edges[-1]:
        edges.append(int(starts[edges[-1] - 1]))
    return edges[::-1]
