"""Loads what the stored runs of each side of a comparison measured, and how each benchmark ended.

A *side* is the base or the head. A *series* is one metric of one benchmark, and a *subject* identifies a benchmark by
its name, its parameters and its *variant*, which is the user's label for a configuration.
"""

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

Statuses = dict[Subject, tuple[Status, str]]  # how each benchmark ended, with the reason


def load_values(
    project: Project, base: ComparisonSide, head: ComparisonSide, of_series: Collection[int] | None = None
) -> tuple[SideValues, SideValues]:
    """Returns the base's and the head's values. If the sides are two variants, the base's series are relabelled with
    the head's variant, so that they match.

    `of_series` restricts the values to the stored series with those ids.
    """
    before, after = (SideValues(project, side, of_series) for side in narrow_to_variants(project, base, head))
    if before.side.variant != after.side.variant:
        before.take_variant_of(after)
    return before, after


class SideValues:
    """Holds the values and the benchmarks' statuses of one side, pooled over its runs.

    A benchmark's values count only from the machines on which its status is ok.
    """

    def __init__(self, project: Project, side: ComparisonSide, of_series: Collection[int] | None = None) -> None:
        self.side = side
        scopes = project.scopes(side.runs)
        self.is_imported = not any(scope.is_known for scope in scopes)
        self.is_partial = are_partial(scopes)
        self._by_machine = _statuses_by_machine(project, side.runs)
        self.statuses = _pool_statuses(project, self._by_machine)
        self.estimates = defaultdict[Series, list[Estimate]](list)  # one from each run
        self.fingerprints: dict[Series, str] = {}  # of the benchmark's source in the latest run
        self.on_machines = defaultdict[Series, dict[int, list[float]]](dict)  # each exact series' values, by machine
        # A series may join several stored ones, as after a rename. These two keep the stored ones apart.
        self.stored: dict[Series, Series] = {}  # the stored series that the latest run used
        self.recorded = defaultdict[Subject, dict[int, dict[Series, float]]](dict)  # by machine and stored series
        self._load_points(project, of_series)

    def _load_points(self, project: Project, of_series: Collection[int] | None) -> None:
        all_ok = all(status is Status.OK for status, _ in self.statuses.values())
        machines = dict(zip(project.runs["run"].tolist(), project.runs["machine"].tolist(), strict=True))
        columns = "series", "run", "fingerprint", "value", "low", "high", "count"
        points = project.store.points(project.name, of_series, self.side.runs)
        for stored_id, run, fingerprint, value, *spread in zip(*(points[c].tolist() for c in columns), strict=True):
            series, stored, machine = project.series[stored_id], project.stored_series[stored_id], machines[run]
            if not all_ok and _status(self._by_machine[machine], series.subject)[0] is not Status.OK:
                continue
            self.estimates[series].append(Estimate(value, *spread))
            self.fingerprints[series] = fingerprint
            self.stored[series] = stored
            self.recorded[series.subject].setdefault(machine, {})[stored] = value
            if series.exact:
                self.on_machines[series].setdefault(machine, []).append(value)

    def take_variant_of(self, other: SideValues) -> None:
        """Renames this side's series and benchmarks to the other side's variant, so that they can be matched."""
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
        """Returns the keys of this side's series without their versions."""
        return {series.lineage for series in self.estimates}

    @cached_property
    def metrics(self) -> set[tuple[Subject, str]]:
        """Returns each benchmark and metric that this side has, on whatever machine or target."""
        return {(series.subject, series.metric) for series in self.estimates}

    def status(self, subject: Subject) -> tuple[Status, str]:
        """Returns how a benchmark ended, with the reason. One without any result counts as ok."""
        return _status(self.statuses, subject)

    def is_ok(self, series: Series) -> bool:
        return self.status(series.subject)[0] is Status.OK

    def left_out(self, series: Series) -> bool:
        """Returns whether the series has no value only because this side ran a selection without its benchmark."""
        return self.is_partial and series.subject not in self.statuses and self.is_ok(series)

    def machines_that_ran(self, subject: Subject) -> list[int]:
        """Returns the machines on which the benchmark ran to its end."""
        return [m for m, statuses in self._by_machine.items() if subject in statuses and has_run(*statuses[subject])]

    def varies(self, series: Series) -> bool:
        """Returns whether an exact series differs between two runs on one machine."""
        return any(series.judge(min(own), max(own)) is not Verdict.SAME for own in self.on_machines[series].values())

    def value(self, series: Series) -> float:
        """Returns a noisy series' median over the runs. For an exact one, returns the worst machine's latest value."""
        if series.exact:
            return series.worst(own[-1] for own in self.on_machines[series].values())
        return statistics.median(estimate.median for estimate in self.estimates[series])


def _status(statuses: Statuses, subject: Subject) -> tuple[Status, str]:
    """Returns the benchmark's own status, or else that of its module, which may have failed or been skipped whole."""
    return statuses.get(subject) or statuses.get(module_of(subject), (Status.OK, ""))


def _statuses_by_machine(project: Project, runs: Collection[str]) -> dict[int, Statuses]:
    """Returns each benchmark's latest status on each machine. A skip does not replace an earlier result."""
    by_machine = defaultdict[int, Statuses](dict)
    for benchmark, params, variant, machine, status, reason in project.store.results(runs).to_numpy().tolist():
        found = by_machine[machine]
        subject = *project.benchmarks.identity(benchmark, params), variant
        if subject != module_of(subject):
            found.pop(module_of(subject), None)  # one of its benchmarks has a result, so the module imports now
        if status != Status.SKIPPED or subject not in found:
            found[subject] = Status(status), reason
    return by_machine


def _pool_statuses(project: Project, by_machine: Mapping[int, Statuses]) -> Statuses:
    """Returns one status for each benchmark: a failure on any machine outranks a pass, which outranks a skip."""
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
    """Maps each series to the one among `others` that measures the same thing, or else to a copy under `variant`.

    A variant may be another compiler, so the compilers need to match only where there is a choice.
    """
    alike = defaultdict[tuple[object, ...], list[Series]](list)
    for other in others:
        alike[_measurement_key(other)].append(other)
    found = {}
    for series in of_series:
        choice = alike.get(_measurement_key(series), [])
        fitting = [other for other in choice if other.compiler == series.compiler or len(choice) == 1]
        found[series] = fitting[0] if fitting else dataclasses.replace(series, variant=variant)
    return found


def _measurement_key(s: Series) -> tuple[object, ...]:
    return s.benchmark, s.params, s.version, s.metric, s.target, s.unit, s.better, s.exact, s.machine, s.threads
