"""Draws the overview's heat map of suites by commits.

A *suite* is a file of benchmarks. A cell is coloured by the largest change, or *finding*, that was detected in that
suite at that commit.
"""

import math
from collections.abc import Sequence

from perfboard.analysis.alerts.ranking import finding_size
from perfboard.analysis.project import Project
from perfboard.analysis.views.suites import HeatCell, HeatRow, heat_window
from perfboard.report import alert_text
from perfboard.results.alerts import Certainty
from perfboard.ui import urls
from perfboard.ui.charts import theme
from perfboard.ui.charts.theme import Figure

SHADES = math.log(1.15), math.log(1.5)  # the sizes of a finding at which the second and the third shade begin
_OPACITIES = 0.3, 0.52, 0.78
_COLOURS = [
    *(theme.translucent(theme.BETTER, opacity) for opacity in reversed(_OPACITIES)),
    theme.translucent(theme.NEUTRAL, 0.16),
    *(theme.translucent(theme.WORSE, opacity) for opacity in _OPACITIES),
]
_MAX_LABEL = 28  # characters


def heat_figure(project: Project, rows: Sequence[HeatRow]) -> Figure:
    """Returns the heat map. A click on a cell opens its alert, or else the comparison with the commit before."""
    positions = heat_window(project)
    cells = [[(row, position, row.cells.get(position)) for position in positions] for row in rows]
    trace = {
        "type": "heatmap",
        "z": [[cell and _shade(cell) for *_, cell in line] for line in cells],
        "text": [[_mark(cell) if cell else "" for *_, cell in line] for line in cells],
        "hovertext": [[_hover_text(project, *place) for place in line] for line in cells],
        "customdata": [[_cell_address(project, position, cell) for _, position, cell in line] for line in cells],
        "colorscale": [[(n + edge) / len(_COLOURS), colour] for n, colour in enumerate(_COLOURS) for edge in (0, 1)],
        "textfont": {"size": 11, "color": theme.NEUTRAL},
        "zmin": -3.5,
        "zmax": 3.5,
        "xgap": 3,
        "ygap": 3,
        "showscale": False,
        "texttemplate": "%{text}",
        "hoverinfo": "text",
        "hoverongaps": False,
    }
    names = [f"  {_row_label(row.test)}" if row.test else f"<b>{_row_label(row.suite)}</b>" for row in rows]
    # The rows' names are on the right, next to the newest commit.
    sides = {"side": "right", "autorange": "reversed", "showgrid": False, "ticks": ""}
    layout = {
        "xaxis": theme.hash_axis([project.trend[position] for position in positions], 3 if len(positions) < 20 else 6),
        "yaxis": {"tickvals": list(range(len(rows))), "ticktext": names, **sides, **theme.FIXED},
        "margin": {"l": 0, "r": 12, "t": 0, "b": 26},
        "font": {"size": 11},
    }
    return theme.figure([trace], 26 + (44 if len(rows) < 6 else 28) * len(rows), layout)


def _shade(cell: HeatCell) -> int:
    """Returns a cell's colour, from -3 for the largest improvements to 3 for the largest regressions."""
    if cell.largest is None:
        return 0
    return (1 + sum(finding_size(cell.largest) >= start for start in SHADES)) * (1 if cell.worse else -1)


def _mark(cell: HeatCell) -> str:
    better = "✓" if cell.better else ""
    if not cell.worse:
        return better
    is_sure = any(finding.certainty is Certainty.CONFIRMED for finding in cell.worse)
    return ("✗" if is_sure else "?") + better


def _hover_text(project: Project, row: HeatRow, position: int, cell: HeatCell | None) -> str:
    if cell is None:
        return ""
    counts = [f"{len(found)} {name}" for name, found in (("worse", cell.worse), ("better", cell.better)) if found]
    lines = [f"{row.test or row.suite}: {', '.join(counts) or 'no change'}"]
    if cell.largest:
        largest = alert_text.cells(project, cell.largest)
        lines.append(f"{largest.benchmark.rpartition('::')[2][:60]} {largest.metric} {largest.change}")
    return "<br>".join([theme.commit_label(project.trend[position]), *map(theme.escape_label, lines)])


def _cell_address(project: Project, position: int, cell: HeatCell | None) -> str:
    if cell and cell.alert:
        return urls.alert(cell.alert)
    return urls.compare(project.trend[position - 1].sha, project.trend[position].sha) if cell and position else ""


def _row_label(name: str) -> str:
    """Returns a name as a label, cut at its start if it is too long."""
    return theme.escape_label(name if len(name) <= _MAX_LABEL else f"…{name[1 - _MAX_LABEL :]}")
