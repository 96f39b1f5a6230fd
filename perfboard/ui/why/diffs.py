"""Sets two texts side by side, line against line, with long unchanged stretches folded away."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from perfboard.analysis.why.text_diff import CONTEXT, diff_blocks, strip_numbering

MIN_FOLD = 4  # fewer lines take no more room than their fold


class LinePair(NamedTuple):
    """Holds one row of a diff: the position of its line in each text, from 0, or None where that side has a gap."""

    old: int | None
    new: int | None
    changed: bool


class Fold(NamedTuple):
    """Stands for a run of unchanged lines that is hidden."""

    start: int  # the position of its first line among the diff's lines
    size: int


@dataclass(frozen=True)
class SideBySideDiff:
    """Holds the lines of two texts, and the rows that pair them."""

    old: list[str]
    new: list[str]
    lines: list[LinePair]

    @property
    def removed(self) -> int:
        return sum(changed and old is not None for old, _, changed in self.lines)

    @property
    def added(self) -> int:
        return sum(changed and new is not None for _, new, changed in self.lines)

    def fold_unchanged(self, opened: Collection[int] = ()) -> list[LinePair | Fold]:
        """Returns the rows, with folds in place of long unchanged runs. `opened` has the starts of open folds."""
        rows: list[LinePair | Fold] = []
        at = 0
        for changed, group in itertools.groupby(self.lines, key=lambda line: line.changed):
            run = list(group)
            lead = CONTEXT if at > 0 else 0
            tail = CONTEXT if at + len(run) < len(self.lines) else 0
            hidden = len(run) - lead - tail
            if changed or hidden < MIN_FOLD or at + lead in opened:
                rows += run
            else:
                rows += [*run[:lead], Fold(at + lead, hidden), *run[lead + hidden :]]
            at += len(run)
        return rows


def side_by_side(before: str, after: str, ignore_numbering: bool = False) -> SideBySideDiff:
    """Aligns two texts. With `ignore_numbering`, lines that differ only in generated numbers count as unchanged."""
    old, new = _split_lines(before), _split_lines(after)
    if ignore_numbering:
        old_keys, new_keys = (_split_lines(strip_numbering(text)) for text in (before, after))
        return SideBySideDiff(old, new, list(_align(old_keys, new_keys)))
    lines: list[LinePair] = []
    for ours, theirs, same in diff_blocks(old, new):
        if same or len(ours) == len(theirs) <= 1 or not (ours and theirs):
            lines += _pair_lines(ours, theirs, not same)
            continue
        # Among changed lines, those that are only renumbered face each other.
        keys = [strip_numbering(old[k]) for k in ours], [strip_numbering(new[k]) for k in theirs]
        for a, b, _ in diff_blocks(*keys):
            lines += _pair_lines(ours[a.start : a.stop], theirs[b.start : b.stop], True)
    return SideBySideDiff(old, new, lines)


def _align(old: Sequence[str], new: Sequence[str]) -> Iterator[LinePair]:
    for ours, theirs, same in diff_blocks(old, new):
        yield from _pair_lines(ours, theirs, not same)


def _pair_lines(old: range, new: range, changed: bool) -> list[LinePair]:
    return [LinePair(a, b, changed) for a, b in itertools.zip_longest(old, new)]


def _split_lines(text: str) -> list[str]:
    """Splits a text as an editor does. `splitlines` would also break at form feeds and the like."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
