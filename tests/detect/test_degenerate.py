"""Input at the edges of what a float can hold, and input that is not numbers."""

import numpy as np
import pytest

from perfboard.detect import change_points, exact_changes, shared_noise
from perfboard.detect.screening import screen, summarize_segment

MAGNITUDES = [5e-324, 1e-310, 1e-300, 1e-160, 1e-3, 1.0, 300.0, 1e9, 1e160, 1e300, 1.7e308]


def degenerate(rng, rows):
    """A few distinct values, as ties, steps or spikes, with or without rounding errors and gaps."""
    shape = rows, int(rng.choice([1, 4, 5, 8, 10, 30, 70]))
    pool = rng.choice(MAGNITUDES, rng.integers(1, 4))
    pool = pool * rng.choice([1, 1, 1, 1, -1, 0], len(pool))
    picks = rng.choice(len(pool), (rng.choice([1, rows]), shape[1]), p=rng.dirichlet(np.ones(len(pool))))
    values = pool[np.sort(picks) if rng.random() < 0.5 else picks]
    errors = rng.integers(0, 3, shape) * (rng.random(shape) < rng.choice([0.05, 1]))
    values = values * (1 - rng.choice([0, 2e-16, 1e-14, 2e-12, 1e-9, 0.01]) * errors)
    return np.where(rng.random(shape) < rng.choice([0, 0, 0.3, 0.9]), np.nan, values)


def check(seed):
    values = degenerate(rng := np.random.default_rng(seed), int(rng.choice([6, 12])))
    for change in change_points(values[0], everything=True):
        assert 0 < change.earliest <= change.index <= change.latest < values.shape[1]
    baselines = [summarize_segment(row) for row in values]
    assert np.isfinite(baselines).all()
    assert len(screen(baselines, values[::-1])) == len(values)
    shared = shared_noise(values)
    assert np.array_equal(np.isfinite(shared.corrected), np.isfinite(values))
    assert all(0 < shift.after < np.inf for shift in shared.shifts)


@pytest.mark.filterwarnings("error")
def test_degenerate_values_crash_nothing():
    for seed in [*range(100), 1245, 1854, 2705]:  # the last three reach the largest floats
        check(seed)


@pytest.mark.parametrize("pair", [[1000.0, 1000.0000000000001], [0.1 * 3 * 1000, 300.0], [-300.0, -0.1 * 3 * 1000]])
def test_values_that_differ_by_rounding_are_constant(pair):
    assert change_points(pair * 5, everything=True) == []
    assert shared_noise([pair * 5] * 8).shifts == []


def test_masked_values_are_gaps():
    values = np.ma.masked_greater([1] * 9 + [99] * 5 + [1] * 9, 50)
    for given in values, list(values), values.astype(object):
        assert change_points(given) == exact_changes(given) == []
        assert summarize_segment(given).points == 18
    for rows in np.ma.stack([values] * 6), [values] * 6:
        assert np.isnan(shared_noise(rows).corrected[:, 9:14]).all()


@pytest.mark.parametrize(
    "values", ["11112222", b"11112222", ["1", "2"], np.array(["1", "2"]), [10**400] * 5, np.array([1j]), None, 3]
)
def test_what_is_not_numbers_is_named(values):
    with pytest.raises(ValueError, match="values must be one sequence of numbers"):
        change_points(values)
    with pytest.raises(ValueError, match="values must be rows of numbers"):
        shared_noise([values])
