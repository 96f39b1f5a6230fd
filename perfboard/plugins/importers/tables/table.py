"""What the rows of a table mean: those with the same commit, date, branch, machine and variant are one run."""

import functools
import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from perfboard.plugins.importers.interface import Reading, Source
from perfboard.plugins.importers.parsing.dates import is_day_first, read_date
from perfboard.plugins.importers.parsing.facts import case_name
from perfboard.plugins.importers.parsing.numbers import has_decimal_comma, read_number, split_number
from perfboard.plugins.importers.parsing.units import direction, in_base_unit, metric_for, unit_in
from perfboard.plugins.importers.tables import roles
from perfboard.plugins.importers.tables.cases import Arrangement, Case, Cases, Measure
from perfboard.plugins.importers.tables.cells import Rows, picker
from perfboard.plugins.importers.tables.columns import CLOCK, OF_RUN, Column, columns_of
from perfboard.plugins.importers.tables.grid import Header
from perfboard.results import Better, Machine, Status
from perfboard.results.columnar import LAYOUTS_KEPT
from perfboard.results.memory_budget import OBJECT

Keyword = TypeVar("Keyword")
_OF_CASE = "benchmark", "metric", "unit", "better", "status", "reason"


class Table:
    def __init__(self, source: Source, header: Header, rows: Rows) -> None:
        self.source, self.columns = source, columns_of(source, header, rows)
        self.places = {column.role: column.place for column in self.columns if column.role in (*roles.NAMES, CLOCK)}
        self.measures, self.params = self._having("value", roles.MEASURE), self._having(roles.PARAM)
        self.run_places = [self.places[role] for role in OF_RUN if role in self.places]
        self.case_places = [self.places[role] for role in _OF_CASE if role in self.places]
        self.case_places += [column.place for column in self.params]
        self.run_of, self.case_of = picker(self.run_places), picker(self.case_places)
        self.runs: dict[object, tuple[dict[str, Any], Cases]] = {}
        self.arrangements = deque[Arrangement](maxlen=LAYOUTS_KEPT)
        self.cases: dict[object, Case] = {}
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

    def run(self, cells: Sequence[str]) -> Cases:
        if (run := self.runs.get(key := self.run_of(cells))) is None:
            run = self.runs[key] = self._about(self._said(cells)), Cases(self.arrangements)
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
            entry: Measure | Case = case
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

    def _case(self, cells: Sequence[str]) -> Case:
        if (said := self._said(cells)).get("benchmark") == "":
            raise ValueError("the row names no benchmark")
        params = {column.name: self._parameter(cells[column.place]) for column in self.params if cells[column.place]}
        labels = (f"{name}={value}" for name, value in sorted(params.items()))
        status = _keyword(said["status"], roles.STATUSES, "status") if said.get("status") else Status.OK
        reason = "" if status is Status.OK else said.get("reason", "")
        name = case_name(self.source, said.get("benchmark") or self.source.unnamed, labels)
        return Case(name, params, status, reason)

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

    def _measure(self, case: Case, column: Column, cells: Sequence[str], in_cell: str) -> Measure:
        said = self._said(cells)
        better = _keyword(said["better"], roles.DIRECTIONS, "direction") if said.get("better") else None
        if column.role == "value":
            written, unit = _of_value(said.get("metric", ""), in_cell or said.get("unit") or column.unit)
            name = written.lower()
            if name == "value" and not better:
                better = direction(said.get("benchmark", ""), unit)
        else:
            name = " ".join(filter(None, (said.get("metric", "").lower(), column.name)))
            written = f"{said.get('metric', '')} {column.written}".strip()
            unit = in_cell or column.unit or ("" if column.key in roles.COUNTS else said.get("unit", ""))
        self.source._budget.spend(OBJECT)
        base, convert = in_base_unit(unit)
        if roles.is_spread(written) and not (better and column.role == "value"):
            better = Better.NEITHER
        better = better or direction(written, base)
        self.has_mixed_units |= self.units.setdefault((case.name, name), base) != base
        return Measure(case, self.source.metric(name, 0.0, base, better), convert)

    def readings(self) -> list[Reading]:
        self._take_notes()
        found = [Reading(cases, **about) for about, cases in self.runs.values()]
        first, last = found[0].date, found[-1].date  # the order of the rows settles that of equal dates
        return found[::-1] if first and last and first > last else found

    def _take_notes(self) -> None:
        notes = self.source.notes
        if "benchmark" not in self.places and not self.source.hints.benchmark:
            notes.append("no column names the benchmark, so it has the file's name; --benchmark gives another")
        for role, fate in (roles.PARAM, "taken as parameters"), (roles.IGNORE, "left out"):
            inferred = [c for c in self._having(role) if c.sample and c.title and not c.is_declared]
            if inferred:
                notes.append(f"columns {fate}: {', '.join(c.title for c in inferred)}; --column NAME=ROLE changes that")
        if self.gaps:
            notes.append(f"cells without a number are left out: {self.gaps}, first {self.first_gap}")


@functools.lru_cache(4096)
def _of_value(metric: str, unit: str) -> tuple[str, str]:
    name, own = (metric, "") if unit else unit_in(metric)
    return name or metric_for(unit), unit or own


def _keyword(cell: str, known: Mapping[str, Keyword], what: str) -> Keyword:
    if (word := cell.lower().partition(" ")[0]) not in known:
        raise ValueError(f"{cell[:60]!r} is not a {what}: {', '.join(dict.fromkeys(map(str, known.values())))}")
    return known[word]
