"""What stands under a series' chart: the chosen commit with its samples, and each change with its reasons."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from dash import html

from perfboard.analysis.series import Series
from perfboard.analysis.views.history import Change, History, Point
from perfboard.analysis.why.artifacts import Difference, difference
from perfboard.report import text
from perfboard.report.alerts import words
from perfboard.report.explanations import reasons
from perfboard.results import Commit
from perfboard.results.alerts import Kind
from perfboard.ui import parts, urls
from perfboard.ui.charts.samples import samples_figure
from perfboard.ui.snapshot import Snapshot
from perfboard.ui.urls import Address, Query

CHANGES_A_PAGE = 10
LISTED_DECISIONS = 3
DIFFED = 3  # the first changes of a page; diffs are large, and Why has those of the others


def chosen_point(versions: Sequence[History], commit: str | None) -> tuple[History, Point] | None:
    """`commit` is the start of a hash."""
    found = ((h, p) for h in reversed(versions) for p in h.points if commit and p.commit.sha.startswith(commit))
    return next(found, None)


def point_card(snapshot: Snapshot, versions: Sequence[History], asked: str | None, address: Address) -> Any:
    """Without a choice, the newest commit."""
    chosen = chosen_point(versions, asked)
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
    value = html.Strong(text.precise(point.value, series))
    return parts.card(
        [html.Code(commit.short), commit.subject],
        parts.banner(unknown) if asked and not chosen else None,
        html.P([value, parts.further(text.full_setting(series), series.machine)]),
        *_runs(snapshot, series, commit),
        hint=_byline(commit),
        actions=[*steps, *(_buttons(earlier, commit, series) if earlier else ())],
        kind="chosen-commit",
    )


def _byline(commit: Commit) -> str:
    return text.joined(commit.author, parts.moment(commit.date), by=" · ")


def _buttons(base: Commit, head: Commit, series: Series) -> list[Any]:
    compare = parts.link("Compare", urls.compare(base.sha, head.sha), "button")
    return [compare, parts.link("Why", urls.why(base.sha, head.sha, series.id), "button")]


def _runs(snapshot: Snapshot, series: Series, commit: Commit) -> list[Any]:
    """A table of the commit's runs and, for a noisy series, their samples."""
    project = snapshot.project
    runs = project.clean_runs[project.clean_runs["commit"] == commit.sha]
    stored = project.stored_ids([series.id])
    points = project.store.points(project.name, stored, runs["run"].tolist())
    rows = [
        [parts.link(run[:8], urls.run(run)), text.precise(value, series)]
        for run, value in zip(points["run"], points["value"], strict=True)
    ]
    if series.exact:
        return [parts.table(["Run", "Value"], rows)]
    samples = project.store.samples(stored, points["result"].tolist())
    taken = [samples.get(result, ()) for result in points["result"]]
    rows = [row + _spread(own, series) for row, own in zip(rows, taken, strict=True)]
    found = [parts.table(["Run", "Median", "Samples", "Quartiles", "Range"], rows)]
    if by_run := {run: own for run, own in zip(points["run"], taken, strict=True) if own}:
        listed = (f"{run[:8]}: " + ", ".join(text.precise(s, series) for s in own) for run, own in by_run.items())
        found.append(parts.chart(samples_figure(by_run, series.unit), "The samples of each run"))
        found.append(parts.folded("Every sample", html.Pre("\n\n".join(listed), className="samples")))
    return found


def _spread(samples: Sequence[float], series: Series) -> list[str]:
    """Their number, their quartiles and their range."""
    if not samples:
        return ["none kept", "", ""]
    least, low, high, most = (text.precise(float(q), series) for q in np.quantile(samples, [0, 0.25, 0.75, 1]))
    return [f"{len(samples):,}", f"{low} to {high}", f"{least} to {most}"]


def changes_card(snapshot: Snapshot, versions: Sequence[History], query: Query, address: Address) -> Any:
    changes = [change for history in versions for change in history.changes()][::-1]
    shown, pager = parts.paged_by("page", changes, CHANGES_A_PAGE, query, address)
    hint = "Newest first." if changes else "None has been found in this history."
    body = (_change(snapshot, change, address, number < DIFFED) for number, change in enumerate(shown))
    return parts.card("Changes", *body, pager, hint=hint)


def _change(snapshot: Snapshot, change: Change, address: Address, with_diffs: bool) -> Any:
    finding, commit = change.finding, change.first_after.commit
    if finding and finding.kind is Kind.DRIFT:  # no one commit's code explains it
        end, differing = snapshot.project.commits[finding.until], Difference([], None, [], None, False)
    else:
        results = change.last_before.result, change.first_after.result
        end, differing = commit, difference(snapshot.project.store, *results, with_diffs)
    said = reasons(differing, not change.series.exact, change.benchmark_edited, LISTED_DECISIONS)
    title = html.H3([parts.link(html.Code(commit.short), address(commit=commit.sha, of=None)), commit.subject])
    byline = _byline(commit) + (f" · undone by {change.undone_by.short}" if change.undone_by else "")
    actions = [change_badge(change), *_buttons(change.last_before.commit, end, change.series)]
    top = html.Div(
        [html.Div([title, parts.muted(byline)]), html.Div(actions, className="actions")], className="card-top"
    )
    diffs = _diffs(differing) if with_diffs and differing.diffs else None
    return html.Div([top, *map(html.P, said), diffs], className="change")


def change_badge(change: Change) -> Any:
    return parts.badge(change_label(change), change.verdict)


def change_label(change: Change) -> str:
    """Such as "✗ worse, suspected: 1 ms → 2 ms (+100%)"."""
    verdict = text.joined(text.verdict_label(change.verdict), *(words.doubts(change.finding) if change.finding else ()))
    before, after = text.before_and_after(change.before, change.after, change.series.unit)
    size = text.relative(change.before, change.after)
    return f"{verdict}: {before} → {after}" + (f" ({size})" if size else "")


def _diffs(differing: Difference) -> Any:
    """Folded, but for the one where the change began."""
    first = differing.first_stage or differing.diffs[0].name
    each = (parts.folded(d.name, parts.diff_lines(d.lines), is_open=d.name == first) for d in differing.diffs)
    return parts.folded("Diffs", *each)
