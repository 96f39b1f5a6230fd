"""Ratios of two measurements, on seeded noise."""

import pytest

from perfboard.detect.two_sample import Estimate, compare_levels
from tests.detect.support import noisy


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
