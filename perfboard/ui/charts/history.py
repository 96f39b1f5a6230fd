"""Draws a series' history with its levels, noise and changes, and the samples of one commit's runs.

A *series* is one metric of one benchmark, and a *level* is the value at which it stays between two changes. The x axis
is the *trend line*, the tracked branch's measured commits, and a *position* is an index into it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from perfboard.analysis.series import Series, Verdict
from perfboard.analysis.views.history import HistoryPoint, SeriesHistory, fit_levels
from perfboard.report import text
from perfboard.results import Commit
from perfboard.results.alerts import Certainty
from perfboard.ui.charts import theme
from perfboard.ui.charts.theme import Figure, Trace
from perfboard.ui.urls import HASH_LENGTH

HEIGHT = 380
MAX_TICKS = 5  # as many as fit on a phone
MAX_DOTS = 250  # a longer history is only a line
MAX_SAMPLE_DOTS = 200  # a run with more samples is only a box
_MARKERS = {
    Verdict.WORSE: ("x", theme.WORSE),
    Verdict.BETTER: ("star", theme.BETTER),
    Verdict.CHANGED: ("diamond", theme.NEUTRAL),
}
_NO_HOVER = {"hoverinfo": "skip", "mode": "lines"}
_BOX = {"type": "box", "jitter": 0.6, "pointpos": 0, "hoverinfo": "skip", "marker": {"color": theme.ACCENT, "size": 4}}


@dataclass(frozen=True)
class _Axes:
    """Maps a history's points to the chart's coordinates."""

    positions: Mapping[str, int]
    first: int  # the least position that is shown
    divisor: float  # scales values to the axis' unit

    def shown(self, history: SeriesHistory) -> list[HistoryPoint]:
        return [point for point in history.points if self.x(point) >= self.first]

    def x(self, point: HistoryPoint) -> int:
        return self.positions[point.commit.sha]

    def y(self, value: float) -> float:
        return float(f"{value / self.divisor:.10g}")


def history_figure(
    versions: Sequence[SeriesHistory],
    trend: Sequence[Commit],
    overlays: Sequence[tuple[str, Sequence[SeriesHistory]]] = (),
    name: str = "measured",
    first: int = 0,
    chosen: Commit | None = None,
    height: int = HEIGHT,
) -> Figure:
    """Returns the chart of a series, with a line for each of its versions.

    Args:
        versions: The history of each version, oldest first.
        trend: The trend line, whose positions are the x axis.
        overlays: Other series to draw as plain lines, each as a name and its versions.
        name: The series' own name in the legend.
        first: The position at which the chart begins.
        chosen: A commit to mark with a vertical line.
        height: The height in pixels.
    """
    series = versions[0].series
    positions = {commit.sha: position for position, commit in enumerate(trend)}
    lines = [(name, versions), *overlays]
    every = [history for _, some in lines for history in some]
    shown = [point for history in every for point in history.points if positions[point.commit.sha] >= first]
    divisor, unit = text.scale_for(max((abs(point.value) for point in shown), default=0), series.unit)
    axes = _Axes(positions, first, divisor)
    traces = [trace for history in versions for trace in _band(history, axes)]
    for number, (label, some) in enumerate(lines):
        traces += [_line(history, axes, label, number, bool(overlays)) for history in some if axes.shown(history)]
    traces += [trace for history in versions for trace in _levels(history, axes)] + _change_markers(versions, axes)
    named = set[str]()
    for trace in traces:
        trace |= {"type": "scatter", "legendgroup": trace["name"], "showlegend": trace["name"] not in named}
        named.add(trace["name"])

    breaks = {axes.x(history.points[0]) - 0.5: history.series.version for history in versions[1:]}
    shapes = [_vertical_line(x, theme.NEUTRAL, "dash") for x in breaks if x > first]
    shapes += [_vertical_line(positions[chosen.sha], theme.ACCENT, "dot")] if chosen else []
    note = {"y": 1, "yref": "paper", "yanchor": "top", "xanchor": "left", "showarrow": False}
    layout = {
        "showlegend": len(named) > 1,
        "xaxis": _commit_axis(trend, [axes.x(point) for point in shown] or [first]),
        "yaxis": _value_axis(series, unit, {point.value / divisor for point in shown}),
        "shapes": shapes,
        "annotations": [note | {"x": x, "text": f"version {version}"} for x, version in breaks.items() if x > first],
    }
    return theme.figure(traces, height, layout)


def _line(history: SeriesHistory, axes: _Axes, name: str, number: int, is_named: bool) -> Trace:
    """Returns the trace of a history's values, in the style of line `number`. Each point carries its commit's hash."""
    points, series = axes.shown(history), history.series
    is_long = len(points) > MAX_DOTS
    style = {
        "color": theme.LINES[number % len(theme.LINES)],
        "dash": theme.DASHES[number % len(theme.DASHES)],
        "width": 1 if is_long and not series.exact else 2,
        "shape": "hv" if series.exact else "linear",
    }
    return {
        "name": theme.escape_label(name),
        "x": [axes.x(point) for point in points],
        "y": [axes.y(point.value) for point in points],
        "customdata": [point.commit.sha[:HASH_LENGTH] for point in points],
        "meta": series.id,
        "mode": "lines" if is_long else "lines+markers",
        "line": style,
        "opacity": 0.7 if is_long and not series.exact else 1,
        "marker": {"size": 6 if len(points) < 60 else 4},
        "hovertext": [_hover_text(point, series) for point in points],
        "hoverinfo": "text+name" if is_named else "text",
        "hoverlabel": {"namelength": -1},
    }


def _hover_text(point: HistoryPoint, series: Series) -> str:
    value, commit = text.precise_quantity(point.value, series), point.commit
    return f"<b>{theme.escape_label(value)}</b> at {commit.short}<br>{theme.escape_label(commit.subject[:60])}"


def _band(history: SeriesHistory, axes: _Axes) -> list[Trace]:
    """Returns the band of noise between runs, or in a history too short for that, each commit's quartiles."""
    if history.series.exact or not axes.shown(history):
        return []
    if fit := fit_levels(history, axes.positions):
        ends = [end for level in fit.levels for end in ((level.first, level.start), (level.last, level.end))]
        edge = [(axes.x(history.points[at]), y - fit.margin(y), y + fit.margin(y)) for at, y in ends]
    else:
        edge = [(axes.x(point), point.low, point.high) for point in history.points]
    # The part to the left of the view is dropped, since Plotly would still stretch the y axis to fit it.
    hidden = sum(x < axes.first for x, _, _ in edge)
    edge = edge[max(hidden - 1, 0) :]
    x = [x for x, _, _ in edge]
    y = [axes.y(high) for _, _, high in edge] + [axes.y(low) for _, low, _ in reversed(edge)]
    fill = {"fill": "toself", "fillcolor": theme.translucent(theme.ACCENT, 0.2), "mode": "none"}
    return [_NO_HOVER | fill | {"name": "noise" if fit else "quartiles", "x": x + x[::-1], "y": y}]


