"""Imports any CSV table: a long one with a `value` column, or a wide one with a column for each metric.

Rows with the same commit, date, branch, machine and variant are one run. A table may have millions of rows, so a run
takes only 16 bytes a value until its results are asked for: the number, and a reference to a shared `CellMetric` that
says what it measures.

A *case* is one benchmark with one set of parameters. A run's *layout* is its results without their values, which runs
with the same cases share.
"""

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

Keyword = TypeVar("Keyword")
_CASE_ROLES = "benchmark", "metric", "unit", "better", "status", "reason"
_MIN_BLOCK_ROWS = 20  # a shorter block is not worth comparing with the one before


@dataclass(slots=True, eq=False)
class TableCase:
    """Holds what a row says besides its run and its numbers. Rows that say the same share one."""

    name: str
    params: dict[str, Any]
    status: Status
    reason: str
    metrics: dict[tuple[int, str], "CellMetric"] = field(default_factory=dict)  # by column, and the unit in the cell


@dataclass(slots=True, eq=False)
class CellMetric:
    """Says which metric of which case a cell holds, and how to convert its number to the base unit."""

    case: TableCase
    template: Metric  # the metric, with a dummy value
    convert: Callable[[float], float]


@dataclass(frozen=True)
class CachedLayout:
    """Remembers the layout that a run's entries gave, for later runs with the same entries and no samples."""

    entries: list[CellMetric | TableCase]
    layout: ResultLayout
    order: list[int]  # for each of the layout's metrics, the index of its entry


class RunCells(LazyResults):
    """Holds the measurement cells of one run, in the order of the rows. Rows that repeat a case give it samples."""

    def __init__(self, layouts: deque[CachedLayout]) -> None:
        self._layouts = layouts  # shared by the runs of a table, the latest first
        self.entries: list[CellMetric | TableCase] = []  # a case stands for a cell that has no number
        self.values = array("d")
        self._units: dict[tuple[str, str], str] = {}
        self._checked = 0

    def check_unit(self, new: CellMetric) -> None:
        """Raises ValueError if an earlier row of this run has the same metric in another unit."""
        for entry in *self.entries[self._checked :], new:
            if isinstance(entry, CellMetric):
                name, unit = entry.template.name, entry.template.unit or "no unit"
                if (known := self._units.setdefault((entry.case.name, name), unit)) != unit:
                    raise ValueError(f"{name} is in {unit} here, and in {known} in an earlier row")
        self._checked = len(self.entries)

    def to_columns(self) -> ResultColumns:
        """Returns the run's results, with an earlier run's layout if their entries are the same."""
        for cached in self._layouts:
            if cached.entries == self.entries:
                return ResultColumns(cached.layout, list(map(self.values.__getitem__, cached.order)))
        layout, groups = self._group()
        if all(len(group) == 1 for group in groups):
            self._layouts.appendleft(CachedLayout(self.entries, layout, [group[0] for group in groups]))
            return self.to_columns()
        templates = (template for result in layout.results for template in result.metrics)
        metrics = [
            _make_metric(template, [self.values[index] for index in group])
            for template, group in zip(templates, groups, strict=True)
        ]
        return ResultColumns(layout, [metric.value for metric in metrics], [metric.samples for metric in metrics])

    def _group(self) -> tuple[ResultLayout, list[list[int]]]:
        """Groups the entries by benchmark and metric. Returns the layout, and the entries' indices for each metric."""
        cases: dict[str, list[TableCase]] = {}
        metrics: dict[str, dict[str, tuple[Metric, list[int]]]] = {}
        for index, entry in enumerate(self.entries):
            case = entry.case if isinstance(entry, CellMetric) else entry
            if case.name not in cases:
                cases[case.name], metrics[case.name] = [case], {}
            elif case.status is not Status.OK and cases[case.name][-1].status is not Status.FAILED:
                cases[case.name].append(case)  # a failure outranks a skip, and a skip a success
            if isinstance(entry, CellMetric):
                _, indices = metrics[case.name].setdefault(entry.template.name, (entry.template, []))
                indices.append(index)
        results = [_make_result(cases[name], [template for template, _ in metrics[name].values()]) for name in cases]
        return ResultLayout(results), [indices for of_case in metrics.values() for _, indices in of_case.values()]


