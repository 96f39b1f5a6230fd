"""Asks for pairs of measurements until every noisy metric has a verdict, or time is up."""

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

MAX_RATIO = 1000  # an interval is cut off here
QUICK = 1.0  # seconds for a pair of one test. All that take less are timed together
LEAST_OVERTIME = 120.0  # seconds; else twice the budget

Pairs = Mapping[int, tuple[Sequence[Result], Sequence[Result]]]
# From whether the head goes first in each of the tests that are wanted, and a deadline: both sides' results, by test.
MeasurePair = Callable[[Mapping[int, bool], float], Pairs]


@dataclass(frozen=True)
class TrialFailure:
    reason: str
    is_heads: bool  # the base did the same work without failing


@dataclass
class Trial:
    """One noisy metric."""

    test: int
    series: Series
    bases: list[float] = field(default_factory=list)
    shifts: list[float] = field(default_factory=list)
    heads: list[float] = field(default_factory=list)
    shift: PairedResult | None = None  # once it is decided

    @property
    def can_fail(self) -> bool:
        return self.series.can_regress

    def judged(self, family: int) -> PairedResult:
        level = abs(statistics.median(self.bases))
        least = max(self.series.least_change, self.series.slack(level) / level if level else 0)
        return self.shift or trimmed_mean_test(self.shifts, least, family)

    def measure(self, family: int) -> MetricRow:
        series, shift = self.series, self.judged(family)
        base, head, ratio = statistics.median(self.bases), statistics.median(self.heads), None
        if min(*self.bases, *self.heads) > 0:
            head = base * math.exp(shift.value)  # the two medians come from different moments
            low = max(shift.low, shift.value - math.log(MAX_RATIO))
            high = min(shift.high, shift.value + math.log(MAX_RATIO))
            ratio = Ratio(math.exp(shift.value), math.exp(low), math.exp(high))
        if shift.move in (Move.NONE, Move.UNDECIDED):
            verdict = Verdict.SAME if shift.move is Move.NONE else Verdict.UNDECIDED
        elif not self.can_fail:
            verdict = Verdict.CHANGED
        else:
            verdict = Verdict.BETTER if (shift.move is Move.DOWN) == (series.better == Better.LOWER) else Verdict.WORSE
        alarming = verdict is Verdict.UNDECIDED and is_alarming(series, base, head)
        return MetricRow(series, base, head, verdict, ratio, pairs=len(self.shifts), alarming=alarming)


