"""Tables and diffs for a terminal. Users' text goes in as `Text`, so it is never read as markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from perfboard.analysis.compare.commits import Comparison, Row
from perfboard.analysis.compare.model import CheckResult, EventKind, MetricRow
from perfboard.analysis.project import Project
from perfboard.analysis.series import Verdict
from perfboard.analysis.why.artifacts import ArtifactDiff
from perfboard.analysis.why.explanations import Why, explain_alert
from perfboard.exit_status import Exit
from perfboard.report import alert_text, comparison_text, explanations, text
from perfboard.report.escaping import escape_for_terminal, one_line
from perfboard.results.alerts import Alert, State

VERDICT_STYLES = {Verdict.WORSE: "bold red", Verdict.BETTER: "green", Verdict.UNDECIDED: "yellow"}
DIFF_LINES = 40  # of a diff that is not asked for whole

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def plain_text(content: str, style: str = "") -> Text:
    return Text(escape_for_terminal(content), style)


def print_table(console: Console, headers: Iterable[str], rows: list[list[Text]]) -> None:
    if rows:
        console.print(table_of(headers, rows))


def table_of(headers: Iterable[str], rows: list[list[Text]]) -> Padding:
    """Without the columns that are empty."""
    kept = [(header, cells) for header, *cells in zip(headers, *rows, strict=True) if any(cells)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header, _ in kept:
        is_number = header in ("base", "head", "before", "after", "change")
        table.add_column(header, justify="right" if is_number else "left", overflow="fold")
    for row in zip(*(cells for _, cells in kept), strict=True):
        table.add_row(*row)
    return Padding(table, (1, 0, 1, 2), expand=False)


def indent_block(content: Text, by: int = 2) -> Padding:
    """Also where it wraps, so that a line break in a user's text cannot pass for the start of another entry."""
    return Padding(content, (0, 0, 0, by), expand=False)


def diff_lines(diff: ArtifactDiff, limit: int | None) -> Iterator[Text]:
    shown = diff.lines[:limit]
    yield from (plain_text(line, _DIFF_STYLES.get(line[:1], "")) for line in shown)
    if left_out := len(diff.lines) - len(shown):
        yield Text(f"and {text.plural(left_out, 'more line')}", "dim")


def print_diff(console: Console, diff: ArtifactDiff, limit: int | None = DIFF_LINES) -> None:
    console.print(indent_block(plain_text(diff.name, "bold")))
    for line in diff_lines(diff, limit):
        console.print(Text("    ") + line, soft_wrap=True)


LISTED = 20  # benchmarks of each kind but the failing
EXPLAINED = 5  # causes, and failures with their whole reason
CAUSE_DIFF_LINES = 20
MAX_CELL = 1000

_GAP = 3  # characters between two columns of a table
_SPARE = 8  # characters for headers that are wider than their cells
_EVENT_STYLES = {EventKind.FAILING: "red", EventKind.UNCOMPARED: "yellow"}


def print_check(console: Console, check: CheckResult, everything: bool = False) -> None:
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


def _parts(console: Console, check: CheckResult, everything: bool) -> Iterator[RenderableType]:
    for label, commit, dirty in ("base", check.base, False), ("head", check.head, check.dirty):
        source = f"  ({check.baseline})" if label == "base" and check.baseline else ""
        yield _line(f"{label}  {comparison_text.side(commit, dirty)}  {commit.subject if commit else ''}") + _line(
            source, "dim"
        )
    shown, rest = comparison_text.split(check)
    yield from _measures(console, shown + rest if everything else shown)
    yield from _lists(check, everything)
    yield from _explanations(check, everything)
    for note in (
        *explanations.suspect_lines(check.suspects, None if everything else explanations.MAX_NAMED),
        *check.notes,
    ):
        yield plain_text(note, "yellow")
    if trailers := comparison_text.trailers(check):
        yield Text("If this is intended, pass --accept PATTERN or put this in a commit message:")
        yield from (indent_block(_line(trailer)) for trailer in trailers)
    if check.problem:
        yield plain_text(check.problem, "red")
    mark, style = ("✓", "bold green") if check.status is Exit.CLEAN else ("✗", "bold red")
    took = f", in {check.seconds:.0f} s" if check.seconds >= 1 else ""
    yield Text.assemble(
        (f"{mark} {comparison_text.headline(check)}", style), f"  ({comparison_text.tally(check)}{took})"
    )


