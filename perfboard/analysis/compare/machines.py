"""Compares two machines. What differs between them is a fact about hardware, and never a regression."""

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
    """The store's numbers for them."""
    return sorted(set(project.runs.loc[project.runs["run"].isin(side.runs), "machine"].tolist()))


def on_machine(project: Project, side: ComparisonSide, machine: int, or_earlier: bool = False) -> ComparisonSide:
    """The side's runs on one machine. `or_earlier` goes back to the nearest first parent that has some."""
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
    """Each side is from one machine. Only an exact metric of one target at two commits can still be worse or better."""
    before, after = load_values(project, base, head)
    recent = recent or RecentValues(project)
    pairs = list(_pairs(before, after))
    pasts = recent.past_values((series for pair in pairs for series in pair if not series.exact), without=head.commit)
    paired = {series.id for pair in pairs for series in pair}
    rows = [row for row in compare_series(project, recent, before, after) if row.series.id not in paired]
    if base.commit and base.commit == head.commit and not (base.dirty or head.dirty):
        rows = [dataclasses.replace(row, verdict=_neutral(row.verdict), is_lost=False) for row in rows]
    for old, new in pairs:
        values = before.value(old), after.value(new)
        verdict, ratio = _neutral(new.judge(*values)), None
        if not new.exact:
            past = _joined(pasts[old.id], pasts[new.id])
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


def _neutral(verdict: Verdict) -> Verdict:
    return Verdict.CHANGED if verdict in (Verdict.WORSE, Verdict.BETTER) else verdict


def _pairs(before: SideValues, after: SideValues) -> Iterator[tuple[Series, Series]]:
    """Machines also differ in their threads and in what the target `host` is, so those need not match."""
    olds = _grouped(series for series in before.estimates if series not in after.estimates)
    for key, news in _grouped(series for series in after.estimates if series not in before.estimates).items():
        for new in news:
            alike = [old for old in olds.get(key, ()) if (old.target, old.threads) == (new.target, new.threads)]
            fitting = olds.get(key, []) if not alike and len(news) == 1 else alike
            if len(fitting) == 1:
                yield fitting[0], new


def _grouped(of_series: Iterable[Series]) -> dict[tuple[object, ...], list[Series]]:
    groups = defaultdict[tuple[object, ...], list[Series]](list)
    for s in of_series:
        groups[s.subject, s.version, s.metric, s.compiler, s.unit, s.better, s.exact].append(s)
    return groups


def _joined(one: PastValues, other: PastValues) -> PastValues:
    """So that the noise of both machines counts."""
    values, seam = np.append(one.values, other.values), len(one.values)
    if one.edges is None or other.edges is None:
        return PastValues(values)
    return PastValues(values, [*one.edges, seam, *(seam + edge for edge in other.edges)])
