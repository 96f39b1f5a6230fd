"""A check in a terminal, or in the log of a CI job."""

from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from perfboard.analysis.check.outcome import Check, Happening, Measure
from perfboard.exit_status import Exit
from perfboard.report import explanations, text
from perfboard.report.check import words
from perfboard.report.escaping import one_line
from perfboard.report.terminal import VERDICT_STYLES, diff_lines, indented, plain_text, table_of

LISTED = 20  # benchmarks of each kind but the failing
EXPLAINED = 5  # causes, and failures with their whole reason
DIFF_LINES = 20
MAX_CELL = 1000

_GAP = 3  # characters between two columns of a table
_SPARE = 8  # characters for headers that are wider than their cells
_STYLES = {Happening.FAILING: "red", Happening.UNCOMPARED: "yellow"}


def print_check(console: Console, check: Check, everything: bool = False) -> None:
    """`everything` adds the metrics that stayed the same, and cuts no list or diff short."""
    for line in console.render_lines(Group(*_parts(console, check, everything)), pad=False):
        # Wrapping can bring the :: of a benchmark's name to the start of a line, where a CI runner would obey it.
        is_command = "".join(segment.text for segment in line).lstrip().startswith("::")
        escape = Segment("\\" if is_command else "")
        console.print(Segments([escape, *_trimmed(line), Segment.line()]), crop=False)


def _trimmed(line: list[Segment]) -> list[Segment]:
    while line and not line[-1].text.strip():
        line = line[:-1]
    return [*line[:-1], *(Segment(last.text.rstrip(), last.style) for last in line[-1:])]


def _parts(console: Console, check: Check, everything: bool) -> Iterator[RenderableType]:
    for label, commit, dirty in ("base", check.base, False), ("head", check.head, check.dirty):
        source = f"  ({check.baseline})" if label == "base" and check.baseline else ""
        yield _line(f"{label}  {words.side(commit, dirty)}  {commit.subject if commit else ''}") + _line(source, "dim")
    shown, rest = words.split(check)
    yield from _measures(console, shown + rest if everything else shown)
    yield from _lists(check, everything)
    yield from _explanations(check, everything)
    for note in *explanations.suspicions(check.suspects, None if everything else explanations.MAX_NAMED), *check.notes:
        yield plain_text(note, "yellow")
    if trailers := words.trailers(check):
        yield Text("If this is intended, pass --accept PATTERN or put this in a commit message:")
        yield from (indented(_line(trailer)) for trailer in trailers)
    if check.problem:
        yield plain_text(check.problem, "red")
    mark, style = ("✓", "bold green") if check.status is Exit.CLEAN else ("✗", "bold red")
    took = f", in {check.seconds:.0f} s" if check.seconds >= 1 else ""
    yield Text.assemble((f"{mark} {words.headline(check)}", style), f"  ({words.tally(check)}{took})")


def _measures(console: Console, measures: list[Measure]) -> Iterator[RenderableType]:
    """A table, unless it would have to break names into shreds: then two lines a metric."""
    rows = [_row(measure) for measure in measures]
    if not rows:
        yield ""
        return
    width = _SPARE + sum(max(map(len, column)) + _GAP for column in zip(*rows, strict=True))
    if width <= console.width:
        yield table_of(["", *words.Cells._fields[1:]], rows)
        return
    yield ""
    for verdict, benchmark, on, metric, base, head, change, note in rows:
        yield indented(Text("  ").join([verdict, benchmark + (Text(" on ") + on if on else "")]))
        levels = Text(" → ").join(filter(None, (base, head)))
        yield indented(Text("  ").join(filter(None, (metric, levels, change, note))), 6)
    yield ""


def _row(measure: Measure) -> list[Text]:
    verdict, *others = words.cells(measure)
    style = "yellow" if words.is_accepted(measure) else VERDICT_STYLES.get(measure.verdict, "")
    return [_line(verdict, style), *map(_line, others)]


def _lists(check: Check, everything: bool) -> Iterator[RenderableType]:
    for happening in Happening:
        entries = words.listed_as(check, happening)
        shown = entries if everything or happening is Happening.FAILING else entries[:LISTED]
        for place, entry in enumerate(shown):
            style = "red" if entry.blocks else _STYLES.get(happening, "")
            yield _line(f"{happening}: {text.with_reason(entry.benchmark, words.reason(entry))}", style)
            if happening in words.TROUBLES and (everything or place < EXPLAINED):
                yield from (indented(plain_text(line, "dim"), 4) for line in text.details(entry.reason))
        if left_out := len(entries) - len(shown):
            yield Text(f"{happening}: and {left_out} more")
    if check.listed:
        yield ""


def _explanations(check: Check, everything: bool) -> Iterator[RenderableType]:
    explained = list(words.explained(check, None if everything else explanations.MAX_NAMED))
    shown = explained if everything else explained[:EXPLAINED]
    for cause, reasons in shown:
        yield _line(text.on(cause.benchmark, cause.target), "bold")
        yield from (indented(_line(reason)) for reason in reasons)
        for diff in words.diffs(cause) if everything else words.diffs(cause)[:1]:
            yield indented(_line(diff.name, "bold"))
            yield from (indented(line, 4) for line in diff_lines(diff, None if everything else DIFF_LINES))
        yield ""
    if left_out := len(explained) - len(shown):
        yield Text(f"The Markdown and JSON reports explain {left_out} more.\n", "dim")


def _line(content: str, style: str = "") -> Text:
    return plain_text(one_line(content, MAX_CELL), style)
