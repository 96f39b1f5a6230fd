"""Draws the Benchmark page: one series' chart and overlays, the chosen commit's samples, and each change's reasons.

A *series* is one metric of one benchmark. An *overlay* is the same metric for another target, compiler, variant or
machine, drawn in the same chart. The URL has these parameters:

- `series`: the id of the series.
- `with`: the ids of the overlays, with commas between.
- `last`: how many of the newest commits to show.
- `commit`: the commit of the chosen point.
- `of`: the id of the series that this point belongs to, which may be an overlay.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from dash import Dash, Input, State, html

from perfboard.analysis.series import Series
from perfboard.analysis.views.history import (
    HistoryChange,
    HistoryPoint,
    SeriesHistory,
    counterparts,
    fit_levels,
    other_metrics,
    versions_of,
)
from perfboard.analysis.views.suites import suite_of
from perfboard.analysis.why.artifacts import Difference
from perfboard.analysis.why.stored_profiles import compare_stored
from perfboard.report import alert_text, text
from perfboard.report.explanations import hunk_diffs, reasons
from perfboard.results import Commit
from perfboard.results.alerts import Kind
from perfboard.ui import controls, parts, urls
from perfboard.ui.charts.history import history_figure, samples_figure
from perfboard.ui.charts.theme import Figure
from perfboard.ui.snapshot import ProjectSnapshot, SnapshotCache
from perfboard.ui.urls import Address, Query

UNDER = "/series"  # the path of the tab that this page belongs to
WINDOWS = 50, 200, 1000  # the numbers of newest commits that the chart can be limited to
CHANGES_PER_PAGE = 10
LISTED_DECISIONS = 3  # the compiler's decisions that are named for each change
MAX_DIFFED = 3  # only a page's first changes show their diffs, which are large; Why has those of the others


def layout(snapshot: ProjectSnapshot, query: Query) -> Any:
    project = snapshot.project
    series = next((series for number, series in project.series.items() if str(number) == query.get("series")), None)
    if series is None:
        explorer = parts.link("Open the Explorer", urls.explorer(), "button")
        return parts.notice("There is no such series", "Search for it by name.", explorer)
    if not (versions := _version_histories(snapshot, series)):
        advice = "It was measured only on other branches or with local edits. Compare shows those runs."
        compare = parts.link("Compare", urls.compare(), "button")
        return parts.notice(f"{series.benchmark} has no history", advice, compare)

    address = urls.address_builder("/history", query)
    others = counterparts(project, series)
    names = _distinct_names([series, *others])
    overlaid = query.get("with", "").split(",")
    overlays = {other: _version_histories(snapshot, other) for other in others if str(other.id) in overlaid}
    clicked = _clicked_overlay(overlays.values(), query) or versions
    chosen = _chosen_point(clicked, query.get("commit"))
    measured = {point.commit for history in versions for point in history.points}
    commits = sorted(measured, key=lambda commit: project.positions[commit.sha])
    window = next((count for count in WINDOWS if str(count) == query.get("last")), len(commits))
    figure = history_figure(
        versions,
        project.trend,
        overlays=[(names[other], some) for other, some in overlays.items()],
        name=names[series] if overlays else "measured",
        first=project.positions[commits[-window].sha] if window < len(commits) else 0,
        chosen=chosen[1].commit if chosen else None,
    )
    pickers = _range_pickers(commits[-window:], query)
    suite = suite_of(series.benchmark)
    crumbs = [parts.link("Explorer", urls.explorer()), " / ", parts.link(suite, urls.explorer(suite=suite))]
    return [
        parts.heading(series.benchmark, _subtitle(snapshot, versions), above=crumbs),
        _switches(snapshot, series, {other: names[other] for other in others}, list(overlays), address),
        _chart_card(figure, series, pickers, _window_links(len(commits), window, address)),
        _point_card(snapshot, clicked, query.get("commit"), address),
        _changes_card(snapshot, versions, query, address),
    ]


def _clicked_overlay(overlays: Iterable[list[SeriesHistory]], query: Query) -> list[SeriesHistory] | None:
    """Returns the versions of the overlay whose point was clicked, if it was an overlay's."""
    for versions in overlays:
        if any(str(history.series.id) == query.get("of") for history in versions):
            return versions
    return None


