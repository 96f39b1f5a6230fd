"""Noise that the series of a run share."""

import numpy as np
import pytest

from perfboard.detect import shared_noise
from tests.detect.support import SIGMA, indices, noisy

RUNS = 100
MACHINE = np.exp(np.random.default_rng(99).normal(0, 0.1, RUNS))


def suite(sensitivity):
    return noisy(MACHINE ** np.array(sensitivity)[:, None])


def scatter(values):
    return np.nanstd(np.log(values), axis=1)


def test_the_machine_is_cancelled_by_each_series_sensitivity():
    sensitivity = [1] * 12 + [0.5, 1.6, 0, -1]
    shared = shared_noise(suite(sensitivity))
    assert shared.sensitivity == pytest.approx(sensitivity, abs=0.12)
    assert np.std(np.log(shared.factors / MACHINE)) < 0.012
    assert scatter(shared.corrected).max() < 1.4 * SIGMA
    assert shared.shifts == []


def test_times_and_throughputs_in_equal_numbers():
    assert scatter(shared_noise(suite([1, -1] * 8)).corrected).max() < 1.4 * SIGMA


def test_kinds_of_machine_that_suit_different_series():
    rng = np.random.default_rng(1)
    kind = rng.choice(3, 300, p=[0.7, 0.15, 0.15])
    effects = np.array([0, -0.2, -0.45]) + rng.normal(0, 0.06, (20, 3)) * [0, 1, 1]
    assert np.median(scatter(shared_noise(noisy(np.exp(effects[:, kind]), noise=0.01)).corrected)) < 0.016


def test_gaps_stay_and_odd_series_are_left_alone():
    values = suite([1] * 20)
    values[np.random.default_rng(1).random(values.shape) < 0.2] = np.nan
    values[:, 30], values[0], values[1], values[2, 5] = np.nan, np.nan, 7, 0
    shared = shared_noise(values)
    assert np.array_equal(np.isnan(shared.corrected), np.isnan(values))
    assert np.array_equal(shared.corrected[:3], values[:3], equal_nan=True)
    assert shared.factors[30] == 1
    assert np.median(scatter(shared.corrected[3:])) < 1.3 * SIGMA


@pytest.mark.parametrize("values", [suite([1] * 3), suite([1] * 20)[:, :5], suite([0] * 20), np.zeros((0, 0))])
def test_nothing_is_cancelled_without_evidence(values):
    assert np.array_equal(shared_noise(values).corrected, values)


@pytest.mark.parametrize("size", [1.1, 2])
def test_a_regression_in_a_large_minority_stays_theirs(size):
    values = suite([1] * 30)
    values[:12, 60:] *= size
    shared = shared_noise(values)
    found = [indices(row) for row in shared.corrected]
    assert all(len(one) == 1 and abs(one[0] - 60) <= 2 for one in found[:12])
    assert not any(found[12:])
    assert shared.shifts == []


@pytest.mark.parametrize("sensitivity", [0, 1])
def test_a_lasting_shift_is_reported_once_and_stays(sensitivity):
    values = suite([sensitivity] * 20)
    values[:, 60:] *= 1.6
    shared = shared_noise(values)
    (shift,) = shared.shifts
    assert (shift.index, shift.before, shift.after, shift.confirmed) == (60, 1, pytest.approx(1.6, rel=0.06), True)
    assert all(indices(row) == [60] for row in shared.corrected)


@pytest.mark.parametrize("machine", [0, 0.05])
@pytest.mark.parametrize(("size", "first"), [(1.04, None), (1.3, None), (1.3, 1.6)])
def test_a_shift_is_as_large_as_the_series_moved(size, first, machine):
    levels = np.ones((20, RUNS))
    levels[:, 30:60] = size
    if first:
        levels[0, 30:] = first
    for seed in range(8):
        shared = shared_noise(noisy(levels * MACHINE**machine, seed, 0.006))
        shifts = [shift for shift in shared.shifts if shift.confirmed]
        assert [shift.index for shift in shifts] == [30, 60]
        assert [shift.after for shift in shifts] == pytest.approx([size, 1 / size], rel=0.008)
        assert all(shift.low < shift.size < shift.high for shift in shifts)
        assert machine or not shared.sensitivity.any()


def test_a_drift_of_the_suite_leaves_out_a_step_on_its_way():
    levels = np.tile(1.2 ** np.clip((np.arange(RUNS) - 20) / 60, 0, 1), (20, 1))
    levels[:, 50:] *= 1.3
    shifts = shared_noise(noisy(levels, noise=0.006)).shifts
    assert [shift.after for shift in shifts] == pytest.approx([1.2, 1.3], rel=0.015)


def test_one_slow_run_is_cancelled_and_only_suspected():
    values = suite([1] * 20)
    values[:, -1] *= 3
    shared = shared_noise(values)
    assert [(shift.index, shift.confirmed) for shift in shared.shifts] == [(RUNS - 1, False)]
    assert np.median(shared.corrected[:, -1]) == pytest.approx(1, abs=0.05)


def test_ragged_rows_are_named():
    with pytest.raises(ValueError, match="rows of numbers of one length"):
        shared_noise([[1, 2], [3]])
