"""Defines how a bisection tells a good commit from a bad one: by a failure, an exact metric or paired times.

The *ends* are the good and the bad commit that the search starts from. An *exact* metric, such as a count, has the same
value in every run. A *noisy* one, such as a time, is compared by measuring two commits in alternation.
"""

import abc
import dataclasses
import math
from collections.abc import Iterator

from perfboard.analysis.check.bisection import CommitVerdict, Mark
from perfboard.analysis.check.judging import series_for
from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.series import Verdict
from perfboard.errors import MeasurementError
from perfboard.results import Result, Status
from perfboard.results.run import Run
from perfboard.runner.bisect.probes import Probes
from perfboard.runner.errors import first_line

MOVED = Verdict.WORSE, Verdict.BETTER, Verdict.CHANGED


@dataclasses.dataclass
class Criterion(abc.ABC):
    """Judges the commits between the `good` and the `bad` end by one benchmark."""

    probes: Probes
    good: str
    bad: str
    benchmark: str

    @abc.abstractmethod
    def judge(self, sha: str) -> CommitVerdict: ...

    def run_at(self, sha: str, artifacts: bool = False) -> Run:
        """Returns a commit's run: a stored one that can stand in, or else a new one."""
        return self.probes.read(sha, self.probes.measure(self.bad), artifacts)


@dataclasses.dataclass
class FailureCriterion(Criterion):
    """Marks a commit bad if the benchmark or module that fails at the bad end fails there too."""

    def judge(self, sha: str) -> CommitVerdict:
        run = self.run_at(sha)
        last = self.probes.result(self.probes.measure(self.bad), self.benchmark)
        result = self.probes.result(run, self.benchmark)
        assert last is not None
        if result is not None and (result.benchmark, result.status) == (last.benchmark, Status.FAILED):
            return CommitVerdict(Mark.BAD, why=result.reason)
        # A module has a result only when it fails to import, so its absence means that it imports.
        imports = self.benchmark.endswith(".py") and result is None and not run.problem
        why = "" if imports else why_unmeasured(run, result)
        return CommitVerdict(Mark.SKIPPED if why else Mark.GOOD, why=why)


@dataclasses.dataclass
class ExactCriterion(Criterion):
    """Marks a commit bad if an exact metric has moved from the good end's value in the same direction as in `ends`."""

    ends: MetricRow  # the metric's change from the good end to the bad one

    def between(self, base: str, head: str) -> MetricRow | None:
        found = exact_rows(self.probes, self.run_at(base), self.run_at(head))
        return next((row for row in found if is_same_metric(row, self.ends)), None)

    def judge(self, sha: str) -> CommitVerdict:
        if (row := self.between(self.good, sha)) is None:
            why = why_unmeasured(self.run_at(sha), self.probes.result(self.run_at(sha), self.benchmark))
            return CommitVerdict(
                Mark.SKIPPED, why=why or f"it has no {self.ends.metric} of this version of the benchmark"
            )
        is_bad = row.verdict in MOVED and _difference(row) * _difference(self.ends) > 0
        return CommitVerdict(Mark.BAD if is_bad else Mark.GOOD, row)


@dataclasses.dataclass
class TimeCriterion(Criterion):
    """Marks a commit bad if a noisy metric is more than halfway from the good end's value to the bad end's.

    If a comparison with the good end leaves that unclear, the commit is compared with the bad end too.
    """

    ends: MetricRow  # the metric's change from the good end to the bad one

    def between(self, base: str, head: str) -> MetricRow | None:
        found = self.probes.compare_times(base, head, [self.benchmark])
        return next((m for m in found if is_same_metric(m, self.ends) and None not in (m.base, m.head)), None)

    def judge(self, sha: str) -> CommitVerdict:
        try:
            row = self.between(self.good, sha)
        except MeasurementError as error:
            self.probes.mark_unbuilt(sha, str(error))
            return CommitVerdict(Mark.SKIPPED, why=first_line(str(error)))
        if row is None:
            return CommitVerdict(Mark.SKIPPED, why="the benchmark fails there, or gives no such metric")
        share, ratio = self._share(row), row.ratio
        # Halfway, on the scale of ratios, is the square root of the whole change.
        is_unclear = ratio and self.ends.ratio and ratio.low <= math.sqrt(self.ends.ratio.value) <= ratio.high
        if (is_unclear or row.verdict is Verdict.UNDECIDED) and (rest := self.between(sha, self.bad)):
            share = (share + 1 - self._share(rest)) / 2
        return CommitVerdict(Mark.BAD if share > 0.5 else Mark.GOOD, row)

    def _share(self, row: MetricRow) -> float:
        """Returns the fraction of the whole change that a row shows.

        It prefers ratios, which cancel the machine's speed.
        """
        if row.ratio and self.ends.ratio:
            return math.log(row.ratio.value) / math.log(self.ends.ratio.value)
        return _difference(row) / _difference(self.ends)


def why_unmeasured(run: Run, result: Result | None) -> str:
    """Returns why a run has no usable result for a benchmark, or "" if `result` is ok."""
    if run.problem or result is None:
        failed = (f"{other.benchmark} failed: {other.reason}" for other in run.with_status(Status.FAILED))
        return run.problem or next(failed, "the benchmark is not there")
    return "" if result.status is Status.OK else f"{result.benchmark} {result.status}: {result.reason}"


def exact_rows(probes: Probes, base: Run, head: Run) -> Iterator[MetricRow]:
    """Yields a row for each exact metric of the probed benchmarks that both runs have, in the same version."""
    for name in probes.names:
        old, new = probes.result(base, name), probes.result(head, name)
        if not (old and new and old.status is new.status is Status.OK):
            continue
        if (old.version, old.target) != (new.version, new.target):
            continue
        before = {(metric.name, metric.unit): metric.value for metric in old.metrics if metric.exact}
        for metric in new.metrics:
            if metric.exact and (value := before.get((metric.name, metric.unit))) is not None:
                series = series_for(new, metric, probes.task.config.policy)
                yield MetricRow(series, value, metric.value, series.judge(value, metric.value)).with_benchmark(name)


def is_same_metric(one: MetricRow, other: MetricRow) -> bool:
    return (one.benchmark, one.metric) == (other.benchmark, other.metric)


def _difference(row: MetricRow) -> float:
    return (row.head or 0) - (row.base or 0)
