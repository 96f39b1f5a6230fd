"""Finds gradual changes by piecewise-linear regression, in which each piece is either constant or sloping.

model.py calls `find_slopes`, which works by weighted least squares in four steps:

1. Optimal partitioning, a dynamic programme, chooses the pieces. Their ends are limited to a set of knots.
2. Each boundary of a sloping piece moves to the best index, and becomes a bend or a jump.
3. Neighbouring pieces that one rate fits are merged, greedily.
4. One regression fits the rates of all the connected slopes.

A cost is half a weighted sum of squares, which is a negative log-likelihood and so comparable with a penalty.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from perfboard.detect.changes import Array, Indices

# A knot is an index at which a piece may begin or end.
KNOTS_PER_BLOCK = 96  # knots that are solved together, and how many back the start of a new piece is sought
EVEN_KNOTS = 40  # about this many evenly spaced knots join the steps, since a drift begins before its first step shows
MIN_SLOPE_LENGTH = 8  # the fewest values in a sloping piece

# These are log-likelihoods, as multiples of a step's penalty.
SLOPE_PENALTY = 0.6  # what a sloping piece costs beyond a constant one
MIN_SLOPE_GAIN = 1.2  # the least by which a slope must fit better than a constant
JOIN_BONUS = 0.2  # the reward for giving two neighbouring pieces one rate


@dataclass(frozen=True)
class Slope:
    """Describes a stretch, from index `first` to `last`, in which the level moves by `rate` from value to value."""

    first: int
    last: int
    rate: float
    error: float  # the rate's standard error


def cumulative_trend(slopes: list[Slope], count: int) -> Array:
    """Returns how far the slopes have moved the level at each of `count` values."""
    rates = np.zeros(count)
    for slope in slopes:
        rates[slope.first + 1 : slope.last + 1] += slope.rate
    return np.cumsum(rates)


def monotonic_runs(slopes: list[Slope]) -> list[list[Slope]]:
    """Groups the slopes into unbroken rises and falls: neighbours with the same direction and hardly a gap between."""
    runs: list[list[Slope]] = []
    for slope in slopes:
        if runs and slope.first - runs[-1][-1].last < MIN_SLOPE_LENGTH and slope.rate * runs[-1][-1].rate > 0:
            runs[-1].append(slope)
        else:
            runs.append([slope])
    return runs


def find_slopes(values: Array, weights: Array, steps: Indices, penalty: float) -> list[Slope]:
    """Returns the slopes that fit a series better than steps do, in order.

    Args:
        values: The series, without spikes.
        weights: One over each value's variance.
        steps: The edges of its piecewise-constant fit, including 0 and the series' length.
        penalty: The log-likelihood that a step must gain.

    Example:
        A series stays at 0 for 20 values, and then rises by 0.5 a value.

        >>> values = np.concatenate([np.zeros(20), 0.5 * np.arange(1, 21)])
        >>> (slope,) = find_slopes(values, np.ones(40), np.array([0, 40]), penalty=10)
        >>> slope.first, slope.last, round(slope.rate, 6)
        (19, 39, 0.5)
    """
    lines = _PrefixSums(values, weights)
    count = len(values)
    knots = np.union1d(steps, np.arange(0, count, min(max(count // EVEN_KNOTS, 2), 25)))
    edges, sloped = _partition(lines, knots, penalty)
    bends = [False] * len(edges)
    for at in range(1, len(sloped)):
        if sloped[at - 1] or sloped[at]:
            edges[at], bends[at] = _refine_boundary(
                lines, edges[at - 1], edges[at + 1], sloped[at - 1], sloped[at], penalty
            )
    spans = _merge_slopes(lines, edges, sloped, penalty)
    jumps = [edge for edge, bend in zip(edges, bends, strict=True) if not bend]
    # A jump that no slope runs through splits the regression into independent ones.
    cuts = [edge for edge in jumps if not any(start < edge < stop for start, stop in spans)]
    slopes = []
    for start, stop in itertools.pairwise(cuts):
        if inside := [span for span in spans if start <= span[0] < stop]:
            slopes += _fit_rates(values, weights, [edge for edge in jumps if start <= edge <= stop], inside)
    return slopes


class _PrefixSums:
    """Holds cumulative sums from which a weighted line is fitted to any range of a series in constant time."""

    def __init__(self, values: Array, weights: Array) -> None:
        x, y = np.arange(len(values), dtype=float), values - np.average(values, weights=weights)
        terms = weights * np.array([np.ones(len(x)), x, y, x * x, x * y, y * y])
        self._sums = np.concatenate([np.zeros((len(terms), 1)), np.cumsum(terms, axis=1)], axis=1)

    def moments(self, start: Indices, stop: Indices) -> tuple[Array, Array, Array, Array, Array, Array]:
        """Returns, for each range, the total weight, the means of x and y, and the centred sums of x², xy and y².

        x is the index and y the value. The residual sum of squares is yy for a constant, and xy² / xx less than that
        for a line.
        """
        weight, x, y, xx, xy, yy = self._sums[:, stop] - self._sums[:, start]
        weight = np.where(weight > 0, weight, np.inf)
        mean_x, mean_y = x / weight, y / weight
        xx -= x * mean_x
        return weight, mean_x, mean_y, np.where(xx > 0, xx, np.inf), xy - x * mean_y, yy - y * mean_y


def _partition(lines: _PrefixSums, knots: Indices, penalty: float) -> tuple[list[int], list[bool]]:
    """Returns the edges of the cheapest constant and sloping pieces, which need not meet, and whether each slopes."""
    best, came_from, slopes = np.zeros(len(knots)), np.zeros(len(knots), np.intp), np.zeros(len(knots), bool)
    for first in range(1, len(knots), KNOTS_PER_BLOCK):
        ends = np.arange(first, min(first + KNOTS_PER_BLOCK, len(knots)))
        near = np.arange(max(first - KNOTS_PER_BLOCK, 0), ends[-1])
        starts = np.union1d(near, came_from[near])
        *_, xx, xy, yy = lines.moments(knots[starts][None, :], knots[ends][:, None])
        lengths = knots[ends][:, None] - knots[starts]
        explained = xy * xy / xx / 2
        sloped = (lengths >= MIN_SLOPE_LENGTH) & (explained > MIN_SLOPE_GAIN * penalty)
        costs = np.where(lengths > 0, yy / 2 + penalty - sloped * (explained - SLOPE_PENALTY * penalty), np.inf)
        for row, end in enumerate(ends.tolist()):
            totals = best[starts] + costs[row]
            winner = totals.argmin()
            best[end], came_from[end], slopes[end] = totals[winner], starts[winner], sloped[row, winner]
    chosen = [len(knots) - 1]
    while chosen[-1]:
        chosen.append(int(came_from[chosen[-1]]))
    return knots[chosen[::-1]].tolist(), slopes[chosen[-2::-1]].tolist()


def _refine_boundary(
    lines: _PrefixSums, start: int, stop: int, left: bool, right: bool, penalty: float
) -> tuple[int, bool]:
    """Returns the best boundary between two pieces, and whether their lines meet there (a bend) or not (a jump).

    The pieces together span `start` to `stop`. `left` and `right` say whether each of them slopes.
    """
    edges = np.arange(start + 1 + 2 * left, stop - 2 * right)
    if not len(edges):
        return (start + stop) // 2, False
    cost, gap, variance = np.zeros((3, len(edges)))
    # For each candidate edge: the cost of both pieces, the gap between their lines there, and that gap's variance.
    left_ends, right_ends = (np.array([start]), edges), (edges, np.array([stop]))
    for sign, sloped, ends in (-1, left, left_ends), (1, right, right_ends):
        weight, mean_x, mean_y, xx, xy, yy = lines.moments(*ends)
        lever = edges - 1 - mean_x
        cost += (yy - sloped * xy * xy / xx) / 2
        gap += sign * (mean_y + sloped * xy / xx * lever)
        variance += 1 / weight + sloped * lever * lever / xx
    joined = cost + gap * gap / np.maximum(variance, 1e-300) / 2
    bends = bool(joined.min() < cost.min() + penalty * 0.7)
    return int(edges[(joined if bends else cost).argmin()]), bends


def _merge_slopes(lines: _PrefixSums, edges: list[int], sloped: list[bool], penalty: float) -> list[tuple[int, int]]:
    """Returns the start and stop of each slope, after merging neighbours that one rate fits.

    The merged pieces keep their own levels, so a drift can run on through a step.
    """
    weight, _, _, xx, xy, _ = lines.moments(np.array(edges[:-1]), np.array(edges[1:]))
    # A much noisier piece would fit any rate, which is no reason to give it its neighbour's.
    alike = np.abs(np.diff(np.log(weight / np.diff(edges)))) < np.log(4)
    xx, starts, slopes = np.where(np.isfinite(xx), xx, 1e-300), np.array(edges), np.array(sloped)
    while len(xx) > 1:
        apart = slopes * (xy * xy / xx / 2 - SLOPE_PENALTY * penalty)
        together = (xy[:-1] + xy[1:]) ** 2 / (xx[:-1] + xx[1:]) / 2
        gains = together - apart[:-1] - apart[1:] - (SLOPE_PENALTY - JOIN_BONUS) * penalty
        gains[(together < MIN_SLOPE_GAIN * penalty) | ~alike] = 0
        at = int(gains.argmax())
        if gains[at] <= 0:
            break
        xx[at], xy[at], slopes[at] = xx[at] + xx[at + 1], xy[at] + xy[at + 1], True
        alike = np.delete(alike, at)
        xx, xy, slopes, starts = (np.delete(column, at + 1) for column in (xx, xy, slopes, starts))
    return list(itertools.compress(itertools.pairwise(starts.tolist()), slopes))


def _fit_rates(values: Array, weights: Array, jumps: list[int], spans: list[tuple[int, int]]) -> list[Slope]:
    """Fits a rate to each of `spans`, in one regression from the first jump to the last. Only jumps break the line."""
    x = np.arange(jumps[0], jumps[-1])
    ends = [(max(start - 1, 0), stop - 1) for start, stop in spans]
    design = np.array([np.clip((x - first) / (last - first), 0, 1) for first, last in ends])
    # Each stretch between jumps has a level of its own, which centring takes out.
    starts, w = np.array(jumps[:-1]) - jumps[0], weights[x]
    stretch_means = np.add.reduceat(design * w, starts, axis=1) / np.add.reduceat(w, starts)
    design -= np.repeat(stretch_means, np.diff(jumps), axis=1)
    covariance = np.linalg.pinv((design * w) @ design.T, hermitian=True)
    rises, errors = covariance @ (design @ (w * values[x])), np.sqrt(np.abs(np.diag(covariance)))
    return [
        Slope(first, last, float(rise) / (last - first), float(error) / (last - first))
        for (first, last), rise, error in zip(ends, rises, errors, strict=True)
    ]
