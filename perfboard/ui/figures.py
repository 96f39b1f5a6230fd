"""The history chart."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go

from perfboard.analysis.history import History
from perfboard.analysis.verdicts import Verdict
from perfboard.report import text
from perfboard.results import Commit

_LINE, _BAND, _GRID = "#3b5bdb", "rgba(59, 91, 219, 0.13)", "#e9ecef"
_MARKERS = {
    Verdict.WORSE: ("x", "#c92a2a"),
    Verdict.BETTER: ("star", "#2b8a3e"),
    Verdict.CHANGED: ("diamond", "#868e96"),
}
MAX_TICKS = 14


def history_figure(versions: Sequence[History], trend: Sequence[Commit]) -> go.Figure:
    """One line for each version of the benchmark, in commit order."""
    series, positions = versions[0].series, {commit.sha: position for position, commit in enumerate(trend)}
    values = [point.value for history in versions for point in history.points]
    divisor, unit = text.scale_for(max(map(abs, values)), series.unit)
    figure = go.Figure()
    for history in versions:
        points = history.points
        x = [positions[point.commit.sha] for point in points]
        if not series.exact:
            edge = [point.high / divisor for point in points] + [point.low / divisor for point in reversed(points)]
            figure.add_scatter(
                x=x + x[::-1], y=edge, fill="toself", fillcolor=_BAND, mode="none", hoverinfo="skip", showlegend=False
            )
        labels = [
            "<br>".join(map(_plain, (text.quantity(p.value, series.unit, 5), p.commit.short, p.commit.subject[:80])))
            for p in points
        ]
        figure.add_scatter(
            x=x,
            y=[point.value / divisor for point in points],
            mode="lines+markers",
            line={"color": _LINE, "shape": "hv" if series.exact else "linear"},
            hovertext=labels,
            hoverinfo="text",
            showlegend=False,
        )
        if history is not versions[0]:
            figure.add_vline(
                x[0] - 0.5,
                line={"dash": "dash", "color": "#868e96"},
                annotation_text=f"version {history.series.version}",
            )

    changes = [change for history in versions for change in history.changes()]
    for verdict, (symbol, colour) in _MARKERS.items():
        if marked := [change.first_after for change in changes if change.verdict is verdict]:
            figure.add_scatter(
                x=[positions[point.commit.sha] for point in marked],
                y=[point.value / divisor for point in marked],
                mode="markers",
                marker={"symbol": symbol, "color": colour, "size": 14},
                name=verdict.value,
                hoverinfo="skip",
            )
    ticks = range(0, len(trend), -(-len(trend) // MAX_TICKS))
    figure.update_xaxes(tickvals=list(ticks), ticktext=[trend[k].short for k in ticks], showgrid=False, zeroline=False)
    figure.update_yaxes(
        title_text=_plain(series.metric + f" ({unit})" * bool(unit)), rangemode="tozero", gridcolor=_GRID
    )
    legend = {"orientation": "h", "x": 1, "xanchor": "right", "y": 1.1}
    return figure.update_layout(
        template="plotly_white", height=360, margin={"l": 60, "r": 20, "t": 30, "b": 40}, showlegend=True, legend=legend
    )


def _plain(label: str) -> str:
    """Plotly reads tags in its labels."""
    return escape(label, quote=False)
