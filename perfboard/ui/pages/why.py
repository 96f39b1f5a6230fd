"""Draws the page that explains why one benchmark changed between two commits. ui/why/ makes its sections."""

import re
from typing import Any

from dash import html

from perfboard.analysis.compare.before_after import BeforeAfter, before_and_after, changed_benchmarks, with_history
from perfboard.analysis.compare.commits import compare
from perfboard.analysis.compare.model import ComparisonSide
from perfboard.analysis.compare.sides import find_side
from perfboard.errors import PerfboardError
from perfboard.ui import parts, urls
from perfboard.ui.snapshot import ProjectSnapshot
from perfboard.ui.urls import Query
from perfboard.ui.why import listings, sections

UNDER = "/compare"  # the path of the tab that this page belongs to
BENCHMARKS_PER_PAGE = 50

_PARAMETERS = "base", "head", "series", "listing", "numbering", "open", "page"


def layout(snapshot: ProjectSnapshot, query: Query) -> Any:
    """Returns the page for a query's `base`, `head` and `series`. Without a series, it lists the changed benchmarks."""
    project = snapshot.project
    if not {"base", "head"} <= query.keys():
        advice = "Open an alert, or compare two commits, and follow the link of a benchmark that changed."
        return parts.notice("Choose a change to explain", advice, parts.link("Compare", urls.compare(), "button"))
    if "series" not in query:
        return _benchmark_chooser(snapshot, find_side(project, query["base"]), find_side(project, query["head"]), query)
    found = find_change(snapshot, query)
    cards = sections.evidence_cards(found)
    if any(found.artifacts):
        cards.append(listings.chosen_listing(found, query, urls.address_builder("/why", query, _PARAMETERS)))
    return [*summary(found, query), *cards]


def find_change(snapshot: ProjectSnapshot, query: Query) -> BeforeAfter:
    """Returns the results on both sides of the series that the query names."""
    project = snapshot.project
    series = project.series.get(int(query["series"])) if re.fullmatch(r"[0-9]{1,18}", query["series"]) else None
    if series is None:
        raise PerfboardError(f"project {project.name} has no series {query['series']}; find it in the Explorer")
    base, head = find_side(project, query["base"]), find_side(project, query["head"])
    return with_history(project, before_and_after(project, base, head, series, snapshot.recent), snapshot.findings)


def summary(found: BeforeAfter, query: Query) -> list[Any]:
    """Returns the top of the page: the heading, the two commits, and the overview of the metrics."""
    heading = parts.heading(
        sections.name_of(found.series),
        "",
        parts.link("History", urls.history(found.series.id), "button"),
        parts.link("Compare all benchmarks", urls.compare(query["base"], query["head"]), "button live-only"),
        above="Why it changed",
    )
    sides = [sections.side_line("Before", found.base), sections.side_line("After", found.head)]
    return [heading, html.Div(sides, className="commits"), sections.overview(found, links_to_history=True)]


def _benchmark_chooser(snapshot: ProjectSnapshot, base: ComparisonSide, head: ComparisonSide, query: Query) -> Any:
    """Returns the list of the changed benchmarks to choose from, for an address that names no series."""
    sides = query["base"], query["head"]
    changed = changed_benchmarks(compare(snapshot.project, base, head, recent=snapshot.recent))
    if not changed:
        everything = parts.link("Compare them", urls.compare(*sides), "button")
        return parts.notice(f"Nothing changed from {base} to {head}", "Compare lists every benchmark.", everything)
    shown, pager = parts.paged_by(
        "page", changed, BENCHMARKS_PER_PAGE, query, urls.address_builder("/why", query, ("base", "head"))
    )
    rows = [
        [
            parts.link(sections.name_of(first.series), urls.why(*sides, first.series.id)),
            ", ".join(row.series.metric for row in (first, *others)),
            parts.verdict_badge(first.verdict),
        ]
        for first, *others in shown
    ]
    table = parts.table(("Benchmark", "What moved", "Verdict"), rows)
    return [parts.heading("Why", f"From {base} to {head}"), parts.card("Choose a benchmark", table, pager)]
