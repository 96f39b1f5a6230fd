"""Prints comparisons, checks, alerts and bisections to a terminal or a CI job's log.

Users' text goes to rich as escaped `Text`, so it is never read as markup and cannot steer the terminal.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from perfboard.analysis.check.bisection import Bisection, BisectionStep
from perfboard.analysis.compare.model import CheckResult, Comparison, EventKind, MetricRow, Reportable, unwrap
from perfboard.analysis.project import Project
from perfboard.analysis.series import Verdict
from perfboard.analysis.views.profiles import function_costs
from perfboard.analysis.why.artifacts import ArtifactDiff
from perfboard.analysis.why.explanations import Why, explain_alert
from perfboard.exit_status import Exit
from perfboard.report import alert_text, blame_text, comparison_text, explanations, text
from perfboard.report.escaping import escape_for_terminal, one_line
from perfboard.results.alerts import Alert, State
from perfboard.results.blame import Blame
from perfboard.results.profile import Profile

# How much is printed unless the user asks for everything.
MAX_EVENTS = 20  # the most events listed of each kind; failures are all listed
MAX_EXPLAINED = 5  # causes, and failures with their whole reason
MAX_DIFF_LINES = 40  # in an alert or a bisection
MAX_CAUSE_DIFF_LINES = 20  # in a check
MAX_FINDINGS = 8  # the most findings shown for each alert in a list of alerts
MAX_REASONS = 2  # the most changed decisions of the compiler that are named for each of those alerts
MAX_FUNCTIONS = 20  # in the table of a profile
# These limits always hold.
MAX_COMMITS = 20  # an alert with more candidate commits lists none
MAX_CELL = 1000  # characters
MAX_BISECTION_LINE = 400  # characters

_COLUMN_GAP = 3  # characters between two columns of a table
_HEADER_ALLOWANCE = 8  # characters for headers that are wider than their cells
_VERDICT_STYLES = {Verdict.BETTER: "green", Verdict.UNDECIDED: "yellow"}
_EVENT_STYLES = {EventKind.FAILING: "red", EventKind.UNCOMPARED: "yellow"}
_STATE_STYLES = {State.OPEN: "bold red", State.ACKNOWLEDGED: "bold yellow", State.FIXED: "green"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def print_comparison(console: Console, found: Reportable, everything: bool = False) -> None:
    """Prints a comparison or a check. `everything` adds the unchanged metrics, and cuts no list or diff short."""
    for line in console.render_lines(Group(*_comparison_parts(console, found, everything)), pad=False):
        # Wrapping can bring the :: of a benchmark's name to the start of a line, where a CI runner would obey it.
        is_command = "".join(segment.text for segment in line).lstrip().startswith("::")
        escape = Segment("\\" if is_command else "")
        console.print(Segments([escape, *_strip_trailing_space(line), Segment.line()]), crop=False)


def _strip_trailing_space(line: list[Segment]) -> list[Segment]:
    while line and not line[-1].text.strip():
        line = line[:-1]
    return [*line[:-1], Segment(line[-1].text.rstrip(), line[-1].style)] if line else []


def _comparison_parts(console: Console, found: Reportable, everything: bool) -> Iterator[RenderableType]:
    comparison, check = unwrap(found)
    base_name, head_name = comparison_text.side_names(comparison)
    base, head = comparison.base.commit, comparison.head.commit
    source = _line(f"  ({check.baseline})" if check and check.baseline else "", "dim")
    yield _line(f"base  {base_name}  {base.subject if base else ''}") + source
    yield _line(f"head  {head_name}  {head.subject if head else ''}")
    shown, rest = comparison_text.split_rows(comparison)
    yield from _rows(console, comparison, shown + rest if everything else shown)
    yield from _events(comparison, everything)
    if check:
        yield from _causes(check, everything)
    yield from (plain_text(note, "yellow") for note in comparison_text.notes(found))
    if check and (trailers := comparison_text.trailers(check)):
        yield Text("If this is intended, pass --accept PATTERN or put this in a commit message:")
        yield from (_indent(_line(trailer)) for trailer in trailers)
    if comparison.problem:
        yield plain_text(comparison.problem, "red")

    mark, style = ("✓", "bold green") if comparison.status is Exit.CLEAN else ("✗", "bold red")
    details = comparison_text.tally(comparison)
    if check and check.seconds >= 1:
        details += f", in {check.seconds:.0f} s"
    if not check and rest and not everything:  # a check may be running in pytest, which has no such flag
        details += "; --all lists them all"
    yield Text.assemble((f"{mark} {comparison_text.headline(found)}", style), f"  ({details})")


def _rows(console: Console, comparison: Comparison, rows: Sequence[MetricRow]) -> Iterator[RenderableType]:
    """Yields a table of the rows, or two lines for each row if the table would be wider than the console."""
    if not rows:
        yield ""
        return
    cells = [
        [_line(verdict, _row_style(row)), *map(_line, others)]
        for row, (verdict, *others) in zip(rows, comparison_text.table_cells(comparison, rows), strict=True)
    ]
    width = _HEADER_ALLOWANCE + sum(max(map(len, column)) + _COLUMN_GAP for column in zip(*cells, strict=True))
    if width <= console.width:
        yield _table(comparison_text.HEADERS, cells, comparison_text.NUMBER_COLUMNS)
        return
    yield ""
    for verdict, benchmark, on, metric, base, head, change, note in cells:
        yield _indent(Text("  ").join([verdict, benchmark + (Text(" on ") + on if on else "")]))
        levels = Text(" → ").join(filter(None, (base, head)))
        yield _indent(Text("  ").join(filter(None, (metric, levels, change, note))), 6)
    yield ""


def _row_style(row: MetricRow) -> str:
    if row.is_regression:
        return "yellow" if row.is_accepted else "bold red"
    return _VERDICT_STYLES.get(row.verdict, "")


def _events(comparison: Comparison, everything: bool) -> Iterator[RenderableType]:
    for kind in EventKind:
        events = comparison.events_of(kind)
        shown = events if everything or kind is EventKind.FAILING else events[:MAX_EVENTS]
        for index, event in enumerate(shown):
            style = "red" if event.blocks else _EVENT_STYLES.get(kind, "")
            yield _line(f"{kind}: {text.with_reason(event.benchmark, comparison_text.event_reason(event))}", style)
            if kind in comparison_text.KINDS_WITH_LOGS and (everything or index < MAX_EXPLAINED):
                yield from (_indent(plain_text(line, "dim"), 4) for line in text.detail_lines(event.reason))
        if left_out := len(events) - len(shown):
            yield Text(f"{kind}: and {left_out} more")
    if comparison.events:
        yield ""


def _causes(check: CheckResult, everything: bool) -> Iterator[RenderableType]:
    """Yields the explanation of each benchmark that moved, and then what else differs between the sides."""
    max_named = None if everything else explanations.MAX_NAMED
    explained = comparison_text.explained_causes(check, max_named)
    shown = explained if everything else explained[:MAX_EXPLAINED]
    for cause, reasons in shown:
        yield _line(text.name_on(cause.benchmark, cause.target), "bold")
        yield from (_indent(_reason(reason)) for reason in reasons)
        hunks, diffs = explanations.hunk_diffs(cause.difference.blames), comparison_text.cause_diffs(cause)
        for diff in hunks + diffs if everything else hunks[:1] + diffs[:1]:
            yield _indent(_line(diff.name, "bold"))
            yield from (_indent(line, 4) for line in _diff_lines(diff, None if everything else MAX_CAUSE_DIFF_LINES))
        yield ""
    if left_out := len(explained) - len(shown):
        yield Text(f"The Markdown and JSON reports explain {left_out} more.\n", "dim")
    yield from (plain_text(line, "yellow") for line in explanations.suspect_lines(check.suspects, max_named))


def print_alerts(console: Console, project: Project, alerts: Sequence[Alert]) -> None:
    """Prints a list of alerts, each with its first few findings and a short explanation."""
    for alert in alerts:
        _print_heading(console, project, alert)
        _print_findings(console, project, alert, MAX_FINDINGS)
        if alert.withdrawn:
            continue
        why = explain_alert(project, alert, limit=1, diffs=False)
        lines = [line for found in why.explanations for line in explanations.reasons_for(found, MAX_REASONS)]
        if lines := [*lines, *explanations.suspect_lines(why.suspects, explanations.MAX_NAMED)]:
            _print_reasons(console, lines)


def print_alert(console: Console, project: Project, alert: Alert, why: Why, whole_diffs: bool) -> None:
    """Prints one alert in full: its findings, candidate commits, triage and explanation."""
    _print_heading(console, project, alert)
    commit, commits = project.commits[alert.commit], project.between(alert.since, alert.until)
    _print_lines(console, [text.byline(commit)], "dim")
    _print_findings(console, project, alert, len(alert.findings))
    if 1 < len(commits) <= MAX_COMMITS:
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
        _print_reasons(console, reasons)
        diffs = found.difference.diffs if whole_diffs else list(explanations.main_diffs(found.difference))
        is_cut |= len(diffs) < len(found.difference.diffs)
        for diff in explanations.hunk_diffs(found.difference.blames) + diffs:
            _print_diff(console, diff, None if whole_diffs else MAX_DIFF_LINES)
            is_cut |= not whole_diffs and len(diff.lines) > MAX_DIFF_LINES
            console.print()
    if advice := explanations.advice_for(why):
        console.print(plain_text(advice, "dim"), soft_wrap=True)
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
    if rows:
        console.print(_table(alert_text.FindingCells._fields, rows, alert_text.NUMBER_COLUMNS))
    if left_out := len(alert.findings) - len(rows):
        _print_lines(console, [f"and {left_out} more, which `perfboard alerts {alert.id}` lists", ""])


def _print_lines(console: Console, lines: Sequence[str], style: str = "") -> None:
    for line in lines:
        console.print(_indent(plain_text(line, style)) if line else "")


def _print_reasons(console: Console, reasons: Sequence[str]) -> None:
    console.print(*(_indent(_reason(reason)) for reason in reasons), "")


def step_line(step: BisectionStep) -> str:
    """Returns one step of a bisection as a line of progress, such as "1a2b3c4d is bad: dispatches 2"."""
    evidence = text.summary_line(step.verdict.why)
    if row := step.verdict.change:
        cells = comparison_text.cells(row)
        evidence = text.join(f"{row.metric} {cells.head}", "" if row.exact else cells.change)
    return one_line(text.join(f"{step.commit.short} is {step.verdict.mark}", evidence, by=": "), MAX_BISECTION_LINE)


def print_bisection(console: Console, found: Bisection) -> None:
    for line, style in _bisection_lines(found):
        console.print(plain_text(line, style), soft_wrap=True)
    for reason in explanations.bisection_reasons(found):
        console.print(Text("  ") + _reason(reason), soft_wrap=True)
    if difference := found.difference:
        for diff in *explanations.hunk_diffs(difference.blames), *explanations.main_diffs(difference):
            console.print()
            _print_diff(console, diff, MAX_DIFF_LINES)
    for note in found.notes:
        console.print(plain_text(note, "yellow"), soft_wrap=True)


def _bisection_lines(found: Bisection) -> Iterator[tuple[str, str]]:
    """Yields the lines that say which commit is blamed and what got worse, each with its style."""
    *skipped, last = found.candidates
    span = f"{found.good.short}..{last.short}"
    if found.problem:
        yield f"No commit is blamed in {span}: {found.problem}.", "bold yellow"
    elif culprit := found.culprit:
        yield f"The cause is {culprit.short}  {culprit.subject}", "bold"
        yield f"  {text.byline(culprit)}", "dim"
    else:
        yield f"The cause is one of the {len(found.candidates)} commits of {span}:", "bold yellow"
        why = {step.commit.sha: text.summary_line(step.verdict.why) for step in found.steps}
        for commit in skipped:
            yield one_line(f"  {commit.short}  {commit.subject}  (skipped: {why[commit.sha]})", MAX_BISECTION_LINE), ""
        yield f"  {last.short}  {last.subject}  (the first that is known to be bad)", ""
    if found.change:
        yield one_line(f"  {found.benchmark}: {comparison_text.sentence(found.change)}", MAX_BISECTION_LINE), ""
    if found.failure:
        yield one_line(f"  {found.benchmark} fails: {text.summary_line(found.failure)}", MAX_BISECTION_LINE), ""


def print_blame(console: Console, benchmark: str, blame: Blame) -> None:
    """Prints how much a benchmark changed, the functions that account for it, and the edits to them."""
    console.print(_line(blame_text.headline(benchmark, blame), "bold"))
    for sentence in blame_text.sentences(blame):
        console.print(_indent(_reason(sentence)))
    for diff in explanations.hunk_diffs([blame]):
        _print_diff(console, diff, MAX_DIFF_LINES)


def print_profile(console: Console, profile: Profile, limit: int | None = MAX_FUNCTIONS) -> None:
    """Prints a table of the functions with the highest cost of their own, in one call of the benchmark."""
    costs = function_costs([profile])
    rows = [
        [
            blame_text.amount(cost.own[0], profile.cost),
            f"{cost.own[0] / profile.total:.0%}" if profile.total else "",
            blame_text.amount(cost.total[0], profile.cost),
            f"{cost.calls[0]:,}" if cost.calls[0] else "",
            cost.function.name,
            blame_text.place(cost.function.file, cost.function.line),
        ]
        for cost in costs[:limit]
    ]
    if rows:
        numbers = "self", "share", "total", "calls"
        console.print(_table((*numbers, "function", "where"), [list(map(_line, row)) for row in rows], numbers))
    if left_out := len(costs) - len(rows):
        _print_lines(console, [f"and {text.plural(left_out, 'more function')}"], "dim")
    if profile.problem:
        _print_lines(console, [f"The profile is {'incomplete' if rows else 'empty'}: {profile.problem}"], "yellow")


def _reason(sentence: str) -> Text:
    """Returns a sentence of an explanation, with its names in colour instead of in backticks."""
    pieces = re.split(r"`([^`]+)`", one_line(sentence, MAX_CELL))
    reason = Text.assemble(*((piece, "cyan" if number % 2 else "") for number, piece in enumerate(pieces)))
    # A CI command could span two pieces.
    return reason if escape_for_terminal(reason.plain) == reason.plain else plain_text(reason.plain)


def plain_text(content: str, style: str = "") -> Text:
    """Returns escaped text, which may have several lines."""
    return Text(escape_for_terminal(content), style)


def _line(content: str, style: str = "") -> Text:
    """Returns escaped text on one line of bounded length."""
    return plain_text(one_line(content, MAX_CELL), style)


def _indent(content: Text, by: int = 2) -> Padding:
    """Indents every line of the text, so that a line break in a user's text cannot pass for the start of an entry."""
    return Padding(content, (0, 0, 0, by), expand=False)


def _table(headers: Iterable[str], rows: list[list[Text]], numbers: Collection[str]) -> Padding:
    """Returns a table without its empty columns. The columns named in `numbers` are aligned right."""
    kept = [(header, cells) for header, *cells in zip(headers, *rows, strict=True) if any(cells)]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header, _ in kept:
        table.add_column(header, justify="right" if header in numbers else "left", overflow="fold")
    for row in zip(*(cells for _, cells in kept), strict=True):
        table.add_row(*row)
    return Padding(table, (1, 0, 1, 2), expand=False)


def _diff_lines(diff: ArtifactDiff, limit: int | None) -> Iterator[Text]:
    shown = diff.lines[:limit]
    yield from (plain_text(line, _DIFF_STYLES.get(line[:1], "")) for line in shown)
    if left_out := len(diff.lines) - len(shown):
        yield Text(f"and {text.plural(left_out, 'more line')}", "dim")


def _print_diff(console: Console, diff: ArtifactDiff, limit: int | None) -> None:
    console.print(_indent(plain_text(diff.name, "bold")))
    for line in _diff_lines(diff, limit):
        console.print(Text("    ") + line, soft_wrap=True)
