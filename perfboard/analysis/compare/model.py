"""Defines a comparison of a base with a head, and the result of a check, which wraps one.

`perfboard compare`, the dashboard and the API build a `Comparison` from stored runs. A pull-request check builds one
from runs that it has just measured. Both get their exit status from `Comparison.status`, and every report is written
from these types alone.
"""

import enum
from dataclasses import dataclass, field, replace
from typing import Any

from perfboard.analysis.series import Series, Verdict
from perfboard.analysis.why.artifacts import Difference
from perfboard.analysis.why.suspects import Suspects
from perfboard.detect.two_sample import Ratio
from perfboard.exit_status import Exit
from perfboard.results import Commit, Status

VARIANT_MARK = "@"  # separates the commit from the variant in a side's name, as in main@nightly


@dataclass(frozen=True)
class ComparisonSide:
    """Identifies the base or the head of a comparison.

    A *variant* is the user's label for a configuration in which a commit was measured, such as `nightly`.
    """

    commit: Commit | None  # None for a run that was made outside git
    runs: tuple[str, ...] = ()  # the ids of its stored runs; a check's sides have none
    dirty: bool = False  # it was measured with local edits
    variant: str | None = None  # None unless the side is just one of its commit's variants

    def __str__(self) -> str:
        if self.commit:
            name = self.commit.short
        else:
            name = f"run {self.runs[0][:8]}" if self.runs else "a run without a commit"
        if self.variant:
            name += VARIANT_MARK + self.variant
        return f"{name} with local edits" if self.dirty else name


@dataclass(frozen=True)
class MetricRow:
    """Holds one metric of one benchmark: its value on each side, and the verdict on the difference."""

    series: Series  # its id is 0 unless the values come from a store
    base: float | None  # None if that side lacks the metric
    head: float | None
    verdict: Verdict
    ratio: Ratio | None = None  # head / base with its interval, for a noisy metric
    note: str = ""  # a remark for readers, on which no decision may depend
    pairs: int = 0  # how many pairs of processes timed it
    accepted: str = ""  # the trailer or flag that accepts its regression, such as "Perf-Accept: test_sort"
    alarming: bool = False  # its verdict is undecided, but it looks so much worse that it must not pass
    is_lost: bool = False  # an exact metric that is gone or can no longer fail, although its benchmark still runs
    is_incomparable: bool = False  # the base has it only for another machine, target, thread count, unit or kind
    is_cross_series: bool = False  # the base's value is from another series, as when two machines are compared

    @property
    def benchmark(self) -> str:
        return self.series.benchmark

    @property
    def target(self) -> str:
        return self.series.target

    @property
    def metric(self) -> str:
        return self.series.metric

    @property
    def unit(self) -> str:
        return self.series.unit

    @property
    def exact(self) -> bool:
        return self.series.exact

    @property
    def is_time(self) -> bool:
        return not self.exact and self.unit == "s"

    @property
    def word(self) -> str:
        """Returns the verdict as reports print it: a time is "slower" or "faster", not "worse" or "better"."""
        words = {Verdict.WORSE: "slower", Verdict.BETTER: "faster"} if self.is_time else {}
        return words.get(self.verdict, self.verdict)

    @property
    def is_regression(self) -> bool:
        return self.verdict is Verdict.WORSE or self.is_lost

    @property
    def is_accepted(self) -> bool:
        """Returns whether the row is a regression that somebody has declared intended."""
        return self.is_regression and bool(self.accepted)

    @property
    def fails(self) -> bool:
        """Returns whether the row is a regression that nobody has accepted."""
        return self.is_regression and not self.accepted

    def with_benchmark(self, name: str) -> "MetricRow":
        return replace(self, series=replace(self.series, benchmark=name))


class EventKind(enum.StrEnum):
    """Names what can happen to a benchmark as a whole, in the order in which reports list the kinds."""

    FAILING = "failing"  # it fails at the head
    UNCOMPARED = "not compared"  # the base has it too, but the two sides' results could not be compared
    CHANGED = "changed"  # its source or its version differs
    NEW = "new"
    REMOVED = "removed"
    SKIPPED = "skipped"  # the base measured it, and the head skips it


@dataclass(frozen=True)
class BenchmarkEvent:
    """Records something that happened to a whole benchmark between the base and the head, such as a failure."""

    benchmark: str
    kind: EventKind
    reason: str = ""  # may be a whole traceback
    doubtful: bool = False  # it could hide a regression
    accepted: str = ""  # the trailer or flag that accepts a doubtful event

    @property
    def head_status(self) -> Status | None:
        """Returns how the benchmark ended at the head, if the event is that it failed or was skipped there."""
        return {EventKind.FAILING: Status.FAILED, EventKind.SKIPPED: Status.SKIPPED}.get(self.kind)

    @property
    def blocks(self) -> bool:
        """Returns whether the event keeps the comparison from passing: it is doubtful, and not accepted."""
        return self.doubtful and not self.accepted


@dataclass(frozen=True)
class Comparison:
    """Holds everything that differs between a base and a head: a row for each metric, and the benchmarks' events."""

    project: str
    base: ComparisonSide
    head: ComparisonSide
    rows: list[MetricRow] = field(default_factory=list)  # worst first
    events: list[BenchmarkEvent] = field(default_factory=list)
    problem: str = ""  # why the comparison proves nothing, such as that nothing was measured
    machines: tuple[str, str] | None = None  # the base's and the head's names, if two machines are compared

    def events_of(self, kind: EventKind) -> list[BenchmarkEvent]:
        return [event for event in self.events if event.kind is kind]

    @property
    def status(self) -> Exit:
        """Returns the exit status. A failure outranks a regression, which outranks an event that could hide one."""
        if self.problem or self.events_of(EventKind.FAILING):
            return Exit.FAILED
        if any(row.fails for row in self.rows):
            return Exit.REGRESSION
        if any(event.blocks for event in self.events):
            return Exit.FAILED
        return Exit.CLEAN


@dataclass(frozen=True)
class Cause:
    """Holds the difference between the two sides' artifacts, for a benchmark whose metrics moved."""

    benchmark: str
    target: str
    difference: Difference


@dataclass(frozen=True)
class CheckResult:
    """Holds what a pull-request check found: its comparison, the likely causes, and facts about the check itself."""

    comparison: Comparison
    baseline: str  # where the base's values came from, such as "measured in a temporary worktree"
    causes: list[Cause] = field(default_factory=list)
    suspects: Suspects = field(default_factory=Suspects)
    notes: list[str] = field(default_factory=list)  # remarks for the reader, such as that nothing was timed
    places: dict[str, tuple[str, int]] = field(default_factory=dict)  # each benchmark's file and line
    seconds: float = 0.0  # how long the check took
    benchmarks: int = 0  # how many the head has
    compared: int = 0  # how many of those were measured on both sides

    @property
    def status(self) -> Exit:
        return self.comparison.status

    def with_comparison(self, **changes: Any) -> "CheckResult":
        """Returns a copy in which the given fields of the comparison are replaced."""
        return replace(self, comparison=replace(self.comparison, **changes))


Reportable = Comparison | CheckResult


def unwrap(found: Reportable) -> tuple[Comparison, CheckResult | None]:
    """Returns the comparison that a report is about, and the check around it if there is one."""
    return (found.comparison, found) if isinstance(found, CheckResult) else (found, None)
