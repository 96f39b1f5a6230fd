"""Runs the base of a check as often as is needed to be sure that no regression is hidden.

The *head* is the user's checkout, and the *base* is its merge base. The first run has the base's code with the head's
benchmarks copied over it (the *overlay*). Each further run takes another set of files from the head, or has other
packages. The base's *own* benchmarks are those in its commit. A `Subject` identifies a benchmark across runs.

A benchmark's *baseline*, the result that the head is compared with, comes from the first run that may give one. The
head must be no worse than the later runs either.
"""

import dataclasses
import functools
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from perfboard.analysis.check import coverage
from perfboard.analysis.check.coverage import with_skipped_modules
from perfboard.analysis.check.judging import Results
from perfboard.analysis.compare.model import BenchmarkEvent, MetricRow
from perfboard.analysis.series import Subject, Verdict, module_of
from perfboard.results import Result, Status
from perfboard.runner.check import benchmark_edits
from perfboard.runner.check.benchmark_edits import PossibleHelpers
from perfboard.runner.check.side_runs import SideRun, SideRunner
from perfboard.runner.project.node_ids import enclosing_id, file_of
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.overlay import OverlayFiles
from perfboard.runner.sides.side import Side
from perfboard.runner.sides.usage import SideUsage

_NAMED = 3  # how many files a note names


@dataclass
class BaseRun:
    """Holds one run of the base, and says which benchmarks are compared with it."""

    side_run: SideRun
    note: str  # tells the user how it differs from the first run
    baseline_for: set[Subject]  # the benchmarks whose baseline it gives
    extra_for: set[Subject]  # those that have a baseline from an earlier run, and must be no worse than this one too

    @property
    def results(self) -> dict[Subject, Result]:
        return {
            s: result for s, result in self.side_run.results.items() if s in self.baseline_for or s in self.extra_for
        }


