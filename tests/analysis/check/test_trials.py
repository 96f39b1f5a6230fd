"""Paired comparison, on a fake clock and made-up noise."""

import math
import random

import numpy as np
import pytest

from perfboard.analysis.check.trials import Trials
from perfboard.detect.two_sample import LOOKS, Move, pair_log_ratio, trimmed_mean_test
from perfboard.policy import Policy, read_policy
from perfboard.results import Better, Metric, Result, Status

NOISES = {
    "normal": lambda chance: chance.gauss(0, 0.05),
    "spikes": lambda chance: chance.gauss(0, 0.02) + 0.5 * (chance.random() < 0.1),
    "two levels": lambda chance: chance.gauss(0, 0.002) + 0.2 * (chance.random() < 0.5),
}


class World:
    """A pair takes a second to start, and 20 ms a benchmark. Going first costs 1%."""

    def __init__(self, ratios, noise=0.01, seed=0, metric=("time", "s", Better.LOWER), level=1):
        self.ratios, self.noise, self.metric, self.level = ratios, noise, metric, level
        self.chance, self.now, self.asked = random.Random(seed), 0.0, []

    def pair(self, head_first, deadline):
        self.now += 1 + 0.02 * len(head_first)
        self.asked.append(dict(head_first))
        load = self.chance.uniform(1, 2)
        return {
            test: (
                self.result(test, load * 1.01 ** (not first)),
                self.result(test, load * self.ratios[test] * 1.01**first),
            )
            for test, first in head_first.items()
        }

    def result(self, test, value):
        name, unit, better = self.metric
        value *= self.level * math.exp(self.chance.gauss(0, self.noise))
        return [Result(f"b{test}", Status.OK, metrics=(Metric(name, value, unit, better, False),))]

    def compare(self, budget=60, policy=None):
        return Trials(len(self.ratios), policy or Policy(), self.chance).run(self.pair, budget, lambda: self.now)


def test_verdicts_and_more_pairs_only_for_the_undecided():
    world = World([1.05, 0.8, 1.1, *[1] * 47])
    found = world.compare()
    assert [measure.word for measure in found] == ["slower", "faster", "slower", *["same"] * 47]
    assert found[0].ratio.low < 1.05 < found[0].ratio.high
    assert len(world.asked[3]) == 50
    assert set(world.asked[-1]) <= {0, 2}
    assert world.now < 60


def test_the_order_is_balanced_and_shuffled():
    world = World([1] * 20, noise=0.3)
    world.compare(budget=13)
    orders = [tuple(asked[test] for asked in world.asked) for test in range(20)]
    assert all(sum(order[start : start + 2]) == 1 for order in orders for start in range(0, 10, 2))
    assert len(set(orders)) > 10


def test_time_runs_out():
    world = World([1.05], noise=0.2)
    (measure,) = world.compare(budget=10)
    assert (measure.word, measure.pairs, measure.fails) == ("undecided", 10, False)
    assert measure.ratio.low < 1 < measure.ratio.high


def test_only_what_looks_alarming_gets_overtime():
    found = World([1.1, 1.4, 0.5]).compare(budget=0.5)
    assert [(measure.word, measure.pairs) for measure in found] == [("undecided", 1), ("slower", 4), ("undecided", 1)]


class Uneven(World):
    """Each test has a cost of its own, and the deadline cuts a pair short."""

    def compare(self, costs, urgent=()):
        def pair(head_first, deadline):
            self.now += 1
            reached = {}
            for test, first in head_first.items():
                self.now = min(self.now + costs[test], deadline)
                reached |= {test: first} if self.now < deadline else {}
            now, found = self.now, self.pair(reached, deadline)
            self.now = now
            return found

        trials = Trials(len(costs), Policy(), self.chance, costs, urgent)
        return {measure.benchmark: measure for measure in trials.run(pair, 60, lambda: self.now)}


@pytest.mark.parametrize("slow", [[55], [500], [3] * 30, [2, 9, 40]])
def test_slow_benchmarks_never_starve_a_quick_one(slow):
    found = Uneven([*[1] * len(slow), 1.1]).compare([*slow, 0.05])
    assert found[f"b{len(slow)}"].word == "slower"


def test_a_slow_benchmark_gets_its_share_beside_one_that_is_never_decided():
    world = Uneven([1.03, 1.2], noise=0.005)
    assert world.compare([0.05, 3])["b1"].word == "slower"


def test_one_slow_benchmark_gets_no_more_pairs_than_many_quick_ones():
    found = Uneven([1] * 21, noise=0.2).compare([*[0.3] * 20, 2])
    assert found["b20"].pairs <= found["b0"].pairs


def test_an_urgent_benchmark_is_measured_past_the_budget_and_stays_alarming_without_a_verdict():
    assert Uneven([5]).compare([96], urgent=[0])["b0"].word == "slower"
    assert Uneven([1]).compare([96]) == {}
    measure = Uneven([1.5]).compare([96], urgent=[0])["b0"]
    assert (measure.word, measure.alarming) == ("undecided", True)


@pytest.mark.parametrize("noise", NOISES)
def test_false_alarms_are_rare_for_a_whole_report_with_every_look(noise):
    chance, family, reports = random.Random(1), 5, 150

    def alarms():
        shifts = [NOISES[noise](chance) - NOISES[noise](chance) for _ in range(LOOKS[-1])]
        return any(trimmed_mean_test(shifts[:count], 0.03, family).move is Move.UP for count in LOOKS)

    assert sum(any(alarms() for _ in range(family)) for _ in range(reports)) <= 0.02 * reports


def test_a_larger_report_asks_for_more_evidence():
    shifts = np.log([1.04, 1.05, 1.06, 1.07, 1.05, 1.06])
    assert [trimmed_mean_test(shifts, 0.03, family).move for family in (1, 5000)] == [Move.UP, Move.UNDECIDED]


def test_a_spike_hides_nothing():
    assert trimmed_mean_test(np.log([1.1, 1.11, 1.09, 0.4, 1.1, 1.105, 1.095, 1.1]), 0.03, 50).move is Move.UP


def test_directions_thresholds_and_values_without_a_ratio():
    assert World([0.8], metric=("rate", "1/s", Better.HIGHER)).compare()[0].word == "worse"
    assert World([2], metric=("rows", "", Better.NEITHER)).compare()[0].word == "changed"
    lenient = read_policy({"thresholds": [{"benchmark": "b0", "least_change": "20%"}]})
    assert [measure.word for measure in World([1.1, 1.1]).compare(policy=lenient)] == ["same", "slower"]
    (negative,) = World([0.5], level=-1).compare()
    assert (negative.word, negative.ratio) == ("slower", None)
    assert World([1], level=0).compare()[0].word == "same"


def test_neighbouring_samples_cancel_a_change_of_speed():
    assert pair_log_ratio([1, 1, 2, 2, 2], [1, 1, 1, 2, 2]) == 0