class Trials:
    """Shares a budget among tests, which are known by their numbers.

    Tests of like cost are timed together, and each such group gets an equal share of the time, so that slow tests
    cannot starve quick ones. `costs` has the seconds that a pair of each takes, as far as that is known, and whoever
    measures the pairs keeps it up to date. Once the budget is spent there is overtime, for the tests that look alarming
    and for those of `urgent` that have had no pair.
    """

    def __init__(
        self,
        tests: int,
        policy: Policy,
        chance: random.Random | None = None,
        costs: Sequence[float] = (),
        urgent: Collection[int] = (),
    ) -> None:
        self.first_costs, self.costs, self._urgent = costs, list(costs or [0.0] * tests), urgent
        self._pairs = [0] * tests
        self._start_up = 0.0  # seconds that a pair of processes takes beside its tests
        self._policy, self._chance = policy, chance or random.Random()
        self._leaders: dict[int, list[bool]] = {test: [] for test in range(tests)}  # of those still wanted
        self.trials: dict[tuple[object, ...], Trial] = {}
        self.failures: dict[int, TrialFailure] = {}

    @property
    def family(self) -> int:
        """The number of metrics that could raise a false alarm. A test that has given nothing yet counts as one."""
        unseen = self._leaders.keys() - {trial.test for trial in self.trials.values()}
        return max(sum(trial.can_fail for trial in self.trials.values()) + len(unseen), 1)

    def run(
        self, measure_pair: MeasurePair, budget: float, clock: Callable[[], float] = time.monotonic
    ) -> list[MetricRow]:
        self._spend(measure_pair, budget, clock, lambda: self._leaders)
        self._spend(measure_pair, max(2 * budget, LEAST_OVERTIME), clock, self._pressing)
        return list(self.measures().values())

    def measures(self) -> dict[tuple[object, ...], MetricRow]:
        """By the keys of `trials`."""
        family = self.family
        return {key: trial.measure(family) for key, trial in self.trials.items()}

    def _pressing(self) -> set[int]:
        alarming = {self.trials[key].test for key, measure in self.measures().items() if measure.alarming}
        return self._leaders.keys() & (alarming | {test for test in self._urgent if not self._pairs[test]})

    def _spend(
        self,
        measure_pair: MeasurePair,
        seconds: float,
        clock: Callable[[], float],
        wanted: Callable[[], Collection[int]],
    ) -> None:
        deadline, spent = clock() + seconds, defaultdict[int, float](float)
        while groups := self._groups(wanted(), deadline - clock()):
            pairs_of = {size: self._pairs[tests[0]] for size, tests in groups.items()}
            # A slower group never gets ahead of a quicker one, however few tests it has.
            due = [size for size in groups if all(pairs_of[size] < pairs_of[other] for other in groups if other < size)]
            size = min(due, key=lambda size: spent[size] + sum(self.costs[test] for test in groups[size]))
            began = clock()
            pairs = measure_pair({test: self._leader(test) for test in groups[size]}, deadline)
            spent[size] += clock() - began
            if len(pairs) == len(groups[size]):
                self._start_up = clock() - began - sum(self.costs[test] for test in pairs)
            for test, (base, head) in pairs.items():
                self._take(test, base, head)
            self._look()

    def _groups(self, tests: Collection[int], left: float) -> dict[int, list[int]]:
        """The tests that fit in the time that is left, by the order of magnitude of their cost.

        Those with the fewest pairs come first in a group, since the deadline may cut it short.
        """
        groups, quick = defaultdict[int, list[int]](list), max(QUICK, self._start_up)
        for test in sorted(tests, key=lambda test: (self._pairs[test], test)):
            if self.costs[test] < left:
                groups[math.ceil(math.log(max(self.costs[test] / quick, 1), 4))].append(test)
        return groups

    def _leader(self, test: int) -> bool:
        """In every two pairs, each side goes first once."""
        if not self._leaders[test]:
            self._leaders[test] = self._chance.sample([False, True], 2)
        return self._leaders[test].pop()

    def _take(self, test: int, base: Sequence[Result], head: Sequence[Result]) -> None:
        self._pairs[test] += 1
        before, after = self._noisy(base), self._noisy(head)
        shared = [key for key in after if key in before]
        if not shared:
            reasons = (result.reason for result in (*head, *base) if result.status is not Status.OK)
            at_base, at_head = (any(result.status is Status.FAILED for result in side) for side in (base, head))
            is_heads = at_head and bool(base) and not at_base
            self.failures[test] = TrialFailure(next(reasons, "the two sides have no noisy metric in common"), is_heads)
            del self._leaders[test]
        for key in shared:
            (_, old), (result, new) = before[key], after[key]
            trial = self.trials.setdefault((test, *key), Trial(test, series_for(result, new, self._policy)))
            if trial.shift is None:
                trial.bases.append(old.value)
                trial.heads.append(new.value)
                trial.shifts.append(pair_log_ratio(old.samples or [old.value], new.samples or [new.value]))

    def _noisy(self, results: Sequence[Result]) -> dict[tuple[object, ...], tuple[Result, Metric]]:
        """The noisy metrics of those that are ok, by what the two sides must have in common."""
        found: dict[tuple[object, ...], tuple[Result, Metric]] = {}
        for result in (result for result in results if result.status is Status.OK):
            case = subject_of(result, self._policy), result.version, result.target
            found |= {(case, m.name, m.unit): (result, m) for m in result.metrics if not m.exact}
        return found

    def _look(self) -> None:
        """Decides what can be decided by now, and stops asking for the tests that have nothing left open."""
        family = self.family
        seen, open_tests = set[int](), set[int]()
        for trial in self.trials.values():
            if trial.shift is None and len(trial.shifts) in LOOKS:
                shift = trial.judged(family)
                if shift.move is not Move.UNDECIDED or len(trial.shifts) == LOOKS[-1]:
                    trial.shift = shift
            seen.add(trial.test)
            if trial.shift is None and (trial.can_fail or len(trial.shifts) < LOOKS[0]):
                open_tests.add(trial.test)
        for test in seen - open_tests:
            self._leaders.pop(test, None)