class BaseRuns:
    """Makes and holds all the runs of a check's base.

    `first` is the run with the head's benchmarks. `listed` is a collection-only run of the base's own benchmarks, or
    None if they are the same as the head's. If the head deselects one of them or skips its whole module, a skipped
    result for it is added to `head`.
    """

    def __init__(self, runner: SideRunner, inventory: Inventory, first: SideRun, listed: SideRun | None, head: SideRun):
        self._runner, self._inventory, self._head, self.first = runner, inventory, head, first
        self._listed = first if listed is None or listed.start_error else listed
        self.notes: list[str] = []
        head.results = with_skipped_modules(head.results, self._listed.results, self._listed.ids)
        for subject, own in self._listed.results.items():
            if subject not in head.results and self._listed.id_of(own) in head.deselected:
                head.results[subject] = Result(own.benchmark, Status.SKIPPED, "it is deselected", own.params)
        self._skipped_by_base: set[Subject] = set()  # the benchmarks that the base has, and skips itself
        self._resized: set[Subject] = set()  # those whose version at the base does another amount of work
        self.results = dict(first.results)  # each benchmark's first result that is ok, if it has one
        self.runs = [BaseRun(first, "", set(filter(first.is_ok, head.results)), set())]

    def own(self) -> Results:
        """Returns the benchmarks that the base has itself, except those that only its own version skips.

        A test that gives several results is listed as one benchmark, so its results take its place here.
        """
        listed = self._listed.results
        if self._listed is not self.first:
            tests = {s: enclosing_id(r.benchmark, self._listed.ids) for s, r in self.results.items()}
            parts = {s: r for s, r in self.results.items() if tests[s] not in (None, r.benchmark)}
            wholes = {tests[subject] for subject in parts} - {result.benchmark for result in self.results.values()}
            listed = {s: r for s, r in listed.items() if r.benchmark not in wholes} | parts
        return {subject: result for subject, result in listed.items() if subject not in self._skipped_by_base}

    @property
    def usage(self) -> SideUsage:
        return functools.reduce(operator.or_, (base_run.side_run.usage for base_run in self.runs))

    def run_with_helpers(self, helpers: PossibleHelpers) -> None:
        """Makes the further runs that the changed files call for.

        These are for benchmarks that failed at the base, for new benchmarks that need new files, and for each set of
        changed files that may be a benchmark's helpers rather than the code under test.
        """
        self._run_own_versions()
        first, measured, own = self.first.side, set(filter(self._head.is_ok, self._head.results)), self.own()
        # Any of these files may be the code under test, so they give a baseline only where the base's own cannot.
        new = {subject for subject in measured if subject not in own and module_of(subject) not in own}
        new = set() if self._listed.start_error else new | self._resized
        is_first_ever = not own and not self._listed.start_error
        additions = helpers.additions(with_packages=is_first_ever)
        if not measured - self.runs[0].baseline_for:  # all ran at the base, so none needs a file that the base lacks
            additions = frozenset()
        choices = [additions, *(files | additions for files in helpers.file_sets())]
        for files in filter(None, dict.fromkeys(choices)):
            # A base that has become the head cannot show a regression. It can still give new benchmarks a baseline,
            # unless the files may be the code under test.
            is_the_head = helpers.equals_head(files)
            has_heads_code = is_the_head and not all(map(self._inventory.is_for_tests, files - additions))
            lacking = set() if has_heads_code else {subject for subject in new if not self._has_baseline(subject)}
            if lacking or not is_the_head:
                side = _with_overlay(first, first.overlay_files.plus(files))
                self._run(side, f"with the head's {_list_files(files)}", lacking, () if is_the_head else measured)
        if helpers.files and any(base_run.extra_for for base_run in self.runs):
            self.notes.append(
                f"The base ran with its own {_list_files(helpers.files)} and with the head's, "
                "since such a file may be a benchmark's helper or the code under test."
            )

    def run_in_environment(self, side: Side, note: str) -> None:
        """Adds a run with the first run's files and the environment of `side`. The head must be no worse than it."""
        self._run(_with_overlay(side, self.first.side.overlay_files), note, (), self._head.results)

    def lost_metrics(self) -> list[BenchmarkEvent]:
        """Returns an event for each edited benchmark that has stopped recording a metric which could fail the check.

        The head's version runs on both sides, so this takes a run of the base's own version.
        """
        head, own, policy = self._head.results, self.own(), self._runner.config.policy
        edited = {
            subject: own[subject].benchmark
            for subject in self.runs[0].baseline_for & own.keys()
            if self._head.is_ok(subject) and own[subject].version == head[subject].version
            if own[subject].fingerprint != head[subject].fingerprint
        }
        if not (edited and self.first.side.overlay_files):
            return []
        untimed = dataclasses.replace(self._runner, is_timing=False, ignored=())
        found = untimed.run(_with_overlay(self.first.side, OverlayFiles()), edited.values())
        lost = (coverage.lost_metrics(s[0], found.results[s], head[s], policy) for s in edited if found.is_ok(s))
        return [entry for entries in lost for entry in entries]

    def worst(
        self, exact: Sequence[Mapping[Subject, list[MetricRow]]], timed: Sequence[Mapping[Subject, list[MetricRow]]]
    ) -> tuple[list[MetricRow], Results]:
        """Returns each metric's worst row over all the runs, and the base's results that go with those rows.

        `exact` and `timed` hold the rows for each run. A later run's row replaces the baseline's only if it is worse.
        """
        chosen: dict[Subject, list[MetricRow]] = {}
        results = dict(self.results)
        for base_run, *kinds in zip(self.runs, exact, timed, strict=True):
            for subject, result in base_run.results.items():
                found = [_with_note(row, base_run) for kind in kinds for row in kind.get(subject, ())]
                if subject in base_run.baseline_for:
                    chosen[subject] = found
                    continue
                for row in found:
                    earlier = [other for other in chosen[subject] if other.metric == row.metric]
                    if _severity(row) > max(map(_severity, earlier), default=0):
                        chosen[subject] = [other for other in chosen[subject] if other not in earlier] + [row]
                        results[subject] = result
        return [row for found in chosen.values() for row in found], results

    def _has_baseline(self, subject: Subject) -> bool:
        return any(subject in base_run.baseline_for for base_run in self.runs)

    def _run_own_versions(self) -> None:
        """Runs the base's own version of each benchmark whose new version fails there, as after a change of API.

        First only the benchmark's module is put back, and then all the files. This also shows whether the base measures
        a benchmark that the head skips.
        """
        first, head, own = self.first.side, self._head.results, self.own()
        ids = {subject: nodeid for subject, result in own.items() if (nodeid := self._listed.id_of(result))}
        files = {subject: self._inventory.repository_paths([file_of(nodeid)]) for subject, nodeid in ids.items()}
        wanted = [subject for subject in ids if subject in head and head[subject].status is not Status.FAILED]
        for is_whole in False, True:
            lacking = [
                subject for subject in wanted if not self._has_baseline(subject) and subject not in self._resized
            ]
            modules = {file for subject in lacking for file in files[subject]}
            side = _with_overlay(first, OverlayFiles() if is_whole else first.overlay_files.minus(modules))
            is_repeated = any(
                side == base_run.side_run.side and modules <= self._modules_run(base_run) for base_run in self.runs
            )
            if not lacking or is_repeated or self._listed is self.first:
                continue
            only = [result.benchmark for subject, result in own.items() if files.get(subject, set()) & modules]
            which = "benchmarks and configuration" if is_whole else _list_files(modules)
            comparable = [s for s in lacking if not self._is_resized(s, side, own[s])]
            base_run = self._run(side, f"with the base's own {which}", comparable, (), only)
            self._skipped_by_base.update(
                s for s in comparable if base_run.side_run.is_skipped(s) and not self.first.is_skipped(s)
            )
            if any(map(self._head.is_ok, base_run.baseline_for)):
                self.notes.append(f"The base ran its own {which}: the head's version fails there.")

    def _modules_run(self, base_run: BaseRun) -> set[str]:
        return self._inventory.repository_paths(base_run.side_run.modules)

    def _is_resized(self, subject: Subject, side: Side, own: Result) -> bool:
        """Returns whether the head may have changed how much work a benchmark does without raising its version.

        The two cannot be compared then, so the base's result is set to a failure that says so.
        """
        new = self._head.results[subject]
        old_id, new_id = self._listed.id_of(own), self._head.id_of(new)
        if not (old_id and new_id and new.status is Status.OK and new.version == own.version):
            return subject in self._resized
        if benchmark_edits.is_resized(side.activate().path_of(old_id, self._runner.config), new_id):
            self._resized.add(subject)
            reason = "its own version has other numbers, and the head's fails there; raise its version"
            self.results[subject] = Result(subject[0], Status.FAILED, reason)
        return subject in self._resized

    def _run(
        self,
        side: Side,
        note: str,
        lacking: Collection[Subject],
        others: Collection[Subject],
        only: Collection[str] | None = None,
    ) -> BaseRun:
        """Runs the base once more, and records the run.

        It gives the baseline for the benchmarks in `lacking`, and a further comparison for those in `others` that have
        a baseline already. `only` names the benchmarks to run.
        """
        found = self._runner.run(side, only)
        also = {subject for subject in others if found.is_ok(subject) and self._has_baseline(subject)}
        base_run = BaseRun(found, note, set(filter(found.is_ok, lacking)), also)
        self.runs.append(base_run)
        self.results |= {subject: found.results[subject] for subject in base_run.baseline_for}
        return base_run


def _with_overlay(side: Side, overlay_files: OverlayFiles) -> Side:
    return dataclasses.replace(side, overlay_files=overlay_files)


def _list_files(files: Iterable[str]) -> str:
    names = sorted(files)
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _severity(row: MetricRow) -> int:
    return 2 if row.verdict is Verdict.WORSE else int(row.alarming)


def _with_note(row: MetricRow, base_run: BaseRun) -> MetricRow:
    if not base_run.note or row.verdict is Verdict.SAME:
        return row
    return dataclasses.replace(row, note="; ".join(filter(None, (base_run.note, row.note))))
