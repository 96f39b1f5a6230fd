"""Learns how each series responds to the machine, from how the series move together between runs."""

import math

import numpy as np

from perfboard.detect.change import Array
from perfboard.detect.noise import CLIP, middle, spread
from perfboard.detect.rows import deviations, differences_of, latest_before, medians

FOLLOWS = 3.5  # standard errors of a series' correlation with the others
FOLLOWERS = 0.25  # the share of the series that must follow, for there to be shared noise
PRIOR = 8.0  # the weight of a sensitivity of 1, as 1 / variance
KIND_RUNS = 6  # at about one factor, for a kind of machine to be learned
KIND_BINS = 12
KIND_GAIN = 0.1  # the share of a series' noise that the kinds must explain
CHUNK = 256  # series that are solved together, to bound the memory


def common_difference(differences: Array, least: int) -> Array | None:
    """A first guess at how the machine changed from run to run; None unless enough series move together."""
    deviation = deviations(differences)
    scores = np.nan_to_num(np.clip(differences / deviation[:, None], -CLIP, CLIP))
    scores /= (norms := np.maximum(np.linalg.norm(scores, axis=1), 1e-9))[:, None]
    # The first principal component, so that series which move against the rest add to it and do not cancel it.
    loadings = scores @ scores[np.argmax(np.abs(scores @ scores.sum(axis=0)))]
    for _ in range(10):
        loadings = scores @ (loadings @ scores)
        loadings /= max(float(np.linalg.norm(loadings)), 1e-300)
    others = loadings @ scores - loadings[:, None] * scores
    others *= ~np.isnan(differences)
    correlation = np.sum(scores * others, axis=1) / np.maximum(np.linalg.norm(others, axis=1), 1e-300)
    freedom = np.maximum(np.sum(~np.isnan(differences), axis=1) - 1, 0)
    follows = correlation**2 * freedom > FOLLOWS**2 * (1 - correlation**2) + 1e-9
    if follows.sum() < max(least, FOLLOWERS * np.sum(norms > 1e-9)):
        return None
    signs = np.sign(loadings[follows])
    return medians((differences[follows] * (signs if signs.sum() >= 0 else -signs)[:, None]).T)


def sensitivity_to(differences: Array, common: Array | None) -> tuple[Array, Array]:
    """How strongly each series follows the common differences, and the noise that is then left in it."""
    slope = np.ones(len(differences))
    if common is None:
        return slope, deviations(differences) / math.sqrt(2)
    present = ~np.isnan(differences + common)
    x, y = np.where(present, common, 0), np.where(present, differences, 0)
    # A real step of the suite is one huge difference, which must not decide the slope alone.
    leverage = 1 / np.maximum(np.abs(x) / (2 * CLIP * deviations(np.atleast_2d(common))[:, None]), 1) ** 2
    slope = np.nan_to_num(medians(np.divide(y, x, out=np.full(x.shape, np.nan), where=x != 0)), nan=1)
    for _ in range(3):
        residuals = np.where(present, y - slope[:, None] * x, np.nan)
        deviation = deviations(residuals)[:, None]
        weights = np.nan_to_num(leverage / (deviation**2 + (residuals / CLIP) ** 2))
        # Drawn towards 1 where the series has too few runs, or too much noise of its own, to tell.
        slope = (np.sum(weights * x * y, axis=1) + PRIOR) / (np.sum(weights * x * x, axis=1) + PRIOR)
    return slope, deviation[:, 0] / math.sqrt(2)


def by_kind(logs: Array, factors: Array) -> Array:
    """What is left in each series that depends on the run's factor, though not in proportion to it.

    Hosted runners have a few kinds of CPU, and each kind suits other benchmarks. The factor tells the kinds apart.
    """
    effects = np.zeros(logs.shape)
    centred = factors - middle(factors)
    if np.std(centred) <= 1.5 * spread(centred):
        return effects
    bins = np.round(centred / (np.ptp(centred) / KIND_BINS))
    knots = np.array([middle(centred[bins == at]) for at in np.unique(bins) if np.sum(bins == at) >= KIND_RUNS])
    if len(knots) < 3:
        return effects
    hats = np.array([np.interp(centred, knots, row) for row in np.eye(len(knots))]).T
    hats = np.delete(hats, np.abs(knots).argmin(), axis=1)  # the usual machine has no effect
    for first in range(0, len(logs), CHUNK):
        effects[first : first + CHUNK] = _coefficients(logs[first : first + CHUNK], hats) @ hats.T
    return effects


def _coefficients(logs: Array, hats: Array) -> Array:
    """By least absolute deviations on differences, in which a real step is only one outlier."""
    y = differences_of(logs)
    noise, present, y = deviations(y)[:, None], ~np.isnan(y), np.nan_to_num(y)
    x = hats[1:] - hats[latest_before(logs)]
    residuals, ridge = y, np.eye(hats.shape[1])
    for _ in range(6):
        weighted = x.transpose(0, 2, 1) * (present / np.maximum(np.abs(residuals) / noise, 1))[:, None, :]
        found = np.linalg.solve(weighted @ x + ridge / 2, weighted @ y[:, :, None])
        residuals = (y - (x @ found)[:, :, 0]) * present
    chance = hats.shape[1] / np.maximum(present.sum(axis=1), 1)
    helps = np.abs(residuals).sum(axis=1) < (1 - KIND_GAIN - chance) * np.abs(y).sum(axis=1)
    coefficients: Array = found[:, :, 0] * helps[:, None]
    return coefficients
