"""Holds a table's rows in little memory."""

import contextlib
import csv
import functools
import io
import itertools
import operator
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from perfboard.plugins.importers.column_names import KNOWN, key_of
from perfboard.plugins.importers.fields import split_number
from perfboard.plugins.importers.interface import LineError, Source
from perfboard.plugins.importers.reading import starts_json
from perfboard.results.memory_budget import VALUE

Row = tuple[int, Sequence[str]]  # with the line on which it starts
_ROWS_AT_ONCE = 1000


class TableRows:
    """By column, and with one string for all the cells that repeat it. Each cell is as `tidy` makes it."""

    def __init__(self, given: Iterable[Row], width: int, tidy: Callable[[str], str]) -> None:
        self.lines, self.columns = array("L"), [list[str]() for _ in range(width)]
        shared, rest = [functools.lru_cache(1 << 15)(tidy) for _ in range(width)], iter(given)
        while part := list(itertools.islice(rest, _ROWS_AT_ONCE)):
            lines, rows = zip(*part, strict=True)
            self.lines.extend(lines)
            for column, tidied, cells in zip(self.columns, shared, zip(*rows, strict=True), strict=True):
                column += map(tidied, cells)

    def __len__(self) -> int:
        return len(self.lines)

    def __iter__(self) -> Iterator[Row]:
        return zip(self.lines, zip(*self.columns, strict=True), strict=True)

    def __getitem__(self, number: int) -> Row:
        return self.lines[number], [column[number] for column in self.columns]

    def part(self, start: int, stop: int) -> Iterator[Row]:
        for first in range(start, stop, _ROWS_AT_ONCE):
            piece = slice(first, min(first + _ROWS_AT_ONCE, stop))
            cells = zip(*(column[piece] for column in self.columns), strict=True)
            yield from zip(self.lines[piece], cells, strict=True)

    def stretches(self, places: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The start and stop of each stretch of rows that agree at these places."""
        keys = zip(*(self.columns[place] for place in places), strict=True) if places else [()] * len(self)
        lengths = (len(list(alike)) for _, alike in itertools.groupby(keys))
        return itertools.pairwise(itertools.accumulate(lengths, initial=0))

    def pop(self, number: int = -1) -> Row:
        return self.lines.pop(number), [column.pop(number) for column in self.columns]


def key_getter(places: Sequence[int]) -> Callable[[Sequence[str]], object]:
    """Gives equal answers for the rows that agree at these places."""
    return operator.itemgetter(*places) if places else lambda cells: ()


MAX_HEADER_LINE = 100
MAX_CELL = 1 << 20
MAX_LINE = 16 << 20
_LINE_END = re.compile(r"\r\n?|\n")
_SEPARATORS = ",;\t"
_HEAD = 1 << 20  # characters in which the header and a row are looked for


@dataclass(frozen=True)
class TableHeader:
    line: int
    names: list[str]  # without empty ones at the end
    separator: str
    is_padded: bool  # a space follows each separator

    @property
    def keys(self) -> list[str]:
        return list(map(key_of, self.names))


def find_header(source: Source) -> TableHeader | None:
    """Of the rows that could head those below them, the one with the most known names, and then the most names."""
    lines = itertools.islice(io.StringIO(source.verbatim[:_HEAD], newline=""), 2 * MAX_HEADER_LINE)
    head = list(itertools.takewhile(lambda line: not starts_json(line), lines))
    best: tuple[tuple[int, int], TableHeader] | None = None
    for separator in _SEPARATORS:
        rows = [(line, cells) for line, text in enumerate(head, 1) if any(cells := _split_line(text, separator))]
        for place, (line, cells) in enumerate(rows):
            rank = _header_score(cells, [below for _, below in rows[place + 1 : place + 20]], place == 0)
            if rank and line <= MAX_HEADER_LINE and (best is None or rank > best[0]):
                is_padded = head[line - 1].count(f"{separator} ") >= len(cells) - 1
                best = rank, TableHeader(line, cells, separator, is_padded)
    return best[1] if best else None


def _split_line(line: str, separator: str) -> list[str]:
    cells: list[str] = []
    with contextlib.suppress(csv.Error):
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _header_score(cells: list[str], below: list[list[str]], is_first: bool) -> tuple[int, int] | None:
    names = list(filter(None, cells))
    if len(names) < 2 or (cells[0].startswith("#") and ":" in cells[0]):
        return None
    has_numbers = any(map(split_number, names))
    # Triton's lines may be named by numbers. Then only the first name tells the header from the rows.
    if has_numbers and not (is_first and below and not split_number(cells[0]) and split_number(below[0][0])):
        return None
    known = len(KNOWN.intersection(map(key_of, names)))
    fitting = (row[:100] for row in below if len(row) > 1 and len(row) - row.count("") <= len(names) + 1)
    return (known, len(names)) if known >= 2 or any(any(map(split_number, row)) for row in fitting) else None


def read_rows(source: Source, header: TableHeader, least: int | None = None, row_cost: int = VALUE) -> Iterator[Row]:
    """Each as wide as the header, to which one of `least` cells is filled up.

    Blank rows, comments and repeats of the header are left out. `row_cost` is the memory that the caller needs for
    each row, beside its cells.
    """
    text = source.verbatim
    rows = max(text.count("\n"), text.count("\r"))
    filled = rows * (len(header.names) - least) if least else 0
    source._budget.spend(rows * row_cost + (text.count(header.separator) + filled) * VALUE)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    lines = itertools.islice(itertools.chain.from_iterable(_chunks(text)), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=header.is_padded, strict=True)
    width, line = len(header.names), header.line + 1
    try:
        for cells in reader:
            if len(cells) == least:
                cells += [""] * (width - least)
            if len(cells) == width and cells[0][:1].isalnum() and cells != header.names:  # nearly every row
                yield line, cells
            elif "".join(cells).strip() and cells[:width] != header.names and not _is_comment(cells):
                if len(cells) < width or "".join(cells[width:]).strip():
                    advice = "; put a cell that holds the separator in quotes" if len(cells) > width else ""
                    raise LineError(line, f"the header has {width} cells, and this row {len(cells)}{advice}")
                yield line, cells[:width]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise LineError(line, f"not valid CSV: {error}") from None


def _chunks(text: str) -> Iterator[io.StringIO]:
    """Of whole lines. A StringIO takes four bytes for each character."""
    start = 0
    while start < len(text):
        stop = ending.end() if (ending := _LINE_END.search(text, start + _HEAD)) else len(text)
        if stop - start > _HEAD + MAX_LINE:
            raise csv.Error(f"a line below this one has more than {MAX_LINE:,} characters")
        yield io.StringIO(text[start:stop], newline="")
        start = stop


def _is_comment(cells: list[str]) -> bool:
    return bool(cells[0].startswith(("#", "`")) and re.match(r"# |```", cells[0]) and not any(cells[1:]))
