"""Builds the cards that show a benchmark's profiles: the blamed edits, a flame graph and a table of functions."""

import heapq
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from dash import html

from perfboard.analysis.compare.before_after import BeforeAfter
from perfboard.analysis.views.profiles import CallPath, FunctionKey, FunctionRow, call_tree, function_costs, key_of
from perfboard.report import blame_text, explanations
from perfboard.results.blame import Blame
from perfboard.results.profile import Cost, Profile, ProfileError, read_profile
from perfboard.ui import markup, parts
from perfboard.ui.searchable import TableCell, searchable_table
from perfboard.ui.why import rendering

# These keep a page small and quick, however large its profiles are. The cheapest frames and functions are left out.
MAX_FRAMES = 2000
MAX_FUNCTIONS = 200

_FLAME_HINT = (
    "Each bar is a function, below its caller, and as wide as its {cost}. Click one to zoom in. "
    "The arrow keys move between bars, Enter zooms in and Escape zooms out."
)
_TABLE_HINT = "In one call of the benchmark. Self is a function's own {cost}; total includes the functions it calls."


def profile_cards(found: BeforeAfter) -> list[Any]:
    """Returns the cards for every cost that a side has a profile of."""
    cards = [_edits_card(found.difference.blames)]
    for cost in Cost:
        try:
            sides = [result and read_profile(result.artifacts, cost) for result in (found.before, found.after)]
        except ProfileError:
            continue  # the summary says so
        if not (profiles := [profile for profile in sides if profile and profile.stacks]):
            continue
        if len(profiles) == 1:
            side = found.base if profiles[0] is sides[0] else found.head
            cards.append(parts.banner(f"Only {side} has a profile of its {cost}, so only that side is shown."))
        blames = (blame for blame in found.difference.blames if blame.cost is cost and blame_text.can_tell(blame))
        blamed = [(c.file, c.function) for blame in blames for c in blame.culprits[: blame_text.MAX_CULPRITS]]
        cards += [_flame_card(cost, profiles, blamed), _functions_card(cost, profiles, blamed)]
    return list(filter(None, cards))


def advice_banner(found: BeforeAfter) -> Any:
    """Says how to get profiles, if a noisy metric moved and the two sides have none to compare. Otherwise None."""
    base, head = found.base.commit, found.head.commit
    if found.difference.blames or not (base and head) or base == head or all(row.series.exact for row in found.moved):
        return None
    return parts.banner(explanations.how_to_profile(found.series.benchmark, base.short, head.short), "info")


def _edits_card(blames: Sequence[Blame]) -> Any:
    if not (hunks := blame_text.hunks(blames)):
        return None
    first, *others = hunks
    folded = (
        parts.folded(f"The edit at {blame_text.place(hunk.file, hunk.line)}", rendering.hunk_table(hunk))
        for hunk in others
    )
    hint = "◀ marks the line that most likely costs more."
    return parts.card("The edit", rendering.hunk_table(first), *folded, hint=hint)


def _flame_card(cost: Cost, profiles: Sequence[Profile], blamed: Sequence[FunctionKey]) -> Any:
    data = json.dumps(flame_data(cost, call_tree(profiles), blamed), separators=(",", ":"), ensure_ascii=False)
    graph = markup.component("flame", data=data, cost=cost, is_differential=len(profiles) == 2, has_cause=bool(blamed))
    return parts.card(f"Where the {cost} goes", graph, hint=_FLAME_HINT.format(cost=cost))


def flame_data(cost: Cost, root: CallPath, blamed: Sequence[FunctionKey]) -> dict[str, Any]:
    """Returns the costliest frames of a call tree for assets/flame.js, each after its caller.

    A frame is a list of its caller's position, its function's position, its cost on each side, its change in words and
    its costs in words. A function is a list of its name, its place and its rank among the culprits, or 0.
    """
    positions: dict[FunctionKey, int] = {}
    functions: list[tuple[str, str, int]] = [("the whole benchmark", "", 0)]
    frames: list[list[Any]] = []
    waiting = [(0.0, 0, -1, root)]  # a heap, whose second entry breaks ties
    seen = 1
    while waiting and len(frames) < MAX_FRAMES:
        *_, caller, node = heapq.heappop(waiting)
        position = 0
        if function := node.function:
            key = key_of(function)
            if (position := positions.setdefault(key, len(functions))) == len(functions):
                rank = blamed.index(key) + 1 if key in blamed else 0
                functions.append((function.name, blame_text.place(function.file, function.line), rank))
        for callee in node.callees.values():
            heapq.heappush(waiting, (-max(callee.total), seen, len(frames), callee))
            seen += 1
        totals = [float(f"{total:.4g}") for total in node.total]
        levels = " → ".join(blame_text.amount(total, cost) for total in node.total)
        frames.append([caller, position, totals, _change(node.total, cost), levels])
    return {"functions": functions, "frames": frames}


def _change(sides: Sequence[float], cost: Cost) -> str:
    return blame_text.signed_amount(sides[-1] - sides[0], cost) if sides[-1] != sides[0] else ""


def _functions_card(cost: Cost, profiles: Sequence[Profile], blamed: Collection[FunctionKey]) -> Any:
    """Returns the table of the costliest functions, the culprits first and then by the change in their own cost."""
    every = function_costs(profiles)
    shown = heapq.nlargest(MAX_FUNCTIONS, every, key=lambda row: (key_of(row.function) in blamed, max(row.total)))
    shown.sort(key=lambda row: (key_of(row.function) not in blamed, -abs(row.own[-1] - row.own[0]), -row.own[-1]))
    sides = ["before", "after", "change"] if len(profiles) == 2 else [""]
    names = [f"{name} {side}".strip() for name in ("Self", "Total") for side in sides]
    names += [f"Calls {side}".strip() for side in sides[:2]]
    rows = [list(_cells(row, cost, key_of(row.function) in blamed)) for row in shown]
    hint = _TABLE_HINT.format(cost=cost)
    if len(shown) < len(every):
        hint += f" These are the costliest {len(shown)} of {len(every):,}."
    table = searchable_table("functions", ["Function", *names], rows, in_address=False)
    return parts.card(f"Functions by {cost}", html.Div(table, className="functions"), hint=hint)


def _cells(row: FunctionRow, cost: Cost, is_blamed: bool) -> Iterator[TableCell]:
    where = blame_text.place(row.function.file, row.function.line)
    yield TableCell(row.function.name, "blamed" if is_blamed else "", detail=where)
    for sides in row.own, row.total:
        yield from (TableCell(blame_text.amount(value, cost) if value else "0", key=value) for value in sides)
        if len(sides) == 2:
            yield TableCell(_change(sides, cost) or "0", key=sides[1] - sides[0])
    is_counted = any(row.calls)
    yield from (TableCell(f"{calls:,}", key=calls) if is_counted else TableCell() for calls in row.calls)
