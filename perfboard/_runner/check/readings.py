"""Measures the base of a check: with its own code, and with each choice of the head's files that has to be tried."""

import dataclasses
import functools
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from perfboard._analysis.checks.coverage import with_skipped_modules
from perfboard._analysis.checks.judging import Results
from perfboard._analysis.checks.outcome import Measure
from perfboard._analysis.series import Subject, Verdict, module_of
from perfboard._runner.check.helpers import PossibleHelpers
from perfboard._runner.check.survey import Survey, Surveyor
from perfboard._runner.node_ids import file_of, holder
from perfboard._runner.sides.inventory import Inventory
from perfboard._runner.sides.overlay import Crossing
from perfboard._runner.sides.side import Side
from perfboard._runner.sides.usage import Usage
from perfboard.results import Result, Status

_NAMED = 3  # files in a note


@dataclass
class Reading:
    """The base, measured with one choice of the head's files."""

    found: Survey
    only: Collection[str] | None  # the names that it was asked for
    note: str  # how it differs from the first reading, in words
    first_for: set[Subject]  # the benchmarks whose baseline it gives
    also_for: set[Subject]  # those that have one from an earlier reading, and must be no worse than this one either

    @property
    def results(self) -> dict[Subject, Result]:
        return {s: result for s, result in self.found.results.items() if s in self.first_for or s in self.also_for}


