"""Finds the benchmarks that have started to fail, and those that are no longer there.

A benchmark is missing if a run lacks it, although an earlier run on that machine found it in a scope that the new run
covers. A run's *scope* is the paths that it searched and the filters in force.

The commits are replayed in order, separately for each *variant* (the user's label for a configuration). Each failure or
disappearance becomes a `Finding` in the variant's stored `Track`, and stays *open* until the benchmark recovers.
Benchmarks and machines are identified by their numbers in the store.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from perfboard.analysis.benchmarks import BenchmarkIdentities
from perfboard.analysis.findings.incremental import ChangedRuns, replay
from perfboard.analysis.project import Project
from perfboard.results import Status
from perfboard.results.alerts import Certainty, Finding, Kind
from perfboard.results.scope import Scope, join_shards
from perfboard.store import Track

# A run without a scope may have run only a few benchmarks. So one must be absent from this many commits to be missing.
ABSENCES_WITHOUT_SCOPE = 3
_PRESUMED_REASON = "the runs that lack it do not say whether they looked for it"


def update_presence_tracks(
    project: Project, old: Mapping[str, Track], delta: ChangedRuns | None
) -> Iterator[tuple[str, Track]]:
    """Yields the key and the new track of each variant that has new runs."""
    return replay(project, old, delta, "benchmarks", functools.partial(_PresenceTracker, project))


def is_refuted(finding: Finding) -> bool:
    """Returns whether the finding is of a benchmark that was only presumed missing, and has come back.

    It was then most likely just left out. The tracker lowers such a finding's certainty when it closes it.
    """
    return finding.kind is Kind.MISSING and finding.certainty is Certainty.SUSPECTED


def _is_inside(name: str, container: str) -> bool:
    """Returns whether a benchmark is the `container`, or lies in that folder, module or class."""
    return container in (name, ".") or name.startswith((f"{container}::", f"{container}/"))


class _CommitOutcomes:
    """Pools the outcomes of a commit's runs, as sets of benchmarks' numbers.

    On each machine the latest outcome holds, except that a skip does not replace a pass or a failure.
    """

    def __init__(self, project: Project, names: BenchmarkIdentities, runs: Sequence[Any]) -> None:
        self.ok, self.skipped = set[int](), set[int]()
        self.seen = defaultdict[str, set[int]](set)  # the benchmarks found, by machine and scope in JSON
        self.failing = defaultdict[int, dict[int, str]](dict)  # by machine, as are the next two
        self.ok_on, self.present_on = defaultdict[int, set[int]](set), defaultdict[int, set[int]](set)
        for run, scope in zip(runs, join_shards([run.scope for run in runs]), strict=True):
            fine, others = project.store.outcomes(run.number)
            ok = {names.number[number] for number in fine}
            failed = self.failing[run.machine]
            present = ok | {names.number[other[0]] for other in others}
            for number in list(failed):
                if number in ok or any(_is_inside(names.name[inner], names.name[number]) for inner in ok):
                    del failed[number]
            for number, status, reason in others:
                if status is Status.FAILED:
                    failed[names.number[number]] = reason
                else:
                    self.skipped.add(names.number[number])
            self.ok |= ok
            self.ok_on[run.machine] |= ok
            self.present_on[run.machine] |= present
            if not scope.is_partial:
                self.seen[json.dumps([run.machine, scope.to_entries()])] |= present
        self.failed = {number: reason for failed in self.failing.values() for number, reason in failed.items()}
        self.present = self.ok | self.skipped | self.failed.keys()

    def has_recovered(self, number: int, machine: int, names: BenchmarkIdentities) -> bool:
        """Returns whether a benchmark or module that failed on a machine has now run there without failing."""
        if machine not in self.failing or number in self.failing[machine]:
            return False
        # A module that did not import has no result of its own once it does.
        inside = (inner for inner in self.present_on[machine] if _is_inside(names.name[inner], names.name[number]))
        return number in self.ok_on[machine] or any(inner != number for inner in inside)


@dataclass
class _PresenceTracker:
    """Tracks which of a variant's benchmarks are expected, failing or missing, by their numbers. It is a `Tracker`."""

    project: Project
    variant: str
    previous: str | None = None  # the last commit
    expected: dict[str, set[int]] = field(default_factory=dict)  # the benchmarks found so far, by machine and scope
    last_ok: dict[int, str] = field(default_factory=dict)  # the last commit at which each passed
    last_seen: dict[int, str] = field(default_factory=dict)  # the last commit that had each, if after `last_ok`
    absent_at: dict[int, list[str]] = field(default_factory=dict)  # the commits that have lacked it since
    open: dict[int, dict[Kind, int]] = field(default_factory=dict)  # each one's open findings, as indices in `findings`
    findings: list[Finding] = field(default_factory=list)
    failing_on: dict[int, set[int]] = field(default_factory=dict)  # the machines on which it still fails
    presumed: set[int] = field(default_factory=set)  # the indices of the findings that rest on runs without a scope

    def summary(self) -> dict[str, Any]:
        by_commit = defaultdict[str, list[int]](list)
        for number, sha in self.last_ok.items():
            by_commit[sha].append(number)
        return {
            "previous": self.previous,
            "expected": {stream: sorted(numbers) for stream, numbers in self.expected.items()},
            "last_ok": dict(by_commit),
            "last_seen": list(self.last_seen.items()),
            "absent_at": copy.deepcopy(list(self.absent_at.items())),
            "open": [[number, kind, index] for number, kinds in self.open.items() for kind, index in kinds.items()],
            "findings": len(self.findings),
            "failing_on": [[number, sorted(machines)] for number, machines in self.failing_on.items()],
            "presumed": sorted(self.presumed),
        }

    def restore(self, summary: dict[str, Any], findings: Sequence[Finding]) -> None:
        self.previous = summary["previous"]
        self.expected = {stream: set(numbers) for stream, numbers in summary["expected"].items()}
        self.last_ok = {number: sha for sha, numbers in summary["last_ok"].items() for number in numbers}
        self.last_seen = dict(summary["last_seen"])
        self.absent_at = copy.deepcopy(dict(summary["absent_at"]))
        self.findings = list(findings[: summary["findings"]])
        self.failing_on = {number: set(machines) for number, machines in summary["failing_on"]}
        self.presumed = set(summary["presumed"])
        for number, kind, index in summary["open"]:
            self.open.setdefault(number, {})[Kind(kind)] = index
            self.findings[index] = dataclasses.replace(
                self.findings[index], undone_by=None, certainty=Certainty.CONFIRMED
            )

    def add_commit(self, sha: str, runs: Sequence[Any]) -> None:
        """Moves on by one commit: closes the findings that it ends, and opens those that it begins."""
        names = self.project.benchmarks
        commit = _CommitOutcomes(self.project, names, runs)

        gone = self._find_missing(sha, commit, names)
        for number in list(self.open):
            if number in commit.present:
                self._close(number, Kind.MISSING, sha)
        for machine, failed in commit.failing.items():
            for number in failed:
                self.failing_on.setdefault(number, set()).add(machine)
        for number, machines in list(self.failing_on.items()):
            machines -= {machine for machine in machines if commit.has_recovered(number, machine, names)}
            if number in gone or not machines:
                del self.failing_on[number]
                self._close(number, Kind.FAILING, sha)
        for number, reason in commit.failed.items():
            self._open(Kind.FAILING, number, sha, self.last_ok.get(number, self.previous), reason)
        for number, (first_absence, is_certain) in sorted(gone.items()):
            if number in self.last_ok:  # one that never ran had no history to lose, and may be a module
                since = self.last_seen.get(number, self.last_ok[number])
                reason = "" if is_certain else _PRESUMED_REASON
                self._open(Kind.MISSING, number, first_absence, since, reason, is_presumed=not is_certain)
        for stream, numbers in commit.seen.items():
            self.expected.setdefault(stream, set()).update(numbers)
        passed = commit.ok - commit.failed.keys()
        self.last_ok |= dict.fromkeys(passed, sha)
        self.last_seen = {number: at for number, at in self.last_seen.items() if number not in passed}
        self.last_seen |= dict.fromkeys(commit.present - passed, sha)
        self.previous = sha

    def _open(
        self, kind: Kind, number: int, at: str, since: str | None, reason: str, is_presumed: bool = False
    ) -> None:
        """Adds a finding, unless the benchmark is retired or already has an open one of this kind."""
        names, index = self.project.benchmarks, len(self.findings)
        if kind in self.open.get(number, {}) or names.is_retired(number):
            return
        self.open.setdefault(number, {})[kind] = index
        if is_presumed:
            self.presumed.add(index)
        track, name = f"benchmark/{number}/{self.variant}", names.name[number]
        self.findings.append(Finding(kind, track, at, since, at, label=name, variant=self.variant, reason=reason))

    def _close(self, number: int, kind: Kind, sha: str) -> None:
        if (index := self.open.get(number, {}).pop(kind, None)) is not None:
            certainty = Certainty.SUSPECTED if index in self.presumed else Certainty.CONFIRMED
            self.findings[index] = dataclasses.replace(self.findings[index], undone_by=sha, certainty=certainty)
            if not self.open[number]:
                del self.open[number]

    def _find_missing(
        self, sha: str, commit: _CommitOutcomes, names: BenchmarkIdentities
    ) -> dict[int, tuple[str, bool]]:
        """Returns each missing benchmark with the first commit that lacked it, and whether a scope proves it gone."""
        self.absent_at = {number: at for number, at in self.absent_at.items() if number not in commit.present}
        certain, likely = set[int](), set[int]()
        for machine, entries in map(json.loads, commit.seen):
            scope = Scope.from_entries(entries)
            for stream, numbers in self.expected.items():
                then_machine, then_entries = json.loads(stream)
                if machine == then_machine and scope.covers(Scope.from_entries(then_entries)):
                    absent = numbers - commit.present
                    if scope.is_known:
                        certain |= absent
                    elif 2 * len(absent) <= len(numbers):
                        likely |= absent
        # A module that failed or was skipped as a whole stands for its benchmarks, whose names may not show the module.
        modules = [names.name[number] for number in commit.present - commit.ok if number not in self.last_ok]
        modules = [name for name in modules if "[" not in name]
        may_hold_any = any(name.endswith(".py") for name in modules)

        def is_excused(name: str) -> bool:
            return (may_hold_any and "::" not in name) or any(_is_inside(name, module) for module in modules)

        gone = {}
        for number in certain | likely:
            if not is_excused(names.name[number]):
                self.absent_at.setdefault(number, []).append(sha)
                if number in certain or len(self.absent_at[number]) >= ABSENCES_WITHOUT_SCOPE:
                    gone[number] = self.absent_at.pop(number)[0], number in certain
        for numbers in self.expected.values():
            numbers.difference_update(gone)
        return gone
