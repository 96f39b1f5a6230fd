"""Cancels the noise that the series of a run share, such as a fast or a slow machine, with a robust one-factor model.

    log value[series, run] = level[series, run] + sensitivity[series] * log factor[run] + the series' own noise

The series together are the *suite*, and a lasting change that most of them make is a *shift*. The levels also have
steps of their own, which must survive. So the estimates work on the differences between runs, in which a step is only
one outlier:

1. The first principal component of the differences says whether enough series move together.
2. A robust regression on their median difference gives each series' sensitivity.
3. The series vote on the *suite's index*, the logarithm of their common level in each run.
4. `change_points` finds the lasting changes of the index. What remains of it is the factor, which is divided out.
5. Where machines are of a few kinds, a spline in the factor takes out what a proportion cannot.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from perfboard.detect.changes import Array, ChangePoint, Shape, as_matrix
from perfboard.detect.noise import (
    SPIKE_STDS,
    fast_median,
    previous_columns,
    robust_std,
    row_differences,
    row_medians,
    row_stds,
)
from perfboard.detect.steps import ROUNDING, change_points

MIN_SERIES = 6  # nothing is cancelled among fewer series
MIN_RUNS = 8  # or among fewer runs

# Whether there is shared noise.
MIN_CORRELATION_T = 3.5  # a series moves with the others if the t statistic of its correlation with them exceeds this
MIN_CORRELATED_SHARE = 0.25  # the share of the series that must do so

# The sensitivities.
SENSITIVITY_PRIOR = 8.0  # the precision (1 / variance) of the prior belief that a sensitivity is 1
MIN_SENSITIVITY = 0.1  # a less sensitive series is not corrected
MIN_VOTING_SENSITIVITY = 0.3  # a less sensitive series has no say in the suite's index

# The suite's index.
REFERENCE_RUNS = 15  # a series is compared with the median of this many of its earlier values
RUNS_PER_BLOCK = 8  # the index is refined on the medians of blocks of this many runs
MIN_SHIFT_SHARE = 0.7  # the share of the voting series that must move, for a change of the index to be a shift

# Kinds of machine.
KIND_BINS = 12  # the range of the runs' factors is cut into about this many bins
MIN_RUNS_PER_KIND = 6  # a bin with this many runs counts as a kind of machine
MIN_KIND_GAIN = 0.1  # the share of a series' noise that the kinds must explain, beyond chance
SERIES_PER_CHUNK = 256  # series that are solved together, to bound the memory


@dataclass(frozen=True, eq=False)
class SharedNoise:
    """Holds the shared noise of some series, and their values without it.

    `corrected[s, r]` is `values[s, r] / factors[r] ** sensitivity[s]`, refined where machines are of a few kinds.

    Attributes:
        factors: For each run, how its machine scaled a typical series: 1.2 is 20% up, and 1 is usual or unknown.
        sensitivity: For each series, how strongly it follows the factor: about 1 for most, 0 for one that is left
            alone, and negative for one that moves against the rest, as a throughput does among times.
        corrected: The values to look for changes in. Confirmed shifts are still in them.
        shifts: The lasting changes of the suite as a whole. Indices count runs; levels are factors, with `before` 1.
            Each series that follows shows the change too, at about that index: report them as one. A shift that is only
            suspected may be a slow machine, and is cancelled until it is confirmed.
    """

    factors: Array
    sensitivity: Array
    corrected: Array
    shifts: list[ChangePoint]


def shared_noise(values: ArrayLike) -> SharedNoise:
    """Estimates and cancels the noise that the series of one machine share.

    Nothing is cancelled among fewer than `MIN_SERIES` series or `MIN_RUNS` runs, among series that do not move
    together, or in a series that has a value of zero or less. A change in under half of the series is their own, and
    stays.

    Args:
        values: A row for each noisy series and a column for each run, oldest first. Gaps are NaN.

    Example:
        Six series follow their machine's speed, and do nothing else.

        >>> machine = [1, 1.2, 0.9, 1, 1.1, 0.8, 1, 1.3, 1, 0.9, 1, 1.1]
        >>> found = shared_noise(np.outer([1, 2, 3, 4, 5, 6], machine))
        >>> found.factors[:4].round(2).tolist(), found.corrected[1, :4].round(2).tolist()
        ([1.0, 1.2, 0.9, 1.0], [2.0, 2.0, 2.0, 2.0])
    """
    given = as_matrix(values)
    factors, sensitivity = np.ones(given.shape[1]), np.zeros(len(given))
    least, most = np.fmin.reduce(given, axis=1, initial=np.inf), np.fmax.reduce(given, axis=1, initial=-np.inf)
    usable = (least > 0) & (least < most * (1 - ROUNDING))
    if usable.sum() < MIN_SERIES or given.shape[1] < MIN_RUNS:
        return SharedNoise(factors, sensitivity, given, [])
    logs = np.log(given[usable])
    differences = row_differences(logs)
    guess = _common_differences(differences, MIN_SERIES - 1)
    slopes, index, changes = _fit_suite(logs, differences, guess)
    if guess is not None and _moves_only_in_steps(logs, changes):
        guess = None
        slopes, index, changes = _fit_suite(logs, differences, guess)
    # What is left of the index without its confirmed changes is the noise to cancel.
    transient = index - _log_levels([change for change in changes if change.confirmed], len(index))
    transient = np.nan_to_num(transient - np.nan_to_num(row_medians(transient)))
    if guess is not None:
        slopes, _ = _fit_sensitivities(differences, row_differences(np.where(np.isnan(logs), np.nan, transient)))
        factors, sensitivity[usable] = _finite_exp(transient), np.where(np.abs(slopes) > MIN_SENSITIVITY, slopes, 0)
    edges = [0, *(change.index for change in changes if change.shape is Shape.STEP), len(index)]
    effects = sensitivity[usable, None] * transient
    if guess is not None:
        effects += _machine_kind_effects(logs - effects, transient)
    with np.errstate(over="ignore"):
        given[usable] = np.clip(given[usable] / _finite_exp(effects), 5e-324, np.finfo(float).max)
    steady = logs - effects
    levels = _log_levels(changes, len(index))
    shifts = (_as_shift(change, steady if change.confirmed else logs, slopes, edges, levels) for change in changes)
    return SharedNoise(factors, sensitivity, given, [shift for shift in shifts if shift])


def _finite_exp(logs: Array) -> Array:
    """Returns the exponential, clipped so that it is never 0 or infinite."""
    return np.exp(np.clip(logs, -700, 700))


def _fit_suite(logs: Array, differences: Array, guess: Array | None) -> tuple[Array, Array, list[ChangePoint]]:
    """Returns the series' sensitivities to the common differences `guess`, the suite's index, and its changes."""
    slopes, noise = _fit_sensitivities(differences, guess)
    index = _suite_index(logs, slopes, noise)
    return slopes, index, change_points(_finite_exp(index), everything=True)


def _moves_only_in_steps(logs: Array, changes: list[ChangePoint]) -> bool:
    """Returns whether the series move together only at the index's confirmed steps.

    On a quiet machine a few such steps pass for shared noise, and sensitivities would be fitted to mere chance.
    """
    steps = [change.index for change in changes if change.confirmed and change.shape is Shape.STEP]
    if not steps:
        return False
    within = np.hstack([row_differences(segment) for segment in np.split(logs, steps, axis=1)])
    # Fewer series will do than at first, or a small suite would lose real shared noise by a single one.
    return _common_differences(within, MIN_SERIES // 2) is None


def _suite_index(logs: Array, slopes: Array, noise: Array) -> Array:
    """Returns the logarithm of the suite's level in each run, lasting shifts included; NaN where too few series ran."""
    voters = np.flatnonzero(np.abs(slopes) > MIN_VOTING_SENSITIVITY)
    count = logs.shape[1]
    if not len(voters):
        return np.full(count, np.nan)
    rows, noise = logs[voters] / slopes[voters, None], noise[voters] / np.abs(slopes[voters])
    noise = np.maximum(noise, np.median(noise))  # so that no few series outvote the rest
    index = _running_index(rows, noise, REFERENCE_RUNS)
    # In one run, a small step in many series pulls the index along. Blocks have less noise, and show by how much.
    padded = np.pad(rows - index, ((0, 0), (-count % RUNS_PER_BLOCK, 0)), constant_values=np.nan)
    block_medians = row_medians(padded.reshape(len(rows), -1, RUNS_PER_BLOCK))
    block_noise = noise * 1.25 / math.sqrt(RUNS_PER_BLOCK)  # the standard error of a median
    pull = _running_index(block_medians, block_noise, 3)
    return index + np.repeat(np.nan_to_num(pull), RUNS_PER_BLOCK)[-count:]


