"""Finds the separator and the header of a table, below any title, and splits its rows into cells."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from perfboard.plugins.importers.interface import LineError, Source
from perfboard.plugins.importers.parsing.files import starts_json
from perfboard.plugins.importers.parsing.numbers import split_number
from perfboard.plugins.importers.tables.cells import Row
from perfboard.plugins.importers.tables.roles import KNOWN, key_of
from perfboard.results.memory_budget import VALUE

MAX_HEADER_LINE = 100
MAX_CELL = 1 << 20
MAX_LINE = 16 << 20
_LINE_END = re.compile(r"\r\n?|\n")
_SEPARATORS = ",;\t"
_HEAD = 1 << 20  # characters in which the header and a row are looked for


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]  # without empty ones at the end
    separator: str
    is_padded: bool  # a space follows each separator

    @property
    def keys(self) -> list[str]:
        return list(map(key_of, self.names))


def find_header(source: Source) -> Header | None:
    """Of the rows that could head those below them, the one with the most known names, and then the most names."""
    lines = itertools.islice(io.StringIO(source.verbatim[:_HEAD], newline=""), 2 * MAX_HEADER_LINE)
    head = list(itertools.takewhile(lambda line: not starts_json(line), lines))
    best: tuple[tuple[int, int], Header] | None = None
    for separator in _SEPARATORS:
        rows = [(line, cells) for line, text in enumerate(head, 1) if any(cells := _cells(text, separator))]
        for place, (line, cells) in enumerate(rows):
            rank = _rank(cells, [below for _, below in rows[place + 1 : place + 20]], place == 0)
            if rank and line <= MAX_HEADER_LINE and (best is None or rank > best[0]):
                is_padded = head[line - 1].count(f"{separator} ") >= len(cells) - 1
                best = rank, Header(line, cells, separator, is_padded)
    return best[1] if best else None


def _cells(line: str, separator: str) -> list[str]:
    cells: list[str] = []
    with contextlib.suppress(csv.Error):
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _rank(cells: list[str], below: list[list[str]], is_first: bool) -> tuple[int, int] | None:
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


def rows_of(source: Source, header: Header, least: int | None = None, row_cost: int = VALUE) -> Iterator[Row]:
    """Each as wide as the header, to which one of `least` cells is filled up.

    Blank rows, comments and repeats of the header are left out. `row_cost` is the memory that the caller needs for
    each row, beside its cells.
    """
    text = source.verbatim
    rows = max(text.count("\n"), text.count("\r"))
    filled = rows * (len(header.names) - least) if least else 0
    source._budget.spend(rows * row_cost + (text.count(header.separator) + filled) * VALUE)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    lines = itertools.islice(itertools.chain.from_iterable(_pieces(text)), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=header.is_padded, strict=True)
    width, line = len(header.names), header.line + 1
    try:
        for cells in reader:
            if len(cells) == least:
                cells += [""] * (width - least)
            if len(cells) == width and cells[0][:1].isalnum() and cells != header.names:  # nearly every row
                yield line, cells
            elif "".join(cells).strip() and cells[:width] != header.names and not _is_remark(cells):
                if len(cells) < width or "".join(cells[width:]).strip():
                    advice = "; put a cell that holds the separator in quotes" if len(cells) > width else ""
                    raise LineError(line, f"the header has {width} cells, and this row {len(cells)}{advice}")
                yield line, cells[:width]
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise LineError(line, f"not valid CSV: {error}") from None


def _pieces(text: str) -> Iterator[io.StringIO]:
    """Of whole lines. A StringIO takes four bytes for each character."""
    start = 0
    while start < len(text):
        stop = ending.end() if (ending := _LINE_END.search(text, start + _HEAD)) else len(text)
        if stop - start > _HEAD + MAX_LINE:
            raise csv.Error(f"a line below this one has more than {MAX_LINE:,} characters")
        yield io.StringIO(text[start:stop], newline="")
        start = stop


def _is_remark(cells: list[str]) -> bool:
    return bool(cells[0].startswith(("#", "`")) and re.match(r"# |```", cells[0]) and not any(cells[1:]))