def _chart_card(figure: Figure, series: Series, below: Any, actions: Sequence[Any]) -> Any:
    figure["layout"] |= {"dragmode": "select", "selectdirection": "h", "hoverdistance": 40}
    chart = parts.chart(figure, f"The history of {series.metric}; its changes are listed below", "history-chart")
    hint = "Click a point for its commit and samples. Drag across commits to compare them."
    return parts.card("History", chart, below, hint=hint, actions=actions)


def _version_histories(snapshot: ProjectSnapshot, series: Series) -> list[SeriesHistory]:
    """Returns the history of each version of a series, oldest first."""

    def read() -> list[SeriesHistory]:
        related = versions_of(snapshot.project, series)
        found = snapshot.histories_of([version.id for version in related])
        return [found[version.id] for version in related if version.id in found]

    return snapshot.cached(series.lineage, read)


def _distinct_names(of_series: Sequence[Series]) -> dict[Series, str]:
    """Names each series by whichever of compiler, target, variant, machine and threads differ among them."""
    facts = [(s.compiler, s.target, s.variant, s.machine, text.threads(s)) for s in of_series]
    differs = [len(set(column)) > 1 for column in zip(*facts, strict=True)]
    names = (", ".join(fact for fact, tells in zip(own, differs, strict=True) if tells and fact) for own in facts)
    return {series: name or "default" for series, name in zip(of_series, names, strict=True)}


def _subtitle(snapshot: ProjectSnapshot, versions: Sequence[SeriesHistory]) -> str:
    series, fit = versions[-1].series, fit_levels(versions[-1], snapshot.project.positions)
    facts = [series.metric, text.full_setting(series), text.direction(series)]
    facts.append("exact" if series.exact else f"on {series.machine}")
    if fit:
        noise = f"{fit.noise:.1%}" if fit.is_relative else text.quantity(fit.noise, series.unit)
        facts.append(f"noise ±{noise}")
    if any(finding.kind is Kind.UNSTABLE for history in versions for finding in history.findings or ()):
        facts.append("unstable")
    return text.join(*facts, by=" · ")


def _switches(
    snapshot: ProjectSnapshot, series: Series, others: Mapping[Series, str], overlaid: list[Series], address: Address
) -> Any:
    """Returns the links that choose another metric of the benchmark, and those that add or remove an overlay."""

    def overlaying(some: Sequence[Series]) -> str:
        return address(**{"with": ",".join(str(other.id) for other in some)})

    metrics = [
        parts.link(
            other.metric, address(series=other.id, of=None, page=None, **{"with": None}), current=other == series
        )
        for other in other_metrics(snapshot.project, series)
    ]
    overlays = [
        parts.link(f"✓ {name}", overlaying([o for o in overlaid if o != other]), current=True)
        if other in overlaid
        else parts.link(f"+ {name}", overlaying([*overlaid, other]))
        for other, name in others.items()
    ]
    if len(others) > 1:
        overlays.append(parts.link("None", overlaying([])) if overlaid else parts.link("All", overlaying(list(others))))
    rows = [html.Span("Metric"), parts.choices("Metric", metrics)] if len(metrics) > 1 else []
    if overlays:
        rows += [html.Span("Overlay"), parts.choices("Overlay", overlays)]
    return html.Div(rows, className="switches") if rows else None


def _window_links(commits: int, window: int, address: Address) -> list[Any]:
    links = [parts.link(f"Last {n:,}", address(last=n), current=n == window) for n in WINDOWS if n < commits]
    everything = parts.link(f"All {commits:,}", address(last=None), current=window >= commits)
    return [parts.choices("Commits", [*links, everything])] if links else []


