"""Every series on the trend line, to search and to open."""

from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, Output, State

from perfboard.report import text
from perfboard.ui import parts
from perfboard.ui.snapshot import Snapshot


def layout(snapshot: Snapshot, query: Mapping[str, str]) -> Any:
    if not snapshot.histories:
        return parts.notice("No series is on the trend line yet", parts.NO_RUNS)
    rows = [
        {
            "benchmark": history.series.benchmark,
            "href": parts.history_url(history.series),
            "on": text.setting(history.series),
            "metric": history.series.metric,
            "version": history.series.version,
            "latest": text.quantity(history.points[-1].value, history.series.unit),
            "commits": len(history.points),
            "machine": history.series.machine or "any (exact)",
        }
        for history in sorted(snapshot.histories.values(), key=lambda history: history.series.order)
    ]
    number = {"type": "rightAligned"}
    columns: dict[str, dict[str, Any]] = {"benchmark": {}, "on": {}, "metric": {"flex": 2}, "version": number}
    columns |= {"latest": {**number, "sortable": False}, "commits": number, "machine": {"flex": 2}}
    return [
        parts.heading("Series", f"{len(rows)} series. Open one for its history."),
        dmc.TextInput(id="search", label="Search", placeholder="Benchmark, target or metric", mb="sm"),
        parts.grid("series", rows, columns),
    ]


def register(app: Dash) -> None:
    @app.callback(
        Output("series", "dashGridOptions"),
        Input("search", "value"),
        State("series", "dashGridOptions"),
        prevent_initial_call=True,
    )
    def search(words: str | None, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"quickFilterText": words or ""}
