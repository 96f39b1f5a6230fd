"""Holds a table's rows in little memory."""

import functools
import itertools
import operator
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence

Row = tuple[int, Sequence[str]]  # with the line on which it starts
_ROWS_AT_ONCE = 1000


class Rows:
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


def picker(places: Sequence[int]) -> Callable[[Sequence[str]], object]:
    """Gives equal answers for the rows that agree at these places."""
    return operator.itemgetter(*places) if places else lambda cells: ()
