"""Chooses the benchmarks that a check times in pairs and their order, and reports those that got no pair.

A *pair* is one fresh pytest process for the base and one for the head, which take turns on the same benchmark
(`paired_timing.py`). Each side's first run has already given one rough time for each benchmark. The rows that compare
those are called *singles*, and are used where no pair was timed.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from perfboard.analysis.check import judging
from perfboard.analysis.check.trials import Trials
from perfboard.analysis.compare.model import BenchmarkEvent, EventKind, MetricRow
from perfboard.analysis.series import Subject, Verdict
from perfboard.results.model import ADDRESS
from perfboard.runner.check.base_runs import BaseRun
from perfboard.runner.check.paired_timing import PairedTiming, TimedTest
from perfboard.runner.check.side_runs import SideRun, SideRunner
from perfboard.runner.sessions.journal import Progress

OBVIOUS_RATIO = 10  # if the first runs differ by this factor or more, the verdict stands even without a pair
LONG_CALL = 0.5  # seconds. A single time of a shorter call says too little, so it must be timed in a pair
REMEDY = "raise `budget`"


@dataclass
class Times:
    """Holds the result of comparing a check's noisy metrics."""

    rows: list[dict[Subject, list[MetricRow]]]  # for each run of the base
    events: list[BenchmarkEvent] = field(default_factory=list)  # the benchmarks that could not be timed


@dataclass
class _Test:
    """Describes one pytest item to be timed against one run of the base. A command may give several results."""

    base_run: int  # an index into the base's runs
    timed: TimedTest
    cost: float  # the seconds that it took on both sides together
    singles: dict[Subject, list[MetricRow]] = field(default_factory=dict)  # from one time on each side

    @property
    def name(self) -> str:
        return next(iter(self.singles))[0]

    @property
    def looks_worse(self) -> bool:
        return any(m.alarming or m.verdict is Verdict.WORSE for found in self.singles.values() for m in found)

    @property
    def is_long(self) -> bool:
        times = (m.base or 0 for found in self.singles.values() for m in found if m.unit == "s")
        return max(times, default=self.cost / 2) >= LONG_CALL


def compare_times(
    runner: SideRunner,
    paths: Sequence[str],
    base_runs: Sequence[BaseRun],
    head: SideRun,
    on_progress: Callable[[Progress], None],
) -> Times:
    """Compares the head's noisy metrics with each run of the base, starting with those that look worse.

    `runner` is the head's, and `paths` are the suites of both sides.
    """
    config, times = runner.config, Times([defaultdict(list) for _ in base_runs])
    tests = sorted(_select_tests(runner, base_runs, head, times), key=lambda test: not test.looks_worse)
    urgent = {number for number, test in enumerate(tests) if test.looks_worse or not test.is_long}
    trials = Trials(len(tests), config.policy, costs=[test.cost for test in tests], urgent=urgent)
    PairedTiming(config, [test.timed for test in tests], trials, paths, runner.pytest_arguments, on_progress).compare()
    paired = defaultdict[int, list[MetricRow]](list)
    for key, row in trials.rows().items():
        paired[trials.trials[key].test].append(row)
    for number, test in enumerate(tests):
        by_name = {singles[0].benchmark: subject for subject, singles in test.singles.items()}
        for row in paired[number]:
            if row.benchmark in by_name:
                times.rows[test.base_run][by_name[row.benchmark]].append(row)
        # A metric that got no pair keeps its row from the first runs.
        known = {(row.benchmark, row.metric) for row in paired[number]}
        for subject, singles in test.singles.items():
            unpaired = (single for single in singles if (single.benchmark, single.metric) not in known)
            times.rows[test.base_run][subject] += map(_mark_unpaired, unpaired)
        if (failure := trials.failures.get(number)) and failure.only_at_head:
            times.events.append(BenchmarkEvent(test.name, EventKind.FAILING, f"when timed again: {failure.reason}"))
        elif failure or not (paired[number] or test.is_long):
            reason = (
                f"it could not be timed again: {failure.reason}" if failure else f"time ran out before it; {REMEDY}"
            )
            times.events.append(BenchmarkEvent(test.name, EventKind.UNCOMPARED, reason, doubtful=True))
    # A benchmark may have an event from several runs of the base. Only the first is kept.
    times.events = list({event.benchmark: event for event in reversed(times.events)}.values())
    return times


def _select_tests(runner: SideRunner, base_runs: Sequence[BaseRun], head: SideRun, times: Times) -> list[_Test]:
    """Returns the tests that have a noisy metric which can fail the check.

    The others' rows go straight into `times`.
    """
    policy, tests = runner.config.policy, dict[tuple[object, ...], _Test]()
    for number, base_run in enumerate(base_runs):
        for subject, old in base_run.results.items():
            new = head.results[subject]
            singles = list(judging.compare_metrics({subject: old}, {subject: new}, policy, exact=False))
            shared = {single.metric for single in singles if None not in (single.base, single.head)}
            can_fail = any(judging.series_for(new, m, policy).can_regress for m in new.metrics if m.name in shared)
            if can_fail and (old_id := base_run.side_run.id_of(old)) and (new_id := head.id_of(new)):
                # Cases whose ids differ only in a memory address cannot be asked for one by one.
                ids = ADDRESS.sub("", old_id), ADDRESS.sub("", new_id)
                cost = base_run.side_run.seconds_of(old) + head.seconds_of(new)
                timed = TimedTest((base_run.side_run.side, head.side), ids)
                test = tests.setdefault((number, ids), _Test(number, timed, cost))
                test.singles[subject] = singles
            else:
                times.rows[number][subject] += map(_mark_unpaired, singles)
    return list(tests.values())


def _mark_unpaired(single: MetricRow) -> MetricRow:
    """Marks a row that rests on one time from each side as undecided, unless the change is obvious."""
    ratio = single.ratio.value if single.ratio else 1
    if None in (single.base, single.head) or max(ratio, 1 / ratio) >= OBVIOUS_RATIO:
        return single
    low, high = sorted((abs(single.base or 0), abs(single.head or 0)))
    alarming = single.alarming or (single.verdict is Verdict.WORSE and high >= judging.ALARMING_RATIO * low)
    note = "; ".join(filter(None, (single.note, "timed once on each side")))
    return dataclasses.replace(single, verdict=Verdict.UNDECIDED, ratio=None, alarming=alarming, note=note)
