"""Writes a comparison or a check as GitHub's Markdown, for a file, a job summary or a comment.

A report that is too long for its place is written again with less detail, until it fits.

Users' text goes into code spans. Escaping with backslashes would stop markup, but GitHub would still act on a mention,
an issue number, a bare address or an emoji's name. Inside a code span it acts on none of them.
"""

import html
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfboard.analysis.check.judging import ALARMING_RATIO
from perfboard.analysis.compare.model import (
    BenchmarkEvent,
    Cause,
    CheckResult,
    Comparison,
    EventKind,
    MetricRow,
    Reportable,
    unwrap,
)
from perfboard.analysis.series import Verdict
from perfboard.exit_status import Exit
from perfboard.report import comparison_text, explanations, text
from perfboard.report.escaping import escape_controls, one_line

MAX_OPEN_EVENTS = 10  # a longer list of benchmarks is folded, unless it keeps the comparison from passing
MAX_OPEN_CAUSES = 3  # the explanations after these are folded
MAX_OPEN_HUNK_LINES = 60
MAX_NAME = 300  # characters
MAX_SENTENCE = 1000  # characters

_ALL = sys.maxsize
_SIGNS = {Verdict.BETTER: "🟢", Verdict.CHANGED: "🔵", Verdict.UNDECIDED: "⚪"}
_TITLES = {
    EventKind.FAILING: "Failing",
    EventKind.UNCOMPARED: "Not compared",
    EventKind.CHANGED: "Changed benchmarks",
    EventKind.NEW: "New benchmarks",
    EventKind.REMOVED: "Removed benchmarks",
    EventKind.SKIPPED: "Skipped, though the base ran them",
}
# Matches a span in backticks, perhaps after a bracket, or else a word, and in either case the punctuation behind it.
_PIECE = re.compile(r"(\(?)`([^`]+)`([.,;:)]*)(?!\S)|(\S+?)([.,;:]*)(?!\S)")
# Matches a word or a number that GitHub leaves alone. It would turn "www." and "GH-7" into links.
_PLAIN_WORD = re.compile(r"(?!.*(?:www\.|gh-\d))\(?(?:[-+]?[^\W_]+(?:[-'.,/][^\W_]+)*%?|[→∞])\)?", re.IGNORECASE)


class _Detail(NamedTuple):
    """Says how much of each part a report shows."""

    rows: int  # the most rows in the table, and in each list
    unchanged: bool  # whether the unchanged metrics have a table too
    causes: int  # explanations, and tracebacks
    lines: int  # the most lines in each diff, traceback or log


_DETAILS = [
    _Detail(_ALL, True, _ALL, 400),
    _Detail(_ALL, True, 20, 60),
    _Detail(_ALL, False, 20, 60),
    _Detail(_ALL, False, 5, 30),
    _Detail(300, False, 5, 30),
    _Detail(150, False, 3, 20),
    _Detail(50, False, 1, 10),
    _Detail(10, False, 0, 0),
    _Detail(1, False, 0, 0),
    _Detail(0, False, 0, 0),
]


def to_markdown(found: Reportable, limit: int = _ALL, label: str = "", rows: Sequence[MetricRow] | None = None) -> str:
    """Returns the report in at most `limit` bytes, provided that its headline fits.

    `label` goes into the title, to tell one job's report from another's. If `rows` is given, the tables hold only
    those, in that order, while the headline and the counts still cover the whole comparison.
    """
    for detail in _DETAILS:
        blocks = list(_blocks(found, detail, label, rows))
        if detail is not _DETAILS[0]:
            blocks.append("*This report was shortened to fit. The JSON report has everything.*")
        page = text.join(*blocks, by="\n\n") + "\n"
        if len(page.encode()) <= limit:
            break
    return page


