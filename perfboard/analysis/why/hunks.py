"""Chooses the part of an edit that most likely causes a cost, and shows it as a hunk."""

import difflib
from collections.abc import Mapping

from perfboard.analysis.why.edits import Edit, EditPart
from perfboard.analysis.why.syntax import Statement
from perfboard.analysis.why.text_diff import CONTEXT, hunk_header
from perfboard.results.blame import Hunk
from perfboard.results.profile import SourceText

MAX_PARTS = 40  # of one edit, whose reach is worked out one by one
MAX_COMPARED = 1500  # lines of each side between the first and the last change
MAX_LINES, MAX_WIDTH = 60, 240  # of a hunk, since reports store it


def guilty_part(edit: Edit, costs: Mapping[Statement, float]) -> EditPart:
    """Returns the part of an edit on whose statements, and on those that it reaches, the most cost was added.

    `costs` has what each statement costs, with a negative sign for those of the cheaper side.
    """

    def own_cost(part: EditPart) -> float:
        nested = (s for statement in part.statements for s in edit.with_nested(statement))
        return sum(costs.get(statement, 0.0) for statement in nested)

    def score(part: EditPart) -> float:
        return max(own_cost(part), 0.0) / 2 + sum(costs.get(statement, 0.0) for statement in edit.reach_of([part]))

    return max(sorted(edit.parts, key=own_cost, reverse=True)[:MAX_PARTS], key=score)


def hunk_at(old: SourceText | None, new: SourceText, line: int) -> Hunk:
    """Returns the hunk of the diff between two sources that is nearest to a line of the new one."""
    before, after = (source.text.split("\n") if source else [] for source in (old, new))
    before, after = ([*lines[:-1], *filter(None, lines[-1:])] for lines in (before, after))
    position = line - new.line
    # difflib is too slow for a long text, but it is there in the CI jobs that only send alerts, and rapidfuzz is not.
    skipped = max(min(position - MAX_COMPARED // 2, len(before), len(after)), 0)
    before, after = before[skipped : skipped + MAX_COMPARED], after[skipped : skipped + MAX_COMPARED]
    position -= skipped
    groups = list(difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(CONTEXT))
    if not groups:
        return Hunk(new.file, line, [])
    group = min(groups, key=lambda group: max(group[0][3] - position, position + 1 - group[-1][4], 0))

    rows, added = [], []  # each row has its text, and the positions on both sides at which it starts
    for tag, old_start, old_stop, new_start, new_stop in group:
        if tag == "equal":
            rows += [(f" {before[k]}", k, k - old_start + new_start) for k in range(old_start, old_stop)]
        else:
            rows += [(f"-{before[k]}", k, new_start) for k in range(old_start, old_stop)]
            rows += [(f"+{after[k]}", old_stop, k) for k in range(new_start, new_stop)]
            added += list(range(new_start, new_stop)) or [max(min(new_start, len(after) - 1), 0)]
    # A statement's first line need not be the one that changed.
    position = min(added, key=lambda k: k - position if k >= position else 4 * (position - k))
    middle = max((k for k, row in enumerate(rows) if row[2] <= position), default=0)
    start = max(min(middle - MAX_LINES // 2, len(rows) - MAX_LINES), 0)
    rows = rows[start : start + MAX_LINES]

    old_first, new_first = rows[0][1] + skipped + (old.line - 1 if old else 0), rows[0][2] + skipped + new.line - 1
    old_count, new_count = (sum(text[0] != sign for text, _, _ in rows) for sign in "+-")
    header = hunk_header(range(old_first, old_first + old_count), range(new_first, new_first + new_count))
    return Hunk(new.file, position + skipped + new.line, [header, *(text[:MAX_WIDTH] for text, _, _ in rows)])
