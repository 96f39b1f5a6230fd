"""Robust statistics of each row of a matrix whose gaps are NaN."""

import numpy as np

from perfboard.detect.change import Array, Indices


def medians(rows: Array) -> Array:
    """Along the last axis, without the gaps. NumPy's own is slow, and warns where there is nothing but gaps."""
    ordered, counts = np.sort(rows), np.sum(~np.isnan(rows), axis=-1, keepdims=True)
    middles = np.take_along_axis(ordered, np.concatenate([(counts - 1) // 2, counts // 2], axis=-1), axis=-1)
    found: Array = middles.sum(axis=-1) / 2
    return found


def latest_before(rows: Array) -> Indices:
    """For each column but the first, the nearest one before it that has a value; 0 if none has."""
    return np.maximum.accumulate(np.where(np.isnan(rows), 0, np.arange(rows.shape[1])), axis=1)[:, :-1]


def differences_of(rows: Array) -> Array:
    """Each value less the one before it in its row. Levels drop out of these, and a step is one outlier."""
    return rows[:, 1:] - np.take_along_axis(rows, latest_before(rows), axis=1)


def deviations(rows: Array) -> Array:
    """Each row's standard deviation about 0, robustly, and never 0."""
    sizes = np.abs(rows)
    mean = np.nansum(sizes, axis=1) / np.maximum(np.sum(~np.isnan(sizes), axis=1), 1)
    found: Array = np.fmax(np.fmax(1.4826 * medians(sizes), mean / 4), 1e-9)
    return found
