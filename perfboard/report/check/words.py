"""A check in words, the same in every report."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfboard.analysis.check.outcome import Cause, Check, Happening, Listed, Measure
from perfboard.analysis.series import Verdict
from perfboard.analysis.why.artifacts import ArtifactDiff
from perfboard.report import explanations, text
from perfboard.results import Commit

NAMED_TO_ACCEPT = 5
TROUBLES = Happening.FAILING, Happening.UNCOMPARED  # their reasons are shown whole

_ACCEPTED = "accepted"
_WORDS = ["worse", "slower", _ACCEPTED, "better", "faster", "changed", "new", "removed", "undecided", "same"]


class Cells(NamedTuple):
    verdict: str
    benchmark: str
    on: str
    metric: str
    base: str
    head: str
    change: str
    note: str


def headline(check: Check) -> str:
    """Such as "no regressions, compared 9 of 10 benchmarks, 2 removed"."""
    parts = ["the check proves nothing"] if check.problem else []
    if failing := _count(listed_as(check, Happening.FAILING)):
        parts.append(f"{text.plural(failing, 'benchmark')} failed")
    if regressed := len(regressions(check)):
        parts.append(f"{text.plural(regressed, 'benchmark')} regressed")
    if doubtful := _count(entry for entry in check.listed if entry.blocks):
        parts.append(f"{text.plural(doubtful, 'benchmark')} may have regressed")
    if accepted := _count(measure for measure in check.measures if is_accepted(measure)):
        parts.append(text.plural(accepted, "accepted regression") + ("" if parts else ", no others"))
    counts = {
        "undecided": _count(measure for measure in check.measures if _is_open(measure)),
        "newly skipped": _count(listed_as(check, Happening.SKIPPED)),
        "removed": _count(listed_as(check, Happening.REMOVED)),
    }
    compared = f"compared {check.compared} of {text.plural(check.benchmarks, 'benchmark')}" if check.benchmarks else ""
    if not check.benchmarks and (gap := _count(listed_as(check, Happening.UNCOMPARED))):  # a report without the counts
        compared = f"{text.plural(gap, 'benchmark')} not compared"
    return text.joined(*parts or ["no regressions"], compared, *(f"{n} {what}" for what, n in counts.items() if n))


def _count(entries: Iterable[Listed | Measure]) -> int:
    return len({entry.benchmark for entry in entries})


def _is_open(measure: Measure) -> bool:
    return measure.verdict is Verdict.UNDECIDED and not measure.alarming and (measure.exact or measure.unit == "s")


def reason(entry: Listed) -> str:
    """Why a benchmark is listed, and who has accepted that."""
    return f"({entry.accepted}) {entry.reason}".strip() if entry.accepted else entry.reason


def listed_as(check: Check, happening: Happening) -> list[Listed]:
    return [entry for entry in check.listed if entry.happening is happening]


def is_accepted(measure: Measure) -> bool:
    return measure.verdict is Verdict.WORSE and bool(measure.accepted)


def regressions(check: Check) -> dict[str, list[Measure]]:
    """Those that fail the check, by benchmark."""
    return by_benchmark([measure for measure in check.measures if measure.fails])


def by_benchmark(measures: list[Measure]) -> dict[str, list[Measure]]:
    found: dict[str, list[Measure]] = {}
    for measure in measures:
        found.setdefault(measure.benchmark, []).append(measure)
    return found


def counts(check: Check) -> dict[str, int]:
    """Of the metrics, by verdict. An accepted regression counts as that alone."""
    found = Counter(_ACCEPTED if is_accepted(measure) else measure.word for measure in check.measures)
    return {word: found[word] for word in _WORDS}


def tally(check: Check) -> str:
    """Such as "40 metrics: 1 slower, 39 same"."""
    counted = ", ".join(f"{count} {word}" for word, count in counts(check).items() if count)
    return text.joined(text.plural(len(check.measures), "metric"), counted, by=": ")


def split(check: Check) -> tuple[list[Measure], list[Measure]]:
    """What a reader should see, with what fails the check first, and the rest.

    A benchmark that is listed as new or removed does not take a row for each of its metrics as well.
    """
    listed = {(entry.benchmark, entry.happening.value) for entry in check.listed}
    shown: list[Measure] = []
    rest: list[Measure] = []
    for measure in sorted(check.measures, key=lambda m: (list(Verdict).index(m.verdict), not m.fails)):
        came_or_went = measure.verdict in (Verdict.NEW, Verdict.REMOVED)
        is_listed = came_or_went and (measure.benchmark, measure.verdict.value) in listed
        (rest if is_listed or measure.verdict is Verdict.SAME else shown).append(measure)
    return shown, rest


def cells(measure: Measure) -> Cells:
    verdict = f"{'!' if is_accepted(measure) else text.MARKS[measure.verdict]} {judgement(measure)}"
    notes = [measure.accepted if is_accepted(measure) else "", measure.note]
    if measure.verdict is Verdict.UNDECIDED and measure.pairs:
        notes.append(f"after {text.plural(measure.pairs, 'pair')}")
    levels = text.before_and_after(measure.base, measure.head, measure.unit)
    note = text.joined(*notes, by="; ")
    return Cells(verdict, measure.benchmark, measure.target, measure.metric, *levels, _change(measure), note)


def _change(measure: Measure) -> str:
    if ratio := measure.ratio:
        return f"{text.times(ratio.value)} ({text.times(ratio.low)} to {text.times(ratio.high)})"
    return text.change(measure.base, measure.head)


def judgement(measure: Measure) -> str:
    """Such as "slower, accepted"."""
    return text.joined(measure.word, _ACCEPTED if is_accepted(measure) else "")


def sentence(measure: Measure) -> str:
    """Such as "time: slower, 1 ms → 1.2 ms, 1.20x (1.15x to 1.25x)"."""
    row = cells(measure)
    facts = text.joined(judgement(measure), text.joined(row.base, row.head, by=" → "), row.change)
    return text.joined(f"{text.on(row.metric, row.on)}: {facts}", row.note, by="; ")


def side(commit: Commit | None, dirty: bool = False) -> str:
    name = commit.short if commit else "a run without a commit"
    # GitHub's merge commit is on no page of the pull request, so the pushed commit comes first.
    if commit and len(commit.parents) == 2 and commit.subject.startswith(f"Merge {commit.parents[1]} into "):
        name = f"{commit.parents[1][:8]} (merged as {name})"
    return f"{name} with local edits" if dirty else name


def explained(check: Check, limit: int | None = None) -> Iterator[tuple[Cause, list[str]]]:
    """Each cause that has something to say, with its reasons. Those of regressions come first."""
    noisy = {(m.benchmark, m.target) for m in check.measures if not m.exact and m.verdict is not Verdict.SAME}
    regressed = regressions(check)
    for cause in sorted(check.causes, key=lambda cause: cause.benchmark not in regressed):
        if reasons := explanations.reasons(cause.difference, (cause.benchmark, cause.target) in noisy, False, limit):
            yield cause, reasons


def diffs(cause: Cause) -> list[ArtifactDiff]:
    return [diff for diff in explanations.telling_diffs(cause.difference) if diff.lines]


def trailers(check: Check) -> list[str]:
    """The lines of a commit message that would accept the first regressions, and what may hide one."""
    doubtful = (entry.benchmark for entry in check.listed if entry.blocks)
    names = list(dict.fromkeys([*regressions(check), *doubtful]))[:NAMED_TO_ACCEPT]
    return ["Perf-Accept: " + "".join(letter if letter.isprintable() else "*" for letter in name) for name in names]
