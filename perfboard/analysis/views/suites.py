"""Prepares the overview's trends and heat map, which show how each suite, or file of benchmarks, has fared.

A *trend* follows one metric over a suite: from each commit to the next, it moves by the geometric mean of the ratios of
the series that both have. A cell of the heat map holds the changes, or *findings*, that were detected in single series.
So adding or removing a benchmark does not move a trend, and noise cannot colour a cell. A *position* is a commit's
index among the tracked branch's measured commits.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from perfboard.analysis.alerts.ranking import finding_size
from perfboard.analysis.findings.changes import verdict_on
from perfboard.analysis.matrix import SeriesMatrix
from perfboard.analysis.project import Project
from perfboard.analysis.recent_values import RECENT_COMMITS, RecentValues
from perfboard.analysis.series import Series, Verdict
from perfboard.detect.changes import Array
from perfboard.results import Commit
from perfboard.results.alerts import Alert, Certainty, Finding, State

NO_SUITE = "other benchmarks"  # the suite of the benchmarks whose names show none
MAX_MISSED_COMMITS = 5  # a series that misses only this many of the newest commits is taken to be late, not gone
HEAT_COMMITS = 40  # the heat map's columns
MAX_TEST_ROWS = 12  # the heat map of a project with no more test functions than this has a row for each, too


@dataclass(frozen=True)
class Trend:
    """Holds a suite's geometric mean of one metric at each of the newest commits that measured it."""

    series: list[Series]
    commits: list[Commit]
    levels: list[float]  # as multiples of the first


def suite_of(benchmark: str) -> str:
    """Returns a benchmark's file; for a name that is no pytest id, the part before the last slash or dot."""
    name = benchmark.partition("[")[0]
    if "::" in name or name.endswith(".py"):
        return name.partition("::")[0]
    return name.rpartition("/")[0] or name.rpartition(".")[0] or NO_SUITE


def trend_metrics(project: Project, findings: Iterable[Finding] = ()) -> list[str]:
    """Returns the metrics that can regress: time, then other noisy ones, then those that changed most often.

    Metrics of single tensors, such as `vector_factor[x]`, are left out.
    """
    judged = [s for s in project.series.values() if s.can_regress and "[" not in s.metric]
    counts = Counter(series.metric for series in judged)
    noisy = {series.metric for series in judged if not series.exact}
    moved = Counter(project.series[f.series].metric for f in findings if f.series in project.series)
    return sorted(counts, key=lambda name: (name != "time", name not in noisy, -moved[name], -counts[name], name))


def trends(project: Project, metric: str, recent: RecentValues) -> dict[str, Trend]:
    """Returns each suite's trend of a metric. A value of zero or less has no ratio, and counts as not measured."""
    members, matrix = _metric_values(project, metric, recent)
    rows_of = defaultdict[str, list[int]](list)
    for row in np.flatnonzero((matrix.values > 0).any(axis=1)):
        rows_of[suite_of(members[row].benchmark)].append(int(row))
    found = {}
    for suite, rows in rows_of.items():
        series, values = [members[row] for row in rows], matrix.values[rows]
        measured = (values > 0).any(axis=0)
        commits = [project.trend[position] for position in matrix.positions[measured]]
        found[suite] = Trend(series, commits, _chain_index(series, values[:, measured]).tolist())
    return found


def _metric_values(project: Project, metric: str, recent: RecentValues) -> tuple[list[Series], SeriesMatrix]:
    """Returns the series of a metric, and their values at the newest commits."""
    noisy = [row for row, series in enumerate(recent.series) if series.metric == metric]
    if noisy:
        return [recent.series[row] for row in noisy], SeriesMatrix(recent.matrix.values[noisy], recent.matrix.positions)
    exact = [series for number, series in project.series.items() if number == series.id and series.metric == metric]
    runs = project.trend_runs[project.trend_runs["position"] >= len(project.trend) - RECENT_COMMITS]
    return exact, SeriesMatrix.read(project, exact, runs).medians()


