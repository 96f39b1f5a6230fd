"""Cancels the noise that the series of a run share: a fast or a slow machine."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from perfboard.detect.change import Array, ChangePoint, Shape, as_matrix
from perfboard.detect.noise import middle
from perfboard.detect.response import by_kind, common_difference, sensitivity_to
from perfboard.detect.rows import differences_of, medians
from perfboard.detect.steps import ROUNDING, change_points

MIN_SERIES = 6
MIN_RUNS = 8
SENSITIVE = 0.3  # series that follow less than this say nothing about the machine
UNMOVED = 0.1  # and these are left as they are
MEMORY, BLOCK = 15, 8  # runs
MOST = 0.7  # the share of the series that makes a shift the suite's


@dataclass(frozen=True, eq=False)
class SharedNoise:
    """corrected[s, r] is values[s, r] / factors[r] ** sensitivity[s], refined where machines are of a few kinds.

    factors: for each run, how its machine scaled a typical series: 1.2 is 20% up, and 1 is usual or unknown.
    sensitivity: for each series, how strongly it follows the factor: about 1 for most, 0 for one that is left alone,
        and negative for one that moves against the rest, as a throughput does among times.
    corrected: the values to look for changes in. Confirmed shifts are still in them.
    shifts: the lasting changes of the suite as a whole. Indices count runs; levels are factors, with `before` 1.
        Each series that follows shows the change too, at about that index: report them as one. A shift that is only
        suspected may be a slow machine, and is cancelled until it is confirmed.
    """

    factors: Array
    sensitivity: Array
    corrected: Array
    shifts: list[ChangePoint]


def shared_noise(values: ArrayLike) -> SharedNoise:
    """`values` has a row to each noisy series of one machine and a column to each run, oldest first; gaps are NaN.

    Nothing is cancelled among fewer than `MIN_SERIES` series or `MIN_RUNS` runs, among series that move apart,
    or in a series that has a value of zero or less. A change in under half of the series is theirs, and stays.
    """
    given = as_matrix(values)
    factors, sensitivity = np.ones(given.shape[1]), np.zeros(len(given))
    least, most = np.fmin.reduce(given, axis=1, initial=np.inf), np.fmax.reduce(given, axis=1, initial=-np.inf)
    usable = (least > 0) & (least < most * (1 - ROUNDING))
    if usable.sum() < MIN_SERIES or given.shape[1] < MIN_RUNS:
        return SharedNoise(factors, sensitivity, given, [])
    logs = np.log(given[usable])
    differences = differences_of(logs)
    guess = common_difference(differences, MIN_SERIES - 1)
    follows, index, changes = _read_suite(logs, differences, guess)
    if guess is not None and _moves_only_in_steps(logs, changes):
        guess = None
        follows, index, changes = _read_suite(logs, differences, guess)
    passing = index - _levels([change for change in changes if change.confirmed], len(index))
    passing = np.nan_to_num(passing - np.nan_to_num(medians(passing)))
    if guess is not None:
        follows, _ = sensitivity_to(differences, differences_of(np.where(np.isnan(logs), np.nan, passing)))
        factors, sensitivity[usable] = _exp(passing), np.where(np.abs(follows) > UNMOVED, follows, 0)
    edges = [0, *(change.index for change in changes if change.shape is Shape.STEP), len(index)]
    effects = sensitivity[usable, None] * passing
    if guess is not None:
        effects += by_kind(logs - effects, passing)
    with np.errstate(over="ignore"):
        given[usable] = np.clip(given[usable] / _exp(effects), 5e-324, np.finfo(float).max)
    steady = logs - effects
    levels = _levels(changes, len(index))
    shifts = (_as_shift(change, steady if change.confirmed else logs, follows, edges, levels) for change in changes)
    return SharedNoise(factors, sensitivity, given, [shift for shift in shifts if shift])


def _exp(logs: Array) -> Array:
    """Never 0 or infinite."""
    return np.exp(np.clip(logs, -700, 700))


def _read_suite(logs: Array, differences: Array, guess: Array | None) -> tuple[Array, Array, list[ChangePoint]]:
    """The series' sensitivities, the index that they give, and its changes."""
    follows, noise = sensitivity_to(differences, guess)
    index = _suite_index(logs, follows, noise)
    return follows, index, change_points(_exp(index), everything=True)


