"""A check as Markdown, for a file, a job summary or a comment. It gives up detail until it fits."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from perfboard.analysis.check.judging import ALARMING
from perfboard.analysis.check.outcome import Cause, Check, Happening, Listed, Measure
from perfboard.analysis.series import Verdict
from perfboard.exit_status import Exit
from perfboard.report import explanations, text
from perfboard.report.check import words
from perfboard.report.markdown import bullets, code, fenced, folded, html_code, prose, table

OPEN_LIST = 10  # a longer list of benchmarks is folded
OPEN_CAUSES = 3  # so are the explanations after these

_ALL = sys.maxsize
_SIGNS = {Verdict.WORSE: "🔴", Verdict.BETTER: "🟢", Verdict.CHANGED: "🔵", Verdict.UNDECIDED: "⚪"}
_TITLES = {
    Happening.FAILING: "Failing",
    Happening.UNCOMPARED: "Not compared",
    Happening.CHANGED: "Changed benchmarks",
    Happening.NEW: "New benchmarks",
    Happening.REMOVED: "Removed benchmarks",
    Happening.SKIPPED: "Skipped, though the base ran them",
}


class _Room(NamedTuple):
    rows: int  # of the table, and of each list
    unchanged: bool  # whether the other metrics have a table too
    causes: int  # explanations, and tracebacks
    lines: int  # of each diff, traceback or log


_ROOMS = [
    _Room(_ALL, True, _ALL, 400),
    _Room(_ALL, True, 20, 60),
    _Room(_ALL, False, 20, 60),
    _Room(_ALL, False, 5, 30),
    _Room(300, False, 5, 30),
    _Room(150, False, 3, 20),
    _Room(50, False, 1, 10),
    _Room(10, False, 0, 0),
    _Room(1, False, 0, 0),
    _Room(0, False, 0, 0),
]


def check_markdown(check: Check, limit: int = _ALL, label: str = "") -> str:
    """In at most `limit` bytes, if even the headline fits. `label` tells one job's report from another's."""
    for room in _ROOMS:
        blocks = list(_blocks(check, room, label))
        if room is not _ROOMS[0]:
            blocks.append("*This report was shortened to fit. The JSON report has everything.*")
        page = text.joined(*blocks, by="\n\n") + "\n"
        if len(page.encode()) <= limit:
            break
    return page


def _blocks(check: Check, room: _Room, label: str) -> Iterator[str]:
    sign = "✅" if check.status is Exit.CLEAN else "❌"
    name = f"perfboard ({code(label)})" if label else "perfboard"
    yield f"## {sign} {name}: {words.headline(check)}"
    source = f" ({prose(check.baseline)})" if check.baseline else ""
    head, base = words.side(check.head, check.dirty), words.side(check.base)
    yield f"Head {head} against base {base}{source}. {words.tally(check)}."
    if check.problem:
        yield f"**Problem:** {_message(check.problem, room.lines)}"
    shown, rest = words.split(check)
    yield from _table(shown, room.rows)
    if any(measure.ratio for measure in shown[: room.rows]):
        is_open = any(measure.verdict is Verdict.UNDECIDED for measure in shown)
        undecided = f" An undecided time passes unless it looks {ALARMING}x slower." if is_open else ""
        yield f"<sub>A ratio is head over base, with its interval.{undecided}</sub>"
    for happening in Happening:
        if entries := words.listed_as(check, happening):
            yield from _list(_TITLES[happening], entries, room)
    yield from _why(check, room)
    if check.notes:
        yield "### Notes"
        yield _bullets_of([_message(note, room.lines) for note in check.notes[: room.rows]], len(check.notes))
    if rest and room.unchanged:
        kind = "unchanged" if all(measure.verdict is Verdict.SAME for measure in rest) else "other"
        yield folded(text.plural(len(rest), f"{kind} metric"), list(_table(rest, _ALL)))
    if room.rows and (trailers := words.trailers(check)):
        how = "Say so in a commit message, where `*` matches anything, or have CI pass `--accept PATTERN`."
        yield folded("If this is intended", [how, fenced(trailers)])


def _table(measures: list[Measure], limit: int) -> Iterator[str]:
    if rows := [_row(measure) for measure in measures[:limit]]:
        yield table(["", *words.Cells._fields[1:]], rows, ("base", "head", "change"))
    if left_out := len(measures) - len(rows):
        yield f"Not shown: {text.plural(left_out, 'more row')}."


def _row(measure: Measure) -> list[str]:
    row = words.cells(measure)
    verdict = f"**{measure.word}**" if measure.fails else words.judgement(measure)
    sign = "🟡" if words.is_accepted(measure) else _SIGNS.get(measure.verdict)
    levels = (prose(level).replace(" ", "\xa0") for level in (row.base, row.head))  # a number stays with its unit
    names = code(row.benchmark), prose(row.on), code(row.metric)
    return [f"{sign}\xa0{verdict}" if sign else verdict, *names, *levels, prose(row.change), prose(row.note)]


def _list(title: str, entries: list[Listed], room: _Room) -> Iterator[str]:
    lines = [text.joined(code(e.benchmark), prose(text.gist(words.reason(e))), by=": ") for e in entries[: room.rows]]
    happening = entries[0].happening
    if len(entries) > OPEN_LIST and happening is not Happening.FAILING and not entries[0].blocks:
        yield folded(f"{title} ({len(entries)})", [_bullets_of(lines, len(entries))])
    else:
        yield from (f"### {title}", _bullets_of(lines, len(entries)))
    if happening in words.TROUBLES:
        where = " at the base" if happening is Happening.UNCOMPARED else ""
        for entry in [entry for entry in entries if text.details(entry.reason)][: room.causes]:
            log = _log(entry.reason.strip().splitlines(), room.lines)
            yield folded(f"How {html_code(entry.benchmark)} failed{where}", log)


def _message(message: str, limit: int) -> str:
    """A sentence, and below it the log that came with it."""
    return "\n\n".join([prose(text.gist(message)), *_log(text.details(message), limit)])


def _log(lines: list[str], limit: int) -> list[str]:
    """Its end, where the error is."""
    if not (lines and limit):
        return []
    if len(lines) <= limit:
        return [fenced(lines)]
    return [f"Not shown: the first {text.plural(len(lines) - limit, 'line')}.", fenced(lines[-limit:])]


def _why(check: Check, room: _Room) -> Iterator[str]:
    explained = list(words.explained(check, explanations.MAX_NAMED))
    suspicions = list(explanations.suspicions(check.suspects, explanations.MAX_NAMED))
    if explained or suspicions:
        yield "### Why"
    yield _bullets_of([prose(line) for line in suspicions[: room.rows]], len(suspicions))
    causes = ["\n\n".join(_cause(cause, reasons, room.lines)) for cause, reasons in explained[: room.causes]]
    yield from causes[:OPEN_CAUSES]
    if others := causes[OPEN_CAUSES:]:
        yield folded(text.plural(len(others), "more explanation"), others)
    if left_out := len(explained) - len(causes):
        yield f"Not shown: {text.plural(left_out, 'more explanation')}."


def _cause(cause: Cause, reasons: list[str], limit: int) -> Iterator[str]:
    yield f"For {text.on(code(cause.benchmark), prose(cause.target))}:"
    yield bullets([prose(reason) for reason in reasons])
    for diff in words.diffs(cause):
        added, removed = (sum(line.startswith(sign) for line in diff.lines) for sign in "+-")
        blocks = [fenced(diff.lines[:limit], "diff")]
        if len(diff.lines) > limit:
            blocks.append(f"Not shown: {text.plural(len(diff.lines) - limit, 'more line')}.")
        yield folded(f"Diff of {html_code(diff.name)} (+{added} -{removed})", blocks)


def _bullets_of(lines: list[str], total: int) -> str:
    return bullets([*lines, f"and {total - len(lines)} more"] if total > len(lines) else lines)
