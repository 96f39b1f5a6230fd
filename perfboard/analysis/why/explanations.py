"""Explains an alert: finds the results on the two sides of its cause, and says how they differ."""

from dataclasses import dataclass

import pandas as pd

from perfboard.analysis.findings.changes import culprit_range
from perfboard.analysis.noisy_suites import noisy_suites
from perfboard.analysis.project import Project
from perfboard.analysis.series import Series, result_key
from perfboard.analysis.why.artifacts import Difference, Diffs
from perfboard.analysis.why.stored_profiles import compare_stored
from perfboard.analysis.why.suspects import Suspects, find_suspects
from perfboard.results import Commit
from perfboard.results.alerts import Alert, Finding

MAX_BENCHMARKS = 20  # this many of an alert's benchmarks are explained, the largest changes first

_RowPair = tuple["pd.Series", "pd.Series"]  # two rows of a frame, before and after


@dataclass(frozen=True)
class Explanation:
    """Says how one benchmark's results differ between a commit before an alert's cause and a commit after it."""

    series: list[Series]  # the series of that benchmark that moved
    base: Commit
    head: Commit
    difference: Difference
    benchmark_edited: bool


@dataclass(frozen=True)
class Why:
    """Holds all that is known about the cause of one alert."""

    explanations: list[Explanation]
    unexplained: int  # how many benchmarks were past the limit
    suspects: Suspects


def explain_alert(project: Project, alert: Alert, limit: int = MAX_BENCHMARKS, diffs: Diffs = True) -> Why:
    """Compares up to `limit` of an alert's benchmarks, each across all the commits that could be the cause."""
    moved: dict[tuple[object, ...], list[tuple[Series, Finding]]] = {}
    for finding in alert.findings:
        if finding.series is not None:
            series = project.series[finding.series]
            moved.setdefault(result_key(series), []).append((series, finding))

    explanations, run_pairs = [], []
    for members in list(moved.values())[:limit]:
        series, finding = max(members, key=lambda member: member[0].exact)
        culprits, of_alert = culprit_range(finding, project.positions), culprit_range(alert, project.positions)
        if culprits and of_alert and not series.exact:
            # The code is called identical only if it is so wherever the cause may be.
            culprits = range(min(culprits.start, of_alert.start), max(culprits.stop, of_alert.stop))
        if sides := _points_around(project, series, finding, culprits):
            base, head = sides
            commits = project.trend[base["position"]], project.trend[head["position"]]
            difference = compare_stored(project, series, commits, (base["result"], head["result"]), diffs)
            params = {project.stored_series[side["series"]].params for side in sides}
            edited = base["fingerprint"] != head["fingerprint"] or len(params) > 1
            explanations.append(Explanation([s for s, _ in members], *commits, difference, edited))
            run_pairs.append((base["run"], head["run"]))

    # Failures and disappearances of one variant all point at the same runs, so one finding stands for them.
    others = {f.variant if f.before is None else f.track: f for f in alert.findings if f.series is None}
    for finding in others.values():
        if sides := _rows_around(_runs_of(project, finding), culprit_range(finding, project.positions)):
            run_pairs.append((sides[0]["run"], sides[1]["run"]))
    return Why(explanations, max(len(moved) - limit, 0), find_suspects(project.store, run_pairs))


def _points_around(project: Project, series: Series, finding: Finding, culprits: range) -> _RowPair | None:
    """Returns a series' points on the two sides of the possible culprits, on the machines where it changed."""
    runs, ids = project.trend_runs, project.stored_ids([series.id])
    if finding.label:  # it lists the machines by their unique names, unless the series changed on all
        machines = [key for key, name in project.store.machines().items() if name in finding.label]
        runs = runs[runs["machine"].isin(machines)]
    runs = runs[["run", "position"]]
    # It was usually measured at both ends of the range, which saves reading its whole history.
    at_ends = runs["run"][runs["position"].isin([culprits.start - 1, culprits.stop - 1])]
    for only_runs in list(at_ends), None:
        points = project.store.points(project.name, ids, only_runs).merge(runs, on="run")
        if sides := _rows_around(points, culprits):
            return sides
    return None


def _runs_of(project: Project, finding: Finding) -> pd.DataFrame:
    """Returns the runs behind a finding without a series: those of its benchmark's variant, or of its shifted suite."""
    runs = project.trend_runs
    if finding.before is None:
        return runs[runs["variant"] == finding.variant]
    return next((suite.own_runs(runs) for suite in noisy_suites(project) if suite.track == finding.track), runs[:0])


def _rows_around(rows: pd.DataFrame, culprits: range) -> _RowPair | None:
    """Returns the last row before the possible culprits, and the last row of the first commit that has them all."""
    rows = rows.sort_values("position", kind="stable")
    before, after = rows[rows["position"] < culprits.start], rows[rows["position"] >= culprits.stop - 1]
    if not culprits or before.empty or after.empty:
        return None
    return before.iloc[-1], after[after["position"] == after["position"].iloc[0]].iloc[-1]
