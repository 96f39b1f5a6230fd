"""Tells drift from steps, by letting pieces of a series slope."""

import itertools
from dataclasses import dataclass

import numpy as np

from perfboard.detect.changes import Array, Indices

KNOTS_PER_BLOCK = 96  # knots that are solved together, and how far back a new piece is sought
EVEN_KNOTS = 40  # evenly spaced ones, besides the steps, since a drift begins before its first stair
MIN_SLOPE_LENGTH = 8  # values in a slope
SLOPE_PENALTY = 0.6  # as a share of a step's
JOIN_BONUS = 0.2  # for letting a slope run on, in the same unit
MIN_SLOPE_GAIN = 1.2  # what a slope must explain over a constant, in the same unit


@dataclass(frozen=True)
class Slope:
    """The level moves by `rate` from each value to the next, between the values `first` and `last`."""

    first: int
    last: int
    rate: float
    error: float  # the rate's standard error


def cumulative_trend(slopes: list[Slope], count: int) -> Array:
    """How far the slopes have moved the level by each value."""
    rates = np.zeros(count)
    for slope in slopes:
        rates[slope.first + 1 : slope.last + 1] += slope.rate
    return np.cumsum(rates)


def monotonic_runs(slopes: list[Slope]) -> list[list[Slope]]:
    """Each unbroken rise or fall, whatever its bends."""
    runs: list[list[Slope]] = []
    for slope in slopes:
        if runs and slope.first - runs[-1][-1].last < MIN_SLOPE_LENGTH and slope.rate * runs[-1][-1].rate > 0:
            runs[-1].append(slope)
        else:
            runs.append([slope])
    return runs


def find_slopes(values: Array, weights: Array, steps: Indices, penalty: float) -> list[Slope]:
    """The slopes that explain values without spikes better than the edges in `steps`. Weights are 1 / variance."""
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
    # A jump that no slope runs through parts the problem into independent ones.
    cuts = [edge for edge in jumps if not any(start < edge < stop for start, stop in spans)]
    slopes = []
    for start, stop in itertools.pairwise(cuts):
        if inside := [span for span in spans if start <= span[0] < stop]:
            slopes += _fit_rates(values, weights, [edge for edge in jumps if start <= edge <= stop], inside)
    return slopes


class _PrefixSums:
    """Weighted least squares over any range of a series, in constant time."""

    def __init__(self, values: Array, weights: Array) -> None:
        x, y = np.arange(len(values), dtype=float), values - np.average(values, weights=weights)
        terms = weights * np.array([np.ones(len(x)), x, y, x * x, x * y, y * y])
        self._sums = np.concatenate([np.zeros((len(terms), 1)), np.cumsum(terms, axis=1)], axis=1)

    def moments(self, start: Indices, stop: Indices) -> tuple[Array, Array, Array, Array, Array, Array]:
        """The total weight, the means of x and y, and the centred sums of x², xy and y²."""
        weight, x, y, xx, xy, yy = self._sums[:, stop] - self._sums[:, start]
        weight = np.where(weight > 0, weight, np.inf)
        mean_x, mean_y = x / weight, y / weight
        xx -= x * mean_x
        return weight, mean_x, mean_y, np.where(xx > 0, xx, np.inf), xy - x * mean_y, yy - y * mean_y


def _partition(lines: _PrefixSums, knots: Indices, penalty: float) -> tuple[list[int], list[bool]]:
    """The cheapest division into constant and sloping pieces, which need not meet: its edges, and which slope."""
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
    """Where two pieces part, and whether the level only bends there."""
    edges = np.arange(start + 1 + 2 * left, stop - 2 * right)
    if not len(edges):
        return (start + stop) // 2, False
    cost, gap, variance = np.zeros((3, len(edges)))
    for sign, sloped, ends in (-1, left, (np.array([start]), edges)), (1, right, (edges, np.array([stop]))):
        weight, mean_x, mean_y, xx, xy, yy = lines.moments(*ends)
        lever = edges - 1 - mean_x
        cost += (yy - sloped * xy * xy / xx) / 2
        gap += sign * (mean_y + sloped * xy / xx * lever)
        variance += 1 / weight + sloped * lever * lever / xx
    joined = cost + gap * gap / np.maximum(variance, 1e-300) / 2
    bends = bool(joined.min() < cost.min() + penalty * 0.7)
    return int(edges[(joined if bends else cost).argmin()]), bends


def _merge_slopes(lines: _PrefixSums, edges: list[int], sloped: list[bool], penalty: float) -> list[tuple[int, int]]:
    """The start and stop of each slope, after joining neighbours that one rate fits: a drift runs on through a step."""
    weight, _, _, xx, xy, _ = lines.moments(np.array(edges[:-1]), np.array(edges[1:]))
    # A much noisier piece would fit any rate, which is no reason to give it its neighbour's.
    alike = np.abs(np.diff(np.log(weight / np.diff(edges)))) < np.log(4)
    xx, starts, slopes = np.where(np.isfinite(xx), xx, 1e-300), np.array(edges), np.array(sloped)
    while len(xx) > 1:
        apart = slopes * (xy * xy / xx / 2 - SLOPE_PENALTY * penalty)
        together = (xy[:-1] + xy[1:]) ** 2 / (xx[:-1] + xx[1:]) / 2
        gains = together - apart[:-1] - apart[1:] - (SLOPE_PENALTY - JOIN_BONUS) * penalty
        gains[(together < MIN_SLOPE_GAIN * penalty) | ~alike] = 0
        if gains[at := int(gains.argmax())] <= 0:
            break
        xx[at], xy[at], slopes[at] = xx[at] + xx[at + 1], xy[at] + xy[at + 1], True
        alike = np.delete(alike, at)
        xx, xy, slopes, starts = (np.delete(column, at + 1) for column in (xx, xy, slopes, starts))
    return list(itertools.compress(itertools.pairwise(starts.tolist()), slopes))


def _fit_rates(values: Array, weights: Array, jumps: list[int], spans: list[tuple[int, int]]) -> list[Slope]:
    """Fits the rates of the values from the first jump to the last. The line breaks only at the jumps."""
    x = np.arange(jumps[0], jumps[-1])
    ends = [(max(start - 1, 0), stop - 1) for start, stop in spans]
    design = np.array([np.clip((x - first) / (last - first), 0, 1) for first, last in ends])
    # Each stretch between jumps has a level of its own, which centring takes out.
    starts, w = np.array(jumps[:-1]) - jumps[0], weights[x]
    design -= np.repeat(
        np.add.reduceat(design * w, starts, axis=1) / np.add.reduceat(w, starts), np.diff(jumps), axis=1
    )
    covariance = np.linalg.pinv((design * w) @ design.T, hermitian=True)
    rises, errors = covariance @ (design @ (w * values[x])), np.sqrt(np.abs(np.diag(covariance)))
    return [
        Slope(first, last, float(rise) / (last - first), float(error) / (last - first))
        for (first, last), rise, error in zip(ends, rises, errors, strict=True)
    ]
