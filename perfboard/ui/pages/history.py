"""One series: its chart, and for each change the artifacts that changed with it."""

import itertools
from collections.abc import Mapping
from typing import Any

from dash import dcc, html

from perfboard.analysis.history import Change
from perfboard.analysis.why import ArtifactDiff, artifact_diffs
from perfboard.report import text
from perfboard.results import Better
from perfboard.store import Store
from perfboard.ui import parts
from perfboard.ui.figures import history_figure
from perfboard.ui.snapshot import Snapshot

EXPLAINED_CHANGES = 10  # the newest ones; diffs are large
_LINE_KINDS = {"+": "added", "-": "removed", "@": "muted"}


def layout(snapshot: Snapshot, query: Mapping[str, str]) -> Any:
    project = snapshot.project
    series = next((series for number, series in project.series.items() if str(number) == query.get("series")), None)
    if series is None:
        return parts.notice("There is no such series", "Choose one under Series.")
    versions = [history for history in snapshot.histories.values() if history.series.lineage == series.lineage]
    if not versions:
        return parts.notice(
            f"{series.benchmark} has no history", "It was measured only on branches or with local edits."
        )
    versions.sort(key=lambda history: history.series.version)

    facts = [series.metric, text.setting(series), f"{series.better} is better" * (series.better != Better.NEITHER)]
    facts.append("exact" if series.exact else f"medians and quartiles, on {series.machine}")
    chart = dcc.Graph(id="chart", figure=history_figure(versions, project.trend), config={"displayModeBar": False})
    changes = [change for history in versions for change in history.changes()][::-1]
    return [
        parts.heading(series.benchmark, " · ".join(filter(None, facts))),
        html.Section(chart, className="card"),
        *(_card(project.store, change, number < EXPLAINED_CHANGES) for number, change in enumerate(changes)),
    ]


def _card(store: Store, change: Change, explained: bool) -> Any:
    before, after = text.before_and_after(change.before, change.after, change.series.unit)
    state = parts.badge(f"{parts.verdict_label(change.verdict)}: {before} → {after}", change.verdict)
    body = [html.P("The benchmark itself was edited here, without a new version.")] * change.benchmark_edited
    if explained and (diffs := artifact_diffs(store, change)) is not None:
        body += [_diff(diff, number == 0) for number, diff in enumerate(diffs)]
        body += [html.P("Every artifact, generated code included, is the same on both sides.")] * (not diffs)
    return parts.commit_card(change.first_after.commit, change, state, body)


def _diff(diff: ArtifactDiff, is_open: bool) -> Any:
    # Neighbouring lines of one kind share a component: a listing can have thousands.
    runs = itertools.groupby(diff.lines, key=lambda line: _LINE_KINDS.get(line[:1], ""))
    lines = [html.Div("\n".join(run), className=kind) for kind, run in runs]
    return html.Details([html.Summary(diff.name), html.Pre(lines, className="diff")], open=is_open)
