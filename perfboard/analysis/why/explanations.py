"""Explains an alert: finds the results on the two sides of its cause, and says how they differ."""

from dataclasses import dataclass

import pandas as pd

from perfboard.analysis.findings.changes import culprit_range
from perfboard.analysis.noisy_suites import noisy_suites
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, result_key
from perfboard.analysis.why.artifacts import Difference, Diffs, compare_results
from perfboard.analysis.why.suspects import Suspects, find_suspects
from perfboard.results import Commit
from perfboard.results.alerts import Alert, Finding

MAX_BENCHMARKS = 20  # of one alert, the largest changes first


@dataclass(frozen=True)
class Explanation:
    series: list[Series]  # those of one benchmark that moved
    base: Commit
    head: Commit
    difference: Difference
    benchmark_edited: bool


@dataclass(frozen=True)
class Why:
    explanations: list[Explanation]
    unexplained: int  # benchmarks past the limit
    suspects: Suspects


def explain_alert(project: Project, alert: Alert, limit: int = MAX_BENCHMARKS, diffs: Diffs = True) -> Why:
    """Each benchmark is compared across all the commits that could be the alert's cause."""
    moved: dict[tuple[object, ...], list[tuple[Series, Finding]]] = {}
    for finding in alert.findings:
        if finding.series is not None:
            series = project.series[finding.series]
            moved.setdefault(result_key(series), []).append((series, finding))
    explanations, run_pairs = [], []
    for members in list(moved.values())[:limit]:
        series, finding = max(members, key=lambda member: member[0].exact)
        reach, blamed = culprit_range(finding, project.positions), culprit_range(alert, project.positions)
        if reach and blamed and not series.exact:  # code is called identical only if it is so wherever the cause may be
            reach = range(min(reach.start, blamed.start), max(reach.stop, blamed.stop))
        if sides := _points_around(project, series, reach, finding.label):
            base, head = sides
            commits = project.trend[base["position"]], project.trend[head["position"]]
            found = compare_results(project.store, base["result"], head["result"], diffs)
            params = {project.stored_series[side["series"]].params for side in sides}
            edited = base["fingerprint"] != head["fingerprint"] or len(params) > 1
            explanations.append(Explanation([s for s, _ in members], *commits, found, edited))
            run_pairs.append((base["run"], head["run"]))
    # Failures and disappearances of one variant all point at the same runs.
    others = {f.variant if f.before is None else f.track: f for f in alert.findings if f.series is None}
    for finding in others.values():
        if sides := _sides(_runs_of(project, finding), culprit_range(finding, project.positions)):
            run_pairs.append((sides[0]["run"], sides[1]["run"]))
    return Why(explanations, max(len(moved) - limit, 0), find_suspects(project.store, run_pairs))


def _points_around(
    project: Project, series: Series, reach: range, only_on: str
) -> "tuple[pd.Series, pd.Series] | None":
    """It was usually measured at both ends of the range, which saves reading its whole history.

    `only_on` names the machines on which it changed, if it did not on all.
    """
    runs, ids = project.trend_runs, project.stored_ids([series.id])
    if only_on:
        runs = runs[runs["machine"].isin([n for n, name in project.store.machines().items() if name in only_on])]
    runs = runs[["run", "position"]]
    at_ends = runs["run"][runs["position"].isin([reach.start - 1, reach.stop - 1])]
    for of_runs in list(at_ends), None:
        if sides := _sides(project.store.points(project.name, ids, of_runs).merge(runs, on="run"), reach):
            return sides
    return None


def _runs_of(project: Project, finding: Finding) -> pd.DataFrame:
    """Those of its suite, or of its benchmark's variant."""
    runs = project.trend_runs
    if finding.before is None:
        return runs[runs["variant"] == finding.variant]
    return next((suite.own_runs(runs) for suite in noisy_suites(project) if suite.track == finding.track), runs[:0])


def _sides(rows: pd.DataFrame, reach: range) -> "tuple[pd.Series, pd.Series] | None":
    """The last row before the range of causes, and the last of the first commit that is past it."""
    rows = rows.sort_values("position", kind="stable")
    before, after = rows[rows["position"] < reach.start], rows[rows["position"] >= reach.stop - 1]
    if not reach or before.empty or after.empty:
        return None
    return before.iloc[-1], after[after["position"] == after["position"].iloc[0]].iloc[-1]
