"""A bisection in a terminal, and as data for `--format json`."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console

from perfboard.analysis.check.bisection import Bisection, BisectionStep
from perfboard.analysis.compare.model import MetricRow
from perfboard.report import comparison_text, explanations, text
from perfboard.report.escaping import one_line
from perfboard.report.terminal import plain_text, print_diff
from perfboard.results import Commit
from perfboard.results.json import to_jsonable

LISTED_FILES = 10
MAX_LINE = 400


def step_line(step: BisectionStep) -> str:
    evidence = text.summary_line(step.reading.why)
    if measure := step.reading.measure:
        cells = comparison_text.cells(measure)
        evidence = text.join(f"{measure.metric} {cells.head}", "" if measure.exact else cells.change)
    return one_line(text.join(f"{step.commit.short} is {step.reading.mark}", evidence, by=": "), MAX_LINE)


def print_bisection(console: Console, found: Bisection) -> None:
    for line, style in _lines(found):
        console.print(plain_text(line, style), soft_wrap=True)
    for diff in explanations.main_diffs(found.difference) if found.difference else ():
        console.print()
        print_diff(console, diff)
    for note in found.notes:
        console.print(plain_text(note, "yellow"), soft_wrap=True)


def _lines(found: Bisection) -> Iterator[tuple[str, str]]:
    span = f"{found.good.short}..{found.candidates[-1].short}"
    if found.problem:
        yield f"No commit is blamed in {span}: {found.problem}.", "bold yellow"
    elif culprit := found.culprit:
        yield f"The cause is {_named(culprit)}", "bold"
        yield f"  {text.byline(culprit)}", "dim"
    else:
        yield f"The cause is one of the {len(found.candidates)} commits of {span}:", "bold yellow"
        skips = {step.commit.sha: text.summary_line(step.reading.why) for step in found.steps}
        for commit in found.candidates[:-1]:
            yield one_line(f"  {_named(commit)}  (skipped: {skips[commit.sha]})", MAX_LINE), ""
        yield f"  {_named(found.candidates[-1])}  (the first that is known to be bad)", ""
    if found.change:
        yield one_line(f"  {found.benchmark}: {comparison_text.sentence(found.change)}", MAX_LINE), ""
    if found.failure:
        yield one_line(f"  {found.benchmark} fails: {text.summary_line(found.failure)}", MAX_LINE), ""
    yield from ((f"  {line}", "") for line in _explanation(found))


def _explanation(found: Bisection) -> list[str]:
    lines = list(explanations.suspect_lines(found.suspects, explanations.MAX_NAMED))
    if found.difference and found.change:
        lines = explanations.reasons(found.difference, not found.change.exact, found.benchmark_edited) + lines
    if found.files:
        lines.append(f"Files changed: {text.short_list(found.files, LISTED_FILES)}")
    if found.culprit and len(parents := found.culprit.parents) > 1:
        merged = parents[1][:8]
        lines.append(
            f"It is a merge. To look inside, bisect from $(git merge-base {parents[0][:8]} {merged}) to {merged}."
        )
    return lines


def _named(commit: Commit) -> str:
    return f"{commit.short}  {commit.subject}"


def bisection_document(found: Bisection) -> dict[str, Any]:
    return {
        "commit": found.culprit and found.culprit.sha,
        "culprit": to_jsonable(found.culprit),
        **{
            name: to_jsonable(getattr(found, name))
            for name in ("benchmark", "good", "candidates", "problem", "failure")
        },
        "change": _measure(found.change),
        "explanation": _explanation(found),
        **{name: to_jsonable(getattr(found, name)) for name in ("difference", "files", "notes")},
        "steps": list(map(_step, found.steps)),
    }


def _step(step: BisectionStep) -> dict[str, Any]:
    reading = step.reading
    return {"commit": step.commit.sha, "mark": reading.mark, "change": _measure(reading.measure), "why": reading.why}


def _measure(measure: MetricRow | None) -> dict[str, Any] | None:
    fields = "metric", "target", "unit", "exact", "base", "head", "verdict", "ratio", "pairs"
    return {name: to_jsonable(getattr(measure, name)) for name in fields} if measure else None
