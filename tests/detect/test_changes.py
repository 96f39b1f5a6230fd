"""Changes of exact metrics."""

import math

import pytest

from perfboard.detect import exact_changes


def found(values, **options):
    return [(c.earliest, c.index, c.before, c.after) for c in exact_changes(values, **options)]


def test_every_change_counts():
    assert found([0, 0, 3, 0]) == [(2, 2, 0, 3), (3, 3, 3, 0)]


def test_from_zero_is_beyond_any_share():
    (change,) = exact_changes([0, 1], tolerance=10)
    assert (change.relative, change.certainty, change.low, change.high) == (math.inf, math.inf, 1, 1)


def test_a_commit_without_a_value_could_be_the_cause():
    assert found([None, 1, math.nan, 1, math.nan, 2]) == [(4, 5, 1, 2)]


@pytest.mark.parametrize("options", [{"tolerance": 0.02}, {"absolute": 2}])
def test_small_steps_add_up(options):
    assert found([100, 101, 100, 101, 102, 103, 104], **options) == [(3, 5, 100, 103)]


def test_the_tolerance_itself_is_allowed():
    assert found([1.0, 1.1], tolerance=0.1) == []


@pytest.mark.parametrize("tolerance", [-1, math.nan])
def test_a_bad_tolerance_is_named(tolerance):
    with pytest.raises(ValueError, match="tolerance must be zero or more"):
        exact_changes([1], tolerance)
