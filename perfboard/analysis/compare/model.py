"""What a pull-request check found. Every report is made from this alone."""

import enum
from dataclasses import dataclass, field

from perfboard.analysis.series import Verdict
from perfboard.analysis.why.artifacts import Difference
from perfboard.analysis.why.suspects import Suspects
from perfboard.detect.two_sample import Ratio
from perfboard.exit_status import Exit
from perfboard.results import Commit


@dataclass(frozen=True)
class MetricRow:
    """One metric of one benchmark, on both sides."""

    benchmark: str
    target: str
    metric: str
    unit: str
    exact: bool
    base: float | None
    head: float | None
    verdict: Verdict
    ratio: Ratio | None = None  # head / base, of a noisy metric
    pairs: int = 0  # of processes that it was measured in
    accepted: str = ""  # of a regression that is intended: who says so, such as "Perf-Accept: test_sort"
    note: str = ""
    alarming: bool = False  # it is undecided, but looks too much worse to pass as that

    @property
    def word(self) -> str:
        """The verdict as a report gives it."""
        if self.exact or self.unit != "s":
            return self.verdict
        return {Verdict.WORSE: "slower", Verdict.BETTER: "faster"}.get(self.verdict, self.verdict)

    @property
    def fails(self) -> bool:
        return self.verdict is Verdict.WORSE and not self.accepted


class EventKind(enum.StrEnum):
    """To a benchmark as a whole, in the order in which a report lists them."""

    FAILING = "failing"  # at the head
    UNCOMPARED = "not compared"  # the base has it too, but the two sides' results could not be compared
    CHANGED = "changed"  # its source or its version
    NEW = "new"
    REMOVED = "removed"
    SKIPPED = "skipped"  # at the head, and measured at the base


@dataclass(frozen=True)
class BenchmarkEvent:
    benchmark: str
    happening: EventKind
    reason: str = ""  # may be a whole traceback
    doubtful: bool = False  # it may hide a regression, so that the check cannot pass unless it is accepted
    accepted: str = ""  # of a doubtful one: who says that it is intended

    @property
    def blocks(self) -> bool:
        return self.doubtful and not self.accepted


@dataclass(frozen=True)
class Cause:
    """How the artifacts of a benchmark that moved differ."""

    benchmark: str
    target: str
    difference: Difference


@dataclass(frozen=True)
class CheckResult:
    project: str
    base: Commit | None  # None for a run file without one
    head: Commit | None
    dirty: bool  # the head has local edits
    baseline: str  # where the base's values are from, such as "measured in a temporary worktree"
    measures: list[MetricRow]  # worst first
    listed: list[BenchmarkEvent] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    suspects: Suspects = field(default_factory=Suspects)
    notes: list[str] = field(default_factory=list)  # what the reader should know, such as that timings were off
    problem: str = ""  # why the check proves nothing, such as that nothing was measured
    places: dict[str, tuple[str, int]] = field(default_factory=dict)  # by benchmark: file in the repository, line
    seconds: float = 0.0
    benchmarks: int = 0  # that the head has
    compared: int = 0  # those of them that were measured on both sides

    @property
    def status(self) -> Exit:
        if self.problem or any(entry.happening is EventKind.FAILING for entry in self.listed):
            return Exit.FAILED
        if any(measure.fails for measure in self.measures):
            return Exit.REGRESSION
        return Exit.FAILED if any(entry.blocks for entry in self.listed) else Exit.CLEAN
