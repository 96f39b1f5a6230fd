"""Splits a series into steps, drift and noise, by estimating each in turn from the others."""

import math
from dataclasses import dataclass

import numpy as np

from perfboard.detect.change import Array
from perfboard.detect.episodes import without_episodes
from perfboard.detect.noise import (
    CLIP,
    REACH,
    Density,
    assumed_density,
    inflation_of,
    learned_density,
    local_scale,
    spread,
)
from perfboard.detect.path import Path, cheapest_path
from perfboard.detect.trend import Slope, find_slopes, runs_of, trend_of

SHORTEST = 3  # values at a level
PENALTY = 5.5  # plus log(n): the log-likelihood that a step must gain
SHORT_PENALTY = 20.0  # over n, added to it: few values give a poor estimate of the noise
EAGER = 0.7  # of the penalty, for the first guess
ROUNDS = 3
MOST_INFLATION = 1.5  # of the penalty, for noise that lingers; beyond this the density is blurred instead
DRIFT_PENALTY = 1.0  # as a share of a step's
BEND_PENALTY = 0.3  # more, for one that begins within the series


@dataclass(frozen=True, eq=False)
class Fit:
    """values = trend + path.fitted + scale * noise"""

    path: Path
    slopes: list[Slope]
    trend: Array
    scale: Array
    density: Density
    inflation: float  # how many values are worth one independent one
    penalty: float


def fit(values: Array) -> Fit:
    """For two or more finite values that are not all the same."""
    count = len(values)
    penalty = PENALTY + math.log(count) + SHORT_PENALTY / count
    ordered = np.sort(values)
    least = float(ordered[-1 - count // 50] - ordered[count // 50]) * 1e-5 or float(np.ptp(values)) * 1e-9
    scale, trend, slopes = local_scale(values, least), np.zeros(count), list[Slope]()
    stairs = path = _first_guess(values, scale, penalty)
    for _ in range(2):  # a steep drift passes for noise, and hides what else there is, until it has been taken out
        if len(stairs.levels) == 1 or not (slopes := _slopes(values, trend, scale, path, penalty)):
            return _settled(values, [], local_scale(values, least) if trend.any() else scale, stairs, penalty)
        trend = trend_of(slopes, count)
        scale = np.maximum(local_scale(values - trend, least), scale / 10)
        path = _first_guess(values - trend, scale, penalty)
    found = _settled(values, slopes, scale, path, penalty)
    if len(kept := _better_than_steps(values, found)) < len(slopes):
        return _settled(values, kept, scale, _first_guess(values - trend_of(kept, count), scale, penalty), penalty)
    return found


def _settled(values: Array, slopes: list[Slope], scale: Array, path: Path, penalty: float) -> Fit:
    """Learns the noise from the steps and the steps from the noise, until they agree."""
    trend = trend_of(slopes, len(values))
    flat = values - trend
    path = without_episodes(flat, scale, path)
    for _ in range(ROUNDS):
        residuals = (flat - path.fitted) / scale
        # A second level of the noise must lie within the density's table.
        widen = max(float(np.sort(np.abs(residuals))[int(0.92 * (len(flat) - 1))]) / (0.8 * REACH), 1)
        scale, residuals = scale * widen, residuals / widen
        inflation = inflation_of(residuals, len(path.levels))
        blur = math.sqrt(max(inflation / MOST_INFLATION - 1, 0)) * max(spread(residuals), 1)
        density, raised = learned_density(residuals, blur), penalty * min(inflation, MOST_INFLATION)
        previous, path = path, cheapest_path(flat, scale, density, raised, SHORTEST)
        path = _polished(flat, scale, density, without_episodes(flat, scale, path))
        if np.array_equal(previous.edges, path.edges):
            break
    return Fit(path, slopes, trend, scale, density, inflation, raised)


def _better_than_steps(values: Array, found: Fit) -> list[Slope]:
    """Slopes were chosen by least squares. The noise's own density tells a few small steps from a drift better."""
    stairs = cheapest_path(values, found.scale, found.density, found.penalty, SHORTEST)
    stairs = _polished(values, found.scale, found.density, stairs)
    gains = np.zeros(len(values))
    for sign, path, flat in (1, stairs, values), (-1, found.path, values - found.trend):
        gains += sign * found.density((flat - path.fitted) / found.scale)
        gains[path.edges[1:-1]] += sign * found.penalty
    return [
        slope
        for run in runs_of(found.slopes)
        if gains[max(run[0].first - SHORTEST, 0) : run[-1].last + SHORTEST + 1].sum()
        > found.penalty * (DRIFT_PENALTY + BEND_PENALTY * (run[0].first > 0))
        for slope in run
    ]


def _first_guess(values: Array, scale: Array, penalty: float) -> Path:
    density = assumed_density()
    return _polished(values, scale, density, cheapest_path(values, scale, density, EAGER * penalty, SHORTEST))


def _polished(values: Array, scale: Array, density: Density, path: Path) -> Path:
    """Frees the levels from the grid on which they were found."""
    starts, lengths = path.edges[:-1], np.diff(path.edges)
    offsets = np.linspace(-0.6, 0.6, 13)[:, None] * np.minimum.reduceat(scale, starts)
    costs = np.add.reduceat(density((values - path.fitted - np.repeat(offsets, lengths, axis=1)) / scale), starts, 1)
    likelihood = np.exp(costs.min(axis=0) - costs)
    return Path(path.edges, path.levels + (offsets * likelihood).sum(axis=0) / likelihood.sum(axis=0))


def _slopes(values: Array, trend: Array, scale: Array, path: Path, penalty: float) -> list[Slope]:
    fitted = trend + without_episodes(values - trend, scale, path).fitted
    residuals = (values - fitted) / scale
    limit = CLIP * max(spread(residuals), 1)
    # Spikes say nothing about the level, so they are put on it and hardly count.
    near = np.abs(residuals) < 1.4 * limit
    kept = np.clip(residuals, -limit, limit) * near
    variance = max(float(kept @ kept) / max(int(near.sum()), 1), 0.5) * inflation_of(residuals, 1)
    return find_slopes(fitted + kept * scale, np.where(near, 1, 0.01) / (variance * scale**2), path.edges, penalty)