def _levels(history: SeriesHistory, axes: _Axes) -> list[Trace]:
    """Returns the trace of a noisy history's levels, broken at each change."""
    fit = fit_levels(history, axes.positions)
    x: list[int | None] = []
    y: list[float | None] = []
    for level in fit.levels if fit else ():
        if (last := axes.x(history.points[level.last])) >= axes.first:
            x += [axes.x(history.points[level.first]), last, None]
            y += [axes.y(level.start), axes.y(level.end), None]
    return [_NO_HOVER | {"name": "level", "x": x, "y": y, "line": {"color": theme.LEVEL, "width": 2}}] if x else []


def _change_markers(versions: Sequence[SeriesHistory], axes: _Axes) -> list[Trace]:
    """Returns a trace of markers for each kind of change. A change that is not confirmed has a hollow one."""
    traces: dict[str, Trace] = {}
    for change in (change for history in versions for change in history.changes()):
        if axes.x(change.first_after) >= axes.first:
            certainty = change.finding.certainty if change.finding else Certainty.CONFIRMED
            is_sure = certainty is Certainty.CONFIRMED
            symbol, colour = _MARKERS[change.verdict]
            name = f"{change.verdict}" if is_sure else f"{change.verdict} ({certainty})"
            marker = {"symbol": symbol if is_sure else f"{symbol}-open", "color": colour, "size": 13}
            empty = _NO_HOVER | {"name": name, "mode": "markers", "marker": marker, "x": [], "y": []}
            trace = traces.setdefault(name, empty)
            trace["x"].append(axes.x(change.first_after))
            trace["y"].append(axes.y(change.first_after.value))
    return list(traces.values())


def _vertical_line(x: float, colour: str, dash: str) -> dict[str, Any]:
    line = {"color": colour, "dash": dash, "width": 1.5}
    return {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": line}


def _value_axis(series: Series, unit: str, values: set[float]) -> dict[str, Any]:
    title = theme.escape_label(f"{series.metric} ({unit})" if unit else series.metric)
    axis: dict[str, Any] = {
        "title": {"text": title},
        "rangemode": "tozero" if series.exact or len(values) < 2 else "normal",
    }
    if values <= set(range(7)):  # small counts get ticks at whole numbers only
        axis["dtick"] = 1
    return axis


def _commit_axis(trend: Sequence[Commit], positions: Sequence[int]) -> dict[str, Any]:
    first, last = min(positions), max(positions)
    step = math.ceil((last - first + 1) / MAX_TICKS)
    margin = max(0.3, (last - first) / 80)
    ticks = range(first + (step - 1) // 2, last + 1, step)
    labels = [f"{trend[tick].sha[:7]}<br>{trend[tick].date:%d %b %y}" for tick in ticks]
    return {"tickvals": list(ticks), "ticktext": labels, "ticks": "outside", "range": [first - margin, last + margin]}


def samples_figure(by_run: Mapping[str, Sequence[float]], unit: str) -> Figure:
    """Returns a box plot of each run's samples."""
    divisor, name = text.scale_for(max(abs(sample) for taken in by_run.values() for sample in taken), unit)
    boxes = []
    for row, taken in enumerate(by_run.values()):
        dots = "all" if len(taken) <= MAX_SAMPLE_DOTS else False
        boxes.append(_BOX | {"x": [sample / divisor for sample in taken], "y0": row, "boxpoints": dots})
    runs = {"tickvals": list(range(len(boxes))), "ticktext": [run[:8] for run in by_run], "autorange": "reversed"}
    layout = {
        "dragmode": False,
        "xaxis": {"ticksuffix": f" {theme.escape_label(name)}", "showgrid": True},
        "yaxis": runs | {"showgrid": False},
    }
    return theme.figure(boxes, 60 + 40 * len(boxes), layout)