def _make_result(cases: list[TableCase], metrics: list[Metric]) -> Result:
    """Returns one benchmark's result, with the parameters of its first case and the status of its last."""
    first, last = cases[0], cases[-1]
    if last.status is Status.OK:
        return result_with(first.name, metrics, params=first.params)
    return Result(first.name, last.status, last.reason, first.params, metrics=tuple(metrics))


def _make_metric(template: Metric, values: list[float]) -> Metric:
    if len(values) > 1:
        return Metric.sampled(template.name, values, template.unit, template.better, template.gates)
    return Metric(template.name, values[0], template.unit, template.better, False, template.gates)


class CsvTable:
    """Sorts a table's rows into runs and cases, by the roles of its columns."""

    def __init__(self, source: Source, header: TableHeader, rows: TableRows) -> None:
        self.source, self.columns = source, classify_columns(source, header, rows)
        self.positions = {
            column.role: column.position for column in self.columns if column.role in (*column_names.NAMES, CLOCK)
        }
        self.measures, self.params = self._with_role("value", column_names.MEASURE), self._with_role(column_names.PARAM)
        self.run_positions = [self.positions[role] for role in RUN_ROLES if role in self.positions]
        self.case_positions = [self.positions[role] for role in _CASE_ROLES if role in self.positions]
        self.case_positions += [column.position for column in self.params]
        self.run_key, self.case_key = key_getter(self.run_positions), key_getter(self.case_positions)
        self.runs: dict[object, tuple[dict[str, Any], RunCells]] = {}
        self.layouts = deque[CachedLayout](maxlen=LAYOUTS_KEPT)
        self.cases: dict[object, TableCase] = {}
        self.units: dict[tuple[str, str], str] = {}  # of each case's metrics
        self.has_mixed_units = False
        self.gaps, self.first_gap = 0, ""
        numbers = ((line, cells[column.position]) for line, cells in rows for column in self.measures)
        dates = (date for c in self._with_role("date", "started") for date in dict.fromkeys(rows.columns[c.position]))
        decimal_comma, day_first = source.hints.decimal_comma, source.hints.day_first
        self.decimal_comma = has_decimal_comma(numbers, header.separator) if decimal_comma is None else decimal_comma
        self.day_first = is_day_first(dates) if day_first is None else day_first

    def _with_role(self, *wanted: str) -> list[Column]:
        return [column for column in self.columns if column.role in wanted]

    def run(self, cells: Sequence[str]) -> RunCells:
        """Returns the run that a row belongs to, and starts it if it is new."""
        if (run := self.runs.get(key := self.run_key(cells))) is None:
            run = self.runs[key] = self._run_fields(self._cells_by_role(cells)), RunCells(self.layouts)
        return run[1]

    def add(self, line: int, cells: Sequence[str]) -> None:
        """Adds a row's measurements to its run. Raises ValueError for a cell that is wrong."""
        run = self.run(cells)
        if (case := self.cases.get(key := self.case_key(cells))) is None:
            case = self.cases[key] = self._read_case(cells)
        for column in self.measures:
            try:
                found = read_number(cells[column.position], self.decimal_comma)
            except ValueError as error:
                raise ValueError(f"{column.title}: {error}") from None
            entry: CellMetric | TableCase = case
            value = 0.0
            if found:
                if (measure := case.metrics.get((column.position, found[1]))) is None:
                    measure = case.metrics[column.position, found[1]] = self._cell_metric(case, column, cells, found[1])
                entry, value = measure, measure.convert(found[0])
                if not math.isfinite(value):
                    raise ValueError(f"{column.title}: the number is out of range")
                if self.has_mixed_units:  # a change of unit is an error only within a run
                    run.check_unit(measure)
            elif cells[column.position]:
                self.gaps, self.first_gap = self.gaps + 1, self.first_gap or f"{cells[column.position]} on line {line}"
            run.entries.append(entry)
            run.values.append(value)

    def _cells_by_role(self, cells: Sequence[str]) -> dict[str, str]:
        return {role: cells[position] for role, position in self.positions.items()}

    def _read_case(self, cells: Sequence[str]) -> TableCase:
        if (by_role := self._cells_by_role(cells)).get("benchmark") == "":
            raise ValueError("the row names no benchmark")
        params = {
            column.name: self._read_parameter(cells[column.position])
            for column in self.params
            if cells[column.position]
        }
        labels = (f"{name}={value}" for name, value in sorted(params.items()))
        status = (
            _read_keyword(by_role["status"], column_names.STATUSES, "status") if by_role.get("status") else Status.OK
        )
        reason = "" if status is Status.OK else by_role.get("reason", "")
        name = case_name(self.source, by_role.get("benchmark") or self.source.unnamed, labels)
        return TableCase(name, params, status, reason)

    def _run_fields(self, by_role: dict[str, str]) -> dict[str, Any]:
        return {
            "commit": by_role.get("commit"),
            "date": read_date(f"{by_role.get('date', '')} {by_role.get(CLOCK, '')}", self.day_first),
            "started": read_date(by_role.get("started"), self.day_first),
            "machine": Machine(by_role["machine"], 0, "", "") if by_role.get("machine") else None,
            "branch": by_role.get("branch") or None,
            **{role: by_role.get(role, "") for role in ("variant", "author", "subject")},
        }

    def _read_parameter(self, cell: str) -> object:
        """Returns a parameter's cell as a number if it is one without a unit, else as text."""
        parts = split_number(cell)
        is_list = "," in cell and not self.decimal_comma and "." not in cell  # such as the shape 64,128
        if not parts or parts[1] or is_list:
            return cell
        found = read_number(cell, self.decimal_comma and "," in cell)
        number = found[0] if found else math.nan
        if not abs(number) < 2**53:  # NaN, or too large for a float to hold exactly
            return cell
        return int(number) if number.is_integer() else number

    def _cell_metric(self, case: TableCase, column: Column, cells: Sequence[str], cell_unit: str) -> CellMetric:
        """Works out the name, unit and direction of the metric that a case has in a column."""
        by_role = self._cells_by_role(cells)
        better = (
            _read_keyword(by_role["better"], column_names.DIRECTIONS, "direction") if by_role.get("better") else None
        )
        if column.role == "value":
            written, unit = _name_and_unit(by_role.get("metric", ""), cell_unit or by_role.get("unit") or column.unit)
            name = written.lower()
            if name == "value" and not better:
                better = infer_direction(by_role.get("benchmark", ""), unit)
        else:
            name = " ".join(filter(None, (by_role.get("metric", "").lower(), column.name)))
            written = f"{by_role.get('metric', '')} {column.written}".strip()
            unit = cell_unit or column.unit or ("" if column.key in column_names.COUNTS else by_role.get("unit", ""))
        self.source._budget.spend(OBJECT)
        base, convert = in_base_unit(unit)
        if column_names.is_spread(written) and not (better and column.role == "value"):
            better = Better.NEITHER
        better = better or infer_direction(written, base)
        self.has_mixed_units |= self.units.setdefault((case.name, name), base) != base
        return CellMetric(case, self.source.metric(name, 0.0, base, better), convert)

    def readings(self) -> list[Reading]:
        self._add_notes()
        found = [Reading(cases, **fields) for fields, cases in self.runs.values()]
        first, last = found[0].date, found[-1].date  # oldest first, so that row order settles equal dates
        return found[::-1] if first and last and first > last else found

    def _add_notes(self) -> None:
        notes = self.source.notes
        if "benchmark" not in self.positions and not self.source.hints.benchmark:
            notes.append("no column names the benchmark, so it has the file's name; --benchmark gives another")
        for role, fate in (column_names.PARAM, "taken as parameters"), (column_names.IGNORE, "left out"):
            inferred = [c for c in self._with_role(role) if c.sample and c.title and not c.is_declared]
            if inferred:
                notes.append(f"columns {fate}: {', '.join(c.title for c in inferred)}; --column NAME=ROLE changes that")
        if self.gaps:
            notes.append(f"cells without a number are left out: {self.gaps}, first {self.first_gap}")


