"""Draws the Compare page: the pickers of two commits, branches, machines or variants, a summary, and the grid.

The comparison has a `MetricRow` for each metric, with its values at the *base* and the *head*. The grid shows those as
*lines*, one for each benchmark or one for each metric. static/comparison.py uses the summary too.
"""

import functools
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import flask
from dash import Dash, html

from perfboard.analysis.compare.commits import INCOMPARABLE
from perfboard.analysis.compare.model import VARIANT_MARK, Comparison, MetricRow
from perfboard.analysis.compare.sides import variants_of
from perfboard.analysis.project import Project
from perfboard.analysis.series import RANKS, Verdict
from perfboard.errors import PerfboardError
from perfboard.report import comparison_text, text
from perfboard.report.comparison_lines import MAIN_METRICS, TableLine, relative_change
from perfboard.report.csv import to_csv
from perfboard.report.markdown import to_markdown
from perfboard.ui import controls, grids, parts, urls
from perfboard.ui.compare_sides import ChosenComparison, SideChoice, choose_sides, chosen_comparison
from perfboard.ui.grids import cell_line
from perfboard.ui.snapshot import ProjectSnapshot, SnapshotCache
from perfboard.ui.urls import HASH_LENGTH, Query

TAB = "Compare"
LISTED_OUTCOMES = 5  # benchmarks that were not measured at the head; further ones are folded away
LISTED_OTHERS = 3  # changed metrics in one cell; a link leads to all of them

_VERDICT_FILTER = {"different": "All but the same"} | {verdict.value: verdict.title() for verdict in Verdict}
_LARGEST_FIRST = {"sortingOrder": ["desc", "asc", None]}
_BENCHMARK_COLUMN = {"flex": 3.4, "minWidth": 190} | grids.AUTO_HEIGHT
_OTHERS_COLUMN = {"headerName": "Other metrics", "flex": 2.1, "minWidth": 190} | _LARGEST_FIRST | grids.AUTO_HEIGHT
_MAIN_COLUMNS: dict[str, dict[str, Any]] = {
    "time": {"flex": 2.1, "minWidth": 215},
    "vector_factor": {"flex": 1.2, "minWidth": 130},
    "dispatches": {"flex": 1.2, "minWidth": 115},
}


def layout(snapshot: ProjectSnapshot, query: Query) -> Any:
    if not (chosen := choose_sides(snapshot.project, query)):
        return parts.notice("Comparing takes two measured commits", parts.NO_RUNS)
    pickers = _pickers(snapshot, chosen)
    try:
        found = chosen_comparison(snapshot, query)
    except PerfboardError as error:
        return [parts.heading("Compare"), pickers, parts.notice("These cannot be compared", f"{error}.")]
    comparison = found.comparison
    return [
        parts.heading("Compare machines" if comparison.machines else "Compare", comparison_text.sides(comparison)),
        pickers,
        *_warnings(found),
        verdict_counts(comparison, found.lines),
        unmeasured_card(comparison),
        *_grid(snapshot, query),
    ]


def _pickers(snapshot: ProjectSnapshot, chosen: tuple[SideChoice, SideChoice]) -> Any:
    base, head = chosen
    view = {"base_machine": head.machine, "head_machine": base.machine}
    swapped = urls.compare(head.name, base.name, **view, base_variant=head.variant, head_variant=base.variant)
    swap = parts.link("⇄ Swap", swapped, "button")
    return html.Section(
        [_side_pickers(snapshot, "base", base), swap, _side_pickers(snapshot, "head", head)],
        className="card compare-sides",
    )


