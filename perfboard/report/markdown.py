"""A check as Markdown, for a file, a job summary or a comment. It gives up detail until it fits."""

import html
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfboard.analysis.check.judging import ALARMING_RATIO
from perfboard.analysis.compare.commits import Comparison, Row
from perfboard.analysis.compare.model import BenchmarkEvent, Cause, CheckResult, EventKind, MetricRow
from perfboard.analysis.series import Verdict
from perfboard.exit_status import Exit
from perfboard.report import comparison_text, explanations, text
from perfboard.report.comparison_lines import MAIN_METRICS, TableLine
from perfboard.report.escaping import escape_controls, one_line

OPEN_LIST = 10  # a longer list of benchmarks is folded
OPEN_CAUSES = 3  # so are the explanations after these

_ALL = sys.maxsize
_SIGNS = {Verdict.WORSE: "🔴", Verdict.BETTER: "🟢", Verdict.CHANGED: "🔵", Verdict.UNDECIDED: "⚪"}
_TITLES = {
    EventKind.FAILING: "Failing",
    EventKind.UNCOMPARED: "Not compared",
    EventKind.CHANGED: "Changed benchmarks",
    EventKind.NEW: "New benchmarks",
    EventKind.REMOVED: "Removed benchmarks",
    EventKind.SKIPPED: "Skipped, though the base ran them",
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


def to_markdown(check: CheckResult, limit: int = _ALL, label: str = "") -> str:
    """In at most `limit` bytes, if even the headline fits. `label` tells one job's report from another's."""
    for room in _ROOMS:
        blocks = list(_blocks(check, room, label))
        if room is not _ROOMS[0]:
            blocks.append("*This report was shortened to fit. The JSON report has everything.*")
        page = text.join(*blocks, by="\n\n") + "\n"
        if len(page.encode()) <= limit:
            break
    return page


def _blocks(check: CheckResult, room: _Room, label: str) -> Iterator[str]:
    sign = "✅" if check.status is Exit.CLEAN else "❌"
    name = f"perfboard ({code(label)})" if label else "perfboard"
    yield f"## {sign} {name}: {comparison_text.headline(check)}"
    source = f" ({prose(check.baseline)})" if check.baseline else ""
    head, base = comparison_text.side(check.head, check.dirty), comparison_text.side(check.base)
    yield f"Head {head} against base {base}{source}. {comparison_text.tally(check)}."
    if check.problem:
        yield f"**Problem:** {_message(check.problem, room.lines)}"
    shown, rest = comparison_text.split(check)
    yield from _table(shown, room.rows)
    if any(measure.ratio for measure in shown[: room.rows]):
        is_open = any(measure.verdict is Verdict.UNDECIDED for measure in shown)
        undecided = f" An undecided time passes unless it looks {ALARMING_RATIO}x slower." if is_open else ""
        yield f"<sub>A ratio is head over base, with its interval.{undecided}</sub>"
    for happening in EventKind:
        if entries := comparison_text.listed_as(check, happening):
            yield from _list(_TITLES[happening], entries, room)
    yield from _why(check, room)
    if check.notes:
        yield "### Notes"
        yield _bullets_of([_message(note, room.lines) for note in check.notes[: room.rows]], len(check.notes))
    if rest and room.unchanged:
        kind = "unchanged" if all(measure.verdict is Verdict.SAME for measure in rest) else "other"
        yield details_block(text.plural(len(rest), f"{kind} metric"), list(_table(rest, _ALL)))
    if room.rows and (trailers := comparison_text.trailers(check)):
        how = "Say so in a commit message, where `*` matches anything, or have CI pass `--accept PATTERN`."
        yield details_block("If this is intended", [how, code_block(trailers)])


def _table(measures: list[MetricRow], limit: int) -> Iterator[str]:
    if rows := [_row(measure) for measure in measures[:limit]]:
        yield table(["", *comparison_text.RowCells._fields[1:]], rows, ("base", "head", "change"))
    if left_out := len(measures) - len(rows):
        yield f"Not shown: {text.plural(left_out, 'more row')}."


def _row(measure: MetricRow) -> list[str]:
    row = comparison_text.cells(measure)
    verdict = f"**{measure.word}**" if measure.fails else comparison_text.judgement(measure)
    sign = "🟡" if comparison_text.is_accepted(measure) else _SIGNS.get(measure.verdict)
    levels = (prose(level).replace(" ", "\xa0") for level in (row.base, row.head))  # a number stays with its unit
    names = code(row.benchmark), prose(row.on), code(row.metric)
    return [f"{sign}\xa0{verdict}" if sign else verdict, *names, *levels, prose(row.change), prose(row.note)]


def _list(title: str, entries: list[BenchmarkEvent], room: _Room) -> Iterator[str]:
    lines = [
        text.join(code(e.benchmark), prose(text.summary_line(comparison_text.reason(e))), by=": ")
        for e in entries[: room.rows]
    ]
    happening = entries[0].happening
    if len(entries) > OPEN_LIST and happening is not EventKind.FAILING and not entries[0].blocks:
        yield details_block(f"{title} ({len(entries)})", [_bullets_of(lines, len(entries))])
    else:
        yield from (f"### {title}", _bullets_of(lines, len(entries)))
    if happening in comparison_text.TROUBLES:
        where = " at the base" if happening is EventKind.UNCOMPARED else ""
        for entry in [entry for entry in entries if text.detail_lines(entry.reason)][: room.causes]:
            log = _log(entry.reason.strip().splitlines(), room.lines)
            yield details_block(f"How {html_code(entry.benchmark)} failed{where}", log)


def _message(message: str, limit: int) -> str:
    """A sentence, and below it the log that came with it."""
    return "\n\n".join([prose(text.summary_line(message)), *_log(text.detail_lines(message), limit)])


def _log(lines: list[str], limit: int) -> list[str]:
    """Its end, where the error is."""
    if not (lines and limit):
        return []
    if len(lines) <= limit:
        return [code_block(lines)]
    return [f"Not shown: the first {text.plural(len(lines) - limit, 'line')}.", code_block(lines[-limit:])]


def _why(check: CheckResult, room: _Room) -> Iterator[str]:
    explained = list(comparison_text.explained(check, explanations.MAX_NAMED))
    suspicions = list(explanations.suspect_lines(check.suspects, explanations.MAX_NAMED))
    if explained or suspicions:
        yield "### Why"
    yield _bullets_of([prose(line) for line in suspicions[: room.rows]], len(suspicions))
    causes = ["\n\n".join(_cause(cause, reasons, room.lines)) for cause, reasons in explained[: room.causes]]
    yield from causes[:OPEN_CAUSES]
    if others := causes[OPEN_CAUSES:]:
        yield details_block(text.plural(len(others), "more explanation"), others)
    if left_out := len(explained) - len(causes):
        yield f"Not shown: {text.plural(left_out, 'more explanation')}."


def _cause(cause: Cause, reasons: list[str], limit: int) -> Iterator[str]:
    yield f"For {text.name_on(code(cause.benchmark), prose(cause.target))}:"
    yield bullets([prose(reason) for reason in reasons])
    for diff in comparison_text.diffs(cause):
        added, removed = (sum(line.startswith(sign) for line in diff.lines) for sign in "+-")
        blocks = [code_block(diff.lines[:limit], "diff")]
        if len(diff.lines) > limit:
            blocks.append(f"Not shown: {text.plural(len(diff.lines) - limit, 'more line')}.")
        yield details_block(f"Diff of {html_code(diff.name)} (+{added} -{removed})", blocks)


def _bullets_of(lines: list[str], total: int) -> str:
    return bullets([*lines, f"and {total - len(lines)} more"] if total > len(lines) else lines)


def comparison_markdown(comparison: Comparison, lines: Sequence[TableLine], machines: tuple[str, str] | None) -> str:
    """Of the other metrics, it names those that changed; all of them, if there is no main one."""
    has_main = any(line.cells for line in lines)
    headers = "Verdict", "Benchmark", "On", *MAIN_METRICS.values(), "Other metrics" if has_main else "Metric"
    blocks = (
        f"{prose(comparison_text.sides(comparison, machines))}. Metrics: {comparison_text.verdict_tally(comparison)}.",
        comparison_text.MACHINES_NOTE if machines else "",
        bullets([f"{o.status}: {code(text.with_reason(o.benchmark, o.reason))}" for o in comparison.outcomes]),
        table(headers, [_line_cells(line, has_main) for line in lines], ()),
    )
    return text.join(*blocks, by="\n\n") + "\n"


def _line_cells(line: TableLine, only_changed: bool) -> list[str]:
    main = (_cell(line.cells[metric]) if metric in line.cells else "" for metric in MAIN_METRICS)
    others = (row for row in line.others if not only_changed or row.verdict is not Verdict.SAME)
    rest = "; ".join(f"{code(row.series.metric)} {_cell(row)}" for row in others)
    return [text.verdict_label(line.verdict), code(line.series.benchmark), code(line.setting), *main, rest]


def _cell(row: Row) -> str:
    return text.join(
        prose(comparison_text.values(row)), comparison_text.marked_change(row), by=" "
    )  # a unit is the user's text


MAX_NAME = 300
MAX_SENTENCE = 1000

_PIECE = re.compile(r"`([^`]+)`([.,;:)]*)(?!\S)|(\S+?)([.,;:]*)(?!\S)")
_PLAIN_WORD = re.compile(r"(?!.*(?:www\.|gh-\d))\(?(?:[-+]?[^\W_]+(?:[-'.,/][^\W_]+)*%?|[→∞])\)?", re.IGNORECASE)


def code(text: str, limit: int = MAX_NAME) -> str:
    text = one_line(text, limit)
    ticks = "`" * (_most_backticks(text) + 1)
    space = " " if {text[:1], text[-1:]} & {"`", " "} else ""
    return f"{ticks}{space}{text}{space}{ticks}" if text.strip() else ""


def prose(text: str) -> str:
    """A sentence on one line. What it has in backticks, and any word that could be more than a word, is code."""

    def piece(match: re.Match[str]) -> str:
        if match[1]:
            return code(match[1], MAX_SENTENCE) + match[2]
        return (match[3] if _PLAIN_WORD.fullmatch(match[3]) else code(match[3])) + match[4]

    line = _PIECE.sub(piece, one_line(" ".join(text.split()), MAX_SENTENCE))
    return re.sub(r"^(\d+)([.)])(?!\S)", r"\1\\\2", line)  # or it would start a numbered list


def html_code(text: str) -> str:
    """For a summary, where Markdown is not read."""
    return f"<code>{html.escape(one_line(text, MAX_NAME))}</code>"


def code_block(lines: Sequence[str], language: str = "text") -> str:
    body = escape_controls(
        "\n".join(line if len(line) <= MAX_SENTENCE else f"{line[:MAX_SENTENCE]}…" for line in lines)
    )
    fence = "`" * max(3, _most_backticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def details_block(summary: str, blocks: Sequence[str]) -> str:
    return "\n\n".join([f"<details><summary>{summary}</summary>", *blocks, "</details>"])


def bullets(items: Sequence[str]) -> str:
    """An item may hold further blocks."""
    return "\n".join("- " + item.replace("\n", "\n  ") for item in items)


def table(headers: Sequence[str], rows: Sequence[Sequence[str]], numbers: Sequence[str]) -> str:
    """Of cells that are Markdown already, without the columns that are empty. `numbers` are aligned right."""
    columns = [
        (header, "--:" if header in numbers else "---", *cells)
        for header, *cells in zip(headers, *rows, strict=True)
        if any(cells)
    ]
    # A pipe ends a cell even inside a code span.
    lines = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in zip(*columns, strict=True))
    return "\n".join(f"| {line} |" for line in lines)


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
