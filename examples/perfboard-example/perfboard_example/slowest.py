"""Adds a page to the dashboard that lists the benchmarks by their latest time, the slowest first."""

from collections.abc import Mapping
from typing import Any

from perfboard.plugins.pages import Snapshot, address, card, heading, notice, paged, table

TAB = "Slowest"
ROWS_A_PAGE = 25


def layout(snapshot: Snapshot, query: Mapping[str, str]) -> Any:
    rows = snapshot.cached("slowest", lambda: _rows(snapshot))
    if not rows:
        return notice("Nothing has been timed", "Record a run with `perfboard run`, then reload this page.")
    shown, pager = paged(rows, ROWS_A_PAGE, query.get("page"), lambda page: address("/slowest", page=page))
    return [
        heading("Slowest benchmarks", "By the time that each took in its latest run"),
        card("Times", table(["Benchmark", "Milliseconds"], shown, numbers=["Milliseconds"]), pager),
    ]


def _rows(snapshot: Snapshot) -> list[list[str]]:
    times = snapshot.results(metric="time", status="ok").sort_values("started", kind="stable")
    latest = times.drop_duplicates("benchmark", keep="last").sort_values("value", ascending=False)
    return [[row.benchmark, f"{row.value * 1e3:.4g}"] for row in latest.itertuples()]
