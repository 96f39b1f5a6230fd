"""Compares the times of two versions of the project (the *sides*), in as many *pairs* as the statistics ask for.

A pair is one fresh pytest process on each side, with a new hash seed. `sessions/interleaving.py` runs the two in turns,
and `analysis.check.trials` decides which tests need another pair.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from perfboard.analysis.check.trials import Pairs, Trials
from perfboard.analysis.compare.model import MetricRow
from perfboard.config import Config
from perfboard.results import Result, Status
from perfboard.runner.processes import sigterm_as_interrupt
from perfboard.runner.sessions.interleaving import BenchmarkSlot, SideCommand, run_interleaved
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sides.side import Side

# A test counts as hung once it takes HUNG_FACTOR times as long as in its first run, plus HUNG_MARGIN seconds.
HUNG_FACTOR, HUNG_MARGIN = 10, 30.0

_BASE, _HEAD = 0, 1
_PairResults = dict[int, tuple[list[Result], list[Result]]]  # by test: the base's results, and the head's


@dataclass(frozen=True)
class TimedTest:
    """Names a test on the base and on the head. Its two pytest ids differ if the test has moved."""

    sides: tuple[Side, Side]
    ids: tuple[str, str]


class PairedTiming:
    """Measures the pairs that `trials` asks for. Tests are known by their index in `tests`."""

    def __init__(
        self,
        config: Config,
        tests: Sequence[TimedTest],
        trials: Trials,
        paths: Sequence[str] = (),
        pytest_arguments: Sequence[str] = (),
        on_progress: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        self._config, self._tests, self._trials = config, tests, trials
        self._paths, self._arguments, self._on_progress = paths, pytest_arguments, on_progress
        self._pairs = 0
        # These tests cannot run on both sides at once, as when a fixture takes a fixed port.
        self._sequential = set() if config.concurrent else set(range(len(tests)))

    def compare(self) -> list[MetricRow]:
        """Measures pairs until every test is decided or the budget is spent, and returns the rows."""
        with sigterm_as_interrupt():
            return self._trials.run(self.measure_pair, self._config.budget)

    def measure_pair(self, head_first: Mapping[int, bool], deadline: float) -> Pairs:
        """Times some tests in one more pair. `head_first` maps each to whether the head takes the first turn."""
        self._pairs += 1
        self._on_progress(Progress(len(self._tests) - len(head_first), len(self._tests), f"timing pair {self._pairs}"))
        seed, found, waiting = random.randrange(1, 2**32), _PairResults(), list(head_first)
        while waiting:  # each overlay of the base needs processes of its own
            tests = [test for test in waiting if self._tests[test].sides == self._tests[waiting[0]].sides]
            found |= self._time_interleaved([t for t in tests if t not in self._sequential], head_first, seed, deadline)
            found |= self._time_in_succession([t for t in tests if t in self._sequential], head_first, seed, deadline)
            waiting = sorted(set(waiting).difference(tests), key=waiting.index)
        return found

    def _time_interleaved(
        self, tests: Sequence[int], head_first: Mapping[int, bool], seed: int, deadline: float
    ) -> _PairResults:
        """Times tests with both sides' processes alive. A test that fails here is timed in succession from then on."""
        if not tests:
            return {}
        slots = [BenchmarkSlot(head_first[test], self._limit(test)) for test in tests]
        base, head = run_interleaved([self._command(_BASE, tests), self._command(_HEAD, tests)], slots, seed, deadline)
        found = _by_test(tests, base, head)
        self._sequential.update(test for test, sides in found.items() if _has_failed(sides))
        passed = {test: slot for test, slot in zip(tests, slots, strict=True) if test not in self._sequential}
        self._record_costs(passed)
        return {test: sides for test, sides in found.items() if all(sides) and test not in self._sequential}

    def _time_in_succession(
        self, tests: Sequence[int], head_first: Mapping[int, bool], seed: int, deadline: float
    ) -> _PairResults:
        """Times tests in one side's process, and then in the other's."""
        if not tests:
            return {}
        alone, slots = {}, [BenchmarkSlot(0, self._limit(test)) for test in tests]
        for side in (_HEAD, _BASE) if head_first[tests[0]] else (_BASE, _HEAD):
            (alone[side],) = run_interleaved([self._command(side, tests)], slots, seed, deadline)
        self._record_costs(dict(zip(tests, slots, strict=True)))
        found = _by_test(tests, alone[_BASE], alone[_HEAD])
        return {test: sides for test, sides in found.items() if all(sides) or _has_failed(sides)}

    def _limit(self, test: int) -> float:
        """Returns the seconds after which a test counts as hung, or 0 for no limit.

        Session fixtures are set up in whichever test comes first, so each test is allowed the slowest one's time as
        well.
        """
        both_sides, costs = 2 * self._config.timeout, self._trials.first_costs
        if not costs:
            return both_sides
        hung = HUNG_FACTOR * costs[test] + max(costs) + HUNG_MARGIN
        return min(hung, both_sides or hung)

    def _record_costs(self, slots: Mapping[int, BenchmarkSlot]) -> None:
        for test, slot in slots.items():
            self._trials.costs[test] = slot.seconds or self._trials.costs[test]

    def _command(self, which: int, tests: Sequence[int]) -> SideCommand:
        side, ids = self._tests[tests[0]].sides[which], [self._tests[test].ids[which] for test in tests]
        return SideCommand.for_tests(self._config, side, ids, self._paths, self._arguments)


def _by_test(tests: Sequence[int], base: Mapping[int, list[Result]], head: Mapping[int, list[Result]]) -> _PairResults:
    return {test: (base.get(slot, []), head.get(slot, [])) for slot, test in enumerate(tests)}


def _has_failed(sides: tuple[list[Result], list[Result]]) -> bool:
    return any(result.status is Status.FAILED for side in sides for result in side)
