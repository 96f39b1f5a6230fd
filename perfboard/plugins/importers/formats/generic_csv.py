"""Keeps what a table says of one run in 16 bytes a value, and makes results of it only when they are asked for."""

import functools
import itertools
import math
import unicodedata
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from perfboard.plugins.importers import column_names
from perfboard.plugins.importers.columns import CLOCK, RUN_ROLES, Column, classify_columns
from perfboard.plugins.importers.dates import is_day_first, read_date
from perfboard.plugins.importers.fields import (
    case_name,
    has_decimal_comma,
    plain_numbers,
    read_number,
    result_with,
    split_number,
)
from perfboard.plugins.importers.interface import Importer, LazyResults, LineError, Reading, Source
from perfboard.plugins.importers.tables import Row, TableHeader, TableRows, find_header, key_getter, read_rows
from perfboard.plugins.importers.units import in_base_unit, infer_direction, metric_name_for, split_unit
from perfboard.report.escaping import unescape_formula
from perfboard.results import Better, Machine, Metric, Result, Status
from perfboard.results.columnar import LAYOUTS_KEPT, ResultColumns, ResultLayout
from perfboard.results.memory_budget import OBJECT


@dataclass(slots=True, eq=False)
class TableCase:
    """What a row says besides its run and its numbers. Rows that say the same share one."""

    name: str
    params: dict[str, Any]
    status: Status
    reason: str
    measures: dict[tuple[int, str], "CellMetric"] = field(default_factory=dict)  # by column, and the unit in the cell


@dataclass(slots=True, eq=False)
class CellMetric:
    case: TableCase
    like: Metric  # but for its value
    convert: Callable[[float], float]


@dataclass(frozen=True)
class CachedLayout:
    """How the entries of a run without samples became a sheet."""

    entries: list[CellMetric | TableCase]
    layout: ResultLayout
    order: list[int]  # the entry of each value


class RunCells(LazyResults):
    """Rows that repeat a case give it samples."""

    def __init__(self, known: deque[CachedLayout]) -> None:
        self._known = known  # shared by the runs of a table, the latest first
        self.entries: list[CellMetric | TableCase] = []  # a case stands for a cell that has no number
        self.values = array("d")
        self._units: dict[tuple[str, str], str] = {}
        self._checked = 0

    def check_unit(self, new: CellMetric) -> None:
        """Against those of the entries so far."""
        for entry in *self.entries[self._checked :], new:
            if isinstance(entry, CellMetric):
                name, unit = entry.like.name, entry.like.unit or "no unit"
                if (known := self._units.setdefault((entry.case.name, name), unit)) != unit:
                    raise ValueError(f"{name} is in {unit} here, and in {known} in an earlier row")
        self._checked = len(self.entries)

    def to_columns(self) -> ResultColumns:
        for known in self._known:
            if known.entries == self.entries:
                return ResultColumns(known.layout, list(map(self.values.__getitem__, known.order)))
        found: dict[str, tuple[list[TableCase], dict[str, tuple[Metric, list[int]]]]] = {}
        for number, entry in enumerate(self.entries):
            case = entry.case if isinstance(entry, CellMetric) else entry
            if (seen := found.get(case.name)) is None:
                seen = found[case.name] = [case], {}
            elif case.status is not Status.OK and seen[0][-1].status is not Status.FAILED:
                seen[0].append(case)
            if isinstance(entry, CellMetric):
                seen[1].setdefault(entry.like.name, (entry.like, []))[1].append(number)
        layout = ResultLayout(
            [_result(cases, [like for like, _ in metrics.values()]) for cases, metrics in found.values()]
        )
        groups = [numbers for _, metrics in found.values() for _, numbers in metrics.values()]
        if all(len(numbers) == 1 for numbers in groups):
            self._known.appendleft(CachedLayout(self.entries, layout, [numbers[0] for numbers in groups]))
            return self.to_columns()
        likes = (like for result in layout.results for like in result.metrics)
        metrics = [
            _metric(like, [self.values[n] for n in numbers]) for like, numbers in zip(likes, groups, strict=True)
        ]
        return ResultColumns(layout, [metric.value for metric in metrics], [metric.samples for metric in metrics])


def _result(cases: list[TableCase], metrics: list[Metric]) -> Result:
    """The first row gives the parameters, and the last that counts the outcome."""
    first, last = cases[0], cases[-1]
    if last.status is Status.OK:
        return result_with(first.name, metrics, params=first.params)
    return Result(first.name, last.status, last.reason, first.params, metrics=tuple(metrics))


def _metric(like: Metric, values: list[float]) -> Metric:
    if len(values) > 1:
        return Metric.sampled(like.name, values, like.unit, like.better, like.gates)
    return Metric(like.name, values[0], like.unit, like.better, False, like.gates)


Keyword = TypeVar("Keyword")
_CASE_ROLES = "benchmark", "metric", "unit", "better", "status", "reason"


