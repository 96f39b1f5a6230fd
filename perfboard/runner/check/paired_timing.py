"""Compares the times of two sides, in as many pairs of fresh processes as it takes."""

import os
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from perfboard.analysis.check.trials import Pairs, Trials
from perfboard.analysis.compare.model import MetricRow
from perfboard.config import Config
from perfboard.results import Result, Status
from perfboard.runner.processes import sigterm_as_interrupt
from perfboard.runner.project.node_ids import file_of
from perfboard.runner.sessions.interleaving import BenchmarkSlot, SideCommand, run_interleaved
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sides.side import Side

# A test has hung once it takes this many times what it took before, and this many seconds more.
HUNG_FACTOR, HUNG_MARGIN = 10, 30.0

_BASE, _HEAD = 0, 1
_PairResults = dict[int, tuple[list[Result], list[Result]]]  # by test: the base's results, and the head's


@dataclass(frozen=True)
class TimedTest:
    """A test on the base and on the head. It has an id on each, which an alias can make differ."""

    sides: tuple[Side, Side]
    ids: tuple[str, str]


class PairedTiming:
    """Measures the pairs that `trials` asks for."""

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
        # Those that cannot be alive twice, as when a fixture takes a fixed port, get one process after the other.
        self._sequential = set() if config.concurrent else set(range(len(tests)))

    def compare(self) -> list[MetricRow]:
        with sigterm_as_interrupt():
            return self._trials.run(self.measure_pair, self._config.budget)

    def measure_pair(self, head_first: Mapping[int, bool], deadline: float) -> Pairs:
        self._pairs += 1
        self._on_progress(Progress(len(self._tests) - len(head_first), len(self._tests), f"timing pair {self._pairs}"))
        seed, found, waiting = random.randrange(1, 2**32), _PairResults(), list(head_first)
        while waiting:  # each reading of the base has processes of its own
            tests = [test for test in waiting if self._tests[test].sides == self._tests[waiting[0]].sides]
            found |= self._interleaved([t for t in tests if t not in self._sequential], head_first, seed, deadline)
            found |= self._in_succession([t for t in tests if t in self._sequential], head_first, seed, deadline)
            waiting = sorted(set(waiting).difference(tests), key=waiting.index)
        return found

    def _interleaved(
        self, tests: Sequence[int], head_first: Mapping[int, bool], seed: int, deadline: float
    ) -> _PairResults:
        """A test that fails here is run apart from now on."""
        if not tests:
            return {}
        slots = [BenchmarkSlot(head_first[test], self._limit(test)) for test in tests]
        base, head = run_interleaved([self._command(_BASE, tests), self._command(_HEAD, tests)], slots, seed, deadline)
        found = _by_test(tests, base, head)
        self._sequential.update(test for test, sides in found.items() if _has_failed(sides))
        self._record_costs(
            {test: slot for test, slot in zip(tests, slots, strict=True) if test not in self._sequential}
        )
        return {test: sides for test, sides in found.items() if all(sides) and test not in self._sequential}

    def _in_succession(
        self, tests: Sequence[int], head_first: Mapping[int, bool], seed: int, deadline: float
    ) -> _PairResults:
        if not tests:
            return {}
        alone, slots = {}, [BenchmarkSlot(0, self._limit(test)) for test in tests]
        for side in (_HEAD, _BASE) if head_first[tests[0]] else (_BASE, _HEAD):
            (alone[side],) = run_interleaved([self._command(side, tests)], slots, seed, deadline)
        self._record_costs(dict(zip(tests, slots, strict=True)))
        found = _by_test(tests, alone[_BASE], alone[_HEAD])
        return {test: sides for test, sides in found.items() if all(sides) or _has_failed(sides)}

    def _limit(self, test: int) -> float:
        """A session's fixtures are set up in whichever test comes first, so the slowest first session counts."""
        both_sides, costs = 2 * self._config.timeout, self._trials.first_costs
        if not costs:
            return both_sides
        hung = HUNG_FACTOR * costs[test] + max(costs) + HUNG_MARGIN
        return min(hung, both_sides or hung)

    def _record_costs(self, slots: Mapping[int, BenchmarkSlot]) -> None:
        for test, slot in slots.items():
            self._trials.costs[test] = slot.seconds or self._trials.costs[test]

    def _command(self, which: int, tests: Sequence[int]) -> SideCommand:
        side = self._tests[tests[0]].sides[which].activate()
        ids = [side.path_of(self._tests[test].ids[which], self._config) for test in tests]
        # The same paths as in the first session give the same root folder, and so the same names.
        paths = [side.path_of(path, self._config) for path in self._paths] or ids
        files = dict.fromkeys(map(file_of, paths))
        return SideCommand(side, ids, [*map(side.pytest_argument, filter(os.path.exists, files)), *self._arguments])


def _by_test(tests: Sequence[int], base: Mapping[int, list[Result]], head: Mapping[int, list[Result]]) -> _PairResults:
    return {test: (base.get(slot, []), head.get(slot, [])) for slot, test in enumerate(tests)}


def _has_failed(sides: tuple[list[Result], list[Result]]) -> bool:
    return any(result.status is Status.FAILED for side in sides for result in side)