def _chain_index(series: Sequence[Series], values: Array) -> Array:
    """Returns a chain index, which starts at 1: each step is the geometric mean ratio of the series on both its sides.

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
        is_gone = last[row] < values.shape[1] - 1 - MAX_MISSED_COMMITS
        has_newer_version = last[row] < newest[one.lineage]
        if is_gone or has_newer_version:
            held[row, last[row] + 1 :] = np.nan
    steps = np.diff(held, axis=1)
    means = np.nansum(steps, axis=0) / np.maximum(np.isfinite(steps).sum(axis=0), 1)
    levels: Array = np.exp(np.clip(np.cumsum(np.append(0.0, means)), -700, 700))
    return levels


@dataclass
class HeatCell:
    """Holds what got worse and what got better in one suite or test at one commit."""

    worse: list[Finding] = field(default_factory=list)
    better: list[Finding] = field(default_factory=list)
    alert: int | None = None  # the number of the worst alert

    @property
    def largest(self) -> Finding | None:
        """Returns the largest change for the worse, or else the largest for the better."""
        return max(self.worse or self.better, key=finding_size, default=None)


@dataclass(frozen=True)
class HeatRow:
    """Holds the heat map's cells for one suite, or for one of its test functions."""

    suite: str
    test: str  # empty for the whole suite
    cells: dict[int, HeatCell]  # by position on the trend line; a commit that did not run it has none


def heat_window(project: Project) -> range:
    """Returns the positions of the commits that the heat map shows."""
    return range(len(project.trend))[-HEAT_COMMITS:]


def positions_run(project: Project) -> dict[tuple[str, str], set[int]]:
    """Returns the positions in the heat map at which each suite and each test function ran, by the key of its row."""
    runs = project.trend_runs[project.trend_runs["position"] >= heat_window(project).start]
    positions = dict(zip(runs["number"].tolist(), runs["position"].tolist(), strict=True))
    names = project.store.benchmarks(project.name)
    found = defaultdict[tuple[str, str], set[int]](set)
    for benchmark, numbers in project.store.run_log().attempts(positions).items():
        for key in _row_keys(project.policy.current_name(names[benchmark][0])):
            found[key].update(map(positions.__getitem__, numbers))
    return dict(found)


def heat_rows(
    project: Project, ran: Mapping[tuple[str, str], set[int]], alerts: Sequence[Alert], findings: Iterable[Finding]
) -> list[HeatRow]:
    """Returns the heat map's rows, with the suites that regressed most often first.

    `ran` comes from `positions_run`. `alerts` must be ranked, and `findings` supply the improvements.
    """
    has_tests = 1 < sum(bool(test) for _, test in ran) <= MAX_TEST_ROWS
    cells = {key: {position: HeatCell() for position in ran[key]} for key in ran if has_tests or not key[1]}
    shown = heat_window(project)

    def cells_of(finding: Finding, commit: str) -> list[HeatCell]:
        position, series = project.positions.get(commit, -1), project.series.get(finding.series or 0)
        if position not in shown or (
            series is None and finding.before is not None
        ):  # a whole machine's change has no row
            return []
        keys = _row_keys(series.benchmark if series else finding.label)
        return [cells[key].setdefault(position, HeatCell()) for key in keys if key in cells]

    for alert in alerts:
        if not alert.withdrawn and alert.state is not State.FALSE_ALARM:
            for finding in alert.findings:
                for cell in cells_of(finding, alert.commit):
                    cell.worse.append(finding)
                    cell.alert = cell.alert or alert.id
    for finding in findings:
        series = project.series.get(finding.series or 0)
        if series and finding.certainty is Certainty.CONFIRMED and verdict_on(series, finding) is Verdict.BETTER:
            for cell in cells_of(finding, finding.commit):
                cell.better.append(finding)
    harm = {suite: sum(bool(cell.worse) for cell in row.values()) for (suite, test), row in cells.items() if not test}
    return [HeatRow(*key, cells[key]) for key in sorted(cells, key=lambda key: (-harm[key[0]], key))]


def _row_keys(benchmark: str) -> list[tuple[str, str]]:
    """Returns the (suite, test) keys of the rows that a benchmark counts towards. The suite's own has an empty test."""
    suite = suite_of(benchmark)
    test = benchmark.partition("[")[0].removeprefix(suite).lstrip(":/.")
    return [(suite, ""), (suite, test)] if test else [(suite, "")]
