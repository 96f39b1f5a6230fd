"""The diff finds a longest common subsequence, and spells it as `diff -u` does."""

import difflib
import random

import pytest

from perfboard.analysis.why import text_diff
from perfboard.analysis.why.text_diff import diff_blocks, strip_numbering, unified_diff


def longest_common(old, new):
    row = [0] * (len(new) + 1)
    for item in old:
        above, row = row, [0]
        for j, other in enumerate(new):
            row.append(above[j] + 1 if item == other else max(above[j + 1], row[j]))
    return row[-1]


@pytest.mark.parametrize("window", [1000, 16])
def test_blocks_cover_both_sides_and_find_all_that_they_share(window, monkeypatch):
    monkeypatch.setattr(text_diff, "WINDOW", window)
    rng = random.Random(0)
    for _ in range(300):
        kinds = rng.choice([1, 2, 5, 1000])
        old = [rng.randrange(kinds) for _ in range(rng.choice([0, 1, 7, 60]))]
        new = list(old)
        for _ in range(rng.randrange(8)):
            at = rng.randint(0, len(new))
            new[at : at + rng.randrange(9)] = [rng.randrange(kinds) for _ in range(rng.randrange(9))]
        found = list(diff_blocks(old, new))
        assert [at for part in found for at in part.old] == list(range(len(old)))
        assert [at for part in found for at in part.new] == list(range(len(new)))
        assert all([old[a] for a in part.old] == [new[b] for b in part.new] for part in found if part.same)
        assert window < len(new) + len(old) or sum(len(p.old) for p in found if p.same) == longest_common(old, new)


def test_items_with_the_same_hash_are_not_taken_for_equal():
    assert hash(-1) == hash(-2)
    assert sum(len(block.old) for block in diff_blocks([-1, -2], [-2, -1]) if block.same) == 1


def test_a_unified_diff_is_difflibs_wherever_only_one_alignment_exists():
    rng = random.Random(0)
    for _ in range(300):
        lines = [str(n) for n in range(rng.choice([0, 1, 8, 60]))]
        old, new = ([line for line in lines if rng.random() > 0.1] for _ in range(2))
        assert list(unified_diff(old, new)) == list(difflib.unified_diff(old, new, lineterm=""))[2:]


def test_only_generated_numbers_are_stripped():
    assert strip_numbering("add(v12, tmp0, conv1) + 3") == "add(v, tmp, conv1) + 3"
