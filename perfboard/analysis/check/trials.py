"""Runs the sequential test of a check's noisy metrics: asks for pairs until each has a verdict, or time is up.

A *pair* is one fresh process for each side, base and head, measured together. A *trial* collects one metric's values
from the pairs so far. A test is *alarming* if it has no verdict yet, but looks too much worse to pass. `runner/check/`
measures the pairs, and `detect` has the statistical test. This module decides which tests get the next pair, and when
to stop.
"""

import math
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from perfboard.analysis.check.judging import is_alarming, series_for, subject_of
from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.series import Series, Verdict
from perfboard.detect.two_sample import LOOKS, Move, PairedResult, Ratio, pair_log_ratio, trimmed_mean_test
from perfboard.policy import Policy
from perfboard.results import Better, Metric, Result, Status

MAX_RATIO = 1000  # an interval reaches at most this factor from its estimate
QUICK_PAIR = 1.0  # seconds; all tests whose pair takes less are timed together
LEAST_OVERTIME = 120.0  # seconds; overtime is twice the budget, but at least this

Pairs = Mapping[int, tuple[Sequence[Result], Sequence[Result]]]  # the base's and the head's results, by test
# Measures one pair. It is given the tests to run, each with whether the head goes first, and a deadline.
MeasurePair = Callable[[Mapping[int, bool], float], Pairs]


@dataclass(frozen=True)
class TrialFailure:
    """Says why a test could not be timed in pairs."""

    reason: str
    only_at_head: bool  # the base did the same work without failing


@dataclass
class Trial:
    """Collects one noisy metric's values from each pair so far."""

    test: int
    series: Series
    bases: list[float] = field(default_factory=list)
    log_ratios: list[float] = field(default_factory=list)
    heads: list[float] = field(default_factory=list)
    decision: PairedResult | None = None  # set once the test has decided; later pairs are then ignored

    @property
    def can_fail(self) -> bool:
        return self.series.can_regress

    def judge(self, family: int) -> PairedResult:
        """Returns the decision, or else the result of testing the pairs so far. For `family`, see `Trials.family`."""
        level = abs(statistics.median(self.bases))
        least = max(self.series.least_change, self.series.slack(level) / level if level else 0)
        return self.decision or trimmed_mean_test(self.log_ratios, least, family)

    def row(self, family: int) -> MetricRow:
        """Returns the metric's row, as far as the pairs so far decide it."""
        series, result = self.series, self.judge(family)
        base, head, ratio = statistics.median(self.bases), statistics.median(self.heads), None
        if min(*self.bases, *self.heads) > 0:
            head = base * math.exp(result.value)  # the two medians come from different moments
            low = max(result.low, result.value - math.log(MAX_RATIO))
            high = min(result.high, result.value + math.log(MAX_RATIO))
            ratio = Ratio(math.exp(result.value), math.exp(low), math.exp(high))
        if result.move in (Move.NONE, Move.UNDECIDED):
            verdict = Verdict.SAME if result.move is Move.NONE else Verdict.UNDECIDED
        elif not self.can_fail:
            verdict = Verdict.CHANGED
        else:
            verdict = Verdict.BETTER if (result.move is Move.DOWN) == (series.better == Better.LOWER) else Verdict.WORSE
        alarming = verdict is Verdict.UNDECIDED and is_alarming(series, base, head)
        return MetricRow(series, base, head, verdict, ratio, pairs=len(self.log_ratios), alarming=alarming)


