"""Writes a comparison as one HTML file that needs no other."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote

from dash import html
from markupsafe import Markup

from perfboard.analysis.compare.before_after import BeforeAfter, before_and_after, changed_benchmarks
from perfboard.analysis.compare.model import Comparison, MetricRow
from perfboard.analysis.project import Project
from perfboard.analysis.recent_values import RecentValues
from perfboard.analysis.series import Verdict, result_key
from perfboard.report import comparison_text, text
from perfboard.report.comparison_lines import MAIN_METRICS, TableLine, by_benchmark, relative_change
from perfboard.ui import markup, parts
from perfboard.ui.pages import compare
from perfboard.ui.searchable import TableCell, searchable_table
from perfboard.ui.static.html_writer import HtmlWriter, asset, element_scripts, stylesheet
from perfboard.ui.why import listings, sections

MAX_EXPLAINED, MAX_EXPLAINED_SIZE = 40, 3_000_000  # the most benchmarks that are explained, and characters for them
ROWS_PER_LISTING = 250

_LARGEST = 1e30  # stands for a change from zero: JavaScript cannot subtract infinities


def comparison_page(project: Project, comparison: Comparison) -> str:
    """Returns the file's text: the summary, a searchable table, and explanations of the worst changes."""
    changed, lines = changed_benchmarks(comparison), by_benchmark(comparison)
    explained, anchors = _explanations(project, comparison, changed)
    title = f"{comparison.base} → {comparison.head}"
    sides = [sections.side_line("Base", comparison.base), sections.side_line("Head", comparison.head)]
    opening = [
        parts.heading(title, above="Comparison"),
        html.Div(sides, className="commits"),
        compare.verdict_counts(comparison, lines),
        compare.unmeasured_card(comparison),
        _table(lines, anchors),
    ]
    if explained:
        opening.append(html.H2("Why they changed", className="section-title"))
    if len(explained) < len(changed):
        count = f"The first {len(explained)} of {len(changed):,} changed benchmarks are explained here."
        opening.append(parts.banner(f"{count} The dashboard, from `perfboard serve`, explains them all.", "info"))
    own = {"style": stylesheet(), "theme": asset("theme.js"), "script": element_scripts()}
    return markup.render(
        "static_frame",
        title=title,
        project=project.name,
        root=None,
        logo=f"data:image/svg+xml,{quote(asset('logo.svg'))}",
        body=HtmlWriter().html(opening) + Markup().join(explained),
        **{name: Markup(source) for name, source in own.items()},
    )


def _explanations(
    project: Project, comparison: Comparison, changed: Sequence[Sequence[MetricRow]]
) -> tuple[list[Markup], dict[object, str]]:
    """Returns the explanations of as many changed benchmarks as fit, and each one's anchor by its `result_key`."""
    keys = {result_key(rows[0].series) for rows in changed[:MAX_EXPLAINED]}
    series_ids = [row.series.id for row in comparison.rows if result_key(row.series) in keys]
    recent = RecentValues(project, of_series=series_ids)
    explained: list[Markup] = []
    anchors: dict[object, str] = {}
    for first, *_ in changed[:MAX_EXPLAINED]:
        if sum(map(len, explained)) > MAX_EXPLAINED_SIZE:
            break
        found = before_and_after(project, comparison.base, comparison.head, first.series, recent)
        anchor = anchors[result_key(first.series)] = f"why-{len(explained) + 1}"
        explained.append(HtmlWriter().html(_explanation(found, first.verdict, anchor, is_open=not explained)))
    return explained, anchors


def _table(lines: Sequence[TableLine], anchors: Mapping[object, str]) -> Any:
    if not lines:
        return parts.notice(
            "There is nothing to compare", "Neither side has a measurement. Record one with `perfboard run`."
        )
    rows = []
    for line in lines:
        anchor = anchors.get(result_key(line.series))
        others = [row for row in line.others if row.verdict is not Verdict.SAME or not line.cells]
        notes = dict.fromkeys(row.note for row in line.rows if row.note)
        rows.append(
            [
                TableCell(line.series.benchmark, href=f"#{anchor}" if anchor else "", detail=line.setting),
                TableCell(text.verdict_label(line.verdict), f"badge {line.verdict}", list(Verdict).index(line.verdict)),
                *(_cell(line.cells[name]) if name in line.cells else TableCell() for name in MAIN_METRICS),
                _others(others),
                TableCell("; ".join(notes)),
            ]
        )
    names = "Benchmark", "Verdict", *MAIN_METRICS.values(), "Other metrics", "Note"
    return parts.card("Benchmarks", searchable_table("benchmarks", names, rows), hint="Changed ones first.")


def _cell(row: MetricRow, label: str = "") -> TableCell:
    mark = "" if row.verdict is Verdict.SAME else f"{text.MARKS[row.verdict]} "
    key = min(max(relative_change(row), -_LARGEST), _LARGEST)
    return TableCell(
        f"{mark}{label}{comparison_text.values(row)}",
        row.verdict.value,
        key,
        detail=comparison_text.percent_and_interval(row),
    )


def _others(rows: Sequence[MetricRow]) -> TableCell:
    """Returns one cell for the metrics that have no column: the worst, with the rest below it."""
    if not rows:
        return TableCell()
    first, *rest = (_cell(row, f"{row.series.metric} ") for row in rows)
    lines = first.detail, *(f"{cell.text} {cell.detail}" for cell in rest)
    return first._replace(detail="\n".join(filter(None, lines)))


def _explanation(found: BeforeAfter, verdict: Verdict, anchor: str, is_open: bool) -> Any:
    cards = [sections.overview(found, links_to_history=False)]
    if any(result and result.artifacts for result in (found.before, found.after)):
        cards += sections.evidence_cards(found)
    if any(found.artifacts):
        cards.append(listings.changed_listings(found, ROWS_PER_LISTING, None))
    summary = html.Summary([sections.name_of(found.series), " ", parts.verdict_badge(verdict)])
    return html.Details([summary, html.Div(cards, id=anchor)], open=is_open, className="explained")