@functools.lru_cache(4096)
def _name_and_unit(metric: str, unit: str) -> tuple[str, str]:
    """Returns the name and the unit of a long table's metric. If the row lacks one, it is taken from the other."""
    name, own = (metric, "") if unit else split_unit(metric)
    return name or metric_name_for(unit), unit or own


def _read_keyword(cell: str, known: Mapping[str, Keyword], what: str) -> Keyword:
    if (word := cell.lower().partition(" ")[0]) not in known:
        raise ValueError(f"{cell[:60]!r} is not a {what}: {', '.join(dict.fromkeys(map(str, known.values())))}")
    return known[word]


def recognises(source: Source) -> bool:
    return find_header(source) is not None


def read(source: Source) -> Iterator[Reading]:
    """Yields the table's runs in the order of their rows, or reversed if the table lists the newest first."""
    header = find_header(source)
    assert header is not None
    rows = TableRows(read_rows(source, header), len(header.names), _clean_cell)
    if not rows:
        raise LineError(header.line, "there are no rows below the header")
    table, done = CsvTable(source, header, rows), 0
    blocks = _BlockReader(table, rows)
    for start, stop in rows.blocks(table.run_positions):
        if stop - start >= _MIN_BLOCK_ROWS:
            _add_rows(table, rows.slice(done, start))
            blocks.add(start, stop)
            done = stop
    _add_rows(table, rows.slice(done, len(rows)))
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
    """Speeds up the usual history, in which each run is a block of rows with the same cases in the same order.

    If a block repeats the cases of the last one and holds only bare numbers, they are appended at once. Any other block
    is read row by row, with the same result.
    """

    def __init__(self, table: CsvTable, rows: TableRows) -> None:
        self._table, self._rows = table, rows
        self._last_cases: list[list[str]] = []  # the case columns of the last block of plain numbers
        self._last_metrics: list[CellMetric] = []  # for each number of that block

    def add(self, start: int, stop: int) -> None:
        """Adds the rows from `start` up to `stop`, which all belong to one run."""
        table, rows = self._table, self._rows
        named = [rows.columns[position][start:stop] for position in table.case_positions]
        cells = zip(*(rows.columns[column.position][start:stop] for column in table.measures), strict=True)
        numbers = None if table.decimal_comma else plain_numbers(list(itertools.chain.from_iterable(cells)))
        _add_rows(table, rows.slice(start, start + 1))  # which starts the run, or says what is wrong with it
        run, rest = table.run(rows[start][1]), slice(len(table.measures), None)
        if (
            numbers
            and (named, len(numbers)) == (self._last_cases, len(self._last_metrics))
            and not table.has_mixed_units
        ):
            values = [measure.convert(number) for measure, number in zip(self._last_metrics, numbers, strict=True)]
            if all(map(math.isfinite, values)):
                run.entries += self._last_metrics[rest]
                run.values.extend(values[rest])
                return
        _add_rows(table, rows.slice(start + 1, stop))
        if numbers:
            self._last_cases, self._last_metrics = named, cast(list[CellMetric], run.entries[-len(numbers) :])


IMPORTER = Importer("CSV", recognises, read)
