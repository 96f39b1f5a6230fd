"""Finds the separator and the header of a CSV table, below any title, and splits its rows into cells.

`csv.Sniffer` is of no use here: a title or a tool's banner above the header misleads it.
"""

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

Row = tuple[int, Sequence[str]]  # the line on which it starts, and its cells
_ROWS_AT_ONCE = 1000
MAX_HEADER_LINE = 100
MAX_CELL = 1 << 20
MAX_LINE = 16 << 20
_LINE_END = re.compile(r"\r\n?|\n")
_SEPARATORS = ",;\t"
_HEAD = 1 << 20  # characters in which the header and a row are looked for


class TableRows:
    """Holds a table's rows in little memory: by column, with one string for all the cells that repeat it.

    `tidy` is applied to each cell.
    """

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

    def slice(self, start: int, stop: int) -> Iterator[Row]:
        """Yields the rows from `start` up to `stop`, without copying them all at once."""
        for first in range(start, stop, _ROWS_AT_ONCE):
            piece = slice(first, min(first + _ROWS_AT_ONCE, stop))
            cells = zip(*(column[piece] for column in self.columns), strict=True)
            yield from zip(self.lines[piece], cells, strict=True)

    def blocks(self, positions: Sequence[int]) -> Iterator[tuple[int, int]]:
        """Yields the start and stop of each block of adjacent rows that agree in the columns at these positions."""
        keys = zip(*(self.columns[position] for position in positions), strict=True) if positions else [()] * len(self)
        lengths = (len(list(alike)) for _, alike in itertools.groupby(keys))
        return itertools.pairwise(itertools.accumulate(lengths, initial=0))

    def pop(self, number: int = -1) -> Row:
        return self.lines.pop(number), [column.pop(number) for column in self.columns]


def key_getter(positions: Sequence[int]) -> Callable[[Sequence[str]], object]:
    """Returns a function whose result is equal for rows that agree in the columns at these positions."""
    return operator.itemgetter(*positions) if positions else lambda cells: ()


@dataclass(frozen=True)
class TableHeader:
    """Describes a table's header row, and how its cells are separated."""

    line: int
    names: list[str]  # without empty ones at the end
    separator: str
    is_padded: bool  # a space follows each separator

    @property
    def keys(self) -> list[str]:
        return list(map(key_of, self.names))


def find_header(source: Source) -> TableHeader | None:
    """Returns the table's header, or None if the file holds no table.

    Each of the first lines is tried with each separator. The one with the most known column names wins, and then the
    one with the most names.
    """
    lines = itertools.islice(io.StringIO(source.verbatim[:_HEAD], newline=""), 2 * MAX_HEADER_LINE)
    head = list(itertools.takewhile(lambda line: not starts_json(line), lines))
    best: tuple[tuple[int, int], TableHeader] | None = None
    for separator in _SEPARATORS:
        rows = [(line, cells) for line, text in enumerate(head, 1) if any(cells := _split_line(text, separator))]
        for position, (line, cells) in enumerate(rows):
            rank = _header_score(cells, [below for _, below in rows[position + 1 : position + 20]], position == 0)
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
    """Returns a row's counts of known names and of all names, or None if it cannot head the rows below it."""
    names = list(filter(None, cells))
    if len(names) < 2 or (cells[0].startswith("#") and ":" in cells[0]):
        return None
    has_numbers = any(map(split_number, names))
    # In Triton's benchmark tables, columns may be named by numbers. Then only the first cell shows which is the header.
    if has_numbers and not (is_first and below and not split_number(cells[0]) and split_number(below[0][0])):
        return None
    known = len(KNOWN.intersection(map(key_of, names)))
    fitting = (row[:100] for row in below if len(row) > 1 and len(row) - row.count("") <= len(names) + 1)
    return (known, len(names)) if known >= 2 or any(any(map(split_number, row)) for row in fitting) else None


def read_rows(
    source: Source, header: TableHeader, short_width: int | None = None, row_cost: int = VALUE
) -> Iterator[Row]:
    """Yields the rows below the header, each as wide as the header. Raises LineError for one that is not.

    Blank rows, comments and repeats of the header are left out. A row of exactly `short_width` cells is padded.
    `row_cost` is the memory that the caller needs for each row, beside its cells.
    """
    text = source.verbatim
    rows = max(text.count("\n"), text.count("\r"))
    filled = rows * (len(header.names) - short_width) if short_width else 0
    source._budget.spend(rows * row_cost + (text.count(header.separator) + filled) * VALUE)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    lines = itertools.islice(itertools.chain.from_iterable(_chunks(text)), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=header.is_padded, strict=True)
    width, line = len(header.names), header.line + 1
    try:
        for cells in reader:
            if len(cells) == short_width:
                cells += [""] * (width - short_width)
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
    """Yields the text in pieces of whole lines, since a StringIO takes four bytes for each character."""
    start = 0
    while start < len(text):
        stop = ending.end() if (ending := _LINE_END.search(text, start + _HEAD)) else len(text)
        if stop - start > _HEAD + MAX_LINE:
            raise csv.Error(f"a line below this one has more than {MAX_LINE:,} characters")
        yield io.StringIO(text[start:stop], newline="")
        start = stop


def _is_comment(cells: list[str]) -> bool:
    return bool(cells[0].startswith(("#", "`")) and re.match(r"# |```", cells[0]) and not any(cells[1:]))
