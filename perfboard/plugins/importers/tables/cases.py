"""Keeps what a table says of one run in 16 bytes a value, and makes results of it only when they are asked for."""

from array import array
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from perfboard.plugins.importers.interface import Deferred
from perfboard.plugins.importers.parsing.facts import measured
from perfboard.results import Metric, Result, Status
from perfboard.results.columnar import ResultColumns, ResultLayout


@dataclass(slots=True, eq=False)
class Case:
    """What a row says besides its run and its numbers. Rows that say the same share one."""

    name: str
    params: dict[str, Any]
    status: Status
    reason: str
    measures: dict[tuple[int, str], "Measure"] = field(default_factory=dict)  # by column, and the unit in the cell


@dataclass(slots=True, eq=False)
class Measure:
    case: Case
    like: Metric  # but for its value
    convert: Callable[[float], float]


@dataclass(frozen=True)
class Arrangement:
    """How the entries of a run without samples became a sheet."""

    entries: list[Measure | Case]
    layout: ResultLayout
    order: list[int]  # the entry of each value


class Cases(Deferred):
    """Rows that repeat a case give it samples."""

    def __init__(self, known: deque[Arrangement]) -> None:
        self._known = known  # shared by the runs of a table, the latest first
        self.entries: list[Measure | Case] = []  # a case stands for a cell that has no number
        self.values = array("d")
        self._units: dict[tuple[str, str], str] = {}
        self._checked = 0

    def check_unit(self, new: Measure) -> None:
        """Against those of the entries so far."""
        for entry in *self.entries[self._checked :], new:
            if isinstance(entry, Measure):
                name, unit = entry.like.name, entry.like.unit or "no unit"
                if (known := self._units.setdefault((entry.case.name, name), unit)) != unit:
                    raise ValueError(f"{name} is in {unit} here, and in {known} in an earlier row")
        self._checked = len(self.entries)

    def to_columns(self) -> ResultColumns:
        for known in self._known:
            if known.entries == self.entries:
                return ResultColumns(known.layout, list(map(self.values.__getitem__, known.order)))
        found: dict[str, tuple[list[Case], dict[str, tuple[Metric, list[int]]]]] = {}
        for number, entry in enumerate(self.entries):
            case = entry.case if isinstance(entry, Measure) else entry
            if (seen := found.get(case.name)) is None:
                seen = found[case.name] = [case], {}
            elif case.status is not Status.OK and seen[0][-1].status is not Status.FAILED:
                seen[0].append(case)
            if isinstance(entry, Measure):
                seen[1].setdefault(entry.like.name, (entry.like, []))[1].append(number)
        layout = ResultLayout(
            [_result(cases, [like for like, _ in metrics.values()]) for cases, metrics in found.values()]
        )
        groups = [numbers for _, metrics in found.values() for _, numbers in metrics.values()]
        if all(len(numbers) == 1 for numbers in groups):
            self._known.appendleft(Arrangement(self.entries, layout, [numbers[0] for numbers in groups]))
            return self.to_columns()
        likes = (like for result in layout.results for like in result.metrics)
        metrics = [
            _metric(like, [self.values[n] for n in numbers]) for like, numbers in zip(likes, groups, strict=True)
        ]
        return ResultColumns(layout, [metric.value for metric in metrics], [metric.samples for metric in metrics])


def _result(cases: list[Case], metrics: list[Metric]) -> Result:
    """The first row gives the parameters, and the last that counts the outcome."""
    first, last = cases[0], cases[-1]
    if last.status is Status.OK:
        return measured(first.name, metrics, params=first.params)
    return Result(first.name, last.status, last.reason, first.params, metrics=tuple(metrics))


def _metric(like: Metric, values: list[float]) -> Metric:
    if len(values) > 1:
        return Metric.sampled(like.name, values, like.unit, like.better, like.gates)
    return Metric(like.name, values[0], like.unit, like.better, False, like.gates)