def _measures(console: Console, measures: list[MetricRow]) -> Iterator[RenderableType]:
    """A table, unless it would have to break names into shreds: then two lines a metric."""
    rows = [_row(measure) for measure in measures]
    if not rows:
        yield ""
        return
    width = _SPARE + sum(max(map(len, column)) + _GAP for column in zip(*rows, strict=True))
    if width <= console.width:
        yield table_of(["", *comparison_text.RowCells._fields[1:]], rows)
        return
    yield ""
    for verdict, benchmark, on, metric, base, head, change, note in rows:
        yield indent_block(Text("  ").join([verdict, benchmark + (Text(" on ") + on if on else "")]))
        levels = Text(" → ").join(filter(None, (base, head)))
        yield indent_block(Text("  ").join(filter(None, (metric, levels, change, note))), 6)
    yield ""


def _row(measure: MetricRow) -> list[Text]:
    verdict, *others = comparison_text.cells(measure)
    style = "yellow" if comparison_text.is_accepted(measure) else VERDICT_STYLES.get(measure.verdict, "")
    return [_line(verdict, style), *map(_line, others)]


def _lists(check: CheckResult, everything: bool) -> Iterator[RenderableType]:
    for happening in EventKind:
        entries = comparison_text.listed_as(check, happening)
        shown = entries if everything or happening is EventKind.FAILING else entries[:LISTED]
        for place, entry in enumerate(shown):
            style = "red" if entry.blocks else _EVENT_STYLES.get(happening, "")
            yield _line(f"{happening}: {text.with_reason(entry.benchmark, comparison_text.reason(entry))}", style)
            if happening in comparison_text.TROUBLES and (everything or place < EXPLAINED):
                yield from (indent_block(plain_text(line, "dim"), 4) for line in text.detail_lines(entry.reason))
        if left_out := len(entries) - len(shown):
            yield Text(f"{happening}: and {left_out} more")
    if check.listed:
        yield ""


def _explanations(check: CheckResult, everything: bool) -> Iterator[RenderableType]:
    explained = list(comparison_text.explained(check, None if everything else explanations.MAX_NAMED))
    shown = explained if everything else explained[:EXPLAINED]
    for cause, reasons in shown:
        yield _line(text.name_on(cause.benchmark, cause.target), "bold")
        yield from (indent_block(_line(reason)) for reason in reasons)
        for diff in comparison_text.diffs(cause) if everything else comparison_text.diffs(cause)[:1]:
            yield indent_block(_line(diff.name, "bold"))
            yield from (indent_block(line, 4) for line in diff_lines(diff, None if everything else CAUSE_DIFF_LINES))
        yield ""
    if left_out := len(explained) - len(shown):
        yield Text(f"The Markdown and JSON reports explain {left_out} more.\n", "dim")


def _line(content: str, style: str = "") -> Text:
    return plain_text(one_line(content, MAX_CELL), style)


_HEADERS = "", "benchmark", "on", "metric", "base", "head", "change", "note"


def print_comparison(console: Console, comparison: Comparison, everything: bool) -> None:
    """`everything` adds the metrics that stayed the same."""
    for label, side in ("base", comparison.base), ("head", comparison.head):
        console.print(plain_text(f"{label}  {side}  {side.commit.subject if side.commit else ''}"))
    shown = [row for row in comparison.rows if everything or row.verdict is not Verdict.SAME]
    print_table(console, _HEADERS, [_cells(row) for row in shown])
    for outcome in comparison.outcomes:
        console.print(plain_text(f"{outcome.status}: {text.with_reason(outcome.benchmark, outcome.reason)}", "red"))
    hint = " (--all lists those too)" if len(shown) < len(comparison.rows) else ""
    console.print(comparison_text.verdict_tally(comparison) + hint)


def _cells(row: Row) -> list[Text]:
    series = row.series
    verdict = plain_text(text.verdict_label(row.verdict), VERDICT_STYLES.get(row.verdict, ""))
    base, head = text.before_and_after(row.base, row.head, series.unit)
    cells = (
        series.benchmark,
        text.setting(series),
        series.metric,
        base,
        head,
        comparison_text.percent_and_interval(row),
        row.note,
    )
    return [verdict, *map(plain_text, cells)]


