"""Makes runs of a table, long or wide. A run whose rows are like those of the last is taken in all at once."""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator
from typing import cast

from perfboard.plugins.importers.interface import Importer, LineError, Reading, Source
from perfboard.plugins.importers.parsing.numbers import plain_numbers
from perfboard.plugins.importers.tables.cases import Measure
from perfboard.plugins.importers.tables.cells import Row, Rows
from perfboard.plugins.importers.tables.grid import find_header, rows_of
from perfboard.plugins.importers.tables.table import Table
from perfboard.report.escaping import unescape_formula

_LONG_STRETCH = 20  # rows of one run, which are worth comparing with the run before


def recognises(source: Source) -> bool:
    return find_header(source) is not None


def read(source: Source) -> Iterator[Reading]:
    header = find_header(source)
    assert header is not None
    rows = Rows(rows_of(source, header), len(header.names), _tidy)
    if not rows:
        raise LineError(header.line, "there are no rows below the header")
    table, done = Table(source, header, rows), 0
    stretches = _Stretches(table, rows)
    for start, stop in rows.stretches(table.run_places):
        if stop - start >= _LONG_STRETCH:
            _add(table, rows.part(done, start))
            stretches.add(start, done := stop)
    _add(table, rows.part(done, len(rows)))
    yield from table.readings()


def _tidy(cell: str) -> str:
    cell = (unescape_formula(cell) if "'" in cell else cell).strip()
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ")


def _add(table: Table, rows: Iterable[Row]) -> None:
    for line, cells in rows:
        try:
            table.add(line, cells)
        except ValueError as error:
            raise LineError(line, str(error)) from None


class _Stretches:
    def __init__(self, table: Table, rows: Rows) -> None:
        self._table, self._rows = table, rows
        self._named: list[list[str]] = []  # the cases of the last stretch that had only bare numbers
        self._measures: list[Measure] = []  # of each of those numbers

    def add(self, start: int, stop: int) -> None:
        table, rows = self._table, self._rows
        named = [rows.columns[place][start:stop] for place in table.case_places]
        cells = zip(*(rows.columns[column.place][start:stop] for column in table.measures), strict=True)
        numbers = None if table.comma else plain_numbers(list(itertools.chain.from_iterable(cells)))
        _add(table, rows.part(start, start + 1))  # which starts the run, or says what is wrong with it
        run, rest = table.run(rows[start][1]), slice(len(table.measures), None)
        if numbers and (named, len(numbers)) == (self._named, len(self._measures)) and not table.has_mixed_units:
            values = [measure.convert(number) for measure, number in zip(self._measures, numbers, strict=True)]
            if all(map(math.isfinite, values)):
                run.entries += self._measures[rest]
                run.values.extend(values[rest])
                return
        _add(table, rows.part(start + 1, stop))
        if numbers:
            self._named, self._measures = named, cast(list[Measure], run.entries[-len(numbers) :])


IMPORTER = Importer("CSV", recognises, read)