def _running_index(rows: Array, noise: Array, remembered: int) -> Array:
    """Returns the level that the rows have in common in each column, going from the oldest column to the newest.

    Each row votes with its distance from the median of its last `remembered` values, from which the index has been
    taken out. So a step in one row soon stops counting.
    """
    index, last = np.full(rows.shape[1], np.nan), 0.0
    memory, seen = np.full((len(rows), remembered), np.nan), np.zeros(len(rows), np.intp)
    for number, run in enumerate(rows.T.copy()):
        present = np.flatnonzero(~np.isnan(run))
        known = present[seen[present] > 0]
        if len(known) >= MIN_SERIES - 1:
            index[number] = last = _biweight_location(run[known] - row_medians(memory[known]), noise[known])
        elif len(present) >= MIN_SERIES - 1 and not seen.any():
            index[number] = last
        else:
            present = present[seen[present] == 0]
        memory[present, seen[present] % remembered] = run[present] - last
        seen[present] += 1
    return index


def _biweight_location(votes: Array, noise: Array) -> float:
    """Returns the centre of the majority, by Tukey's biweight. A median would be pulled towards a large minority."""
    centre = fast_median(votes)
    reach = 3 * np.maximum(noise, np.sort(np.abs(votes - centre))[len(votes) // 3])
    for _ in range(4):
        weights = (np.maximum(1 - ((votes - centre) / reach) ** 2, 0) / noise) ** 2
        centre = float(weights @ votes / weights.sum())
    return centre


def _log_levels(changes: list[ChangePoint], count: int) -> Array:
    """Returns the logarithm of the level that the changes lead to in each of `count` runs, starting from 0."""
    moves = np.zeros(count)
    for change in changes:
        stop = (change.latest if change.shape is Shape.DRIFT else change.index) + 1
        moves[change.index : stop] += _log_size(change) / (stop - change.index)
    return np.cumsum(moves)


def _log_size(change: ChangePoint) -> float:
    return math.log(max(change.after, 5e-324)) - math.log(max(change.before, 5e-324))


def _as_shift(change: ChangePoint, logs: Array, slopes: Array, edges: list[int], levels: Array) -> ChangePoint | None:
    """Returns a change of the index as a shift of the suite, or None unless most series moved with it.

    The index also moves when only a part of them does. The shift's size is that of the median series that moved, since
    the index is divided by the sensitivities and has their errors.
    """
    if change.shape is Shape.DRIFT:
        before, after = slice(change.index - 1, change.index + 3), slice(max(change.latest - 3, 0), change.latest + 1)
    else:
        at = edges.index(change.index)
        before = slice(max(edges[at - 1], change.index - REFERENCE_RUNS), change.index)
        after = slice(change.index, min(edges[at + 1], change.index + REFERENCE_RUNS))
    moved = (row_medians(logs[:, after]) - row_medians(logs[:, before])) * np.sign(slopes)
    moved, indexed = moved[~np.isnan(moved) & (np.abs(slopes) > MIN_VOTING_SENSITIVITY)], _log_size(change)
    followers = moved[moved * np.sign(indexed) > abs(indexed) / 3]
    if len(moved) < MIN_SERIES - 1 or len(followers) / len(moved) < MIN_SHIFT_SHARE:
        return None
    # The two windows miss the ends of a drift, and take in any other change that lies between them.
    size = fast_median(followers) + indexed - (fast_median(levels[after]) - fast_median(levels[before]))
    if size * indexed <= 0:
        return None
    bounds = np.log(np.clip([1 + change.low / change.before, 1 + change.high / change.before], 1e-300, 1e300))
    factor, low, high = _finite_exp(np.append(size, bounds * size / indexed)).tolist()
    return dataclasses.replace(change, before=1.0, after=factor, low=low - 1, high=high - 1)


def _common_differences(differences: Array, least: int) -> Array | None:
    """Returns a first guess at how the machine changed from run to run, or None unless enough series move together.

    The guess is the median difference of the series that correlate with the first principal component, which power
    iteration finds. At least `least` series must do so.
    """
    deviation = row_stds(differences)
    scores = np.nan_to_num(np.clip(differences / deviation[:, None], -SPIKE_STDS, SPIKE_STDS))
    norms = np.maximum(np.linalg.norm(scores, axis=1), 1e-9)
    scores /= norms[:, None]
    # The first principal component, so that series which move against the rest add to it and do not cancel it.
    loadings = scores @ scores[np.argmax(np.abs(scores @ scores.sum(axis=0)))]
    for _ in range(10):
        loadings = scores @ (loadings @ scores)
        loadings /= max(float(np.linalg.norm(loadings)), 1e-300)
    # Each series is correlated with the component as it would be without that series.
    others = loadings @ scores - loadings[:, None] * scores
    others *= ~np.isnan(differences)
    correlation = np.sum(scores * others, axis=1) / np.maximum(np.linalg.norm(others, axis=1), 1e-300)
    freedom = np.maximum(np.sum(~np.isnan(differences), axis=1) - 1, 0)
    follows = correlation**2 * freedom > MIN_CORRELATION_T**2 * (1 - correlation**2) + 1e-9
    if follows.sum() < max(least, MIN_CORRELATED_SHARE * np.sum(norms > 1e-9)):
        return None
    signs = np.sign(loadings[follows])
    return row_medians((differences[follows] * (signs if signs.sum() >= 0 else -signs)[:, None]).T)


def _fit_sensitivities(differences: Array, common: Array | None) -> tuple[Array, Array]:
    """Returns the slope of each series' differences on the `common` ones, and the noise that is then left in it.

    The regression is by iteratively reweighted least squares with Cauchy weights. Without `common`, every slope is 1.
    """
    slope = np.ones(len(differences))
    if common is None:
        return slope, row_stds(differences) / math.sqrt(2)
    present = ~np.isnan(differences + common)
    x, y = np.where(present, common, 0), np.where(present, differences, 0)
    # A real step of the suite is one huge difference, which must not decide the slope alone.
    leverage = 1 / np.maximum(np.abs(x) / (2 * SPIKE_STDS * row_stds(np.atleast_2d(common))[:, None]), 1) ** 2
    slope = np.nan_to_num(row_medians(np.divide(y, x, out=np.full(x.shape, np.nan), where=x != 0)), nan=1)
    for _ in range(3):
        residuals = np.where(present, y - slope[:, None] * x, np.nan)
        deviation = row_stds(residuals)[:, None]
        weights = np.nan_to_num(leverage / (deviation**2 + (residuals / SPIKE_STDS) ** 2))
        # Drawn towards 1 where the series has too few runs, or too much noise of its own, to tell.
        xy, xx = np.sum(weights * x * y, axis=1), np.sum(weights * x * x, axis=1)
        slope = (xy + SENSITIVITY_PRIOR) / (xx + SENSITIVITY_PRIOR)
    return slope, deviation[:, 0] / math.sqrt(2)


def _machine_kind_effects(logs: Array, factors: Array) -> Array:
    """Returns the part of each series that depends on the run's factor, though not in proportion to it.

    Hosted runners have a few kinds of CPU, and each kind suits other benchmarks. The factor tells the kinds apart. So
    each series is fitted with a linear spline in the factor, which has a knot at each cluster of runs.
    """
    effects = np.zeros(logs.shape)
    centred = factors - fast_median(factors)
    if np.std(centred) <= 1.5 * robust_std(centred):
        return effects
    bins = np.round(centred / (np.ptp(centred) / KIND_BINS))
    knots = np.array(
        [fast_median(centred[bins == at]) for at in np.unique(bins) if np.sum(bins == at) >= MIN_RUNS_PER_KIND]
    )
    if len(knots) < 3:
        return effects
    # The spline's basis: for each knot, a hat function that is 1 there and 0 at the other knots.
    hats = np.array([np.interp(centred, knots, row) for row in np.eye(len(knots))]).T
    hats = np.delete(hats, np.abs(knots).argmin(), axis=1)  # the usual machine has no effect
    for first in range(0, len(logs), SERIES_PER_CHUNK):
        chunk = slice(first, first + SERIES_PER_CHUNK)
        effects[chunk] = _spline_coefficients(logs[chunk], hats) @ hats.T
    return effects


def _spline_coefficients(logs: Array, hats: Array) -> Array:
    """Returns each series' coefficients for the basis `hats`, or zeros where they explain too little of its noise.

    It is a ridge regression with Huber weights on the differences between runs, in which a step is only one outlier.
    """
    y = row_differences(logs)
    noise, present, y = row_stds(y)[:, None], ~np.isnan(y), np.nan_to_num(y)
    x = hats[1:] - hats[previous_columns(logs)]
    residuals, ridge = y, np.eye(hats.shape[1])
    for _ in range(6):
        weighted = x.transpose(0, 2, 1) * (present / np.maximum(np.abs(residuals) / noise, 1))[:, None, :]
        found = np.linalg.solve(weighted @ x + ridge / 2, weighted @ y[:, :, None])
        residuals = (y - (x @ found)[:, :, 0]) * present
    chance = hats.shape[1] / np.maximum(present.sum(axis=1), 1)
    helps = np.abs(residuals).sum(axis=1) < (1 - MIN_KIND_GAIN - chance) * np.abs(y).sum(axis=1)
    coefficients: Array = found[:, :, 0] * helps[:, None]
    return coefficients
