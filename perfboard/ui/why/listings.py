"""Builds the card of artifacts' diffs: one at a time and in pages on the dashboard, or all at once in a file."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from dash import html

from perfboard.analysis.compare.before_after import BeforeAfter
from perfboard.results.programs.artifacts import DESCRIPTION
from perfboard.ui import parts
from perfboard.ui.urls import Address, Query
from perfboard.ui.why import rendering
from perfboard.ui.why.diffs import Fold, SideBySideDiff, side_by_side
from perfboard.ui.why.sections import labels_of

ROWS_A_PAGE = 400
TITLE = "Listings"


def chosen_listing(found: BeforeAfter, query: Query, address: Address) -> Any:
    """Returns the dashboard's card: a tab for each artifact, and one page of the diff that the query asks for."""
    before, after = found.artifacts
    differing = [diff.name for diff in found.difference.diffs] if before and after else []
    asked = query.get("listing", "")
    name = asked if asked in found.artifact_names else _first_changed(found)
    reset = {"open": None, "page": None}
    labels = {other: [other, html.B(" ≠", title="differs")] for other in differing}
    tabs = [
        parts.link(labels.get(other, other), address(listing=other, **reset), current=other == name)
        for other in found.artifact_names
    ]
    ignores = query.get("numbering") == "ignore"
    diff, shown = _diff(found, name, ignores)
    opened = [int(number) for number in re.findall(r"[0-9]{1,9}", query.get("open", ""))]
    all_rows = diff.fold_unchanged(opened) if name in differing else diff.lines
    rows, pager = parts.paged(all_rows, ROWS_A_PAGE, query.get("page"), lambda page: address(listing=name, page=page))

    def opening(fold: Fold) -> str:
        return address(listing=name, open="-".join(map(str, sorted({*opened, fold.start}))))

    numbering = [
        parts.link(label, address(listing=name, numbering=value, **reset), current=ignores == bool(value))
        for label, value in (("Every change", None), ("Ignore renumbering", "ignore"))
    ]
    is_compiled = found.difference.same_code is not None
    toolbar = [html.P([html.Code(name), " ", *_status(found, name, diff, ignores)])]
    if name in differing and is_compiled:
        toolbar.append(parts.choices("What counts as a change", numbering))
    return parts.card(
        TITLE,
        parts.banner(f"Neither side has an artifact called {asked}.") if asked and asked != name else None,
        parts.choices("Listings", tabs),
        html.Div(toolbar, className="toolbar"),
        pager,
        rendering.diff_table(name, diff, rows, shown, opening),
        pager,
        hint="In the order in which they were made." + (" Those marked ≠ differ." if differing else ""),
        kind="listings",
    )


def changed_listings(found: BeforeAfter, limit: int, whole: Callable[[str], str] | None) -> Any:
    """Returns the card for a static file, with at most `limit` rows of each diff. `whole` gives a text's address."""
    before, after = found.artifacts
    # The description says what the accesses and the graph already show.
    names = [d.name for d in found.difference.diffs if d.name != DESCRIPTION or found.difference.same_code is None]
    body = []
    for name in names:
        diff, shown = _diff(found, name, False)
        rows = diff.fold_unchanged() if len(shown) == 2 else diff.lines
        notes: list[Any] = []
        if len(rows) > limit:
            elsewhere = "" if whole else " The dashboard, from `perfboard serve`, shows them all."
            notes += parts.with_code(f"These are the first {limit:,} of {len(rows):,} rows.{elsewhere} ")
        for label, side in ("before", before), ("after", after):
            if whole and name in side:
                notes += [html.A(f"The whole text {label}", href=whole(side[name]), className="button"), " "]
        summary = html.Summary([html.Code(name), " ", *_status(found, name, diff, False)])
        table = rendering.diff_table(name, diff, rows[:limit], shown, None)
        body.append(html.Details([summary, table, parts.muted(notes)], open=name == _first_changed(found)))
    same = [name for name in after if before.get(name) == after[name]]
    return parts.card(
        TITLE, *body, hint=f"The same on both sides: {', '.join(same)}." if same else None, kind="listings"
    )


def _first_changed(found: BeforeAfter) -> str:
    """Returns the name of the artifact in which the change began, or of the first artifact if none differs."""
    differing = [diff.name for diff in found.difference.diffs]
    return found.difference.first_stage or [*differing, *found.artifact_names][0]


def _diff(found: BeforeAfter, name: str, ignore_numbering: bool) -> tuple[SideBySideDiff, Sequence[str]]:
    """Returns an artifact's diff and the labels of its columns. A text with no counterpart has one column."""
    (before, after), labels = found.artifacts, labels_of(found)
    if before and after and before.get(name) != after.get(name):
        return side_by_side(before.get(name, ""), after.get(name, ""), ignore_numbering), labels
    only = (after or before)[name]
    if before and after:
        return side_by_side(only, only), ["Before and after"]
    return side_by_side(only, only), labels[1:] if after else labels[:1]


def _status(found: BeforeAfter, name: str, diff: SideBySideDiff, ignores_numbering: bool) -> list[Any]:
    """Returns the note beside an artifact's name: its counts of added and removed lines, or why there are none."""
    before, after = found.artifacts
    if name not in before or name not in after:
        words = f"is recorded only {'after' if name in after else 'before'}"
    elif before[name] == after[name]:
        words = "is the same on both sides"
    elif diff.added or diff.removed:
        added = html.Span(f"+{diff.added:,}", className="better")
        return [added, " ", html.Span(f"-{diff.removed:,}", className="worse")]
    else:
        words = "differs only in numbering or line endings" if ignores_numbering else "differs only in line endings"
    return [html.Span(words if diff.lines else f"{words}, and is empty", className="muted")]