def _blocks(found: Reportable, detail: _Detail, label: str, rows: Sequence[MetricRow] | None) -> Iterator[str]:
    """Yields the report's paragraphs, tables and lists in order. Some may be empty."""
    comparison, check = unwrap(found)
    sign = "✅" if comparison.status is Exit.CLEAN else "❌"
    name = f"perfboard ({code(label)})" if label else "perfboard"
    yield f"## {sign} {name}: {comparison_text.headline(found)}"
    base, head = map(prose, comparison_text.side_names(comparison))
    source = f" ({prose(check.baseline)})" if check and check.baseline else ""
    yield f"Head {head} against base {base}{source}. {comparison_text.tally(comparison)}."
    if comparison.problem:
        yield f"**Problem:** {_message(comparison.problem, detail.lines)}"

    shown, rest = comparison_text.split_rows(comparison, rows)
    yield from _rows_table(comparison, shown, detail.rows)
    if any(row.ratio for row in shown[: detail.rows]):
        has_rule = check and any(row.verdict is Verdict.UNDECIDED for row in shown)
        rule = f" An undecided time passes unless it looks {ALARMING_RATIO}x slower." if has_rule else ""
        yield f"<sub>A ratio is head over base, with its interval.{rule}</sub>"
    for kind in EventKind:
        if events := comparison.events_of(kind):
            yield from _event_list(kind, events, detail)
    if check:
        yield from _why(check, detail)
    if notes := comparison_text.notes(found):
        yield "### Notes"
        yield _short_bullets([_message(note, detail.lines) for note in notes[: detail.rows]], len(notes))
    if rest and detail.unchanged:
        noun = "unchanged metric" if all(row.verdict is Verdict.SAME for row in rest) else "other metric"
        yield details_block(text.plural(len(rest), noun), list(_rows_table(comparison, rest, _ALL)))
    if check and detail.rows and (trailers := comparison_text.trailers(check)):
        how = "Say so in a commit message, where `*` matches anything, or have CI pass `--accept PATTERN`."
        yield details_block("If this is intended", [how, code_block(trailers)])


def _rows_table(comparison: Comparison, rows: list[MetricRow], limit: int) -> Iterator[str]:
    if shown := rows[:limit]:
        cells = list(map(_row_cells, shown, comparison_text.table_cells(comparison, shown)))
        yield table(comparison_text.HEADERS, cells, comparison_text.NUMBER_COLUMNS)
    if left_out := len(rows) - len(shown):
        yield f"Not shown: {text.plural(left_out, 'more row')}."


def _row_cells(row: MetricRow, cells: comparison_text.RowCells) -> list[str]:
    if row.fails:
        sign, verdict = "🔴", f"**{row.word}**"
    else:
        sign, verdict = "🟡" if row.is_accepted else _SIGNS.get(row.verdict, ""), comparison_text.judgement(row)
    # No-break spaces keep a sign with its verdict, and a number with its unit.
    levels = (prose(level).replace(" ", "\xa0") for level in (cells.base, cells.head))
    names = code(cells.benchmark), prose(cells.on), code(cells.metric)
    return [text.join(sign, verdict, by="\xa0"), *names, *levels, prose(cells.change), prose(cells.note)]


def _event_list(kind: EventKind, events: list[BenchmarkEvent], detail: _Detail) -> Iterator[str]:
    """Yields the list of one kind of event, followed by the tracebacks that came with them."""
    lines = [
        text.join(code(event.benchmark), prose(text.summary_line(comparison_text.event_reason(event))), by=": ")
        for event in events[: detail.rows]
    ]
    if len(events) > MAX_OPEN_EVENTS and kind is not EventKind.FAILING and not events[0].blocks:
        yield details_block(f"{_TITLES[kind]} ({len(events)})", [_short_bullets(lines, len(events))])
    else:
        yield f"### {_TITLES[kind]}"
        yield _short_bullets(lines, len(events))
    if kind in comparison_text.KINDS_WITH_LOGS:
        where = " at the base" if kind is EventKind.UNCOMPARED else ""
        with_logs = [event for event in events if text.detail_lines(event.reason)]
        for event in with_logs[: detail.causes]:
            log = _log(event.reason.strip().splitlines(), detail.lines)
            yield details_block(f"How {html_code(event.benchmark)} failed{where}", log)


def _message(message: str, limit: int) -> str:
    """Returns a message's main line as a sentence, and below it the log that came with it."""
    return "\n\n".join([prose(text.summary_line(message)), *_log(text.detail_lines(message), limit)])


def _log(lines: list[str], limit: int) -> list[str]:
    """Returns blocks that show the last `limit` lines of a log, since the error is at its end."""
    if not (lines and limit):
        return []
    if len(lines) <= limit:
        return [code_block(lines)]
    return [f"Not shown: the first {text.plural(len(lines) - limit, 'line')}.", code_block(lines[-limit:])]