def _moves_only_in_steps(logs: Array, changes: list[ChangePoint]) -> bool:
    """On a quiet machine a few steps pass for shared noise, and sensitivities would be fitted to mere chance."""
    steps = [change.index for change in changes if change.confirmed and change.shape is Shape.STEP]
    if not steps:
        return False
    within = np.hstack([differences_of(segment) for segment in np.split(logs, steps, axis=1)])
    # Fewer series will do than at first, or a small suite would lose real shared noise by a single one.
    return common_difference(within, MIN_SERIES // 2) is None


def _suite_index(logs: Array, follows: Array, noise: Array) -> Array:
    """The level of the suite in each run, lasting shifts included; NaN where a run has too few series."""
    voters = np.flatnonzero(np.abs(follows) > SENSITIVE)
    count = logs.shape[1]
    if not len(voters):
        return np.full(count, np.nan)
    rows, noise = logs[voters] / follows[voters, None], noise[voters] / np.abs(follows[voters])
    noise = np.maximum(noise, np.median(noise))  # so that no few series outvote the rest
    index = _followed(rows, noise, MEMORY)
    # In one run, a small step in many series pulls the index along. Blocks have less noise, and show by how much.
    padded = np.pad(rows - index, ((0, 0), (-count % BLOCK, 0)), constant_values=np.nan)
    pull = _followed(medians(padded.reshape(len(rows), -1, BLOCK)), noise * 1.25 / math.sqrt(BLOCK), 3)
    return index + np.repeat(np.nan_to_num(pull), BLOCK)[-count:]


def _followed(rows: Array, noise: Array, remembered: int) -> Array:
    """What the rows have in common. Each is compared with its own last few values, so its steps soon stop counting."""
    index, last = np.full(rows.shape[1], np.nan), 0.0
    memory, seen = np.full((len(rows), remembered), np.nan), np.zeros(len(rows), np.intp)
    for number, run in enumerate(rows.T.copy()):
        present = np.flatnonzero(~np.isnan(run))
        known = present[seen[present] > 0]
        if len(known) >= MIN_SERIES - 1:
            index[number] = last = _consensus(run[known] - medians(memory[known]), noise[known])
        elif len(present) >= MIN_SERIES - 1 and not seen.any():
            index[number] = last
        else:
            present = present[seen[present] == 0]
        memory[present, seen[present] % remembered] = run[present] - last
        seen[present] += 1
    return index


def _consensus(votes: Array, noise: Array) -> float:
    """The centre of the majority. A median alone would be pulled towards a large minority."""
    centre = middle(votes)
    reach = 3 * np.maximum(noise, np.sort(np.abs(votes - centre))[len(votes) // 3])
    for _ in range(4):
        weights = (np.maximum(1 - ((votes - centre) / reach) ** 2, 0) / noise) ** 2
        centre = float(weights @ votes / weights.sum())
    return centre


def _levels(changes: list[ChangePoint], count: int) -> Array:
    """The logarithm of the level that the changes lead to."""
    moves = np.zeros(count)
    for change in changes:
        stop = (change.latest if change.shape is Shape.DRIFT else change.index) + 1
        moves[change.index : stop] += _log_size(change) / (stop - change.index)
    return np.cumsum(moves)


def _log_size(change: ChangePoint) -> float:
    return math.log(max(change.after, 5e-324)) - math.log(max(change.before, 5e-324))


def _as_shift(change: ChangePoint, logs: Array, follows: Array, edges: list[int], levels: Array) -> ChangePoint | None:
    """A change of the index as a factor; None unless most series moved, since the index also feels a part of them.

    The size is that of the median series that moved. The index is divided by sensitivities, and has their errors.
    """
    if change.shape is Shape.DRIFT:
        before, after = slice(change.index - 1, change.index + 3), slice(max(change.latest - 3, 0), change.latest + 1)
    else:
        at = edges.index(change.index)
        before = slice(max(edges[at - 1], change.index - MEMORY), change.index)
        after = slice(change.index, min(edges[at + 1], change.index + MEMORY))
    moved = (medians(logs[:, after]) - medians(logs[:, before])) * np.sign(follows)
    moved, indexed = moved[~np.isnan(moved) & (np.abs(follows) > SENSITIVE)], _log_size(change)
    followers = moved[moved * np.sign(indexed) > abs(indexed) / 3]
    if len(moved) < MIN_SERIES - 1 or len(followers) / len(moved) < MOST:
        return None
    # The two windows miss the ends of a drift, and take in any other change that lies between them.
    size = middle(followers) + indexed - (middle(levels[after]) - middle(levels[before]))
    if size * indexed <= 0:
        return None
    bounds = np.log(np.clip([1 + change.low / change.before, 1 + change.high / change.before], 1e-300, 1e300))
    factor, low, high = _exp(np.append(size, bounds * size / indexed)).tolist()
    return dataclasses.replace(change, before=1.0, after=factor, low=low - 1, high=high - 1)
