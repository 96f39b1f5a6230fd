"""Finds the most that two sequences have in common, quickly even for long listings.

difflib takes minutes on long assembly, and anchoring on unique lines, as patience diff does, slips where a model
repeats its layers. So this is the exact longest common subsequence, with a row of its table in one integer's bits.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

WINDOW = 60_000  # items of each side that are compared at once, since the time grows with their product
BLOCK = 256  # rows of the table that are held at once

Items = Sequence[Hashable]


class Stretch(NamedTuple):
    old: range
    new: range
    same: bool


def stretches(old: Items, new: Items) -> Iterator[Stretch]:
    """They cover both sides in order, and are the same and different in turn."""
    i = j = run = 0  # a run of equal items ends before old[i] and new[j]
    for a, b in [*_pairs(old, new), (len(old), len(new))]:
        if (a, b) != (i, j) or a == len(old):
            if run:
                yield Stretch(range(i - run, i), range(j - run, j), True)
            if (a, b) != (i, j):
                yield Stretch(range(i, a), range(j, b), False)
            run = 0
        i, j, run = a + 1, b + 1, run + 1


def _pairs(old: Items, new: Items) -> Iterator[tuple[int, int]]:
    """The places of equal items, rising on both sides."""
    shorter, start, end = min(len(old), len(new)), 0, 0
    while start < shorter and old[start] == new[start]:
        start += 1
    while end < shorter - start and old[-1 - end] == new[-1 - end]:
        end += 1
    yield from ((k, k) for k in range(start))
    middles = old[start : len(old) - end], new[start : len(new) - end]
    shared = set(middles[0]).intersection(middles[1])
    ours, theirs = ([at for at, item in enumerate(middle, start) if item in shared] for middle in middles)
    while ours and theirs:
        found = _longest_common([old[at] for at in ours[:WINDOW]], [new[at] for at in theirs[:WINDOW]])
        is_last = max(len(ours), len(theirs)) <= WINDOW
        kept = found if is_last else found[: (len(found) + 1) // 2]  # near a window's end, its pairs may be wrong
        yield from ((ours[a], theirs[b]) for a, b in kept)
        if is_last:
            break
        a, b = kept[-1] if kept else (0, 0)
        if max(a, b) < WINDOW // 4:  # so little matches that small steps would take too long
            a, b = (max(a, WINDOW // 4), b) if len(ours) > len(theirs) else (a, max(b, WINDOW // 4))
        ours, theirs = ours[a + 1 :], theirs[b + 1 :]
    yield from ((len(old) - k, len(new) - k) for k in range(end, 0, -1))


def _longest_common(old: Items, new: Items) -> list[tuple[int, int]]:
    """Row i has bit j clear where new[j] lengthens what new[:j] has in common with old[:i]."""
    places_of = _places(new)

    def next_row(row: int, item: Hashable) -> int:
        matched = row & places_of(item)
        return (row + matched) | (row ^ matched)  # a carry past the last column does no harm

    row, starts = (1 << len(new)) - 1, []
    for i, item in enumerate(old):
        if i % BLOCK == 0:
            starts.append(row)
        row = next_row(row, item)

    pairs, i, j = [], len(old), len(new)
    while i and j:  # backwards, working out each block's rows again
        first = (i - 1) // BLOCK * BLOCK
        rows = [starts[first // BLOCK] & ((1 << j) - 1)]
        for item in old[first:i]:
            rows.append(next_row(rows[-1], item))
        while i > first and j:
            if old[i - 1] == new[j - 1]:
                i, j = i - 1, j - 1
                pairs.append((i, j))
            elif rows[i - first] >> (j - 1) & 1:
                j -= 1
            else:
                i -= 1
    return pairs[::-1]


def _places(items: Items) -> Callable[[Hashable], int]:
    """Gives the places of an item as bits. Those of rare items are not kept: they would fill the memory."""
    places, kept = defaultdict[Hashable, list[int]](list), dict[Hashable, int]()
    for at, item in enumerate(items):
        places[item].append(at)

    def bits(item: Hashable) -> int:
        if item in kept:
            return kept[item]
        found = 0
        for at in places[item]:
            found |= 1 << at
        if len(places[item]) > 3:
            kept[item] = found
        return found

    return bits
