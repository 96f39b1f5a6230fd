"""A check in words, the same in every report."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfboard.analysis.compare.commits import Comparison, Row
from perfboard.analysis.compare.model import BenchmarkEvent, Cause, CheckResult, EventKind, MetricRow
from perfboard.analysis.series import Verdict
from perfboard.analysis.why.artifacts import ArtifactDiff
from perfboard.report import explanations, text
from perfboard.results import Commit

NAMED_TO_ACCEPT = 5
TROUBLES = EventKind.FAILING, EventKind.UNCOMPARED  # their reasons are shown whole

_ACCEPTED = "accepted"
_WORDS = ["worse", "slower", _ACCEPTED, "better", "faster", "changed", "new", "removed", "undecided", "same"]


class RowCells(NamedTuple):
    verdict: str
    benchmark: str
    on: str
    metric: str
    base: str
    head: str
    change: str
    note: str


def headline(check: CheckResult) -> str:
    """Such as "no regressions, compared 9 of 10 benchmarks, 2 removed"."""
    parts = ["the check proves nothing"] if check.problem else []
    if failing := _count(listed_as(check, EventKind.FAILING)):
        parts.append(f"{text.plural(failing, 'benchmark')} failed")
    if regressed := len(regressions(check)):
        parts.append(f"{text.plural(regressed, 'benchmark')} regressed")
    if doubtful := _count(entry for entry in check.listed if entry.blocks):
        parts.append(f"{text.plural(doubtful, 'benchmark')} may have regressed")
    if accepted := _count(measure for measure in check.measures if is_accepted(measure)):
        parts.append(text.plural(accepted, "accepted regression") + ("" if parts else ", no others"))
    counts = {
        "undecided": _count(measure for measure in check.measures if _is_open(measure)),
        "newly skipped": _count(listed_as(check, EventKind.SKIPPED)),
        "removed": _count(listed_as(check, EventKind.REMOVED)),
    }
    compared = f"compared {check.compared} of {text.plural(check.benchmarks, 'benchmark')}" if check.benchmarks else ""
    if not check.benchmarks and (gap := _count(listed_as(check, EventKind.UNCOMPARED))):  # a report without the counts
        compared = f"{text.plural(gap, 'benchmark')} not compared"
    return text.join(*parts or ["no regressions"], compared, *(f"{n} {what}" for what, n in counts.items() if n))


def _count(entries: Iterable[BenchmarkEvent | MetricRow]) -> int:
    return len({entry.benchmark for entry in entries})


def _is_open(measure: MetricRow) -> bool:
    return measure.verdict is Verdict.UNDECIDED and not measure.alarming and (measure.exact or measure.unit == "s")


def reason(entry: BenchmarkEvent) -> str:
    """Why a benchmark is listed, and who has accepted that."""
    return f"({entry.accepted}) {entry.reason}".strip() if entry.accepted else entry.reason


def listed_as(check: CheckResult, happening: EventKind) -> list[BenchmarkEvent]:
    return [entry for entry in check.listed if entry.happening is happening]


def is_accepted(measure: MetricRow) -> bool:
    return measure.verdict is Verdict.WORSE and bool(measure.accepted)


def regressions(check: CheckResult) -> dict[str, list[MetricRow]]:
    """Those that fail the check, by benchmark."""
    return by_benchmark([measure for measure in check.measures if measure.fails])


def by_benchmark(measures: list[MetricRow]) -> dict[str, list[MetricRow]]:
    found: dict[str, list[MetricRow]] = {}
    for measure in measures:
        found.setdefault(measure.benchmark, []).append(measure)
    return found


def counts(check: CheckResult) -> dict[str, int]:
    """Of the metrics, by verdict. An accepted regression counts as that alone."""
    found = Counter(_ACCEPTED if is_accepted(measure) else measure.word for measure in check.measures)
    return {word: found[word] for word in _WORDS}


def tally(check: CheckResult) -> str:
    """Such as "40 metrics: 1 slower, 39 same"."""
    counted = ", ".join(f"{count} {word}" for word, count in counts(check).items() if count)
    return text.join(text.plural(len(check.measures), "metric"), counted, by=": ")


def split(check: CheckResult) -> tuple[list[MetricRow], list[MetricRow]]:
    """What a reader should see, with what fails the check first, and the rest.

    A benchmark that is listed as new or removed does not take a row for each of its metrics as well.
    """
    listed = {(entry.benchmark, entry.happening.value) for entry in check.listed}
    shown: list[MetricRow] = []
    rest: list[MetricRow] = []
    for measure in sorted(check.measures, key=lambda m: (list(Verdict).index(m.verdict), not m.fails)):
        came_or_went = measure.verdict in (Verdict.NEW, Verdict.REMOVED)
        is_listed = came_or_went and (measure.benchmark, measure.verdict.value) in listed
        (rest if is_listed or measure.verdict is Verdict.SAME else shown).append(measure)
    return shown, rest


def cells(measure: MetricRow) -> RowCells:
    verdict = f"{'!' if is_accepted(measure) else text.MARKS[measure.verdict]} {judgement(measure)}"
    notes = [measure.accepted if is_accepted(measure) else "", measure.note]
    if measure.verdict is Verdict.UNDECIDED and measure.pairs:
        notes.append(f"after {text.plural(measure.pairs, 'pair')}")
    levels = text.before_and_after(measure.base, measure.head, measure.unit)
    note = text.join(*notes, by="; ")
    return RowCells(verdict, measure.benchmark, measure.target, measure.metric, *levels, _change(measure), note)


def _change(measure: MetricRow) -> str:
    if ratio := measure.ratio:
        return f"{text.format_ratio(ratio.value)} ({text.format_ratio(ratio.low)} to {text.format_ratio(ratio.high)})"
    return text.change(measure.base, measure.head)


def judgement(measure: MetricRow) -> str:
    """Such as "slower, accepted"."""
    return text.join(measure.word, _ACCEPTED if is_accepted(measure) else "")


def sentence(measure: MetricRow) -> str:
    """Such as "time: slower, 1 ms → 1.2 ms, 1.20x (1.15x to 1.25x)"."""
    row = cells(measure)
    facts = text.join(judgement(measure), text.join(row.base, row.head, by=" → "), row.change)
    return text.join(f"{text.name_on(row.metric, row.on)}: {facts}", row.note, by="; ")


def side(commit: Commit | None, dirty: bool = False) -> str:
    name = commit.short if commit else "a run without a commit"
    # GitHub's merge commit is on no page of the pull request, so the pushed commit comes first.
    if commit and len(commit.parents) == 2 and commit.subject.startswith(f"Merge {commit.parents[1]} into "):
        name = f"{commit.parents[1][:8]} (merged as {name})"
    return f"{name} with local edits" if dirty else name


def explained(check: CheckResult, limit: int | None = None) -> Iterator[tuple[Cause, list[str]]]:
    """Each cause that has something to say, with its reasons. Those of regressions come first."""
    noisy = {(m.benchmark, m.target) for m in check.measures if not m.exact and m.verdict is not Verdict.SAME}
    regressed = regressions(check)
    for cause in sorted(check.causes, key=lambda cause: cause.benchmark not in regressed):
        if reasons := explanations.reasons(cause.difference, (cause.benchmark, cause.target) in noisy, False, limit):
            yield cause, reasons


def diffs(cause: Cause) -> list[ArtifactDiff]:
    return [diff for diff in explanations.main_diffs(cause.difference) if diff.lines]


def trailers(check: CheckResult) -> list[str]:
    """The lines of a commit message that would accept the first regressions, and what may hide one."""
    doubtful = (entry.benchmark for entry in check.listed if entry.blocks)
    names = list(dict.fromkeys([*regressions(check), *doubtful]))[:NAMED_TO_ACCEPT]
    return ["Perf-Accept: " + "".join(letter if letter.isprintable() else "*" for letter in name) for name in names]


MACHINES_NOTE = "This compares two machines. A difference in time says which is faster, and is not a regression."
WIDEST = 100  # an interval around no change whose ends are further apart than this factor says nothing


def sides(comparison: Comparison, machines: tuple[str, str] | None) -> str:
    base_machine, head_machine = machines or ("", "")
    return (
        f"From {text.name_on(str(comparison.base), base_machine)} to {text.name_on(str(comparison.head), head_machine)}"
    )


def verdict_tally(comparison: Comparison) -> str:
    counts = [f"{comparison.count(verdict)} {verdict}" for verdict in Verdict if comparison.count(verdict)]
    return ", ".join(counts) or "no metrics"


def values(row: Row) -> str:
    """Such as "4 → 2". An exact value that stayed is given once."""
    if row.base == row.head and row.series.exact:
        return text.quantity(row.head, row.series.unit)
    return " → ".join(value or "none" for value in text.before_and_after(row.base, row.head, row.series.unit))


def interval(row: Row) -> str:
    """Of its ratio, such as "(1.09x to 1.15x)". Empty if it has none."""
    if not row.ratio:
        return ""
    if row.verdict in (Verdict.UNDECIDED, Verdict.SAME) and row.ratio.high > WIDEST * row.ratio.low:
        return "(too noisy to tell)"
    return f"({text.format_ratio(row.ratio.low)} to {text.format_ratio(row.ratio.high)})"


def percent_and_interval(row: Row) -> str:
    """Its size and its interval. Empty if the value stayed."""
    size = text.change(row.base, row.head)
    return size and text.join(size, interval(row), by=" ")


def marked_change(row: Row) -> str:
    """With its verdict's mark. Empty for an exact value that stayed."""
    if row.series.exact and row.base == row.head:
        return ""
    size = text.percent_change(row.base, row.head) or row.verdict
    return text.join(text.MARKS[row.verdict], size, interval(row), by=" ")
