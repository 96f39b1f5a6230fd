"""Draws the small charts in tiles: a suite's trend, and a series around an alert's change.

A *suite* is a file of benchmarks, and its *trend* is the geometric mean of one metric, as a multiple of its first
value.
"""

import itertools
import math
from collections.abc import Sequence

from perfboard.analysis.series import Series
from perfboard.analysis.views.suites import Trend
from perfboard.report import text
from perfboard.results import Commit
from perfboard.ui import urls
from perfboard.ui.charts import theme
from perfboard.ui.charts.theme import Figure, Trace

MIN_SPAN = 0.06  # a trend's axis spans at least this much in logarithms, so that a flat line looks flat
MARGIN = 0.08  # the share of that span that is added above and below the line
TICK_DISTANCE = 0.35  # a minimum or maximum nearer to zero, as a share of half the axis, gets no tick of its own

# The margin is wide enough for the labels, so that plotly need not draw the chart twice.
_SMALL = {"hovermode": "x", "font": {"size": 11}, "margin": {"l": 52, "r": 8, "t": 8, "b": 22}}


def trend_figure(trend: Trend, height: int) -> Figure:
    """Returns a suite's trend on a logarithmic scale, where one wild commit does not flatten the rest."""
    changes, commits = [math.log(level) for level in trend.levels], trend.commits
    labels = [f"{growth_label(level)} since {commits[0].short}" for level in trend.levels]
    trace = {
        "y": changes,
        "mode": "lines" if len(changes) > 20 else "lines+markers",
        "line": {"color": theme.ACCENT, "width": 1.8},
        "marker": {"size": 5},
        "cliponaxis": False,
        "fill": "tozeroy",
        "fillcolor": theme.translucent(theme.ACCENT, 0.1),
        "hovertext": [f"{label}<br>{theme.commit_label(c)}" for label, c in zip(labels, commits, strict=True)],
        "hoverinfo": "text",
        "customdata": ["", *(urls.compare(a.sha, b.sha) for a, b in itertools.pairwise(commits))],
    }
    low, high = min(changes), max(changes)
    middle, reach = (low + high) / 2, max(high - low, MIN_SPAN) * (0.5 + MARGIN)
    ticks = [0.0, *(end for end in (low, high) if abs(end) > TICK_DISTANCE * reach)]
    axis = {"tickvals": ticks, "ticktext": [growth_label(math.exp(tick)) for tick in ticks], **theme.FIXED}
    axis |= {"range": [middle - reach, middle + reach]}
    return theme.figure([trace], height, {"xaxis": theme.hash_axis(commits, 2), "yaxis": axis, **_SMALL})


def growth_label(level: float) -> str:
    """Returns a multiple of the first level as a change in percent, or from tenfold as a factor."""
    if level >= 10:
        return f"{level:,.0f}x"
    return text.percent_change(1, round(level, 3)) or "0%"


def change_figure(series: Series, commits: Sequence[Commit], values: Sequence[float], culprit: int) -> Figure:
    """Returns the chart of a series around a change. `culprit` is the index of the first value after it."""
    divisor, unit = text.scale_for(max(map(abs, values)), series.unit)
    scaled = [value / divisor for value in values]
    labels = [
        theme.escape_label(text.quantity(value, series.unit, 4)) + "<br>" + theme.commit_label(commit)
        for value, commit in zip(values, commits, strict=True)
    ]
    line = {"color": theme.ACCENT, "width": 1.8, "shape": "hv" if series.exact else "linear"}
    marker = {"symbol": "x", "size": 10, "color": theme.WORSE}
    traces: list[Trace] = [
        {"y": scaled, "mode": "lines", "line": line, "hovertext": labels, "hoverinfo": "text"},
        {"x": [culprit], "y": scaled[culprit:][:1], "mode": "markers", "marker": marker, "hoverinfo": "skip"},
    ]
    named = {"ticksuffix": theme.escape_label(f" {unit}") if unit else "", "nticks": 4}
    if series.exact and len(set(scaled)) <= 3:
        named |= {"tickvals": sorted(set(scaled)), "tickformat": ".3~r"}
    axis = {"rangemode": "tozero" if series.exact else "normal", **named, **theme.FIXED}
    ticks = {"tickvals": [culprit], "ticktext": [commit.short for commit in commits[culprit:][:1]], **theme.FIXED}
    ticks |= {"showgrid": True, "griddash": "dot", "showline": True, "linecolor": theme.translucent(theme.NEUTRAL, 0.3)}
    return theme.figure(traces, 120, {"xaxis": ticks, "yaxis": axis, **_SMALL})
