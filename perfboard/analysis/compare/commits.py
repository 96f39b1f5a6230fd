"""Compares the stored runs of two commits, series by series.

This is the comparison behind `perfboard compare`, the dashboard's Compare page and `GET /compare`.

The two commits are its *sides*: the *base* and the *head*. A *series* is one metric of one benchmark. An *exact* one
has no noise, so its values are compared directly; a *noisy* one is judged against the noise in its history.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from perfboard.analysis.compare.model import BenchmarkEvent, Comparison, ComparisonSide, EventKind, MetricRow
from perfboard.analysis.compare.values import SideValues, load_values
from perfboard.analysis.lost_metrics import is_exact_gate, why_lost
from perfboard.analysis.project import Project
from perfboard.analysis.recent_values import RecentValues
from perfboard.analysis.series import EDITED, RANKS, Series, Verdict
from perfboard.detect.two_sample import Estimate, PastValues, Ratio, compare_levels, differ_beyond_noise
from perfboard.results import Status

INCOMPARABLE = "the base has it only for another machine, target, thread count, unit or kind"
OTHER_PARAMETERS = "its parameters changed"


def compare(
    project: Project,
    base: ComparisonSide,
    head: ComparisonSide,
    of_series: Collection[int] | None = None,
    recent: RecentValues | None = None,
) -> Comparison:
    """Compares two sides. If `of_series` is given, only the series with those ids get rows.

    `recent` supplies the histories from which noise is estimated. Pass it to share them between comparisons.
    """
    stored = None if of_series is None else project.stored_ids(of_series)
    before, after = load_values(project, base, head, stored)
    rows = compare_series(project, recent or RecentValues(project, of_series=stored), before, after)
    return build_comparison(project, before, after, rows)


def build_comparison(project: Project, before: SideValues, after: SideValues, rows: Iterable[MetricRow]) -> Comparison:
    """Sorts the rows worst first, and adds the benchmarks that fail or are newly skipped at the head.

    If the head has no value that could be set against the base, the comparison gets a `problem`, and so cannot pass.
    """
    ordered = sorted(rows, key=lambda row: (RANKS[row.verdict], row.series.order))
    events = list(_events(before, after))
    comparison = Comparison(project.name, before.side, after.side, ordered, events)
    if comparison.events_of(EventKind.FAILING) or any(row.fails for row in ordered):
        return comparison
    at_head = [row for row in ordered if row.head is not None]
    if not at_head:
        return replace(comparison, problem="nothing was measured at the head")
    if all(row.is_incomparable for row in at_head):
        return replace(comparison, problem="no metric of the head can be compared with the base's")
    return comparison


def _events(before: SideValues, after: SideValues) -> Iterator[BenchmarkEvent]:
    for (benchmark, *_), (status, reason) in after.statuses.items():
        if status is Status.FAILED:
            yield BenchmarkEvent(benchmark, EventKind.FAILING, reason)
    for subject, (old_status, _) in before.statuses.items():
        status, reason = after.status(subject)
        if old_status is Status.OK and status is Status.SKIPPED:
            yield BenchmarkEvent(subject[0], EventKind.SKIPPED, reason)


def compare_series(
    project: Project, recent: RecentValues, before: SideValues, after: SideValues
) -> Iterator[MetricRow]:
    """Yields the rows of the series that both sides have, then those of only the head, then those of only the base.

    A series gets no row if its benchmark failed or was skipped at the head, or if the head has the same metric in
    another series, as after a new version.
    """
    shared = [series for series in after.estimates if series in before.estimates]
    pasts = recent.past_values((series for series in shared if not series.exact), without=after.side.commit)
    losses, machines = dict(_find_lost_metrics(project, before, after)), project.store.machines()
    for series in shared:
        note = _edit_note(series, before, after)
        if series.exact:
            row = _exact_row(series, before, after, machines, note)
            is_lost = series in losses and row.verdict is not Verdict.WORSE
            yield replace(row, verdict=Verdict.REMOVED, note=losses[series], is_lost=True) if is_lost else row
        else:
            base, head = before.value(series), after.value(series)
            estimates = before.estimates[series], after.estimates[series]
            verdict, ratio = judge_noisy(series.judge(base, head), *estimates, pasts[series.id])
            yield MetricRow(series, base, head, verdict, ratio, note)
    for series in after.estimates.keys() - before.estimates.keys():
        yield _head_only_row(series, after.value(series), before)
    for series in before.estimates.keys() - after.estimates.keys():
        if series in losses:
            yield MetricRow(series, before.value(series), None, Verdict.REMOVED, note=losses[series], is_lost=True)
        elif after.left_out(series):
            yield MetricRow(series, before.value(series), None, Verdict.UNDECIDED, note="not run at the head")
        elif after.is_ok(series) and (series.subject, series.metric) not in after.metrics:
            yield MetricRow(series, before.value(series), None, Verdict.REMOVED)


def judge_noisy(
    verdict: Verdict, base: list[Estimate], head: list[Estimate], past: PastValues
) -> tuple[Verdict, Ratio | None]:
    """Returns the final verdict on a noisy metric, and its ratio if all its values are positive.

    `verdict` is what the difference would mean if it were real. It becomes "undecided" if the noise between the runs
    in `past` could explain the difference.
    """
    ratio = compare_levels(base, head, past)
    decided = ratio.is_decided if ratio else differ_beyond_noise(base, head, past)
    return verdict if decided or verdict is Verdict.SAME else Verdict.UNDECIDED, ratio


def _edit_note(series: Series, before: SideValues, after: SideValues) -> str:
    if before.stored[series].params != after.stored[series].params:
        return OTHER_PARAMETERS
    return EDITED if before.fingerprints[series] != after.fingerprints[series] else ""


def _exact_row(
    series: Series, before: SideValues, after: SideValues, machines: Mapping[int, str], note: str
) -> MetricRow:
    """Compares each machine that both sides have with itself, and returns the row of the worst one.

    If the sides share no machine, their worst values over all machines are compared.
    """
    olds, news = before.on_machines[series], after.on_machines[series]
    pairs = {machine: (olds[machine][-1], news[machine][-1]) for machine in news if machine in olds}
    overall = values = before.value(series), after.value(series)
    if pairs:
        values = min(pairs.values(), key=lambda pair: (RANKS[series.judge(*pair)], -abs(pair[1] - pair[0])))
    verdict = series.judge(*values)
    if before.varies(series) or after.varies(series):
        note = "unstable: it differs between runs of one commit"
    elif verdict is not Verdict.WORSE and series.judge(*overall) is Verdict.WORSE:
        values, verdict = overall, Verdict.UNDECIDED
        note = "it is worse on a machine that the base was not measured on"
    elif verdict is not Verdict.SAME and len(set(pairs.values())) > 1:
        note = "on " + " and ".join(machines[machine] for machine, pair in pairs.items() if pair == values)
    return MetricRow(series, *values, verdict, note=note)


def _find_lost_metrics(project: Project, before: SideValues, after: SideValues) -> Iterator[tuple[Series, str]]:
    """Yields the base's exact series that the head no longer records in a form that could show a regression.

    Each comes with the reason.
    """
    for subject, olds in before.recorded.items():
        ran = after.machines_that_ran(subject)
        # Other hardware may have other metrics, so it counts only if no machine ran the benchmark on both sides.
        pairs = [(machine, machine) for machine in ran if machine in olds] or list(itertools.product(olds, ran))
        for old, new in pairs:
            now = after.recorded.get(subject, {}).get(new, {})
            kept = {project.series[stored.id] for stored in now if is_exact_gate(stored)}
            for stored in filter(is_exact_gate, olds[old]):
                series = project.series[stored.id]
                if series in kept or project.policy.is_retired(series.benchmark):
                    continue
                earlier = {other.metric for other in olds[old]}
                if reason := why_lost(stored, now, earlier, old != new or after.is_imported):
                    yield series, reason


def _head_only_row(series: Series, value: float, before: SideValues) -> MetricRow:
    """Returns the row of a series that the base lacks, with a note on why it does."""
    row = MetricRow(series, None, value, Verdict.NEW)
    if before.left_out(series):
        return replace(row, verdict=Verdict.UNDECIDED, note="not run at the base")
    if not before.is_ok(series):
        status, _ = before.status(series.subject)
        return replace(row, note=f"{status} at the base")
    if series.lineage in before.lineages:
        return replace(row, note=f"version {series.version} is not comparable with the base's")
    if (series.subject, series.metric) in before.metrics:
        return replace(row, note=INCOMPARABLE, is_incomparable=True)
    return row
