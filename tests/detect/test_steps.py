"""Change points of noisy series."""

import json
import math

import numpy as np
import pytest

from perfboard.detect import Shape, change_points
from tests.detect.support import SIGMA, indices, noisy
from tests.paths import ROOT

PLANTED = ROOT.parent / "shared/detection/planted.jsonl"


def lingering(rng, count):
    return np.convolve(rng.normal(size=count + 19), 0.5 ** np.arange(20), "valid") * math.sqrt(0.75)


NOISES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_t(2, n),
    "spikes": lambda rng, n: rng.normal(size=n) + (rng.random(n) < 0.05) * rng.uniform(5, 40, n),
    "two levels": lambda rng, n: rng.normal(size=n) + (rng.random(n) < 0.4) * 15,
    "changing variance": lambda rng, n: rng.normal(size=n) * np.where(np.arange(n) < 60, 0.1, 1),
    "lingering": lingering,
    "rounded": lambda rng, n: np.round(rng.normal(size=n) / 2) * 2,
}


def test_steps_up_and_down():
    first, second = change_points(noisy([1] * 40 + [1.2] * 30 + [0.9] * 30))
    assert (first.index, first.earliest, first.latest, second.index) == (40, 40, 40, 70)
    assert (first.before, first.after, second.after) == pytest.approx((1, 1.2, 0.9), rel=0.02)
    assert (first.shape, first.confirmed, first.relative) == (Shape.STEP, True, pytest.approx(0.2, abs=0.02))
    assert second.certainty > first.certainty > 10


@pytest.mark.parametrize("name", NOISES)
def test_noise_is_no_change_and_hides_no_step(name):
    noises = [NOISES[name](np.random.default_rng(seed), 200) for seed in range(25)]
    assert sum(bool(indices(np.exp(SIGMA * noise))) for noise in noises) <= 1
    found = [indices(np.exp(SIGMA * (noise + 6 * (np.arange(200) >= 120)))) for noise in noises]
    assert sum(len(one) == 1 and abs(one[0] - 120) <= 3 for one in found) >= 23


@pytest.mark.parametrize("length", [6, 12, 30])
def test_short_quiet_series_seldom_alarm(length):
    assert sum(bool(indices(noisy([1] * length, seed))) for seed in range(200)) <= 2


def test_a_runner_that_alternates_for_a_few_runs_at_a_time_is_noise():
    slow = np.repeat([0, 1] * 14, np.random.default_rng(0).integers(3, 10, 28))
    assert indices(noisy(1 + 0.3 * slow)) == []
    assert indices(noisy((1 + 0.3 * slow) * np.where(np.arange(len(slow)) < 90, 1, 2))) == [90]


def test_a_change_in_the_mix_of_two_machines_is_no_step():
    slow = np.random.default_rng(0).random(300) < np.repeat([0.15, 0.85], 150)
    assert indices(noisy(1 + 0.3 * slow)) == []


def test_a_level_that_comes_and_goes_slowly_is_steps():
    assert indices(noisy(np.repeat([1, 1.2] * 4, 20))) == list(range(20, 160, 20))


def test_a_short_stay_is_a_change_unless_the_series_has_such_runs_of_spikes():
    levels = np.ones(150)
    levels[100:104] = 2
    assert indices(noisy(levels)) == [100, 104]
    levels[[20, 21, 60]] = 2
    assert indices(noisy(levels)) == []


@pytest.mark.parametrize("at", [0, 5, 11])
def test_a_spike_is_no_change(at):
    values = noisy([1] * 12)
    values[at] *= 10
    assert indices(values) == []


def test_the_intervals_hold_the_truth():
    changes = [change_points(noisy([1] * 40 + [1.05] * 40, seed))[0] for seed in range(100)]
    assert sum(change.low <= 0.05 <= change.high for change in changes) >= 90
    assert sum(change.earliest <= 40 <= change.latest for change in changes) >= 90
    assert np.median([change.high - change.low for change in changes]) < 0.03
    assert np.median([change.latest - change.earliest for change in changes]) <= 4


def test_a_large_newest_value_is_suspected_and_then_confirmed_or_withdrawn():
    values = noisy([1] * 50 + [1.15] * 4)
    (suspected,) = change_points(values[:51], everything=True)
    assert (suspected.index, suspected.confirmed, indices(values[:51])) == (50, False, [])
    assert [(c.index, c.confirmed) for c in change_points(values, everything=True)] == [(50, True)]
    assert change_points([*values[:51], 1.0], everything=True) == []


