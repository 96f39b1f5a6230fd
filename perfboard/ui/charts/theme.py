"""Defines the look that every figure shares.

One figure serves both themes: its background is clear, its marks have middle tones, and style.css colours its text,
grid and hover labels.
"""

from collections.abc import Sequence
from html import escape
from typing import Any

from perfboard.results import Commit

Figure = dict[str, Any]
Trace = dict[str, Any]

ACCENT = "#6172f3"
WORSE = "#e5484d"
BETTER = "#1a9c78"
NEUTRAL = "#868e9c"
LEVEL = "#c98a06"
LINES = ACCENT, "#0e9bb5", "#b455d6", "#7c9a1e", "#d6569b", "#a07c55", NEUTRAL
DASHES = "solid", "dash", "dot", "dashdot", "longdash"  # so that lines do not differ by colour alone
CONFIG = {"displayModeBar": False, "responsive": True, "showTips": False}
FIXED = {"fixedrange": True}  # the setting of an axis that cannot be zoomed

_CLEAR = "rgba(0, 0, 0, 0)"
_AXIS = {"automargin": True, "zeroline": False, "gridcolor": "rgba(134, 142, 156, 0.2)"}
# A default template would add 7 KB to each figure.
TEMPLATE: dict[str, Any] = {
    "layout": {
        "paper_bgcolor": _CLEAR,
        "plot_bgcolor": _CLEAR,
        "colorway": LINES,
        "font": {"size": 12, "color": NEUTRAL},
        "margin": {"l": 8, "r": 8, "t": 8, "b": 8},
        "xaxis": _AXIS | {"showgrid": False},
        "yaxis": _AXIS | {"ticklabelstandoff": 6},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
    }
}


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return f"rgba({red}, {green}, {blue}, {opacity})"


def escape_label(label: str) -> str:
    """Escapes text for a label, in which Plotly would read tags."""
    return escape(label, quote=False)


def figure(traces: Sequence[Trace], height: int, layout: dict[str, Any]) -> Figure:
    return {"data": list(traces), "layout": {"template": TEMPLATE, "height": height, "showlegend": False} | layout}


def hash_axis(commits: Sequence[Commit], ticks: int) -> dict[str, Any]:
    """Returns an axis of commits, with up to `ticks` labels.

    The axis is cut into equal parts with a label in the middle of each, so that no label hangs over an end.
    """
    places = sorted({int((number + 0.5) * len(commits) / ticks) for number in range(ticks)})
    labels = [commits[place].short for place in places]
    return {"tickvals": places, "ticktext": labels, "tickangle": 0, "ticks": "", **FIXED}


def commit_label(commit: Commit) -> str:
    return escape_label(f"{commit.short} {commit.subject[:60]}")
