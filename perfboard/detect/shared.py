"""Cancels the noise that the series of a run share: a fast or a slow machine."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from perfboard.detect.change import Array, ChangePoint, as_matrix
from perfboard.detect.steps import change_points

MIN_SERIES = 6
MIN_RUNS = 8


@dataclass(frozen=True, eq=False)
class SharedNoise:
    """corrected[s, r] is values[s, r] / factors[r] ** sensitivity[s].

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

    Nothing is cancelled among fewer than `MIN_SERIES` series or `MIN_RUNS` runs, nor in a series that has a value of
    zero or less. A change in under half of the series is theirs, and stays.
    """
    given = as_matrix(values)
    factors, sensitivity = np.ones(given.shape[1]), np.zeros(len(given))
    usable = ~(given <= 0).any(axis=1) & np.isfinite(given).any(axis=1)
    if usable.sum() < MIN_SERIES or given.shape[1] < MIN_RUNS:
        return SharedNoise(factors, sensitivity, given, [])
    logs = np.log(given[usable])
    common = np.exp(np.median(np.nan_to_num(logs - np.nanmedian(logs, axis=1)[:, None]), axis=0))
    found = change_points(common)
    factors = np.concatenate([part / np.median(part) for part in np.split(common, [c.index for c in found])])
    sensitivity[usable] = 1
    shifts = [ChangePoint(c.index, 1, c.after / c.before, certainty=c.certainty) for c in found]
    return SharedNoise(factors, sensitivity, given / factors ** sensitivity[:, None], shifts)