def _side_pickers(snapshot: ProjectSnapshot, side: str, choice: SideChoice) -> Any:
    """Returns the picker of a side's commit and, where there is a choice, those of its machine and its variant."""
    project = snapshot.project
    options = snapshot.cached("sides", lambda: _side_options(project))
    short = choice.name[:HASH_LENGTH]
    value = short if short in options and choice.name in project.commits else choice.name
    inputs = [controls.picker(side, side.title(), options, value)]
    used = set(project.runs["machine"].tolist())
    machines = {str(number): name for number, name in project.store.machines().items() if number in used}
    variants = {label or VARIANT_MARK: label or "No variant" for label in variants_of(project)}
    for what, unset, known, asked in (
        ("machine", "Any machine", machines, choice.machine),
        ("variant", "Every variant", variants, choice.variant),
    ):
        if len(known) > 1 or asked:
            named = {controls.UNSET: unset} | known
            inputs.append(controls.picker(f"{side}_{what}", f"{side.title()} {what}", named, asked or controls.UNSET))
    return html.Div(inputs)


def _side_options(project: Project) -> dict[str, str]:
    """Returns a picker's options: branches, the tracked branch's commits newest first, other commits, single runs.

    Those runs have local edits or no commit, so no commit can stand for them.
    """
    branches = dict.fromkeys(filter(None, [project.branch, *project.clean_runs["branch"].dropna().tolist()[::-1]]))
    others = [project.commits[sha] for sha in project.clean_runs["commit"].tolist()[::-1]]
    alone = project.runs[project.runs["problem"] == ""].drop(project.clean_runs.index).fillna({"commit": ""})[::-1]
    runs = {
        run: f"run {run[:8]}  {sha[:8]} with local edits" if sha else f"run {run[:8]}"
        for run, sha in zip(alone["run"], alone["commit"], strict=True)
    }
    off_the_line = [commit for commit in others if commit.sha not in project.positions]
    commits = controls.commit_options([*reversed(project.trend), *off_the_line])
    return {name: f"{name}  (branch)" for name in branches} | commits | runs


def _warnings(found: ChosenComparison) -> list[Any]:
    if found.comparison.machines:
        return [parts.banner(comparison_text.MACHINES_NOTE, "info")]
    if incomparable := sum(row.is_incomparable for row in found.comparison.rows):
        advice = "Choose a machine on each side to compare the machines."
        return [parts.banner(f"{text.plural(incomparable, 'metric')} cannot be compared: {INCOMPARABLE}. {advice}")]
    return []


def register(app: Dash, snapshots: SnapshotCache) -> None:
    """Adds the routes /compare.csv and /compare.md."""
    server: flask.Flask = app.server

    @server.route("/compare.<any(csv, md):kind>")
    def export(kind: str) -> flask.Response:
        """Returns all the rows that the grid lists under the same parameters, not only one page of them."""
        query = urls.parameters(flask.request.query_string.decode(errors="replace"))
        try:
            found = chosen_comparison(snapshots.current(), query)
        except PerfboardError as error:
            return flask.Response(f"{error}\n", 400, mimetype="text/plain")
        lines = _visible_lines(found, query)
        rows = list({row.series.id: row for line in lines for row in line.rows}.values())
        if kind == "md":
            return flask.Response(to_markdown(found.comparison, rows=rows), mimetype="text/plain")
        sides = found.comparison.base, found.comparison.head
        name = "-".join(side.commit.short if side.commit else "run" for side in sides)
        headers = {"Content-Disposition": f'attachment; filename="compare-{name}.csv"'}
        return flask.Response(to_csv(found.comparison, rows), mimetype="text/csv", headers=headers)


def verdict_counts(comparison: Comparison, lines: Sequence[TableLine]) -> Any:
    """Returns the number of metrics with each verdict, and the mean ratio of the times.

    Worse and better are shown even if they are zero, except between machines, where differences count as changed.
    """
    benchmarks = Counter(verdict for line in lines for verdict in line.verdicts)
    metrics = Counter(row.verdict for row in comparison.rows)
    always = (Verdict.CHANGED,) if comparison.machines else (Verdict.WORSE, Verdict.BETTER)
    stats = [
        _verdict_count(verdict, metrics[verdict], benchmarks[verdict])
        for verdict in Verdict
        if metrics[verdict] or verdict in always
    ]
    if ratios := [row.ratio.value for row in comparison.rows if row.ratio and row.series.metric == "time"]:
        mean = text.format_ratio(statistics.geometric_mean(ratios))
        stats.append(parts.stat("Time, head / base", mean, f"geometric mean of {text.plural(len(ratios), 'time')}"))
    return html.Div(stats, className="stats")


