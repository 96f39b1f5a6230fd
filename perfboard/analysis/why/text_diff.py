"""Finds what two sequences have in common, for every diff that perfboard shows.

The diff is a longest common subsequence, from rapidfuzz's bit-parallel algorithm. difflib takes minutes on long
assembly, and anchoring on unique lines, as patience diff does, slips where a model repeats its layers.
"""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

CONTEXT = 3  # unchanged lines that are shown on each side of a change
WINDOW = 60_000  # items of each side that are compared at once, since the time grows with their product

# Values, temporaries, PTX registers and labels: one more instruction renumbers all that follow it.
_NUMBERED = re.compile(
    r"((?<![\w.])(?:v|t|p|tmp|kernel)|%[a-z]+|\.LBB|\.Ltmp|\.LCPI|\$L__[A-Za-z]+|%bb\.)\d+(?:_\d+)?(?![^\W_])"
)


class DiffBlock(NamedTuple):
    """Holds positions in the old and the new sequence whose items are either all the same or all changed."""

    old: range
    new: range
    same: bool


def strip_numbering(text: str) -> str:
    """Removes the numbers from names that a compiler generates: `add(v12, tmp0)` becomes `add(v, tmp)`."""
    return _NUMBERED.sub(r"\1", text)


def diff_blocks(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[DiffBlock]:
    """Yields blocks that cover both sequences in order, and are the same and changed in turn.

    For "abc" and "axc" there are three: "a" is the same, "b" changes to "x", and "c" is the same.
    """
    i = j = run = 0  # `run` equal items end just before old[i] and new[j]
    for a, b in [*_equal_pairs(old, new), (len(old), len(new))]:
        if (a, b) != (i, j) or a == len(old):
            if run:
                yield DiffBlock(range(i - run, i), range(j - run, j), True)
            if (a, b) != (i, j):
                yield DiffBlock(range(i, a), range(j, b), False)
            run = 0
        i, j, run = a + 1, b + 1, run + 1


def unified_diff(old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    """Yields the lines of a unified diff of two lists of lines, without the header that names the files."""
    for hunk in _hunks(list(diff_blocks(old, new))):
        first, last = hunk[0], hunk[-1]
        yield hunk_header(range(first.old.start, last.old.stop), range(first.new.start, last.new.stop))
        for block in hunk:
            yield from (f"{' ' if block.same else '-'}{old[k]}" for k in block.old)
            if not block.same:
                yield from (f"+{new[k]}" for k in block.new)


def hunk_header(old: range, new: range) -> str:
    """Returns the first line of a hunk that covers these positions, which count from 0."""
    return f"@@ -{_line_range(old.start, old.stop)} +{_line_range(new.start, new.stop)} @@"


def _hunks(blocks: Sequence[DiffBlock]) -> Iterator[list[DiffBlock]]:
    """Groups the changed blocks with their context. Changes whose contexts touch share a hunk."""
    hunk: list[DiffBlock] = []
    for position, block in enumerate(blocks):
        is_first, is_last = position == 0, position == len(blocks) - 1
        if not block.same or (len(block.old) <= 2 * CONTEXT and not is_first and not is_last):
            hunk.append(block)
            continue
        if hunk:
            yield [*hunk, DiffBlock(block.old[:CONTEXT], block.new[:CONTEXT], True)]
        hunk = [] if is_last else [DiffBlock(block.old[-CONTEXT:], block.new[-CONTEXT:], True)]
    if hunk:
        yield hunk


def _line_range(start: int, stop: int) -> str:
    """Spells a range as `diff -u` does: from 1, without a count of 1, and by the line before it if it is empty."""
    count = stop - start
    return str(stop) if count == 1 else f"{start + 1 if count else start},{count}"


def _equal_pairs(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Yields the positions of the items that are kept, rising on both sides."""
    shorter, prefix, suffix = min(len(old), len(new)), 0, 0
    while prefix < shorter and old[prefix] == new[prefix]:
        prefix += 1
    while suffix < shorter - prefix and old[-1 - suffix] == new[-1 - suffix]:
        suffix += 1
    yield from ((k, k) for k in range(prefix))

    # An item that only one side has cannot be kept, and leaving it out saves time. The others are given numbers,
    # because rapidfuzz takes items with the same hash to be equal.
    old_middle, new_middle = range(prefix, len(old) - suffix), range(prefix, len(new) - suffix)
    shared = {old[k] for k in old_middle} & {new[k] for k in new_middle}
    numbers = {item: number for number, item in enumerate(shared)}
    ours, theirs = [k for k in old_middle if old[k] in shared], [k for k in new_middle if new[k] in shared]
    for a, b in _common_subsequence([numbers[old[k]] for k in ours], [numbers[new[k]] for k in theirs]):
        yield ours[a], theirs[b]
    yield from ((len(old) - k, len(new) - k) for k in range(suffix, 0, -1))


def _common_subsequence(old: list[int], new: list[int]) -> Iterator[tuple[int, int]]:
    """Yields the positions of a common subsequence, which is the longest if each side fits into one window."""
    from rapidfuzz.distance import LCSseq  # the CI jobs that only sync or comment do not install it

    i = j = 0  # where the window starts
    while i < len(old) and j < len(new):
        blocks = LCSseq.editops(old[i : i + WINDOW], new[j : j + WINDOW]).as_matching_blocks()
        pairs = [(block.a + k, block.b + k) for block in blocks for k in range(block.size)]
        is_last = max(len(old) - i, len(new) - j) <= WINDOW
        kept = pairs if is_last else pairs[: (len(pairs) + 1) // 2]  # near a window's end, its pairs may be wrong
        yield from ((i + a, j + b) for a, b in kept)
        if is_last:
            return
        a, b = kept[-1] if kept else (0, 0)
        if max(a, b) < WINDOW // 4:  # so little matches that small steps would take too long
            a, b = (WINDOW // 4, b) if len(old) - i > len(new) - j else (a, WINDOW // 4)
        i, j = i + a + 1, j + b + 1