def _why(check: CheckResult, detail: _Detail) -> Iterator[str]:
    """Yields the section that names the suspects and explains each benchmark that moved."""
    explained = comparison_text.explained_causes(check, explanations.MAX_NAMED)
    suspects = list(explanations.suspect_lines(check.suspects, explanations.MAX_NAMED))
    if explained or suspects:
        yield "### Why"
    yield _short_bullets([prose(line) for line in suspects[: detail.rows]], len(suspects))
    causes = ["\n\n".join(_cause(cause, reasons, detail.lines)) for cause, reasons in explained[: detail.causes]]
    yield from causes[:MAX_OPEN_CAUSES]
    if others := causes[MAX_OPEN_CAUSES:]:
        yield details_block(text.plural(len(others), "more explanation"), others)
    if left_out := len(explained) - len(causes):
        yield f"Not shown: {text.plural(left_out, 'more explanation')}."


def _cause(cause: Cause, reasons: list[str], limit: int) -> Iterator[str]:
    yield f"For {text.name_on(code(cause.benchmark), prose(cause.target))}:"
    yield bullets([prose(reason) for reason in reasons])
    hunks = explanations.hunk_diffs(cause.difference.blames)
    for hunk in hunks[:1]:  # the likeliest cause is not folded
        yield from _diff_blocks(hunk.lines, min(limit, MAX_OPEN_HUNK_LINES))
    for diff in hunks[1:] + comparison_text.cause_diffs(cause):
        added, removed = (sum(line.startswith(sign) for line in diff.lines) for sign in "+-")
        yield details_block(f"Diff of {html_code(diff.name)} (+{added} -{removed})", _diff_blocks(diff.lines, limit))


def _diff_blocks(lines: list[str], limit: int) -> list[str]:
    blocks = [code_block(lines[:limit], "diff")]
    if len(lines) > limit:
        blocks.append(f"Not shown: {text.plural(len(lines) - limit, 'more line')}.")
    return blocks


def _short_bullets(lines: list[str], total: int) -> str:
    """Returns a list of the first lines out of `total`, which ends by saying how many more there are."""
    return bullets([*lines, f"and {total - len(lines)} more"] if total > len(lines) else lines)


def code(text: str, limit: int = MAX_NAME) -> str:
    """Returns text as a code span on one line, with enough backticks around it to hold its own."""
    text = one_line(text, limit)
    ticks = "`" * (_most_backticks(text) + 1)
    space = " " if {text[:1], text[-1:]} & {"`", " "} else ""
    return f"{ticks}{space}{text}{space}{ticks}" if text.strip() else ""


def prose(text: str) -> str:
    """Returns a sentence on one line. Its spans in backticks, and any word that GitHub might act on, become code."""

    def piece(match: re.Match[str]) -> str:
        bracket, span, after_span, word, after_word = match.groups()
        if span:
            return bracket + code(span, MAX_SENTENCE) + after_span
        return (word if _PLAIN_WORD.fullmatch(word) else code(word)) + after_word

    line = _PIECE.sub(piece, one_line(" ".join(text.split()), MAX_SENTENCE))
    return re.sub(r"^(\d+)([.)])(?!\S)", r"\1\\\2", line)  # or it would start a numbered list


def html_code(text: str) -> str:
    """Returns text as code inside a `<summary>`, where Markdown is not read."""
    return f"<code>{html.escape(one_line(text, MAX_NAME))}</code>"


def code_block(lines: Sequence[str], language: str = "text") -> str:
    """Returns a fenced block that its lines cannot close. Very long lines are cut."""
    body = escape_controls(
        "\n".join(line if len(line) <= MAX_SENTENCE else f"{line[:MAX_SENTENCE]}…" for line in lines)
    )
    fence = "`" * max(3, _most_backticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def details_block(summary: str, blocks: Sequence[str]) -> str:
    """Returns blocks folded behind a summary, which is HTML."""
    return "\n\n".join([f"<details><summary>{summary}</summary>", *blocks, "</details>"])


def bullets(items: Sequence[str]) -> str:
    """Returns a bulleted list. An item may hold further blocks."""
    return "\n".join("- " + item.replace("\n", "\n  ") for item in items)


def table(headers: Sequence[str], rows: Sequence[Sequence[str]], numbers: Sequence[str]) -> str:
    """Returns a table of cells that are Markdown already, without its empty columns.

    The columns named in `numbers` are aligned right.
    """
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