def _verdict_count(verdict: Verdict, metrics: int, benchmarks: int) -> Any:
    detail = "metric" if metrics == 1 else "metrics"
    if metrics and verdict is not Verdict.SAME:
        detail += f", in {text.plural(benchmarks, 'benchmark')}"
    return parts.stat(verdict.title(), f"{text.MARKS[verdict]} {metrics:,}", detail, verdict if metrics else "")


def unmeasured_card(comparison: Comparison) -> Any:
    """Returns the card of the benchmarks that failed or were skipped at the head, if there are any."""
    unmeasured = [(event.head_status, text.with_reason(event.benchmark, event.reason)) for event in comparison.events]
    body = [
        html.P([parts.badge(f"✗ {status}", "worse"), f" {reason}"]) for status, reason in unmeasured[:LISTED_OUTCOMES]
    ]
    if rest := [f"{status}: {reason}" for status, reason in unmeasured[LISTED_OUTCOMES:]]:
        body.append(parts.folded(f"{len(rest):,} more", html.Pre("\n".join(rest), className="outcomes")))
    return parts.card("Not measured at the head", *body) if body else None


def _change_of(metric: str, line: TableLine) -> float | None:
    return relative_change(line.cells[metric]) if metric in line.cells else None


_SORTS: dict[str, Callable[[TableLine], Any]] = {
    "benchmark": lambda line: line.series.order,
    "verdict": lambda line: RANKS[line.verdict],
    "metric": lambda line: line.series.metric,
    "change": lambda line: relative_change(line.rows[0]),
    "others": lambda line: sum(row.verdict is not Verdict.SAME for row in line.others),
    **{metric: functools.partial(_change_of, metric) for metric in MAIN_METRICS},
}


def _grid(snapshot: ProjectSnapshot, query: Query) -> list[Any]:
    """Returns the grid's filters and the grid, with a column for each main metric that occurs."""
    found = chosen_comparison(snapshot, query)
    columns: dict[str, dict[str, Any]] = {"benchmark": _BENCHMARK_COLUMN, "verdict": {"minWidth": 115}}
    if _is_by_metric(found, query):
        columns |= {"metric": {"flex": 1.6, "minWidth": 150}, "change": _MAIN_COLUMNS["time"] | _LARGEST_FIRST}
    else:
        for metric, header in MAIN_METRICS.items():
            if any(metric in line.cells for line in found.lines):
                columns[metric] = _MAIN_COLUMNS[metric] | _LARGEST_FIRST | {"headerName": header}
        if any(len(line.rows) > len(line.cells) for line in found.lines):
            columns["others"] = _OTHERS_COLUMN
    filters = [
        controls.search(query, "Benchmark, target or metric"),
        controls.filter_by("show", "Verdict", _VERDICT_FILTER, query),
    ]
    return [html.Div(filters, className="filters"), *grids.grid(columns, grid_page(snapshot, query), query)]


def _is_by_metric(found: ChosenComparison, query: Query) -> bool:
    return query.get("rows") == "metrics" or not any(line.cells for line in found.lines)


def _visible_lines(found: ChosenComparison, query: Query) -> Sequence[TableLine]:
    """Returns the lines that the search and the filter leave, in the order that the query asks for."""
    lines = found.metric_lines if _is_by_metric(found, query) else found.lines
    if shown := query.get("show"):
        wanted = set(Verdict) - {Verdict.SAME} if shown == "different" else {shown}
        lines = [line for line in lines if line.verdicts & wanted]
    if "q" in query:
        lines = [line for line in lines if controls.matches(query, *_search_texts(line))]
    return grids.sort_items(lines, _SORTS, query)


def _search_texts(line: TableLine) -> list[str]:
    return [line.series.benchmark, line.setting, *(row.series.metric for row in line.rows)]


