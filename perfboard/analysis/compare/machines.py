"""Compares two machines, for the dashboard. A difference between them is a fact about hardware, not a regression.

A *side* is the stored runs of one commit, either the base or the head of the comparison. A *target* is what a benchmark
was compiled for, such as `host` or `sm_90`.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from perfboard.analysis.compare.commits import build_comparison, compare_series, judge_noisy
from perfboard.analysis.compare.model import Comparison, ComparisonSide, MetricRow
from perfboard.analysis.compare.values import SideValues, load_values
from perfboard.analysis.project import Project
from perfboard.analysis.recent_values import RecentValues
from perfboard.analysis.series import Series, Verdict
from perfboard.detect.two_sample import PastValues
from perfboard.errors import PerfboardError


def machines_of(project: Project, side: ComparisonSide) -> list[int]:
    """Returns the store's ids of the machines that a side was measured on."""
    return sorted(set(project.runs.loc[project.runs["run"].isin(side.runs), "machine"].tolist()))


def on_machine(project: Project, side: ComparisonSide, machine: int, or_earlier: bool = False) -> ComparisonSide:
    """Restricts a side to its runs on one machine.

    If it has none there, `or_earlier` moves it to the nearest first parent that has. Otherwise that is an error.
    """
    runs = project.runs[project.runs["machine"] == machine]
    if own := tuple(runs.loc[runs["run"].isin(side.runs), "run"]):
        return dataclasses.replace(side, runs=own)
    clean = project.clean_runs[project.clean_runs["machine"] == machine]
    clean = clean if side.variant is None else clean[clean["variant"] == side.variant]
    measured = set(clean["commit"].tolist())
    for commit in project.ancestry(side.commit.sha) if side.commit and or_earlier else ():
        if commit.sha in measured:
            return ComparisonSide(commit, tuple(clean.loc[clean["commit"] == commit.sha, "run"]), False, side.variant)
    name = project.store.machines().get(machine, f"machine {machine}")
    raise PerfboardError(f"{side} was not measured on {name}; choose a branch, another commit or another machine")


def compare_machines(
    project: Project, base: ComparisonSide, head: ComparisonSide, recent: RecentValues | None = None
) -> Comparison:
    """Compares two sides that are each from one machine.

    A metric that moved is called changed, not worse or better. The exception is an exact metric of one target at two
    different commits, since that does not depend on the machine.
    """
    before, after = load_values(project, base, head)
    recent = recent or RecentValues(project)
    pairs = list(_pair_series(before, after))
    pasts = recent.past_values((series for pair in pairs for series in pair if not series.exact), without=head.commit)
    paired = {series.id for pair in pairs for series in pair}
    rows = [row for row in compare_series(project, recent, before, after) if row.series.id not in paired]
    if base.commit and base.commit == head.commit and not (base.dirty or head.dirty):
        rows = [dataclasses.replace(row, verdict=_neutralize(row.verdict), is_lost=False) for row in rows]
    for old, new in pairs:
        values = before.value(old), after.value(new)
        verdict, ratio = _neutralize(new.judge(*values)), None
        if not new.exact:
            past = _concatenate(pasts[old.id], pasts[new.id])
            verdict, ratio = judge_noisy(verdict, before.estimates[old], after.estimates[new], past)
        notes = []
        if old.target != new.target:
            notes.append(f"target {old.target} at the base")
        if old.threads != new.threads:
            notes.append(f"threads: {old.threads} at the base, {new.threads} at the head")
        rows.append(MetricRow(new, *values, verdict, ratio, "; ".join(notes), is_cross_series=True))
    names = project.store.machines()
    base_machine, head_machine = (names[machines_of(project, side)[0]] for side in (base, head))
    return dataclasses.replace(build_comparison(project, before, after, rows), machines=(base_machine, head_machine))


def _neutralize(verdict: Verdict) -> Verdict:
    """Turns "worse" and "better" into "changed"."""
    return Verdict.CHANGED if verdict in (Verdict.WORSE, Verdict.BETTER) else verdict


def _pair_series(before: SideValues, after: SideValues) -> Iterator[tuple[Series, Series]]:
    """Pairs the series that only the base has with those that only the head has, where they measure the same thing.

    Machines also differ in their number of threads and in what the target `host` is. So those need not match, as long
    as the pairing is unambiguous.
    """
    olds = _group_alike(series for series in before.estimates if series not in after.estimates)
    for key, news in _group_alike(series for series in after.estimates if series not in before.estimates).items():
        for new in news:
            alike = [old for old in olds.get(key, ()) if (old.target, old.threads) == (new.target, new.threads)]
            fitting = olds.get(key, []) if not alike and len(news) == 1 else alike
            if len(fitting) == 1:
                yield fitting[0], new


def _group_alike(of_series: Iterable[Series]) -> dict[tuple[object, ...], list[Series]]:
    groups = defaultdict[tuple[object, ...], list[Series]](list)
    for s in of_series:
        groups[s.subject, s.version, s.metric, s.compiler, s.unit, s.better, s.exact].append(s)
    return groups


def _concatenate(one: PastValues, other: PastValues) -> PastValues:
    """Joins two machines' histories with a change of level between them, so that the noise of both counts."""
    values, seam = np.append(one.values, other.values), len(one.values)
    if one.edges is None or other.edges is None:
        return PastValues(values)
    return PastValues(values, [*one.edges, seam, *(seam + edge for edge in other.edges)])
