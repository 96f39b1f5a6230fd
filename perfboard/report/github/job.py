"""Writes what a job of GitHub Actions can show without a token: its summary and its annotations."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from perfboard.analysis.compare.model import BenchmarkEvent, Cause, CheckResult, EventKind, MetricRow
from perfboard.report import blame_text, comparison_text, text
from perfboard.report.escaping import escape_controls, one_line
from perfboard.report.markdown import to_markdown
from perfboard.results.profile import FrameOrigin

MAX_SUMMARY = 1 << 20  # bytes a step; GitHub drops a larger summary whole
MAX_ANNOTATIONS = 10  # the most for each level in one step; GitHub drops the rest silently
MAX_MESSAGE = 4000  # the runner cuts at 4,096 characters

# The characters that a workflow command must escape in its message, and in the values of its properties.
_ESCAPES = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_MESSAGE = str.maketrans(_ESCAPES)
_IN_PROPERTY = str.maketrans(_ESCAPES | {":": "%3A", ",": "%2C"})


class _Annotation(NamedTuple):
    """Holds one annotation. An empty `benchmark` means that it is about the whole check."""

    title: str
    benchmark: str
    lines: list[str]
    place: tuple[str, int] | None = None  # the file and line, if they are not the benchmark's


def summary(check: CheckResult, path: Path, label: str) -> str:
    """Returns the Markdown to append to the step's summary at `path`, or "" if that has no room left."""
    taken = path.stat().st_size if path.exists() else 0
    room = MAX_SUMMARY - taken - 2
    page = to_markdown(check, room, label)
    if len(page.encode()) > room:
        return ""
    return f"\n\n{page}" if taken else page


def annotations(check: CheckResult) -> Iterator[str]:
    """Yields the workflow commands that annotate the benchmarks' lines, and the lines that are blamed.

    Whatever fails the check is an error. A benchmark that was not compared, but does not fail the check, is a warning.
    An accepted regression is a notice.
    """
    comparison = check.comparison
    errors = [_Annotation("The check proves nothing", "", [comparison.problem])] if comparison.problem else []
    errors += _for_events("Benchmark failed", comparison.events_of(EventKind.FAILING))
    errors += _for_events("Benchmark may have regressed", (event for event in comparison.events if event.blocks))
    regressions = [row for row in comparison.rows if row.fails]
    errors += _for_blamed_lines(check, regressions) + _for_rows("Performance regression", regressions)
    gaps = (event for event in comparison.events_of(EventKind.UNCOMPARED) if not event.blocks)
    warnings = _for_events("Benchmark not compared", gaps)
    notices = _for_rows("Accepted regression", (row for row in comparison.rows if row.is_accepted))
    for level, found in ("error", errors), ("warning", warnings), ("notice", notices):
        if len(found) > MAX_ANNOTATIONS:
            kept = found[: MAX_ANNOTATIONS - 1]
            found = [*kept, _Annotation("perfboard", "", [f"The job summary lists {len(found) - len(kept)} more."])]
        yield from (_command(level, each, each.place or check.places.get(each.benchmark)) for each in found)


def _for_events(title: str, events: Iterable[BenchmarkEvent]) -> list[_Annotation]:
    return [
        _Annotation(title, event.benchmark, [text.summary_line(comparison_text.event_reason(event))])
        for event in events
    ]


def _for_rows(title: str, rows: Iterable[MetricRow]) -> list[_Annotation]:
    """Returns one annotation for each benchmark, with a line for each of its rows."""
    return [
        _Annotation(title, benchmark, [comparison_text.sentence(row) for row in own])
        for benchmark, own in comparison_text.by_benchmark(rows).items()
    ]


def _for_blamed_lines(check: CheckResult, regressions: list[MetricRow]) -> list[_Annotation]:
    """Returns one annotation for each line of the project that causes a regression, however many benchmarks show it."""
    regressed = {(row.benchmark, row.target) for row in regressions}
    by_place = defaultdict[tuple[str, int], list[str]](list)
    for cause in check.causes:
        if (cause.benchmark, cause.target) in regressed:
            for place, (first, *details) in _blamed_lines(cause):
                by_place[place] += [first] if by_place[place] else [first, *details]
    return [_Annotation("Cause of a performance regression", "", lines, place) for place, lines in by_place.items()]


def _blamed_lines(cause: Cause) -> Iterator[tuple[tuple[str, int], list[str]]]:
    """Yields the project's lines of each first culprit's edit and of the compiler's first change, with what to say."""
    if (change := cause.difference.first_change) and change.location:
        yield (change.location.file, change.location.line), [f"{cause.benchmark}: {change.sentence}"]
    for blame in filter(blame_text.can_tell, cause.difference.blames):
        culprit = blame.culprits[0]
        if culprit.hunk and culprit.origin in (FrameOrigin.PROJECT, FrameOrigin.DISPATCH):
            lines = [blame_text.headline(cause.benchmark, blame), *blame_text.sentences(blame)]
            yield (culprit.hunk.file, culprit.hunk.line), lines


def _command(level: str, annotation: _Annotation, place: tuple[str, int] | None) -> str:
    """Returns the workflow command for an annotation, such as `::error file=a.py,line=3,title=...::message`."""
    properties = {"file": place[0], "line": str(max(place[1], 1))} if place else {}
    properties["title"] = annotation.title
    listed = ",".join(f"{name}={escape_controls(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    message = escape_controls("\n".join(filter(None, (one_line(annotation.benchmark, 300), *annotation.lines))))
    if len(message) > MAX_MESSAGE:
        message = f"{message[:MAX_MESSAGE]}…"
    return f"::{level} {listed}::{message.translate(_IN_MESSAGE)}"
