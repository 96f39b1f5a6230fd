"""What the runs of one side of a comparison measured, and how each benchmark ended."""

from __future__ import annotations

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from perfboard.analysis.compare.model import ComparisonSide
from perfboard.analysis.compare.sides import narrow_to_variants
from perfboard.analysis.lost_metrics import has_run
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, Subject, Verdict, module_of
from perfboard.detect.two_sample import Estimate
from perfboard.results import Status
from perfboard.results.scope import are_partial

Statuses = dict[Subject, tuple[Status, str]]  # with the reason


def load_values(
    project: Project, base: ComparisonSide, head: ComparisonSide, of_series: Collection[int] | None = None
) -> tuple[SideValues, SideValues]:
    before, after = (SideValues(project, side, of_series) for side in narrow_to_variants(project, base, head))
    if before.side.variant != after.side.variant:
        before.stand_for(after)
    return before, after


class SideValues:
    """A benchmark's values count only from the machines on which it ended well."""

    def __init__(self, project: Project, side: ComparisonSide, of_series: Collection[int] | None = None) -> None:
        self.side = side
        self.is_imported = not any(scope.is_known for scope in project.scopes(side.runs))
        by_machine = _statuses_by_machine(project, side.runs)
        self.statuses = _pooled(project, by_machine)
        self.is_partial = are_partial(project.scopes(side.runs))
        self.estimates = defaultdict[Series, list[Estimate]](list)
        self.fingerprints: dict[Series, str] = {}
        self.on_machines = defaultdict[Series, dict[int, list[float]]](dict)  # the values of the exact series
        self.recorded = defaultdict[Subject, dict[int, dict[Series, float]]](dict)  # by machine and stored series
        self.stored: dict[Series, Series] = {}  # as it was stored in the latest run
        self._by_machine = by_machine
        all_ok = all(status is Status.OK for status, _ in self.statuses.values())
        machines = dict(zip(project.runs["run"].tolist(), project.runs["machine"].tolist(), strict=True))
        columns = "series", "run", "fingerprint", "value", "low", "high", "count"
        points = project.store.points(project.name, of_series, side.runs)
        for number, run, fingerprint, *fields in zip(*(points[name].tolist() for name in columns), strict=True):
            series = project.series[number]
            if all_ok or _status(by_machine[machines[run]], series.subject)[0] is Status.OK:
                self.estimates[series].append(Estimate(*fields))
                self.fingerprints[series] = fingerprint
                self.stored[series] = project.stored_series[number]
                self.recorded[series.subject].setdefault(machines[run], {})[self.stored[series]] = fields[0]
                if series.exact:
                    self.on_machines[series].setdefault(machines[run], []).append(fields[0])

    def stand_for(self, other: SideValues) -> None:
        """Takes on the other side's variant, so that their series and benchmarks meet."""
        variant = other.side.variant or ""
        twins = _counterparts(self.estimates, other.estimates, variant)
        self.statuses = {(name, params, variant): found for (name, params, _), found in self.statuses.items()}
        self.estimates = defaultdict(list, {twins[series]: found for series, found in self.estimates.items()})
        self.fingerprints = {twins[series]: found for series, found in self.fingerprints.items()}
        self.on_machines = defaultdict(dict, {twins[series]: found for series, found in self.on_machines.items()})
        self.stored = {twins[series]: found for series, found in self.stored.items()}
        self.recorded.clear()  # another variant may well have other metrics

    @cached_property
    def lineages(self) -> set[tuple[object, ...]]:
        return {series.lineage for series in self.estimates}

    @cached_property
    def metrics(self) -> set[tuple[Subject, str]]:
        return {(series.subject, series.metric) for series in self.estimates}

    def status(self, subject: Subject) -> tuple[Status, str]:
        return _status(self.statuses, subject)

    def is_ok(self, series: Series) -> bool:
        return self.status(series.subject)[0] is Status.OK

    def left_out(self, series: Series) -> bool:
        """Its benchmark may well exist on this side, but was not run."""
        return self.is_partial and series.subject not in self.statuses and self.is_ok(series)

    def machines_that_ran(self, subject: Subject) -> list[int]:
        """Returns those on which the benchmark ran to its end."""
        return [m for m, statuses in self._by_machine.items() if subject in statuses and has_run(*statuses[subject])]

    def varies(self, series: Series) -> bool:
        """Whether an exact series differs between two runs on one machine."""
        return any(series.judge(min(own), max(own)) is not Verdict.SAME for own in self.on_machines[series].values())

    def value(self, series: Series) -> float:
        """Returns the median of a noisy series. Of an exact one, it is the worst of the machines' latest values."""
        if series.exact:
            return series.worst(own[-1] for own in self.on_machines[series].values())
        return statistics.median(estimate.median for estimate in self.estimates[series])


def _status(statuses: Statuses, subject: Subject) -> tuple[Status, str]:
    """Its own, or else its module's."""
    return statuses.get(subject) or statuses.get(module_of(subject), (Status.OK, ""))


def _statuses_by_machine(project: Project, runs: Collection[str]) -> dict[int, Statuses]:
    """The latest status of each benchmark, except that a skip takes nothing away from an earlier result."""
    by_machine = defaultdict[int, Statuses](dict)
    for benchmark, params, variant, machine, status, reason in project.store.results(runs).to_numpy().tolist():
        found = by_machine[machine]
        subject = *project.benchmarks.identity(benchmark, params), variant
        if subject != module_of(subject):
            found.pop(module_of(subject), None)  # a module that did not import does now
        if status != Status.SKIPPED or subject not in found:
            found[subject] = Status(status), reason
    return by_machine


def _pooled(project: Project, by_machine: Mapping[int, Statuses]) -> Statuses:
    """A pass on one machine outranks a skip on another, but does not make up for a failure there."""
    names = project.store.machines() if len(by_machine) > 1 else {}
    pooled: Statuses = {}
    for wanted in Status.FAILED, Status.OK, Status.SKIPPED:
        for machine, found in by_machine.items():
            for subject, (status, reason) in found.items():
                if status is wanted and subject not in pooled:
                    is_named = status is Status.FAILED and machine in names
                    pooled[subject] = status, f"on {names[machine]}: {reason}" if is_named else reason
    return pooled


def _counterparts(of_series: Iterable[Series], others: Iterable[Series], variant: str) -> dict[Series, Series]:
    """For each series, the one among `others` that measures the same; failing that, itself under their variant.

    A variant may be another compiler, so the compilers need match only where there is a choice.
    """
    alike = defaultdict[tuple[object, ...], list[Series]](list)
    for other in others:
        alike[_measurement(other)].append(other)
    found = {}
    for series in of_series:
        choice = alike.get(_measurement(series), [])
        fitting = [other for other in choice if other.compiler == series.compiler or len(choice) == 1]
        found[series] = fitting[0] if fitting else dataclasses.replace(series, variant=variant)
    return found


def _measurement(s: Series) -> tuple[object, ...]:
    return s.benchmark, s.params, s.version, s.metric, s.target, s.unit, s.better, s.exact, s.machine, s.threads