def _range_pickers(commits: Sequence[Commit], query: Query) -> Any:
    """Returns two pickers of commits and a button, which do for the keyboard what a drag across the chart does."""
    if len(commits) < 2:
        return None
    options = controls.commit_options(reversed(commits))
    newest, *_, oldest = options
    base = query["base"] if query.get("base") in options else oldest
    head = query["head"] if query.get("head") in options else newest
    ends = [
        controls.picker("history-base", "From", options, base, opens=False),
        controls.picker("history-head", "To", options, head, opens=False),
    ]
    button = html.Button("Compare this range", id="history-compare", className="button")
    return html.Div([*ends, button], className="filters even history-range")


def register(app: Dash, snapshots: SnapshotCache) -> None:
    """Adds the callbacks for a click on a point, a drag across the chart, and the button that compares a range."""
    figure, ends = State("history-chart", "figure"), (State("history-base", "value"), State("history-head", "value"))
    controls.clientside_callback(app, "controls.openPoint", Input("history-chart", "clickData"), figure)
    controls.clientside_callback(app, "controls.openRange", Input("history-chart", "selectedData"), figure)
    controls.clientside_callback(app, "controls.compareRange", Input("history-compare", "n_clicks"), *ends)


def _chosen_point(versions: Sequence[SeriesHistory], commit: str | None) -> tuple[SeriesHistory, HistoryPoint] | None:
    """Returns the point whose commit's hash starts with `commit`, and its history."""
    found = ((h, p) for h in reversed(versions) for p in h.points if commit and p.commit.sha.startswith(commit))
    return next(found, None)


def _point_card(
    snapshot: ProjectSnapshot, versions: Sequence[SeriesHistory], asked: str | None, address: Address
) -> Any:
    """Returns the card of the commit that is `asked` for, or else of the newest, with its value and its runs."""
    chosen = _chosen_point(versions, asked)
    history, point = chosen or (versions[-1], versions[-1].points[-1])
    series, commit = history.series, point.commit
    points = [other for version in versions for other in version.points]
    at = next(number for number, other in enumerate(points) if other is point)
    earlier = points[at - 1].commit if at else None
    later = points[at + 1].commit if at + 1 < len(points) else None
    steps = [
        parts.link(label, address(commit=to.sha), "button")
        for label, to in (("← Earlier", earlier), ("Later →", later))
        if to
    ]
    unknown = "The commit in the address is not in this history, so this is the newest."
    value = html.Strong(text.precise_quantity(point.value, series))
    return parts.card(
        [html.Code(commit.short), commit.subject],
        parts.banner(unknown) if asked and not chosen else None,
        html.P([value, parts.more_facts(text.full_setting(series), series.machine)]),
        *_run_details(snapshot, series, commit),
        hint=_byline(commit),
        actions=[*steps, *(_buttons(earlier, commit, series) if earlier else ())],
        kind="chosen-commit",
    )


def _byline(commit: Commit) -> str:
    return text.join(commit.author, parts.timestamp(commit.date), by=" · ")


def _buttons(base: Commit, head: Commit, series: Series) -> list[Any]:
    compare = parts.link("Compare", urls.compare(base.sha, head.sha), "button")
    return [compare, parts.link("Why", urls.why(base.sha, head.sha, series.id), "button")]


def _run_details(snapshot: ProjectSnapshot, series: Series, commit: Commit) -> list[Any]:
    """Returns a table of the commit's runs and, for a noisy series, their samples."""
    project = snapshot.project
    runs = project.clean_runs[project.clean_runs["commit"] == commit.sha]
    stored = project.stored_ids([series.id])
    points = project.store.points(project.name, stored, runs["run"].tolist())
    rows = [
        [parts.link(run[:8], urls.run(run)), text.precise_quantity(value, series)]
        for run, value in zip(points["run"], points["value"], strict=True)
    ]
    if series.exact:
        return [parts.table(["Run", "Value"], rows)]
    samples = project.store.samples(stored, points["result"].tolist())
    taken = [samples.get(result, ()) for result in points["result"]]
    rows = [row + _sample_summary(own, series) for row, own in zip(rows, taken, strict=True)]
    found = [parts.table(["Run", "Median", "Samples", "Quartiles", "Range"], rows)]
    if by_run := {run: own for run, own in zip(points["run"], taken, strict=True) if own}:
        listed = (
            f"{run[:8]}: " + ", ".join(text.precise_quantity(s, series) for s in own) for run, own in by_run.items()
        )
        found.append(parts.chart(samples_figure(by_run, series.unit), "The samples of each run"))
        found.append(parts.folded("Every sample", html.Pre("\n\n".join(listed), className="samples")))
    return found


