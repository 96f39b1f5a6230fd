"""Fills the HTML templates of the dispatch graphs, the table of accesses, and the rows of a diff or a hunk."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup
from pygments.lexer import Lexer

from perfboard.report import text
from perfboard.results.blame import Hunk
from perfboard.results.programs.description import DescribedDispatch
from perfboard.ui import markup
from perfboard.ui.why import boxes, drawing
from perfboard.ui.why.diffs import Fold, LinePair, SideBySideDiff
from perfboard.ui.why.dispatch_matches import DispatchMatch
from perfboard.ui.why.highlight import changed_words, highlight_line, lexer_for

MAX_UNFOLDED = 8  # dispatches, or accesses

_KIND_LABELS = {"library": "library call", "fallback": "eager fallback"}  # by the kind of a box; the rest have none
_BADGES = {  # the CSS class and the symbol for each change of an access, in the order of listing
    "narrower": ("worse", "✗"),
    "wider": ("better", "✓"),
    "changed": ("info", "~"),
    "new": ("info", "+"),
    "removed": ("", "-"),
}
_SIZES = {
    "WIDTH": boxes.WIDTH,
    "CHIP": boxes.CHIP,
    "TENSOR_WIDTH": drawing.TENSOR_WIDTH,
    "TENSOR_HEIGHT": drawing.TENSOR_HEIGHT,
}


class _DiffRow(NamedTuple):
    """Holds one row for the template of a diff: either a cell for each side, or a fold."""

    cells: Sequence[tuple[int | str, str, Markup]] = ()  # the line's number, its class and its code
    changed: bool = False
    fold: str = ""  # the label of a fold
    href: str = ""  # the address that opens it


def graphs(matches: Sequence[DispatchMatch], labels: Sequence[str]) -> Any:
    """Returns the dispatch graphs, with long unchanged runs folded. With one label, only the later side is drawn."""
    counts = [_count_text([d for m in matches for d in (m.before, m.after)[side]]) for side in (0, 1)]

    def panels(shown: Sequence[DispatchMatch]) -> list[Any]:
        both = zip("-+", (labels[0], labels[-1]), counts, drawing.draw(shown), strict=True)
        return list(both)[-len(labels) :]

    short = drawing.fold_unchanged(matches) if len(matches) > MAX_UNFOLDED else matches
    if len(short) == len(matches):
        views = [("", panels(matches))]
    elif any(match.change for match in matches):
        views = [("", panels(short)), ("Every dispatch, with none folded", panels(matches))]
    else:  # it would only push the listings far down
        views = [(f"{labels[-1]}: {counts[-1]}", panels(matches))]
    return markup.component("graphs", views=views, KINDS=_KIND_LABELS, shorten=boxes.shorten, **_SIZES)


def _count_text(dispatches: Sequence[DescribedDispatch]) -> str:
    kinds = Counter(dispatch.kind.name.lower() for dispatch in dispatches)
    calls = [text.plural(kinds[kind], label) for kind, label in _KIND_LABELS.items() if kinds[kind]]
    total = "1 dispatch" if len(dispatches) == 1 else f"{len(dispatches)} dispatches"
    return f"{total}, with {' and '.join(calls)}" if calls else total


def accesses(matches: Sequence[DispatchMatch], labels: Sequence[str]) -> Any:
    """Returns the table of accesses, with the changed ones first and all but a few folded."""
    pairs = [pair for match in matches for pair in match.accesses]
    changed = sorted((pair for pair in pairs if pair.change), key=lambda pair: list(_BADGES).index(pair.change))
    same = [pair for pair in pairs if not pair.change]
    shown, more = changed[:MAX_UNFOLDED], changed[MAX_UNFOLDED:]
    if len(pairs) <= MAX_UNFOLDED or not changed:
        shown, same = shown + same[:MAX_UNFOLDED], same[MAX_UNFOLDED:]
    rest = "more" if not changed else "unchanged"
    groups = [("", shown), (f"{len(more):,} more that changed", more), (f"{len(same):,} {rest}", same)]
    return markup.component("accesses", groups=groups, labels=labels, BADGES=_BADGES)


def diff_table(
    name: str,
    diff: SideBySideDiff,
    rows: Sequence[LinePair | Fold],
    labels: Sequence[str],
    opening: Callable[[Fold], str] | None,
) -> Any:
    """Returns a diff's table. `opening` gives the address that opens a fold. One label shows only the later side."""
    return markup.component("diff", labels=labels, rows=_rows(diff, rows, lexer_for(name), len(labels), opening))


def hunk_table(hunk: Hunk) -> Any:
    """Returns an edit to a function as a table, with the line numbers that it has at the head."""
    lexer, rows, number = lexer_for(hunk.file), list[tuple[int | str, str, str]](), 0
    for line in hunk.lines:
        if line.startswith("@@"):
            start = re.search(r" \+(\d{1,9})", line)
            number = int(start[1]) if start else 0
            rows += [("", "fold", "…" if start else line)] if rows else []
        elif line.startswith("-"):
            rows.append(("", "removed", highlight_line(line[1:], lexer, [])))
        else:
            rows.append((number, "added" if line.startswith("+") else "", highlight_line(line[1:], lexer, [])))
            number += 1
    return markup.component("hunk", hunk=hunk, rows=rows)


def _rows(
    diff: SideBySideDiff,
    rows: Sequence[LinePair | Fold],
    lexer: Lexer | None,
    sides: int,
    opening: Callable[[Fold], str] | None,
) -> Iterator[_DiffRow]:
    for row in rows:
        if isinstance(row, Fold):
            yield _DiffRow(fold=f"{row.size:,} unchanged lines", href=opening(row) if opening else "")
            continue
        old = "" if row.old is None else diff.old[row.old]
        new = "" if row.new is None else diff.new[row.new]
        removed, added = changed_words(old, new) if row.changed and old and new else ([], [])
        after = highlight_line(new, lexer, added)
        before = after if old == new else highlight_line(old, lexer, removed)
        cells = [
            _cell(row.old, "removed" if row.changed else "", before),
            _cell(row.new, "added" if row.changed else "", after),
        ]
        yield _DiffRow(cells[-sides:], row.changed)


def _cell(position: int | None, css_class: str, code: Markup) -> tuple[int | str, str, Markup]:
    return ("", "gap", code) if position is None else (position + 1, css_class, code)