class Trials:
    """Shares a time budget among tests, which are known by their numbers.

    Tests of like cost are timed together, and each such group gets an equal share of the time, so that slow tests
    cannot starve quick ones. `costs` has the seconds that a pair of each test takes, as far as that is known, and
    whoever measures the pairs keeps it up to date. Once the budget is spent there is overtime, for the tests that look
    alarming and for those in `urgent` that have had no pair.
    """

    def __init__(
        self,
        tests: int,
        policy: Policy,
        rng: random.Random | None = None,
        costs: Sequence[float] = (),
        urgent: Collection[int] = (),
    ) -> None:
        self.first_costs = costs
        self.costs = list(costs or [0.0] * tests)
        self._urgent = urgent
        self._pairs = [0] * tests  # how many each test has had
        self._start_up = 0.0  # seconds that a pair of processes takes beside its tests
        self._policy, self._rng = policy, rng or random.Random()
        # The tests that need more pairs, each with whether the head goes first in its next ones.
        self._wanted: dict[int, list[bool]] = {test: [] for test in range(tests)}
        self.trials: dict[tuple[object, ...], Trial] = {}
        self.failures: dict[int, TrialFailure] = {}

    @property
    def family(self) -> int:
        """Returns the number of metrics that could raise a false alarm.

        The allowed chance of a false alarm is divided among them. A test that has given nothing yet counts as one
        metric.
        """
        unseen = self._wanted.keys() - {trial.test for trial in self.trials.values()}
        return max(sum(trial.can_fail for trial in self.trials.values()) + len(unseen), 1)

    def run(
        self, measure_pair: MeasurePair, budget: float, clock: Callable[[], float] = time.monotonic
    ) -> list[MetricRow]:
        """Measures pairs for up to `budget` seconds and then the overtime, and returns a row for each metric."""
        self._spend(measure_pair, budget, clock, lambda: self._wanted)
        self._spend(measure_pair, max(2 * budget, LEAST_OVERTIME), clock, self._overtime_tests)
        return list(self.rows().values())

    def rows(self) -> dict[tuple[object, ...], MetricRow]:
        """Returns each metric's row, under the same key as in `trials`."""
        family = self.family
        return {key: trial.row(family) for key, trial in self.trials.items()}

    def _overtime_tests(self) -> set[int]:
        alarming = {self.trials[key].test for key, row in self.rows().items() if row.alarming}
        return self._wanted.keys() & (alarming | {test for test in self._urgent if not self._pairs[test]})

    def _spend(
        self,
        measure_pair: MeasurePair,
        seconds: float,
        clock: Callable[[], float],
        wanted: Callable[[], Collection[int]],
    ) -> None:
        """Measures pairs, one group of tests at a time, until no `wanted` test fits in the time that is left."""
        deadline, spent = clock() + seconds, defaultdict[int, float](float)
        while groups := self._groups(wanted(), deadline - clock()):
            pairs_of = {size: self._pairs[tests[0]] for size, tests in groups.items()}
            # A slower group never gets ahead of a quicker one, however few tests it has.
            due = [size for size in groups if all(pairs_of[size] < pairs_of[other] for other in groups if other < size)]
            size = min(due, key=lambda size: spent[size] + sum(self.costs[test] for test in groups[size]))
            began = clock()
            pairs = measure_pair({test: self._head_goes_first(test) for test in groups[size]}, deadline)
            spent[size] += clock() - began
            if len(pairs) == len(groups[size]):
                self._start_up = clock() - began - sum(self.costs[test] for test in pairs)
            for test, (base, head) in pairs.items():
                self._add_pair(test, base, head)
            self._decide()

    def _groups(self, tests: Collection[int], left: float) -> dict[int, list[int]]:
        """Groups the tests that fit in `left` seconds by cost. Group 0 has the quick ones; each next is 4x as costly.

        The tests with the fewest pairs come first in a group, since the deadline may cut it short.
        """
        groups, quick = defaultdict[int, list[int]](list), max(QUICK_PAIR, self._start_up)
        for test in sorted(tests, key=lambda test: (self._pairs[test], test)):
            if self.costs[test] < left:
                groups[math.ceil(math.log(max(self.costs[test] / quick, 1), 4))].append(test)
        return groups

    def _head_goes_first(self, test: int) -> bool:
        """Draws the order of a test's next pair at random, such that each side goes first once in every two pairs."""
        if not self._wanted[test]:
            self._wanted[test] = self._rng.sample([False, True], 2)
        return self._wanted[test].pop()

    def _add_pair(self, test: int, base: Sequence[Result], head: Sequence[Result]) -> None:
        """Adds a pair's values to a test's trials.

        If the sides share no noisy metric, the test has failed and is dropped.
        """
        self._pairs[test] += 1
        before, after = self._noisy_metrics(base), self._noisy_metrics(head)
        shared = [key for key in after if key in before]
        if not shared:
            reasons = (result.reason for result in (*head, *base) if result.status is not Status.OK)
            at_base, at_head = (any(result.status is Status.FAILED for result in side) for side in (base, head))
            only_at_head = at_head and bool(base) and not at_base
            reason = next(reasons, "the two sides have no noisy metric in common")
            self.failures[test] = TrialFailure(reason, only_at_head)
            del self._wanted[test]
        for key in shared:
            (_, old), (result, new) = before[key], after[key]
            trial = self.trials.setdefault((test, *key), Trial(test, series_for(result, new, self._policy)))
            if trial.decision is None:
                trial.bases.append(old.value)
                trial.heads.append(new.value)
                trial.log_ratios.append(pair_log_ratio(old.samples or [old.value], new.samples or [new.value]))

    def _noisy_metrics(self, results: Sequence[Result]) -> dict[tuple[object, ...], tuple[Result, Metric]]:
        """Returns the noisy metrics of the results that are ok, under a key that must be the same on both sides."""
        found: dict[tuple[object, ...], tuple[Result, Metric]] = {}
        for result in (result for result in results if result.status is Status.OK):
            case = subject_of(result, self._policy), result.version, result.target
            found |= {(case, m.name, m.unit): (result, m) for m in result.metrics if not m.exact}
        return found

    def _decide(self) -> None:
        """Tests each metric whose number of pairs is one of `LOOKS`, the counts at which the statistical test runs.

        A test with nothing left to decide gets no more pairs.
        """
        family = self.family
        seen, open_tests = set[int](), set[int]()
        for trial in self.trials.values():
            if trial.decision is None and len(trial.log_ratios) in LOOKS:
                result = trial.judge(family)
                if result.move is not Move.UNDECIDED or len(trial.log_ratios) == LOOKS[-1]:
                    trial.decision = result
            seen.add(trial.test)
            if trial.decision is None and (trial.can_fail or len(trial.log_ratios) < LOOKS[0]):
                open_tests.add(trial.test)
        for test in seen - open_tests:
            self._wanted.pop(test, None)
