"""Puts a comparison into words and table cells, which every report format and the dashboard share.

A comparison of a *base* commit with a *head* has a *row* for each metric, and an *event* for whatever happened to a
whole benchmark, such as a failure. A *check* is the comparison of a pull request. It adds a *cause* for benchmarks that
moved, which says what differs between their two sides.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from perfboard.analysis.compare.model import (
    BenchmarkEvent,
    Cause,
    CheckResult,
    Comparison,
    ComparisonSide,
    EventKind,
    MetricRow,
    Reportable,
    unwrap,
)
from perfboard.analysis.series import RANKS, Verdict
from perfboard.analysis.why.artifacts import ArtifactDiff
from perfboard.report import explanations, text

MACHINES_NOTE = "This compares two machines. A difference in time says which is faster, and is not a regression."
MAX_TRAILERS = 5  # benchmarks for which a report offers a Perf-Accept trailer
WIDEST_INTERVAL = 100  # an interval around no change whose ends are further apart than this factor says nothing
KINDS_WITH_LOGS = EventKind.FAILING, EventKind.UNCOMPARED  # their reasons are shown whole, not just one line

_ACCEPTED = "accepted"
_COUNTED = "worse", "slower", _ACCEPTED, "better", "faster", "changed", "new", "removed", "undecided", "same"
_IMPLIED_VERDICTS = {EventKind.NEW: Verdict.NEW, EventKind.REMOVED: Verdict.REMOVED}
_Entry = TypeVar("_Entry", MetricRow, BenchmarkEvent)


class RowCells(NamedTuple):
    """Holds the texts of one row of a comparison's table."""

    verdict: str
    benchmark: str
    on: str
    metric: str
    base: str
    head: str
    change: str
    note: str


HEADERS = "", *RowCells._fields[1:]
NUMBER_COLUMNS = "base", "head", "change"


def headline(found: Reportable) -> str:
    """Returns the outcome in one line, such as "no regressions, compared 9 of 10 benchmarks, 2 removed"."""
    comparison, check = unwrap(found)
    rows, events = comparison.rows, comparison.events
    parts = [f"the {'check' if check else 'comparison'} proves nothing"] if comparison.problem else []
    for entries, outcome in (
        (comparison.events_of(EventKind.FAILING), "failed"),
        ([row for row in rows if row.fails], "regressed"),
        ([event for event in events if event.blocks], "may have regressed"),
    ):
        if count := _count_benchmarks(entries):
            parts.append(f"{text.plural(count, 'benchmark')} {outcome}")
    if accepted := _count_benchmarks(row for row in rows if row.is_accepted):
        parts.append(text.plural(accepted, "accepted regression") + ("" if parts else ", no others"))
    parts = parts or ["no regressions"]

    if check and check.benchmarks:
        parts.append(f"compared {check.compared} of {text.plural(check.benchmarks, 'benchmark')}")
    elif uncompared := _count_benchmarks(comparison.events_of(EventKind.UNCOMPARED)):  # a report without the counts
        parts.append(f"{text.plural(uncompared, 'benchmark')} not compared")
    counts = {
        "undecided": _count_benchmarks(row for row in rows if _passes_undecided(row)),
        "newly skipped": _count_benchmarks(comparison.events_of(EventKind.SKIPPED)),
        "removed": _count_benchmarks(comparison.events_of(EventKind.REMOVED)),
    }
    return text.join(*parts, *(f"{count} {label}" for label, count in counts.items() if count))


def _count_benchmarks(entries: Iterable[BenchmarkEvent | MetricRow]) -> int:
    return len({entry.benchmark for entry in entries})


def _passes_undecided(row: MetricRow) -> bool:
    return row.verdict is Verdict.UNDECIDED and not row.alarming and (row.exact or row.is_time)


def counts(comparison: Comparison) -> dict[str, int]:
    """Counts the metrics by their verdict's word. An accepted regression counts only as "accepted"."""
    found = Counter(_ACCEPTED if row.is_accepted else row.word for row in comparison.rows)
    return {word: found[word] for word in _COUNTED}