def grid_page(snapshot: ProjectSnapshot, query: Query) -> grids.GridPage:
    """Returns the page of rows that the query asks for, under the links to the other view and the exports."""
    found = chosen_comparison(snapshot, query)
    lines = _visible_lines(found, query)
    by_metric = _is_by_metric(found, query)
    shown, pager = grids.paginate(lines, "/compare", query)

    unpaged = {name: value for name, value in query.items() if name != "page"}
    address = urls.address_builder("/compare", unpaged)
    views = [
        parts.link("By benchmark", address(rows=None, sort=None), current=not by_metric),
        parts.link("By metric", address(rows="metrics", sort=None), current=by_metric),
    ]
    actions = [
        parts.choices("Rows", views) if any(line.cells for line in found.lines) else None,
        html.A("Download CSV", href=urls.address("/compare.csv", **unpaged), className="button", download=""),
        html.Button("Copy as Markdown", value=urls.address("/compare.md", **unpaged), className="button copies"),
    ]
    total = len(found.metric_lines if by_metric else found.lines)
    noun = "metric" if by_metric else "benchmark"
    counted = grids.row_count(len(lines), total, noun if total == 1 else f"{noun}s")
    rows = [_row(found, line, by_metric, address(rows="metrics", q=line.series.benchmark, show=None)) for line in shown]
    return grids.GridPage(rows, [counted, html.Div(actions, className="actions")], pager)


def _row(found: ChosenComparison, line: TableLine, by_metric: bool, all_metrics: str) -> dict[str, Any]:
    """Returns a line's cells by column. `all_metrics` is the address that lists each of its benchmark's metrics."""
    main = line.cells.get("time", line.rows[0]) if line.verdict is Verdict.SAME else line.rows[0]
    href = urls.history(main.series.id)
    notes = dict.fromkeys(row.note for row in line.rows if row.note)
    row = {
        "benchmark": [
            cell_line(line.series.benchmark, href=href),
            *(cell_line(n, "detail") for n in (line.setting, *notes)),
        ],
        "verdict": [cell_line(text.verdict_label(line.verdict), line.verdict), *_why_link(found, main)],
    }
    if by_metric:
        return row | {"metric": [cell_line(main.series.metric)], "change": _cell(main)}
    row |= {metric: _cell(cell) for metric, cell in line.cells.items()}
    return row | {"others": _other_metrics_cell(line, all_metrics)}


def _why_link(found: ChosenComparison, row: MetricRow) -> list[dict[str, str]]:
    """Returns the link to the Why page, which needs one series that has a value on two different sides."""
    base, head = found.names
    if row.is_cross_series or base == head or row.base is None or row.head is None:
        return []
    return [
        cell_line("Diff →" if row.verdict is Verdict.SAME else "Why →", "detail", urls.why(base, head, row.series.id))
    ]


def _cell(row: MetricRow) -> list[dict[str, str]]:
    values = cell_line(comparison_text.values(row), "value", urls.history(row.series.id))
    return [values, cell_line(comparison_text.marked_change(row), f"detail {row.verdict}", label=row.verdict)]


def _other_metrics_cell(line: TableLine, all_metrics: str) -> list[dict[str, str]]:
    """Returns a line for each of the first changed metrics that have no column, and a link to the rest."""
    changed = [row for row in line.others if row.verdict is not Verdict.SAME][:LISTED_OTHERS]
    pieces = []
    for row in changed:
        values = comparison_text.values(row)
        label = f"{text.MARKS[row.verdict]} {row.series.metric} {text.percent_change(row.base, row.head) or values}"
        tooltip = f"{row.verdict}: {values} {comparison_text.marked_change(row)}"
        pieces.append(cell_line(label, f"detail {row.verdict}", urls.history(row.series.id), tooltip))
    rest = line.others[len(changed) :]
    if rest:
        word = "the same" if all(row.verdict is Verdict.SAME for row in rest) else "more"
        pieces.append(cell_line(f"{len(rest)} {word}", "detail value", all_metrics))
    return pieces
