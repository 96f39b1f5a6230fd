"""What a job shows without a token: its summary and its annotations."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from perfboard.analysis.check.outcome import Check, Happening, Listed
from perfboard.report import text
from perfboard.report.check import words
from perfboard.report.check.markdown import check_markdown
from perfboard.report.escaping import one_line, visible

MAX_SUMMARY = 1 << 20  # bytes a step; GitHub drops a larger summary whole
MAX_ANNOTATIONS = 10  # of each level in a step; GitHub drops the rest silently
MAX_MESSAGE = 4000  # the runner cuts at 4,096 characters

_DATA = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_MESSAGE, _IN_PROPERTY = str.maketrans(_DATA), str.maketrans(_DATA | {":": "%3A", ",": "%2C"})


class _Annotation(NamedTuple):
    title: str
    benchmark: str
    lines: list[str]


def summary(check: Check, path: Path, label: str) -> str:
    """What to add to the step's summary, which may hold something already. Empty if there is no room."""
    taken = path.stat().st_size if path.exists() else 0
    room = MAX_SUMMARY - taken - 2
    page = check_markdown(check, room, label)
    if len(page.encode()) > room:
        return ""
    return f"\n\n{page}" if taken else page


def annotations(check: Check) -> Iterator[str]:
    """Workflow commands: errors for what fails the check, warnings for its gaps, notices for accepted regressions."""

    def listed(title: str, entries: Iterable[Listed]) -> list[_Annotation]:
        return [_Annotation(title, entry.benchmark, [text.gist(words.reason(entry))]) for entry in entries]

    errors = [_Annotation("The check proves nothing", "", [check.problem])] if check.problem else []
    errors += listed("Benchmark failed", words.listed_as(check, Happening.FAILING))
    errors += listed("Benchmark may have regressed", (entry for entry in check.listed if entry.blocks))
    gaps = (entry for entry in words.listed_as(check, Happening.UNCOMPARED) if not entry.blocks)
    warnings = listed("Benchmark not compared", gaps)
    for name, measures in words.regressions(check).items():
        errors.append(_Annotation("Performance regression", name, list(map(words.sentence, measures))))
    accepted = words.by_benchmark(list(filter(words.is_accepted, check.measures)))
    notices = [_Annotation("Accepted regression", name, list(map(words.sentence, m))) for name, m in accepted.items()]
    for level, found in ("error", errors), ("warning", warnings), ("notice", notices):
        if len(found) > MAX_ANNOTATIONS:
            kept = found[: MAX_ANNOTATIONS - 1]
            found = [*kept, _Annotation("perfboard", "", [f"The job summary lists {len(found) - len(kept)} more."])]
        yield from (_command(level, annotation, check.places.get(annotation.benchmark)) for annotation in found)


def _command(level: str, annotation: _Annotation, place: tuple[str, int] | None) -> str:
    properties = {"file": place[0], "line": str(max(place[1], 1))} if place else {}
    properties["title"] = annotation.title
    listed = ",".join(f"{name}={visible(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    message = visible("\n".join(filter(None, (one_line(annotation.benchmark, 300), *annotation.lines))))
    if len(message) > MAX_MESSAGE:
        message = f"{message[:MAX_MESSAGE]}…"
    return f"::{level} {listed}::{message.translate(_IN_MESSAGE)}"