def tally(comparison: Comparison) -> str:
    """Returns the counts as text, such as "40 metrics: 1 slower, 39 same"."""
    counted = ", ".join(f"{count} {word}" for word, count in counts(comparison).items() if count)
    return text.join(text.plural(len(comparison.rows), "metric"), counted, by=": ")


def side_names(comparison: Comparison) -> tuple[str, str]:
    """Returns the names of the base and the head, each with its machine if two machines are compared."""
    base_machine, head_machine = comparison.machines or ("", "")
    base, head = _side_name(comparison.base), _side_name(comparison.head)
    return text.name_on(base, base_machine), text.name_on(head, head_machine)


def _side_name(side: ComparisonSide) -> str:
    # For a pull request, GitHub checks out a merge commit of its own, whose subject holds the pushed commit's hash.
    # That merge commit is on no page of the pull request, so the pushed commit is named first.
    commit = side.commit
    if commit and len(commit.parents) == 2 and commit.parents[1] in commit.subject:
        name = f"{commit.parents[1][:8]} (merged as {replace(side, dirty=False)})"
        return f"{name} with local edits" if side.dirty else name
    return str(side)


def sides(comparison: Comparison) -> str:
    """Returns a subtitle such as "From 1a2b3c4d to 5e6f7a8b"."""
    base, head = side_names(comparison)
    return f"From {base} to {head}"


def notes(found: Reportable) -> list[str]:
    """Returns the remarks that belong under the table."""
    comparison, check = unwrap(found)
    return ([MACHINES_NOTE] if comparison.machines else []) + (check.notes if check else [])


def by_benchmark(entries: Iterable[_Entry]) -> dict[str, list[_Entry]]:
    groups = defaultdict[str, list[_Entry]](list)
    for entry in entries:
        groups[entry.benchmark].append(entry)
    return dict(groups)


def regressions(comparison: Comparison) -> dict[str, list[MetricRow]]:
    """Returns the rows that fail the comparison, by benchmark."""
    return by_benchmark(row for row in comparison.rows if row.fails)


def split_rows(
    comparison: Comparison, rows: Iterable[MetricRow] | None = None
) -> tuple[list[MetricRow], list[MetricRow]]:
    """Splits the rows into those that a reader should see and the rest.

    The rest are the unchanged metrics, and those of a benchmark that an event already calls new or removed. If `rows`
    is given, they keep their order. Otherwise all rows are taken, with the failing ones first.
    """
    if rows is None:
        rows = sorted(comparison.rows, key=lambda row: (not row.fails, RANKS[row.verdict]))
    implied = {(event.benchmark, _IMPLIED_VERDICTS.get(event.kind)) for event in comparison.events}
    shown: list[MetricRow] = []
    rest: list[MetricRow] = []
    for row in rows:
        is_minor = row.verdict is Verdict.SAME or (row.benchmark, row.verdict) in implied
        (rest if is_minor else shown).append(row)
    return shown, rest


def table_cells(comparison: Comparison, rows: Sequence[MetricRow]) -> list[RowCells]:
    """Returns the cells of some of a comparison's rows. They name the machine if times come from more than one."""
    with_machine = has_several_machines(comparison)
    return [cells(row, with_machine) for row in rows]


def has_several_machines(comparison: Comparison) -> bool:
    """Returns whether the noisy metrics come from more than one stored machine or number of threads."""
    return len({(row.series.machine, row.series.threads) for row in comparison.rows if row.series.machine}) > 1


def cells(row: MetricRow, with_machine: bool = False) -> RowCells:
    series = row.series
    mark = "!" if row.is_accepted else text.MARKS[row.verdict]
    on = text.join(text.setting(series), text.machine(series) if with_machine else "")
    base, head = text.before_and_after(row.base, row.head, row.unit)
    return RowCells(f"{mark} {judgement(row)}", row.benchmark, on, row.metric, base, head, change(row), note(row))


def judgement(row: MetricRow) -> str:
    """Returns the verdict's word, as in "slower" or "slower, accepted"."""
    return text.join(row.word, _ACCEPTED if row.is_accepted else "")


def note(row: MetricRow) -> str:
    """Returns the row's own note, with what accepts it and, if it is undecided, the number of pairs."""
    is_open = row.verdict is Verdict.UNDECIDED and row.pairs
    pairs = f"after {text.plural(row.pairs, 'pair')}" if is_open else ""
    return text.join(row.accepted if row.is_accepted else "", row.note, pairs, by="; ")