def _sample_summary(samples: Sequence[float], series: Series) -> list[str]:
    """Returns the samples' number, quartiles and range, as text."""
    if not samples:
        return ["none kept", "", ""]
    least, low, high, most = (text.precise_quantity(float(q), series) for q in np.quantile(samples, [0, 0.25, 0.75, 1]))
    return [f"{len(samples):,}", f"{low} to {high}", f"{least} to {most}"]


def _changes_card(snapshot: ProjectSnapshot, versions: Sequence[SeriesHistory], query: Query, address: Address) -> Any:
    changes = [change for history in versions for change in history.changes()][::-1]
    shown, pager = parts.paged_by("page", changes, CHANGES_PER_PAGE, query, address)
    hint = "Newest first." if changes else "None has been found in this history."
    body = (_change_entry(snapshot, change, address, number < MAX_DIFFED) for number, change in enumerate(shown))
    return parts.card("Changes", *body, pager, hint=hint)


def _change_entry(snapshot: ProjectSnapshot, change: HistoryChange, address: Address, with_diffs: bool) -> Any:
    """Returns one change's commit, size and reasons, and its diffs if they are wanted."""
    finding, commit = change.finding, change.first_after.commit
    if finding and finding.kind is Kind.DRIFT:  # no one commit's code explains it
        end, differing = snapshot.project.commits[finding.until], Difference([], None, [], None, False)
    else:
        results = change.last_before.result, change.first_after.result
        commits = change.last_before.commit, commit
        end, differing = commit, compare_stored(snapshot.project, change.series, commits, results, with_diffs)
    lines = reasons(differing, not change.series.exact, change.benchmark_edited, LISTED_DECISIONS)
    title = html.H3([parts.link(html.Code(commit.short), address(commit=commit.sha, of=None)), commit.subject])
    byline = _byline(commit) + (f" · undone by {change.undone_by.short}" if change.undone_by else "")
    actions = [change_badge(change), *_buttons(change.last_before.commit, end, change.series)]
    top = html.Div(
        [html.Div([title, parts.muted(byline)]), html.Div(actions, className="actions")], className="card-top"
    )
    diffs = _diffs(differing) if with_diffs else None
    return html.Div([top, *(html.P(parts.with_code(line)) for line in lines), diffs], className="change")


def change_badge(change: HistoryChange) -> Any:
    return parts.badge(change_label(change), change.verdict)


def change_label(change: HistoryChange) -> str:
    """Returns a change as text, such as "✗ worse, suspected: 1 ms → 2 ms (+100%)"."""
    verdict = text.join(
        text.verdict_label(change.verdict), *(alert_text.qualifiers(change.finding) if change.finding else ())
    )
    before, after = text.before_and_after(change.before, change.after, change.series.unit)
    size = text.percent_change(change.before, change.after)
    return f"{verdict}: {before} → {after}" + (f" ({size})" if size else "")


def _diffs(differing: Difference) -> Any:
    """Returns the diffs, if there are any, all folded but the first hunk or the stage where the change began."""
    diffs = hunk_diffs(differing.blames) + differing.diffs
    if not diffs:
        return None
    first = differing.first_stage or diffs[0].name
    each = (parts.folded(d.name, parts.diff_lines(d.lines), is_open=d.name == first) for d in diffs)
    return parts.folded("Diffs", *each)
