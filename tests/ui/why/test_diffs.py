"""Side-by-side diffs: their alignment, folds, marks and colours."""

import html
import random
import re

import pytest

from perfboard.ui.why.diffs import Fold, LinePair, side_by_side
from perfboard.ui.why.highlight import changed_words, highlight_line, lexer_for


def text(lines):
    return "".join(f"{line}\n" for line in lines)


@pytest.mark.parametrize("kinds", [40, 10**9], ids=["repetitive", "distinct"])
def test_a_long_listing_is_compared_to_its_end_and_only_its_edits_are_changes(kinds):
    rng = random.Random(0)
    old = [f"op {rng.randrange(kinds)}" for _ in range(50_000)]
    new = [*old[:10], "first", *old[10:25_000], *old[25_002:49_990], "last", *old[49_991:]]
    diff = side_by_side(text(old), text(new))
    assert (diff.added, diff.removed) == (2, 3)
    assert [diff.new[line.new] for line in diff.lines if line.changed and line.new] == ["first", "last"]


def test_folds_keep_some_context_and_open_one_at_a_time():
    old = [f"line {n}" for n in range(40)]
    diff = side_by_side(text(old), text([*old[:20], "edited", *old[21:]]))
    rows = diff.fold_unchanged()
    assert (rows[0], rows[4], rows[-1], len(rows)) == (Fold(0, 17), LinePair(20, 20, True), Fold(24, 16), 9)
    assert diff.fold_unchanged([24]) == [Fold(0, 17), *diff.lines[17:]]


def test_renumbered_lines_face_each_other_and_can_be_ignored():
    old = text(["add %r1, %r0, 4;", "st [tmp1_ptr], %r1;"])
    new = text(["ld %r1, [x];", "add %r2, %r1, 4;", "st [tmp2_ptr], %r2;"])
    assert side_by_side(old, new).lines == [LinePair(None, 0, True), LinePair(0, 1, True), LinePair(1, 2, True)]
    assert [line.changed for line in side_by_side(old, new, ignore_numbering=True).lines] == [True, False, False]
    widths = side_by_side("ld.global.v4.b32 %r1\n", "ld.global.v2.b32 %r1\n", ignore_numbering=True)
    assert widths.lines == [LinePair(0, 0, True)]


def test_only_the_words_that_differ_are_marked():
    old, new = "v1 = load(x + 8)", "v1 = load(x + 3)"
    assert highlight_line(new, None, changed_words(old, new)[1]) == "v1 = load(x + <mark>3</mark>)"
    assert changed_words("something", "else entirely") == ([], [])


@pytest.mark.parametrize(
    "name", ["graph/input", "loops", "triton", "ptx", "assembly", "amdgcn", "q.sql", "a.html", "x"]
)
def test_colouring_loses_nothing_and_lets_no_markup_through(name):
    for line in '\tfor x = add(1.5, "</script>") # <b>&amp; é', "\ufeff'''open", "", "<" * 3000:
        marked = highlight_line(line, lexer_for(name), [(1, 6)] if line else [])
        bare = re.sub(r'</?mark>|<i class="\w">|</i>', "", marked)
        assert "<" not in bare
        assert html.unescape(bare) == line


def test_listings_and_named_languages_are_coloured():
    assert '<i class="f">slice</i>' in highlight_line("v0: f32[4] = slice(x)", lexer_for("graph/prune"))
    assert '<i class="k">SELECT</i>' in highlight_line("SELECT 1", lexer_for("plan.sql"))
    assert lexer_for("plan") is None
