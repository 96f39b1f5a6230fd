"""One series: its chart, and for each change the artifacts that changed with it."""

from collections.abc import Mapping
from typing import Any

from dash import dcc, html

from perfboard.analysis.history import Change
from perfboard.analysis.why import Difference, difference
from perfboard.report import text
from perfboard.report.alerts import reasons
from perfboard.results import Better
from perfboard.results.alerts import Certainty, Kind
from perfboard.store import Store
from perfboard.ui import parts
from perfboard.ui.figures import history_figure
from perfboard.ui.snapshot import Snapshot

EXPLAINED_CHANGES = 10  # the newest ones; diffs are large


def layout(snapshot: Snapshot, query: Mapping[str, str]) -> Any:
    project = snapshot.project
    series = next((series for number, series in project.series.items() if str(number) == query.get("series")), None)
    if series is None:
        return parts.notice("There is no such series", "Choose one under Series.")
    related = [other.id for other in project.series.values() if other.lineage == series.lineage]
    versions = list(snapshot.histories_of(related).values())
    if not versions:
        return parts.notice(
            f"{series.benchmark} has no history", "It was measured only on branches or with local edits."
        )
    versions.sort(key=lambda history: history.series.version)

    facts = [series.metric, text.setting(series), f"{series.better} is better" * (series.better != Better.NEITHER)]
    facts.append("exact" if series.exact else f"medians and quartiles, on {series.machine}")
    facts += ["unstable"] * any(f.kind is Kind.UNSTABLE for history in versions for f in history.findings or ())
    chart = dcc.Graph(id="chart", figure=history_figure(versions, project.trend), config={"displayModeBar": False})
    changes = [change for history in versions for change in history.changes()][::-1]
    return [
        parts.heading(series.benchmark, " · ".join(filter(None, facts))),
        html.Section(chart, className="card"),
        *(_card(project.store, change, number < EXPLAINED_CHANGES) for number, change in enumerate(changes)),
    ]


def _card(store: Store, change: Change, explained: bool) -> Any:
    before, after = text.before_and_after(change.before, change.after, change.series.unit)
    found, doubts = change.finding, ""
    if found:
        doubts = ", drift" * (found.kind is Kind.DRIFT)
        doubts += f", {found.certainty}" * (found.certainty is not Certainty.CONFIRMED)
    state = parts.badge(f"{parts.verdict_label(change.verdict)}{doubts}: {before} → {after}", change.verdict)
    differing = Difference([], None, [], None, False)
    if explained and not (found and found.kind is Kind.DRIFT):
        differing = difference(store, change.last_before.result, change.first_after.result)
    body = [html.P(line) for line in reasons(differing, not change.series.exact, change.benchmark_edited)]
    return parts.commit_card(change.first_after.commit, change, state, body + parts.diffs(differing))