class Base:
    """The readings of the base. `first` has the head's definitions, and `listed` names the base's own benchmarks."""

    def __init__(self, surveyor: Surveyor, inventory: Inventory, first: Survey, listed: Survey | None, head: Survey):
        self._surveyor, self._inventory, self._head, self.first = surveyor, inventory, head, first
        self._listed = first if listed is None or listed.trouble else listed
        self.notes: list[str] = []
        head.results = with_skipped_modules(head.results, self._listed.results, self._listed.ids)
        self.results = dict(first.results)  # of each benchmark, the first that is ok, or else the base's own
        self.readings = [Reading(first, None, "", set(filter(first.is_ok, head.results)), set())]

    def own(self) -> Results:
        """The base's own benchmarks. A test that gives several results is listed as one until it has run."""
        if self._listed is self.first:
            return self.first.results
        tests = {s: holder(r.benchmark, self._listed.ids) for s, r in self.results.items()}
        parts = {s: r for s, r in self.results.items() if tests[s] not in (None, r.benchmark)}
        wholes = {tests[subject] for subject in parts} - {result.benchmark for result in self.results.values()}
        return {s: r for s, r in self._listed.results.items() if r.benchmark not in wholes} | parts

    @property
    def usage(self) -> Usage:
        return functools.reduce(operator.or_, (reading.found.usage for reading in self.readings))

    def read_on(self, helpers: PossibleHelpers | None, added: Collection[str], without_additions: Side | None) -> None:
        """Takes the readings after the first. `added` are the files that the base lacks.

        Without `helpers`, the base takes nothing from the head.
        """
        first = self.first.side
        if helpers:
            self._fall_back(first)
            self._read_with(helpers, added)
        if without_additions:
            side, note = _with(without_additions, first.crossing), "without the packages that the head adds"
            self._read(side, note, (), self._head.results)

    def worst(
        self, exact: Sequence[Mapping[Subject, list[Measure]]], timed: Sequence[Mapping[Subject, list[Measure]]]
    ) -> tuple[list[Measure], Results]:
        """Each metric's measure from the reading that gives its baseline, or from a later one in which it is worse.

        Also returns the base's results that go with those.
        """
        chosen: dict[Subject, list[Measure]] = {}
        results = dict(self.results)
        for reading, *kinds in zip(self.readings, exact, timed, strict=True):
            for subject, result in reading.results.items():
                found = [_noted(measure, reading) for kind in kinds for measure in kind.get(subject, ())]
                if subject in reading.first_for:
                    chosen[subject] = found
                    continue
                for measure in found:
                    earlier = [other for other in chosen[subject] if other.metric == measure.metric]
                    if _gravity(measure) > max(map(_gravity, earlier), default=0):
                        chosen[subject] = [other for other in chosen[subject] if other not in earlier] + [measure]
                        results[subject] = result
        return [measure for found in chosen.values() for measure in found], results

    def _read_with(self, helpers: PossibleHelpers, added: Collection[str]) -> None:
        """Any of these files may be the code under test, so only a new benchmark can get its baseline with them."""
        first, measured = self.first.side, set(filter(self._head.is_ok, self._head.results))
        own = self.own()
        new = {subject for subject in measured if subject not in own and module_of(subject) not in own}
        if self._listed.trouble:  # then nothing says which are new
            new.clear()
        choices = helpers.readings()
        if measured - self.readings[0].first_for:  # which may be for want of a file that the head has added
            choices.insert(0, frozenset(helpers.files.intersection(added)))
        for files in filter(None, dict.fromkeys(choices)):
            is_the_head = helpers.makes_the_head(files)
            has_its_code = is_the_head and not all(
                file in added or self._inventory.is_for_tests(file) for file in files
            )
            lacking = set() if has_its_code else {subject for subject in new if not self._has_baseline(subject)}
            if lacking or not is_the_head:
                side, also = _with(first, first.crossing.plus(files)), set() if is_the_head else measured
                self._read(side, f"with the head's {_some(files)}", lacking, also)
        if any(reading.also_for for reading in self.readings):
            self.notes.append(
                f"The base was read with its own {_some(helpers.files)} and with the head's, "
                "since such a file may be a benchmark's helper or the code under test."
            )

    def _has_baseline(self, subject: Subject) -> bool:
        return any(subject in reading.first_for for reading in self.readings)

    def _fall_back(self, first: Side) -> None:
        """Where the head's version of a benchmark gives nothing here, as after a change of API, the base's own is run.

        First only its module is put back, and then everything. That also shows whether the base measures a benchmark
        that the head skips.
        """
        listed, head = self._listed, self._head.results
        ids = {subject: listed.id_of(result) for subject, result in self.own().items()}
        files = {subject: self._inventory.named([file_of(nodeid)]) for subject, nodeid in ids.items() if nodeid}
        wanted = [subject for subject in files if subject in head and head[subject].status is not Status.FAILED]
        for is_whole in False, True:
            lacking = [subject for subject in wanted if not self._has_baseline(subject)]
            modules = {file for subject in lacking for file in files[subject]}
            crossing = Crossing() if is_whole else first.crossing.minus(modules)
            if not lacking or any(crossing == reading.found.side.crossing for reading in self.readings):
                continue
            only = [result.benchmark for subject, result in self.own().items() if files.get(subject, set()) & modules]
            which = "benchmarks and configuration" if is_whole else _some(modules & first.crossing.files)
            reading = self._read(_with(first, crossing), f"with the base's own {which}", lacking, (), only)
            self.results |= {s: result for s, result in reading.found.results.items() if s in lacking}
            if any(map(self._head.is_ok, reading.first_for)):
                self.notes.append(f"The base ran its own {which}: the head's version fails there.")

    def _read(
        self,
        side: Side,
        note: str,
        lacking: Collection[Subject],
        others: Collection[Subject],
        only: Collection[str] | None = None,
    ) -> Reading:
        """Takes a reading: as the baseline of `lacking`, and as a further one for those of `others` that have one."""
        found = self._surveyor.survey(side, only)
        also = {subject for subject in others if found.is_ok(subject) and self._has_baseline(subject)}
        self.readings.append(reading := Reading(found, only, note, set(filter(found.is_ok, lacking)), also))
        self.results |= {subject: found.results[subject] for subject in reading.first_for}
        return reading


def _with(side: Side, crossing: Crossing) -> Side:
    return dataclasses.replace(side, crossing=crossing)


def _some(files: Iterable[str]) -> str:
    names = sorted(files)
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _gravity(measure: Measure) -> int:
    return 2 if measure.verdict is Verdict.WORSE else int(measure.alarming)


def _noted(measure: Measure, reading: Reading) -> Measure:
    is_telling = reading.note and measure.verdict is not Verdict.SAME
    return (
        dataclasses.replace(measure, note="; ".join(filter(None, (reading.note, measure.note))))
        if is_telling
        else measure
    )
