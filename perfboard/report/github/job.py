"""Writes what a job of GitHub Actions can show without a token: its summary and its annotations."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from perfboard.analysis.compare.model import BenchmarkEvent, CheckResult, EventKind, MetricRow
from perfboard.report import comparison_text, text
from perfboard.report.escaping import escape_controls, one_line
from perfboard.report.markdown import to_markdown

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


def summary(check: CheckResult, path: Path, label: str) -> str:
    """Returns the Markdown to append to the step's summary at `path`, or "" if that has no room left."""
    taken = path.stat().st_size if path.exists() else 0
    room = MAX_SUMMARY - taken - 2
    page = to_markdown(check, room, label)
    if len(page.encode()) > room:
        return ""
    return f"\n\n{page}" if taken else page


def annotations(check: CheckResult) -> Iterator[str]:
    """Yields the workflow commands that annotate the benchmarks' lines.

    Whatever fails the check is an error, a harmless gap in it is a warning, and an accepted regression is a notice.
    """
    comparison = check.comparison
    errors = [_Annotation("The check proves nothing", "", [comparison.problem])] if comparison.problem else []
    errors += _for_events("Benchmark failed", comparison.events_of(EventKind.FAILING))
    errors += _for_events("Benchmark may have regressed", (event for event in comparison.events if event.blocks))
    errors += _for_rows("Performance regression", (row for row in comparison.rows if row.fails))
    gaps = (event for event in comparison.events_of(EventKind.UNCOMPARED) if not event.blocks)
    warnings = _for_events("Benchmark not compared", gaps)
    notices = _for_rows("Accepted regression", (row for row in comparison.rows if row.is_accepted))
    for level, found in ("error", errors), ("warning", warnings), ("notice", notices):
        if len(found) > MAX_ANNOTATIONS:
            kept = found[: MAX_ANNOTATIONS - 1]
            found = [*kept, _Annotation("perfboard", "", [f"The job summary lists {len(found) - len(kept)} more."])]
        yield from (_command(level, annotation, check.places.get(annotation.benchmark)) for annotation in found)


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


def _command(level: str, annotation: _Annotation, place: tuple[str, int] | None) -> str:
    """Returns the workflow command for an annotation, such as `::error file=a.py,line=3,title=...::message`."""
    properties = {"file": place[0], "line": str(max(place[1], 1))} if place else {}
    properties["title"] = annotation.title
    listed = ",".join(f"{name}={escape_controls(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    message = escape_controls("\n".join(filter(None, (one_line(annotation.benchmark, 300), *annotation.lines))))
    if len(message) > MAX_MESSAGE:
        message = f"{message[:MAX_MESSAGE]}…"
    return f"::{level} {listed}::{message.translate(_IN_MESSAGE)}"