class CsvTable:
    def __init__(self, source: Source, header: TableHeader, rows: TableRows) -> None:
        self.source, self.columns = source, classify_columns(source, header, rows)
        self.places = {
            column.role: column.place for column in self.columns if column.role in (*column_names.NAMES, CLOCK)
        }
        self.measures, self.params = self._having("value", column_names.MEASURE), self._having(column_names.PARAM)
        self.run_places = [self.places[role] for role in RUN_ROLES if role in self.places]
        self.case_places = [self.places[role] for role in _CASE_ROLES if role in self.places]
        self.case_places += [column.place for column in self.params]
        self.run_of, self.case_of = key_getter(self.run_places), key_getter(self.case_places)
        self.runs: dict[object, tuple[dict[str, Any], RunCells]] = {}
        self.arrangements = deque[CachedLayout](maxlen=LAYOUTS_KEPT)
        self.cases: dict[object, TableCase] = {}
        self.units: dict[tuple[str, str], str] = {}  # of each case's metrics
        self.has_mixed_units = False
        self.gaps, self.first_gap = 0, ""
        numbers = ((line, cells[column.place]) for line, cells in rows for column in self.measures)
        dates = (date for c in self._having("date", "started") for date in dict.fromkeys(rows.columns[c.place]))
        comma, day_first = source.hints.decimal_comma, source.hints.day_first
        self.comma = has_decimal_comma(numbers, header.separator) if comma is None else comma
        self.day_first = is_day_first(dates) if day_first is None else day_first

    def _having(self, *wanted: str) -> list[Column]:
        return [column for column in self.columns if column.role in wanted]

    def run(self, cells: Sequence[str]) -> RunCells:
        if (run := self.runs.get(key := self.run_of(cells))) is None:
            run = self.runs[key] = self._about(self._said(cells)), RunCells(self.arrangements)
        return run[1]

    def add(self, line: int, cells: Sequence[str]) -> None:
        run = self.run(cells)
        if (case := self.cases.get(key := self.case_of(cells))) is None:
            case = self.cases[key] = self._case(cells)
        for column in self.measures:
            try:
                found = read_number(cells[column.place], self.comma)
            except ValueError as error:
                raise ValueError(f"{column.title}: {error}") from None
            entry: CellMetric | TableCase = case
            value = 0.0
            if found:
                if (measure := case.measures.get((column.place, found[1]))) is None:
                    measure = case.measures[column.place, found[1]] = self._measure(case, column, cells, found[1])
                entry, value = measure, measure.convert(found[0])
                if not math.isfinite(value):
                    raise ValueError(f"{column.title}: the number is out of range")
                if self.has_mixed_units:  # which is an error only within a run
                    run.check_unit(measure)
            elif cells[column.place]:
                self.gaps, self.first_gap = self.gaps + 1, self.first_gap or f"{cells[column.place]} on line {line}"
            run.entries.append(entry)
            run.values.append(value)

    def _said(self, cells: Sequence[str]) -> dict[str, str]:
        return {role: cells[place] for role, place in self.places.items()}

    def _case(self, cells: Sequence[str]) -> TableCase:
        if (said := self._said(cells)).get("benchmark") == "":
            raise ValueError("the row names no benchmark")
        params = {column.name: self._parameter(cells[column.place]) for column in self.params if cells[column.place]}
        labels = (f"{name}={value}" for name, value in sorted(params.items()))
        status = _keyword(said["status"], column_names.STATUSES, "status") if said.get("status") else Status.OK
        reason = "" if status is Status.OK else said.get("reason", "")
        name = case_name(self.source, said.get("benchmark") or self.source.unnamed, labels)
        return TableCase(name, params, status, reason)

    def _about(self, said: dict[str, str]) -> dict[str, Any]:
        return {
            "commit": said.get("commit"),
            "date": read_date(f"{said.get('date', '')} {said.get(CLOCK, '')}", self.day_first),
            "started": read_date(said.get("started"), self.day_first),
            "machine": Machine(said["machine"], 0, "", "") if said.get("machine") else None,
            "branch": said.get("branch") or None,
            **{role: said.get(role, "") for role in ("variant", "author", "subject")},
        }

    def _parameter(self, cell: str) -> object:
        parts = split_number(cell)
        if not parts or parts[1] or ("," in cell and not self.comma and "." not in cell):  # such as a shape: 64,128
            return cell
        found = read_number(cell, self.comma and "," in cell)
        number = found[0] if found else math.nan
        return cell if not abs(number) < 2**53 else int(number) if number.is_integer() else number

    def _measure(self, case: TableCase, column: Column, cells: Sequence[str], in_cell: str) -> CellMetric:
        said = self._said(cells)
        better = _keyword(said["better"], column_names.DIRECTIONS, "direction") if said.get("better") else None
        if column.role == "value":
            written, unit = _name_and_unit(said.get("metric", ""), in_cell or said.get("unit") or column.unit)
            name = written.lower()
            if name == "value" and not better:
                better = infer_direction(said.get("benchmark", ""), unit)
        else:
            name = " ".join(filter(None, (said.get("metric", "").lower(), column.name)))
            written = f"{said.get('metric', '')} {column.written}".strip()
            unit = in_cell or column.unit or ("" if column.key in column_names.COUNTS else said.get("unit", ""))
        self.source._budget.spend(OBJECT)
        base, convert = in_base_unit(unit)
        if column_names.is_spread(written) and not (better and column.role == "value"):
            better = Better.NEITHER
        better = better or infer_direction(written, base)
        self.has_mixed_units |= self.units.setdefault((case.name, name), base) != base
        return CellMetric(case, self.source.metric(name, 0.0, base, better), convert)

    def readings(self) -> list[Reading]:
        self._take_notes()
        found = [Reading(cases, **about) for about, cases in self.runs.values()]
        first, last = found[0].date, found[-1].date  # the order of the rows settles that of equal dates
        return found[::-1] if first and last and first > last else found

    def _take_notes(self) -> None:
        notes = self.source.notes
        if "benchmark" not in self.places and not self.source.hints.benchmark:
            notes.append("no column names the benchmark, so it has the file's name; --benchmark gives another")
        for role, fate in (column_names.PARAM, "taken as parameters"), (column_names.IGNORE, "left out"):
            inferred = [c for c in self._having(role) if c.sample and c.title and not c.is_declared]
            if inferred:
                notes.append(f"columns {fate}: {', '.join(c.title for c in inferred)}; --column NAME=ROLE changes that")
        if self.gaps:
            notes.append(f"cells without a number are left out: {self.gaps}, first {self.first_gap}")


