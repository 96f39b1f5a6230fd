"""Each suite's geometric mean over the newest commits, unmoved by benchmarks that come and go."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfboard.analysis.grid import Grid
from perfboard.analysis.project import Project
from perfboard.analysis.recent_values import COMMITS, Recent
from perfboard.analysis.series import Series
from perfboard.detect.change import Array
from perfboard.results import Commit
from perfboard.results.alerts import Finding

GRACE = 5  # a series that misses only this many of the newest commits is taken to be late, not gone
UNFILED = "other benchmarks"


@dataclass(frozen=True)
class Trend:
    series: list[Series]
    commits: list[Commit]
    levels: list[float]  # as multiples of the first


def suite_of(benchmark: str) -> str:
    """Its file; for a name that is no pytest id, what stands before the last slash or dot."""
    name = benchmark.partition("[")[0]
    if "::" in name or name.endswith(".py"):
        return name.partition("::")[0]
    return name.rpartition("/")[0] or name.rpartition(".")[0] or UNFILED


def metrics_of(project: Project, findings: Iterable[Finding] = ()) -> list[str]:
    """Those that can regress: time, other noisy ones, those that changed most. One input's share is left out."""
    judged = [s for s in project.series.values() if s.can_regress and "[" not in s.metric]
    counts = Counter(series.metric for series in judged)
    noisy = {series.metric for series in judged if not series.exact}
    moved = Counter(project.series[f.series].metric for f in findings if f.series in project.series)
    return sorted(counts, key=lambda name: (name != "time", name not in noisy, -moved[name], -counts[name], name))


def trends(project: Project, metric: str, recent: Recent) -> dict[str, Trend]:
    """By suite. A value of zero or less has no ratio, and counts as not measured."""
    members, grid = _values(project, metric, recent)
    rows_of = defaultdict[str, list[int]](list)
    for row in np.flatnonzero((grid.values > 0).any(axis=1)):
        rows_of[suite_of(members[row].benchmark)].append(int(row))
    found = {}
    for suite, rows in rows_of.items():
        series, values = [members[row] for row in rows], grid.values[rows]
        measured = (values > 0).any(axis=0)
        commits = [project.trend[position] for position in grid.positions[measured]]
        found[suite] = Trend(series, commits, _chained(series, values[:, measured]).tolist())
    return found


def _values(project: Project, metric: str, recent: Recent) -> tuple[list[Series], Grid]:
    noisy = [row for row, series in enumerate(recent.series) if series.metric == metric]
    if noisy:
        return [recent.series[row] for row in noisy], Grid(recent.grid.values[noisy], recent.grid.positions)
    exact = [series for number, series in project.series.items() if number == series.id and series.metric == metric]
    runs = project.trend_runs[project.trend_runs["position"] >= len(project.trend) - COMMITS]
    return exact, Grid.read(project, exact, runs).medians()


def _chained(series: Sequence[Series], values: Array) -> Array:
    """Each step is the mean ratio of the series that exist on both sides of it.

    A series holds its value through a gap. If it dropped out instead, the others would weigh more at that commit, and
    their noise would add up to a drift.
    """
    present = values > 0
    held = pd.DataFrame(np.log(np.where(present, values, np.nan))).ffill(axis=1).to_numpy(copy=True)
    last = values.shape[1] - 1 - np.argmax(present[:, ::-1], axis=1)
    newest: dict[object, int] = {}
    for one, column in zip(series, last, strict=True):
        newest[one.lineage] = max(newest.get(one.lineage, 0), column)
    for row, one in enumerate(series):
        if last[row] < values.shape[1] - 1 - GRACE or last[row] < newest[one.lineage]:  # gone, or a new version is here
            held[row, last[row] + 1 :] = np.nan
    steps = np.diff(held, axis=1)
    means = np.nansum(steps, axis=0) / np.maximum(np.isfinite(steps).sum(axis=0), 1)
    levels: Array = np.exp(np.clip(np.cumsum(np.append(0.0, means)), -700, 700))
    return levels
