"""The samples of a commit's runs, as a box for each run."""

from collections.abc import Mapping, Sequence

from perfboard.report import text
from perfboard.ui.charts import theme
from perfboard.ui.charts.theme import Figure

MAX_DOTS = 200  # of a run's samples; with more, only their box is drawn

_BOX = {"type": "box", "jitter": 0.6, "pointpos": 0, "hoverinfo": "skip", "marker": {"color": theme.ACCENT, "size": 4}}


def samples_figure(by_run: Mapping[str, Sequence[float]], unit: str) -> Figure:
    divisor, name = text.scale_for(max(abs(sample) for taken in by_run.values() for sample in taken), unit)
    boxes = [
        _BOX | {"x": [s / divisor for s in taken], "y0": row, "boxpoints": "all" if len(taken) <= MAX_DOTS else False}
        for row, taken in enumerate(by_run.values())
    ]
    runs = {"tickvals": list(range(len(boxes))), "ticktext": [run[:8] for run in by_run], "autorange": "reversed"}
    layout = {
        "dragmode": False,
        "xaxis": {"ticksuffix": f" {theme.plain(name)}", "showgrid": True},
        "yaxis": runs | {"showgrid": False},
    }
    return theme.figure(boxes, 60 + 40 * len(boxes), layout)
