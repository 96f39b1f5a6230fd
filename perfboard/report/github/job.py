"""What a job shows without a token: its summary and its annotations."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from perfboard.analysis.compare.model import BenchmarkEvent, CheckResult, EventKind
from perfboard.report import comparison_text, text
from perfboard.report.escaping import escape_controls, one_line
from perfboard.report.markdown import to_markdown

MAX_SUMMARY = 1 << 20  # bytes a step; GitHub drops a larger summary whole
MAX_ANNOTATIONS = 10  # of each level in a step; GitHub drops the rest silently
MAX_MESSAGE = 4000  # the runner cuts at 4,096 characters

_DATA = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_MESSAGE, _IN_PROPERTY = str.maketrans(_DATA), str.maketrans(_DATA | {":": "%3A", ",": "%2C"})


class _Annotation(NamedTuple):
    title: str
    benchmark: str
    lines: list[str]


def summary(check: CheckResult, path: Path, label: str) -> str:
    """What to add to the step's summary, which may hold something already. Empty if there is no room."""
    taken = path.stat().st_size if path.exists() else 0
    room = MAX_SUMMARY - taken - 2
    page = to_markdown(check, room, label)
    if len(page.encode()) > room:
        return ""
    return f"\n\n{page}" if taken else page


def annotations(check: CheckResult) -> Iterator[str]:
    """Workflow commands: errors for what fails the check, warnings for its gaps, notices for accepted regressions."""

    def listed(title: str, entries: Iterable[BenchmarkEvent]) -> list[_Annotation]:
        return [
            _Annotation(title, entry.benchmark, [text.summary_line(comparison_text.reason(entry))]) for entry in entries
        ]

    errors = [_Annotation("The check proves nothing", "", [check.problem])] if check.problem else []
    errors += listed("Benchmark failed", comparison_text.listed_as(check, EventKind.FAILING))
    errors += listed("Benchmark may have regressed", (entry for entry in check.listed if entry.blocks))
    gaps = (entry for entry in comparison_text.listed_as(check, EventKind.UNCOMPARED) if not entry.blocks)
    warnings = listed("Benchmark not compared", gaps)
    for name, measures in comparison_text.regressions(check).items():
        errors.append(_Annotation("Performance regression", name, list(map(comparison_text.sentence, measures))))
    accepted = comparison_text.by_benchmark(list(filter(comparison_text.is_accepted, check.measures)))
    notices = [
        _Annotation("Accepted regression", name, list(map(comparison_text.sentence, m))) for name, m in accepted.items()
    ]
    for level, found in ("error", errors), ("warning", warnings), ("notice", notices):
        if len(found) > MAX_ANNOTATIONS:
            kept = found[: MAX_ANNOTATIONS - 1]
            found = [*kept, _Annotation("perfboard", "", [f"The job summary lists {len(found) - len(kept)} more."])]
        yield from (_command(level, annotation, check.places.get(annotation.benchmark)) for annotation in found)


def _command(level: str, annotation: _Annotation, place: tuple[str, int] | None) -> str:
    properties = {"file": place[0], "line": str(max(place[1], 1))} if place else {}
    properties["title"] = annotation.title
    listed = ",".join(f"{name}={escape_controls(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    message = escape_controls("\n".join(filter(None, (one_line(annotation.benchmark, 300), *annotation.lines))))
    if len(message) > MAX_MESSAGE:
        message = f"{message[:MAX_MESSAGE]}…"
    return f"::{level} {listed}::{message.translate(_IN_MESSAGE)}"
