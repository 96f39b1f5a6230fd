"""Finds the exact metrics that vanish from a benchmark that still runs.

Such a *loss* is reported, since it would otherwise hide any regression of that metric. The commits are replayed in
order, separately for each *variant* (the user's label for a configuration). Every machine is expected to keep recording
the exact series that it has recorded before. Each loss becomes a `Finding` in the variant's stored `Track`.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from perfboard.analysis.findings.incremental import ChangedRuns, replay
from perfboard.analysis.lost_metrics import has_run, is_exact_gate, successors_key, why_lost
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series
from perfboard.results.alerts import Finding, Kind
from perfboard.store import Track


def update_metric_tracks(
    project: Project, old: Mapping[str, Track], delta: ChangedRuns | None
) -> Iterator[tuple[str, Track]]:
    """Yields the key and the new track of each variant that has new runs."""
    if any(map(is_exact_gate, project.stored_series.values())):
        yield from replay(project, old, delta, "metrics", functools.partial(_MetricTracker, project))


class _RunSource(NamedTuple):
    """Identifies one machine's complete runs, or its partial ones, which ran only some of the benchmarks.

    They are kept apart because a partial run, such as a bisection's, may have run another commit's benchmarks.
    """

    machine: int
    is_partial: bool


@dataclass
class _Loss:
    """Describes a metric that is still missing."""

    index: int  # its finding's index in the list of findings
    machines: list[int]  # the machines that had the metric and then lacked it; none if only a new one lacks it
    successors: list[int]  # the series that came in its place, and may go again when it is back


class _MetricTracker:
    """Implements `Tracker` for the exact metrics that each machine is expected to record, by series id."""

    def __init__(self, project: Project, variant: str) -> None:
        self._project, self._variant = project, variant
        self._gating = {n: project.series[n].id for n, series in project.stored_series.items() if is_exact_gate(series)}
        numbers = {identity: project.benchmarks.number[n] for n, identity in project.benchmarks.identities().items()}
        self._benchmark = {s.id: numbers.get((s.benchmark, s.params)) for s in project.series.values()}
        self.findings: list[Finding] = []
        self._expected: dict[_RunSource, dict[int, str]] = {}  # each series, with the last commit that had it
        self._previous: list[int] = []  # the machines of the last commit
        self._losses: dict[int, _Loss] = {}

    def summary(self) -> dict[str, Any]:
        expected = defaultdict[tuple[int, bool, str], list[int]](list)
        for source, seen in self._expected.items():
            for number, sha in seen.items():
                expected[*source, sha].append(number)
        return {
            "expected": [[*key, numbers] for key, numbers in expected.items()],
            "sources": list(self._expected),
            "previous": self._previous,
            "losses": [[number, dataclasses.asdict(loss)] for number, loss in self._losses.items()],
            "findings": len(self.findings),
        }

    def restore(self, summary: dict[str, Any], findings: Sequence[Finding]) -> None:
        self._expected = {_RunSource(*source): {} for source in summary["sources"]}
        for *source, sha, numbers in summary["expected"]:
            self._expected[_RunSource(*source)] |= dict.fromkeys(numbers, sha)
        self._previous, self.findings = summary["previous"], list(findings[: summary["findings"]])
        self._losses = {number: _Loss(**fields) for number, fields in summary["losses"]}
        for loss in self._losses.values():
            self.findings[loss.index] = dataclasses.replace(self.findings[loss.index], undone_by=None)

    def add_commit(self, sha: str, runs: Sequence[Any]) -> None:
        """Closes the losses that a commit ends, opens those that it begins, and notes what it recorded."""
        store = self._project.store
        by_machine, recorded = defaultdict[int, list[Any]](list), defaultdict[_RunSource, set[int]](set)
        for run in runs:
            by_machine[run.machine].append(run)
            stored = store.exact_series(run.number)
            recorded[_RunSource(run.machine, run.scope.is_partial)] |= {
                self._gating[number] for number in stored if number in self._gating
            }
        present = defaultdict[int, set[int]](set)
        for source, numbers in recorded.items():
            present[source.machine] |= numbers
        absent = {machine: self._find_absent(machine, its_runs, present) for machine, its_runs in by_machine.items()}
        self._close_losses(sha, present, absent)
        for machine, last_seen in absent.items():
            self._open_losses(sha, by_machine[machine], last_seen, present)
        for source, numbers in recorded.items():
            self._expected.setdefault(source, {}).update(dict.fromkeys(numbers, sha))
        self._previous = list(by_machine)

    def _is_new(self, machine: int) -> bool:
        return all(source.machine != machine for source in self._expected)

    def _find_absent(self, machine: int, runs: Sequence[Any], present: Mapping[int, set[int]]) -> dict[int, str]:
        """Returns the expected series that a machine lacks although their benchmarks ran, each with its last commit."""
        sources, found = [_RunSource(machine, False)], present[machine]
        if any(run.scope.is_partial for run in runs):
            sources.insert(0, _RunSource(machine, True))
        if self._is_new(machine):  # it may have replaced those of the last commit
            sources = [_RunSource(other, source.is_partial) for other in self._previous for source in sources]
            found = found.union(*present.values(), self._losses)
        absent = {n: sha for s in sources for n, sha in self._expected.get(s, {}).items() if n not in found}
        ran = set[int]()
        for run in runs if absent else ():
            fine, others = self._project.store.outcomes(run.number)
            stored = [*fine, *(number for number, *outcome in others if has_run(*outcome))]
            ran.update(map(self._project.benchmarks.number.__getitem__, stored))
        return {number: sha for number, sha in absent.items() if self._benchmark[number] in ran}

    def _close_losses(self, sha: str, present: Mapping[int, set[int]], absent: Mapping[int, dict[int, str]]) -> None:
        """Ends each loss whose metric is back on a machine that lacked it, and absent on none."""
        for number, loss in list(self._losses.items()):
            is_back = any(number in present.get(machine, ()) for machine in loss.machines or present)
            if is_back and not any(number in lacking for lacking in absent.values()):
                self.findings[loss.index] = dataclasses.replace(self.findings[loss.index], undone_by=sha)
                del self._losses[number]
                for seen in *self._expected.values(), *absent.values():
                    for successor in loss.successors:
                        seen.pop(successor, None)

    def _open_losses(
        self, sha: str, runs: Sequence[Any], absent: Mapping[int, str], present: Mapping[int, set[int]]
    ) -> None:
        """Opens a loss for each series that one machine's runs lack, unless one is open or the absence is harmless."""
        project, machine = self._project, runs[0].machine
        for number in absent.keys() & self._losses.keys():
            self._losses[number].machines = sorted({*self._losses[number].machines, machine})
        if not (lost := sorted(absent.keys() - self._losses.keys())):
            return
        values, is_new = self._read_values(runs), self._is_new(machine)
        may_be_apart = is_new or not any(run.scope.is_known for run in runs)
        known = {number for seen in self._expected.values() for number in seen}
        earlier = defaultdict[int | None, set[str]](set)
        for number in known:
            earlier[self._benchmark[number]].add(project.series[number].metric)
        for number in lost:
            series, benchmark = project.series[number], self._benchmark[number]
            reason = why_lost(series, values[benchmark], earlier[benchmark], may_be_apart)
            if reason is None or project.policy.is_retired(series.benchmark):
                for partial in False, True:
                    self._expected.get(_RunSource(machine, partial), {}).pop(number, None)
                continue
            since = absent[number]
            if not any(number in numbers for numbers in present.values()):  # then its last commit on any machine counts
                last_commits = (seen[number] for seen in self._expected.values() if number in seen)
                since = max(last_commits, key=project.positions.__getitem__)
            successors = sorted({self._gating[s.id] for s in values[benchmark] if s.id in self._gating} - known)
            self._losses[number] = _Loss(len(self.findings), [] if is_new else [machine], successors)
            gone = Finding(Kind.MISSING, f"metric/{number}/{self._variant}", sha, since, sha, variant=self._variant)
            key = successors_key(series, values[benchmark], earlier[benchmark])
            self.findings.append(
                dataclasses.replace(gone, label=series.benchmark, metric=series.metric, reason=reason, successors=key)
            )

    def _read_values(self, runs: Sequence[Any]) -> dict[int | None, dict[Series, float]]:
        """Returns what the runs recorded, by benchmark and stored series."""
        project, found = self._project, defaultdict[int | None, dict[Series, float]](dict)
        points = project.store.points(project.name, None, [run.run for run in runs])
        for number, value in zip(points["series"].tolist(), points["value"].tolist(), strict=True):
            found[self._benchmark[project.series[number].id]][project.stored_series[number]] = value
        return found
