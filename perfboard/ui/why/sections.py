"""Builds the cards that explain one benchmark's change, for the dashboard and for static files alike."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dash import html

from perfboard.analysis.compare.before_after import BeforeAfter
from perfboard.analysis.compare.model import ComparisonSide, MetricRow
from perfboard.analysis.series import MOVED, Series, Verdict
from perfboard.analysis.why.artifacts import read_descriptions
from perfboard.report import explanations, text
from perfboard.report.comparison_text import interval
from perfboard.ui import parts, urls
from perfboard.ui.why import profiles, rendering
from perfboard.ui.why.dispatch_matches import match_dispatches

MAX_DECISIONS, MAX_METRICS = 5, 7  # the others are folded
MAX_HEADLINE = 3  # metrics

_NO_ARTIFACTS = (
    "To see graphs and generated code here, measure it with `perf.compile`. "
    "To see a diff of any other text, such as a query plan, record that with `perf.artifact(name, text)`. "
    "If it had some, they have been pruned."
)
_LEGEND = (
    "Each box is a dispatch, with the ops fused into it and the lines that they come from, in the order of running. "
    "Round tensors are inputs and outputs; \N{MULTIPLICATION SIGN}4 is a vector factor. "
    "An op on one side only has - or +, and a changed width has !."
)


def name_of(series: Series) -> str:
    """Returns the benchmark's name, with its target and variant unless the name already has them."""
    setting = text.setting(series)
    return series.benchmark if f"[{setting}]" in series.benchmark else text.name_on(series.benchmark, setting)


def labels_of(found: BeforeAfter) -> list[str]:
    return [f"Before · {found.base}", f"After · {found.head}"]


def side_line(label: str, side: ComparisonSide) -> Any:
    return html.P(
        [html.Span(label, className="muted"), html.Code(str(side)), side.commit.subject if side.commit else ""]
    )


def overview(found: BeforeAfter, links_to_history: bool) -> Any:
    """Returns the summary of the change beside the table of metrics."""
    return html.Div([_summary(found), _metrics(found, links_to_history)], className="columns")


def _summary(found: BeforeAfter) -> Any:
    difference, is_noisy = found.difference, any(not row.series.exact for row in found.moved)
    # With artifacts on one side only, all of them would be said to differ.
    comparable = difference if all(found.artifacts) else replace(difference, has_artifacts=False)
    culprits, decisions, conclusions = explanations.grouped_reasons(comparable, is_noisy, found.benchmark_edited)
    conclusions += explanations.suspect_lines(found.suspects, explanations.MAX_NAMED)
    body: list[Any] = [html.P(_headline(found), className="headline")]
    body += [parts.banner(f"{e.kind.capitalize()}: {text.summary_line(e.reason)}", "worse") for e in found.events]
    body.append(parts.reason_list([*culprits, *decisions[:MAX_DECISIONS], *conclusions]))
    if rest := decisions[MAX_DECISIONS:]:
        body.append(parts.folded(text.plural(len(rest), "more decision"), parts.reason_list(rest)))
    return parts.card("Summary", *body)


def _headline(found: BeforeAfter) -> list[Any] | str:
    """Returns the first sentence of the summary, which names the metrics that moved, regressions first."""
    if not (found.before and found.after):
        absent = [str(side) for side, result in ((found.base, found.before), (found.head, found.after)) if not result]
        return f"It has no measurement at {' or '.join(absent)}."
    rows = [row for row in found.moved if row.verdict in MOVED]
    if not rows and (unsure := next((row for row in found.rows if row.verdict is Verdict.UNDECIDED), None)):
        before, after = text.before_and_after(unsure.base, unsure.head, unsure.series.unit)
        return f"{unsure.series.metric} went from {before} to {after}; these two commits alone cannot rule out noise."
    if not rows:
        return "Metrics came or went, but none moved." if found.moved else "No metric moved."
    rows.sort(key=lambda row: (list(Verdict).index(row.verdict), row.series.id != found.series.id))
    sentence: list[Any] = []
    for row in rows[:MAX_HEADLINE]:
        before, after = text.before_and_after(row.base, row.head, row.series.unit)
        verb = "rose" if (row.head or 0) > (row.base or 0) else "fell"
        change = html.Span(f"{verb} from {before} to {after}", className=row.verdict.value)
        sentence += ["; " if sentence else "", f"{row.series.metric} ", change]
    if len(rows) > MAX_HEADLINE:
        sentence.append(f"; {len(rows) - MAX_HEADLINE} more moved")
    return [*sentence, "."]


