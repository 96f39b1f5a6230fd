"""Sets two texts side by side, line against line, with the unchanged stretches folded."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from perfboard.analysis.why.text_diff import stretches

CONTEXT = 3  # lines on each side of a change
MIN_FOLD = 4  # fewer lines take no more room than their fold

# Values, temporaries, PTX registers and labels: one more instruction renumbers all that follow it.
_NUMBERED = re.compile(
    r"((?<![\w.])(?:v|t|p|tmp|kernel)|%[a-z]+|\.LBB|\.Ltmp|\.LCPI|\$L__[A-Za-z]+|%bb\.)\d+(?:_\d+)?(?![^\W_])"
)


class LinePair(NamedTuple):
    """Its place in each text, from 0."""

    old: int | None
    new: int | None
    changed: bool


class Fold(NamedTuple):
    start: int  # among the diff's lines
    size: int


@dataclass(frozen=True)
class SideBySideDiff:
    old: list[str]
    new: list[str]
    lines: list[LinePair]

    @property
    def removed(self) -> int:
        return sum(changed and old is not None for old, _, changed in self.lines)

    @property
    def added(self) -> int:
        return sum(changed and new is not None for _, new, changed in self.lines)

    def folded(self, opened: Collection[int] = ()) -> list[LinePair | Fold]:
        """`opened` has the starts of the folds to leave open."""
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


def unnumbered(text: str) -> str:
    return _NUMBERED.sub(lambda match: match[1], text)


def side_by_side(before: str, after: str, ignore_numbering: bool = False) -> SideBySideDiff:
    old, new = _lines(before), _lines(after)
    if ignore_numbering:
        return SideBySideDiff(old, new, list(_aligned(_lines(unnumbered(before)), _lines(unnumbered(after)))))
    lines: list[LinePair] = []
    for ours, theirs, same in stretches(old, new):
        if same or len(ours) == len(theirs) <= 1 or not (ours and theirs):
            lines += _facing(ours, theirs, not same)
            continue
        # Among changed lines, those that are only renumbered face each other.
        keys = [unnumbered(old[k]) for k in ours], [unnumbered(new[k]) for k in theirs]
        for a, b, _ in stretches(*keys):
            lines += _facing(ours[a.start : a.stop], theirs[b.start : b.stop], True)
    return SideBySideDiff(old, new, lines)


def _aligned(old: Sequence[str], new: Sequence[str]) -> Iterator[LinePair]:
    for ours, theirs, same in stretches(old, new):
        yield from _facing(ours, theirs, not same)


def _facing(old: range, new: range, changed: bool) -> list[LinePair]:
    return [LinePair(a, b, changed) for a, b in itertools.zip_longest(old, new)]


def _lines(text: str) -> list[str]:
    """As an editor counts them: `splitlines` would also break at form feeds and the like."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