LISTED_FINDINGS = 8
LISTED_REASONS = 2
SHOWN_COMMITS = 20

_STATE_STYLES = {State.OPEN: "bold red", State.ACKNOWLEDGED: "bold yellow", State.FIXED: "green"}


def print_alerts(console: Console, project: Project, alerts: Sequence[Alert]) -> None:
    for alert in alerts:
        _print_heading(console, project, alert)
        _print_findings(console, project, alert, LISTED_FINDINGS)
        if alert.withdrawn:
            continue
        why = explain_alert(project, alert, limit=1, diffs=False)
        lines = [line for found in why.explanations for line in explanations.reasons_for(found, LISTED_REASONS)]
        if lines := [*lines, *explanations.suspect_lines(why.suspects, explanations.MAX_NAMED)]:
            _print_lines(console, [*lines, ""])


def print_alert(console: Console, project: Project, alert: Alert, why: Why, whole_diffs: bool) -> None:
    _print_heading(console, project, alert)
    commit, commits = project.commits[alert.commit], project.between(alert.since, alert.until)
    _print_lines(console, [text.byline(commit)], "dim")
    _print_findings(console, project, alert, len(alert.findings))
    if 1 < len(commits) <= SHOWN_COMMITS:
        console.print("Commits that could be the cause", style="bold")
        listed = (
            f"{c.short}  {c.subject}" + ("" if c.sha in project.positions else "  (not measured)") for c in commits
        )
        _print_lines(console, [*listed, ""])
    if alert.triage:
        console.print("Triage", style="bold")
        decisions = (
            f"{t.time:%Y-%m-%d %H:%M} UTC  {alert_text.entry_label(t)}  {t.note}  {t.link}".rstrip()
            for t in alert.triage
        )
        _print_lines(console, [*decisions, ""])
    for line in explanations.suspect_lines(why.suspects):
        console.print(plain_text(line + "\n", "yellow"))
    _print_explanations(console, why, whole_diffs)


def _print_explanations(console: Console, why: Why, whole_diffs: bool) -> None:
    is_cut = False
    for found in why.explanations:
        if not (reasons := explanations.reasons_for(found)):
            continue
        console.print(
            plain_text(f"{explanations.subject(found)}, from {found.base.short} to {found.head.short}", "bold")
        )
        _print_lines(console, [*reasons, ""])
        diffs = found.difference.diffs if whole_diffs else list(explanations.main_diffs(found.difference))
        is_cut |= len(diffs) < len(found.difference.diffs)
        for diff in diffs:
            print_diff(console, diff, None if whole_diffs else DIFF_LINES)
            is_cut |= not whole_diffs and len(diff.lines) > DIFF_LINES
            console.print()
    if why.unexplained:
        console.print(f"{text.plural(why.unexplained, 'smaller change')} not explained; --all explains every one.")
    elif is_cut:
        console.print("--all prints every diff whole.")


def _print_heading(console: Console, project: Project, alert: Alert) -> None:
    state = plain_text(
        f"{alert_text.mark(alert)} alert {alert.id} ({alert_text.status(alert)})", _STATE_STYLES.get(alert.state, "")
    )
    console.print(state + plain_text(f"  {alert.commit[:8]}  {alert_text.title(project, alert)}", "bold"))
    noted = [f"{label}: {value}" for label, value in (("note", alert.note), ("link", alert.link)) if value]
    _print_lines(console, [*alert_text.remarks(project, alert), *noted])


def _print_findings(console: Console, project: Project, alert: Alert, limit: int) -> None:
    rows = [list(map(plain_text, alert_text.cells(project, finding, alert))) for finding in alert.findings[:limit]]
    print_table(console, alert_text.FindingCells._fields, rows)
    if left_out := len(alert.findings) - len(rows):
        _print_lines(console, [f"and {left_out} more, which `perfboard alerts {alert.id}` lists", ""])


def _print_lines(console: Console, lines: Sequence[str], style: str = "") -> None:
    for line in lines:
        console.print(indent_block(plain_text(line, style)) if line else "")