def _metrics(found: BeforeAfter, links_to_history: bool) -> Any:
    several_machines = len({row.series.machine for row in found.rows if row.series.machine}) > 1

    def table(rows: Sequence[MetricRow]) -> Any:
        names = "Metric", "Before", "After", "Change", "Verdict"
        return parts.table(names, [list(_cells(row, links_to_history, several_machines)) for row in rows], names[1:4])

    same = [row for row in found.rows if row.verdict is Verdict.SAME]
    body = [table(found.moved[:MAX_METRICS])] if found.moved else []
    if rest := found.moved[MAX_METRICS:]:
        body.append(parts.folded(text.plural(len(rest), "more metric"), table(rest)))
    if same:
        body.append(parts.folded(text.plural(len(same), "unchanged metric"), table(same), is_open=not found.moved))
    return parts.card("Metrics", *body or [parts.muted("There are none to compare.")])


def _cells(row: MetricRow, links_to_history: bool, with_machine: bool) -> Iterator[Any]:
    series = row.series
    notes = filter(None, (series.machine if with_machine else "", row.note))
    name = parts.link(series.metric, urls.history(series.id)) if links_to_history else series.metric
    yield [name, *(parts.muted(note) for note in notes)]
    yield from text.before_and_after(row.base, row.head, series.unit)
    yield [text.change(row.base, row.head), parts.muted(interval(row))]
    yield parts.verdict_badge(row.verdict)


def evidence_cards(found: BeforeAfter) -> list[Any]:
    """Returns the cards of the profiles and of the compiled program, or says how to get them.

    The program comes first if its code has changed.
    """
    profiled, advice = profiles.profile_cards(found), profiles.advice_banner(found)
    if not (profiled or any(found.artifacts)):
        return [advice, parts.notice("This benchmark has no artifacts here", _NO_ARTIFACTS)]
    if found.difference.same_code is False:
        return [*_program_cards(found), *profiled]
    return [advice, *profiled, *_program_cards(found)]


def _program_cards(found: BeforeAfter) -> list[Any]:
    """Returns the cards of the dispatch graphs and the accesses, with a note on whatever is missing or unreadable."""
    before, after = found.artifacts
    if not (before or after):
        return []
    cards, labels = [], labels_of(found)
    if not (before and after):
        bare, result = (found.base, found.before) if after else (found.head, found.after)
        lack = f"{bare} recorded no artifacts" if result else f"{bare} has no result for this benchmark"
        advice = "Old ones may have been pruned. " if result else ""
        advice += "For a diff, measure that commit with a benchmark that records them, or compare with another."
        cards.append(parts.banner(f"{lack}, so only one side is shown. {advice}"))
    descriptions, problems = read_descriptions(before, after)
    cards += [parts.banner(problem) for problem in problems]
    old, new = (description.dispatches if description else None for description in descriptions)
    if not (old or new):
        return cards
    if old is None or new is None:
        labels = labels[1:] if old is None else labels[:1]
        old = new = old or new or ()
    matched = match_dispatches(old, new)
    is_same = not any(match.change for match in matched)
    drawn = ["Before and after"] if is_same and len(labels) == 2 else labels
    cards.append(parts.card("Dispatch graph", rendering.graphs(matched, drawn), hint=_LEGEND))
    if any(match.accesses for match in matched):
        hint = "Each load and store: how many elements it moves at once, and what keeps it from moving more."
        cards.append(parts.card("Accesses", rendering.accesses(matched, labels), hint=hint))
    return cards