def change(row: MetricRow) -> str:
    """Returns "1.12x (1.09x to 1.15x)" for a row with a ratio, and a percentage such as "+33%" for any other."""
    if row.ratio:
        return f"{text.format_ratio(row.ratio.value)} {interval(row)}"
    return text.change(row.base, row.head)


def interval(row: MetricRow) -> str:
    """Returns the interval of the row's ratio, such as "(1.09x to 1.15x)", or "" if it has no ratio."""
    if not row.ratio:
        return ""
    if row.verdict in (Verdict.UNDECIDED, Verdict.SAME) and row.ratio.high > WIDEST_INTERVAL * row.ratio.low:
        return "(too noisy to tell)"
    return f"({text.format_ratio(row.ratio.low)} to {text.format_ratio(row.ratio.high)})"


def sentence(row: MetricRow) -> str:
    """Returns the row as one line, such as "time: slower, 1 ms → 1.2 ms, 1.20x (1.15x to 1.25x)"."""
    texts = cells(row)
    facts = text.join(judgement(row), text.join(texts.base, texts.head, by=" → "), texts.change)
    return text.join(f"{text.name_on(texts.metric, texts.on)}: {facts}", texts.note, by="; ")


def values(row: MetricRow) -> str:
    """Returns both values for one cell of a page, such as "4 → 2". An unchanged exact value is given once."""
    if row.base == row.head and row.exact:
        return text.quantity(row.head, row.unit)
    return " → ".join(value or "none" for value in text.before_and_after(row.base, row.head, row.unit))


def percent_and_interval(row: MetricRow) -> str:
    """Returns the change for a page, such as "+12% (1.09x to 1.15x)", or "" if the value stayed."""
    size = text.change(row.base, row.head)
    return size and text.join(size, interval(row), by=" ")


def marked_change(row: MetricRow) -> str:
    """Returns the change behind its verdict's mark, such as "✗ +100%", or "" for an unchanged exact value."""
    if row.exact and row.base == row.head:
        return ""
    size = text.percent_change(row.base, row.head) or row.verdict
    return text.join(text.MARKS[row.verdict], size, interval(row), by=" ")


def event_reason(event: BenchmarkEvent) -> str:
    """Returns the event's reason, preceded by the trailer or flag that accepts it."""
    return f"({event.accepted}) {event.reason}".strip() if event.accepted else event.reason


def cause_reasons(check: CheckResult, limit: int | None = None) -> Iterator[tuple[Cause, list[str]]]:
    """Yields each cause with the sentences that explain it. `limit` caps the compiler's decisions among those."""
    moved = (row for row in check.comparison.rows if row.verdict is not Verdict.SAME)
    noisy = {(row.benchmark, row.target) for row in moved if not row.exact}
    for cause in check.causes:
        is_noisy = (cause.benchmark, cause.target) in noisy
        yield cause, explanations.reasons(cause.difference, is_noisy, benchmark_edited=False, limit=limit)


def explained_causes(check: CheckResult, limit: int | None = None) -> list[tuple[Cause, list[str]]]:
    """Returns the causes that have reasons, each with them. The causes of regressions come first."""
    regressed = regressions(check.comparison)
    explained = [(cause, reasons) for cause, reasons in cause_reasons(check, limit) if reasons]
    return sorted(explained, key=lambda pair: pair[0].benchmark not in regressed)


def cause_diffs(cause: Cause) -> list[ArtifactDiff]:
    """Returns the diffs that a report prints for a cause."""
    return [diff for diff in explanations.main_diffs(cause.difference) if diff.lines]


def trailers(check: CheckResult) -> list[str]:
    """Returns the commit trailers that would accept the first few benchmarks that regressed or may have.

    A character that cannot be printed becomes the wildcard `*`, so that the pattern still matches.
    """
    doubtful = (event.benchmark for event in check.comparison.events if event.blocks)
    names = list(dict.fromkeys([*regressions(check.comparison), *doubtful]))[:MAX_TRAILERS]
    return ["Perf-Accept: " + "".join(letter if letter.isprintable() else "*" for letter in name) for name in names]