@pytest.mark.parametrize("before", [6, 30])
def test_two_values_confirm_an_unmistakable_step(before):
    assert indices(noisy([1] * before + [2] * 2)) == [before]


def test_five_deviations_are_confirmed_within_five_values():
    series = [noisy([1] * 60 + [math.exp(5 * SIGMA)] * 5, seed) for seed in range(40)]
    assert sum(bool(indices(values)) for values in series) >= 38


@pytest.mark.parametrize("rise", [0.1, 0.5, 20])
def test_drift_is_one_change_and_no_staircase(rise):
    values = noisy(np.geomspace(1, 1 + rise, 200))
    (drift,) = change_points(values, everything=True)
    assert (drift.shape, drift.index, drift.latest) == (Shape.DRIFT, 1, 199)
    assert drift.relative == pytest.approx(rise, rel=0.15)
    assert change_points(values) == []


def test_a_drift_that_begins_and_ends():
    (drift,) = change_points(noisy([1] * 60 + [*np.linspace(1, 1.3, 40)] + [1.3] * 60))
    assert drift.shape is Shape.DRIFT
    assert (drift.index, drift.latest) == pytest.approx((60, 100), abs=4)
    assert (drift.before, drift.after) == pytest.approx((1, 1.3), rel=0.02)


def test_a_step_within_a_drift():
    drift, step = change_points(noisy(np.geomspace(1, 1.4, 200) * np.repeat([1, 1.15], 100)), everything=True)
    assert (drift.shape, step.shape, step.index) == (Shape.DRIFT, Shape.STEP, 100)
    assert (drift.relative, step.relative) == pytest.approx((0.4, 0.15), abs=0.03)


def test_a_real_staircase_is_steps():
    assert indices(noisy(np.repeat(1.12 ** np.arange(6), 15))) == [15, 30, 45, 60, 75]


def test_gaps_zeros_and_negative_values():
    (change,) = change_points([0, 0, None, 0, 0, math.nan, math.inf, -5, -5, -5, -5])
    assert (change.earliest, change.index, change.latest, change.before, change.after) == (5, 7, 7, 0, -5)


@pytest.mark.parametrize("unit", [1e-200, -1, 1e200, -1e200])
def test_the_unit_does_not_matter(unit):
    assert indices(unit * noisy([1] * 30 + [1.2] * 30)) == [30]


@pytest.mark.parametrize(
    "values", [[], [1], [1, 2, 3], [2] * 50, [math.nan] * 9, [1, 2] * 30, [0.3] * 9 + [0.1 * 3] * 9]
)
def test_nothing_to_tell(values):
    assert change_points(values, everything=True) == []


def test_a_long_series():
    assert indices(noisy(np.repeat([1, 1.3, 1.1, 1.6] * 5, 250))) == list(range(250, 5000, 250))


def test_odd_series_give_well_formed_changes():
    rng, checked = np.random.default_rng(0), 0
    for count in rng.integers(4, 70, 30):
        stairs = np.repeat(rng.integers(0, 4, count), rng.integers(1, 9, count))
        for values in stairs, rng.normal(size=count).cumsum(), np.arange(count) ** 2, np.exp(rng.normal(0, 40, count)):
            for change in change_points(values, everything=True):
                assert 0 < change.earliest <= change.index <= change.latest < len(values)
                assert change.low <= change.size <= change.high
                checked += 1
    assert checked > 50


@pytest.mark.parametrize("values", [["fast", "slow"], [[1, 2], [3, 4]]])
def test_bad_values_are_named(values):
    with pytest.raises(ValueError, match="values must be one sequence of numbers"):
        change_points(values)


@pytest.mark.skipif(not PLANTED.exists(), reason="needs the labelled series, which are not part of the project")
def test_steps_planted_in_real_noise():
    hits = total = alarms = 0
    for series in map(json.loads, PLANTED.read_text().splitlines()):
        found = indices(series["values"])
        hits += sum(any(abs(index - true) <= 3 for index in found) for true in series["changes"])
        total += len(found) + len(series["changes"])
        alarms += bool(found) and not series["changes"]
    assert 2 * hits / total >= 0.94
    assert alarms <= 1
