"""Change points and ratios, on seeded noise."""

import math

import numpy as np
import pytest

from perfboard.detect import Estimate, change_points, compare_levels, exact_changes


def noisy(levels, seed=0, noise=0.02):
    return np.array(levels) * np.exp(np.random.default_rng(seed).normal(0, noise, len(levels)))


def indices(values):
    return [change.index for change in change_points(values)]


def test_steps_up_and_down():
    first, second = change_points(noisy([1] * 40 + [1.2] * 30 + [0.9] * 30))
    assert (first.index, second.index) == (40, 70)
    assert (first.before, first.after, second.after) == pytest.approx((1, 1.2, 0.9), rel=0.02)


@pytest.mark.parametrize(("length", "most"), [(6, 4), (12, 4), (200, 2)])
def test_quiet_series_seldom_alarm(length, most):
    assert sum(bool(indices(noisy([1] * length, seed))) for seed in range(200)) <= most


@pytest.mark.parametrize("at", [0, 5, 11])
def test_a_spike_is_no_change(at):
    values = noisy([1] * 12)
    values[at] *= 10
    assert indices(values) == []


def test_two_points_confirm_a_large_step_in_a_short_series():
    assert indices(noisy([1] * 6 + [2] * 2)) == [6]


def test_gaps_zeros_and_negative_values():
    assert indices([0, 0, math.nan, 0, 0, 0, math.inf, -5, -5, -5, -5]) == [7]


@pytest.mark.parametrize("values", [[], [1], [1, 2, 3], [2] * 50, [math.nan] * 9])
def test_too_little_to_tell(values):
    assert change_points(values) == []


def test_every_exact_change_counts():
    assert [(c.index, c.before, c.after) for c in exact_changes([0, 0, 3, 0])] == [(2, 0, 3), (3, 3, 0)]


def at(value):
    return [Estimate(value, value, value, 100)]


def test_steady_samples_do_not_prove_a_small_change():
    ratio = compare_levels(at(1), at(1.2), [])
    assert ratio.value == pytest.approx(1.2)
    assert ratio.low < 1
    assert compare_levels(at(1), at(2), []).low > 1


def test_a_history_or_more_runs_narrow_the_interval_and_a_noisy_history_widens_it():
    assert compare_levels(at(1), at(1.2), noisy([1] * 60)).low > 1
    assert compare_levels(at(1) * 12, at(1.2) * 12, []).low > 1
    assert compare_levels(at(1), at(2), noisy([1] * 60, noise=0.3)).low < 1


def test_there_is_no_ratio_to_zero():
    assert compare_levels(at(0), at(1), []) is None