@functools.lru_cache(4096)
def _name_and_unit(metric: str, unit: str) -> tuple[str, str]:
    name, own = (metric, "") if unit else split_unit(metric)
    return name or metric_name_for(unit), unit or own


def _keyword(cell: str, known: Mapping[str, Keyword], what: str) -> Keyword:
    if (word := cell.lower().partition(" ")[0]) not in known:
        raise ValueError(f"{cell[:60]!r} is not a {what}: {', '.join(dict.fromkeys(map(str, known.values())))}")
    return known[word]


_MIN_BLOCK_ROWS = 20  # rows of one run, which are worth comparing with the run before


def recognises(source: Source) -> bool:
    return find_header(source) is not None


def read(source: Source) -> Iterator[Reading]:
    header = find_header(source)
    assert header is not None
    rows = TableRows(read_rows(source, header), len(header.names), _clean_cell)
    if not rows:
        raise LineError(header.line, "there are no rows below the header")
    table, done = CsvTable(source, header, rows), 0
    stretches = _BlockReader(table, rows)
    for start, stop in rows.stretches(table.run_places):
        if stop - start >= _MIN_BLOCK_ROWS:
            _add_rows(table, rows.part(done, start))
            stretches.add(start, done := stop)
    _add_rows(table, rows.part(done, len(rows)))
    yield from table.readings()


def _clean_cell(cell: str) -> str:
    cell = (unescape_formula(cell) if "'" in cell else cell).strip()
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ")


def _add_rows(table: CsvTable, rows: Iterable[Row]) -> None:
    for line, cells in rows:
        try:
            table.add(line, cells)
        except ValueError as error:
            raise LineError(line, str(error)) from None


class _BlockReader:
    def __init__(self, table: CsvTable, rows: TableRows) -> None:
        self._table, self._rows = table, rows
        self._named: list[list[str]] = []  # the cases of the last stretch that had only bare numbers
        self._measures: list[CellMetric] = []  # of each of those numbers

    def add(self, start: int, stop: int) -> None:
        table, rows = self._table, self._rows
        named = [rows.columns[place][start:stop] for place in table.case_places]
        cells = zip(*(rows.columns[column.place][start:stop] for column in table.measures), strict=True)
        numbers = None if table.comma else plain_numbers(list(itertools.chain.from_iterable(cells)))
        _add_rows(table, rows.part(start, start + 1))  # which starts the run, or says what is wrong with it
        run, rest = table.run(rows[start][1]), slice(len(table.measures), None)
        if numbers and (named, len(numbers)) == (self._named, len(self._measures)) and not table.has_mixed_units:
            values = [measure.convert(number) for measure, number in zip(self._measures, numbers, strict=True)]
            if all(map(math.isfinite, values)):
                run.entries += self._measures[rest]
                run.values.extend(values[rest])
                return
        _add_rows(table, rows.part(start + 1, stop))
        if numbers:
            self._named, self._measures = named, cast(list[CellMetric], run.entries[-len(numbers) :])


IMPORTER = Importer("CSV", recognises, read)
