"""Benchmark: one series' chart, what can be laid over it, and the ways from it to a commit and to Compare."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dash import Dash, Input, State, html

from perfboard.analysis.series import Series
from perfboard.analysis.views import relatives
from perfboard.analysis.views.history import History
from perfboard.analysis.views.levels import fitted
from perfboard.analysis.views.trends import suite_of
from perfboard.report import text
from perfboard.results import Commit
from perfboard.results.alerts import Kind
from perfboard.ui import controls, parts, urls
from perfboard.ui.charts.history import history_figure
from perfboard.ui.charts.theme import Figure
from perfboard.ui.pages import history_cards
from perfboard.ui.snapshot import Snapshot, Snapshots
from perfboard.ui.urls import Address, Query

UNDER = "/series"
WINDOWS = 50, 200, 1000  # of the newest commits


def layout(snapshot: Snapshot, query: Query) -> Any:
    project = snapshot.project
    series = next((series for number, series in project.series.items() if str(number) == query.get("series")), None)
    if series is None:
        explorer = parts.link("Open the Explorer", urls.explorer(), "button")
        return parts.notice("There is no such series", "Search for it by name.", explorer)
    if not (versions := _versions(snapshot, series)):
        advice = "It was measured only on other branches or with local edits. Compare shows those runs."
        compare = parts.link("Compare", urls.compare(), "button")
        return parts.notice(f"{series.benchmark} has no history", advice, compare)

    address = urls.changing("/history", query)
    others = relatives.elsewhere(project, series)
    names = _names([series, *others])
    laid = query.get("with", "").split(",")
    overlays = {other: _versions(snapshot, other) for other in others if str(other.id) in laid}
    clicked = _clicked(overlays.values(), query) or versions
    chosen = history_cards.chosen_point(clicked, query.get("commit"))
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
    suite = suite_of(series.benchmark)
    crumbs = [parts.link("Explorer", urls.explorer()), " / ", parts.link(suite, urls.explorer(suite=suite))]
    return [
        parts.heading(series.benchmark, _facts(snapshot, versions), above=crumbs),
        _switches(snapshot, series, {other: names[other] for other in others}, list(overlays), address),
        _chart(figure, series, _range(commits[-window:], query), _windows(len(commits), window, address)),
        history_cards.point_card(snapshot, clicked, query.get("commit"), address),
        history_cards.changes_card(snapshot, versions, query, address),
    ]


def _clicked(overlays: Iterable[list[History]], query: Query) -> list[History] | None:
    """The overlay whose point was clicked, if it was an overlay's."""
    for versions in overlays:
        if any(str(history.series.id) == query.get("of") for history in versions):
            return versions
    return None


def _chart(figure: Figure, series: Series, below: Any, actions: Sequence[Any]) -> Any:
    figure["layout"] |= {"dragmode": "select", "selectdirection": "h", "hoverdistance": 40}
    chart = parts.chart(figure, f"The history of {series.metric}; its changes are listed below", "history-chart")
    hint = "Click a point for its commit and samples. Drag across commits to compare them."
    return parts.card("History", chart, below, hint=hint, actions=actions)


def _versions(snapshot: Snapshot, series: Series) -> list[History]:
    def read() -> list[History]:
        related = relatives.versions(snapshot.project, series)
        found = snapshot.histories_of([version.id for version in related])
        return [found[version.id] for version in related if version.id in found]

    return snapshot.cached(series.lineage, read)


def _names(of_series: Sequence[Series]) -> dict[Series, str]:
    """Each by what tells it from the others."""
    facts = [(s.compiler, s.target, s.variant, s.machine, text.threads(s)) for s in of_series]
    telling = [len(set(column)) > 1 for column in zip(*facts, strict=True)]
    names = (", ".join(fact for fact, tells in zip(own, telling, strict=True) if tells and fact) for own in facts)
    return {series: name or "default" for series, name in zip(of_series, names, strict=True)}


def _facts(snapshot: Snapshot, versions: Sequence[History]) -> str:
    series, fit = versions[-1].series, fitted(versions[-1], snapshot.project.positions)
    facts = [series.metric, text.full_setting(series), text.direction(series)]
    facts.append("exact" if series.exact else f"on {series.machine}")
    if fit:
        noise = f"{fit.noise:.1%}" if fit.is_relative else text.quantity(fit.noise, series.unit)
        facts.append(f"noise ±{noise}")
    if any(finding.kind is Kind.UNSTABLE for history in versions for finding in history.findings or ()):
        facts.append("unstable")
    return text.joined(*facts, by=" · ")


def _switches(
    snapshot: Snapshot, series: Series, others: Mapping[Series, str], laid: list[Series], address: Address
) -> Any:
    def overlaying(some: Sequence[Series]) -> str:
        return address(**{"with": ",".join(str(other.id) for other in some)})

    metrics = [
        parts.link(
            other.metric, address(series=other.id, of=None, page=None, **{"with": None}), current=other == series
        )
        for other in relatives.other_metrics(snapshot.project, series)
    ]
    overlays = [
        parts.link(f"✓ {name}", overlaying([o for o in laid if o != other]), current=True)
        if other in laid
        else parts.link(f"+ {name}", overlaying([*laid, other]))
        for other, name in others.items()
    ]
    if len(others) > 1:
        overlays.append(parts.link("None", overlaying([])) if laid else parts.link("All", overlaying(list(others))))
    rows = [html.Span("Metric"), parts.choices("Metric", metrics)] if len(metrics) > 1 else []
    if overlays:
        rows += [html.Span("Overlay"), parts.choices("Overlay", overlays)]
    return html.Div(rows, className="switches") if rows else None


def _windows(commits: int, window: int, address: Address) -> list[Any]:
    links = [parts.link(f"Last {n:,}", address(last=n), current=n == window) for n in WINDOWS if n < commits]
    everything = parts.link(f"All {commits:,}", address(last=None), current=window >= commits)
    return [parts.choices("Commits", [*links, everything])] if links else []


def _range(commits: Sequence[Commit], query: Query) -> Any:
    """Does for the keyboard what a drag across the chart does."""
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


def register(app: Dash, snapshots: Snapshots) -> None:
    figure, ends = State("history-chart", "figure"), (State("history-base", "value"), State("history-head", "value"))
    controls.in_browser(app, "controls.openPoint", Input("history-chart", "clickData"), figure)
    controls.in_browser(app, "controls.openRange", Input("history-chart", "selectedData"), figure)
    controls.in_browser(app, "controls.compareRange", Input("history-compare", "n_clicks"), *ends)
