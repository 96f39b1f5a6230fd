"""Compares two commits, series by series."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from perfboard.analysis.compare.sides import Side
from perfboard.analysis.compare.values import SideValues, load_values
from perfboard.analysis.lost_metrics import is_exact_gate, why_lost
from perfboard.analysis.project import Project
from perfboard.analysis.recent_values import RecentValues
from perfboard.analysis.series import EDITED, RANKS, Series, Verdict
from perfboard.detect.two_sample import Estimate, PastValues, Ratio, compare_levels, differ_beyond_noise
from perfboard.exit_status import Exit
from perfboard.results import Status

INCOMPARABLE = "the base has it only for another machine, target, thread count, unit or kind"
OTHER_PARAMETERS = "its parameters changed"


@dataclass(frozen=True)
class Row:
    series: Series
    base: float | None
    head: float | None
    verdict: Verdict
    ratio: Ratio | None = None  # for noisy metrics
    note: str = ""
    is_lost: bool = False  # an exact metric that can no longer regress, although its benchmark still runs


@dataclass(frozen=True)
class Outcome:
    """A benchmark that failed at the head, or that was measured at the base and is skipped at the head."""

    benchmark: str
    status: Status
    reason: str


@dataclass(frozen=True)
class Comparison:
    base: Side
    head: Side
    rows: list[Row]
    outcomes: list[Outcome]

    def count(self, verdict: Verdict) -> int:
        return sum(row.verdict is verdict for row in self.rows)

    @property
    def status(self) -> Exit:
        failed = any(outcome.status is Status.FAILED for outcome in self.outcomes)
        at_head = [row for row in self.rows if row.head is not None]
        is_worse = any(row.verdict is Verdict.WORSE or row.is_lost for row in self.rows)
        if failed or (not is_worse and all(row.note == INCOMPARABLE for row in at_head)):
            return Exit.FAILED
        return Exit.REGRESSION if is_worse else Exit.CLEAN


def compare(
    project: Project,
    base: Side,
    head: Side,
    of_series: Collection[int] | None = None,
    recent: RecentValues | None = None,
) -> Comparison:
    """With `of_series`, only these have rows."""
    stored = None if of_series is None else project.stored_ids(of_series)
    before, after = load_values(project, base, head, stored)
    return build_comparison(
        before, after, compare_series(project, recent or RecentValues(project, of_series=stored), before, after)
    )


def build_comparison(before: SideValues, after: SideValues, rows: Iterable[Row]) -> Comparison:
    lost = {subject: after.status(subject) for subject, (status, _) in before.statuses.items() if status is Status.OK}
    failed = {subject: outcome for subject, outcome in after.statuses.items() if outcome[0] is Status.FAILED}
    skipped = {subject: outcome for subject, outcome in lost.items() if outcome[0] is Status.SKIPPED}
    outcomes = [Outcome(subject[0], *outcome) for subject, outcome in (failed | skipped).items()]
    ordered = sorted(rows, key=lambda row: (RANKS[row.verdict], row.series.order))
    return Comparison(before.side, after.side, ordered, outcomes)


def compare_series(project: Project, recent: RecentValues, before: SideValues, after: SideValues) -> Iterator[Row]:
    shared = [series for series in after.estimates if series in before.estimates]
    pasts = recent.pasts((series for series in shared if not series.exact), without=after.side.commit)
    losses, machines = dict(_losses(project, before, after)), project.store.machines()
    for series in shared:
        note = EDITED if before.fingerprints[series] != after.fingerprints[series] else ""
        note = OTHER_PARAMETERS if before.stored[series].params != after.stored[series].params else note
        if series.exact:
            row = _exact_row(series, before, after, machines, note)
            is_lost = series in losses and row.verdict is not Verdict.WORSE
            yield replace(row, verdict=Verdict.REMOVED, note=losses[series], is_lost=True) if is_lost else row
        else:
            base, head = before.value(series), after.value(series)
            estimates = before.estimates[series], after.estimates[series]
            yield Row(series, base, head, *judge_noisy(series.judge(base, head), *estimates, pasts[series.id]), note)
    for series in after.estimates.keys() - before.estimates.keys():
        verdict, note = _why_absent(before, series)
        yield Row(series, None, after.value(series), verdict, note=note)
    for series in before.estimates.keys() - after.estimates.keys():
        if series in losses:
            yield Row(series, before.value(series), None, Verdict.REMOVED, note=losses[series], is_lost=True)
        elif after.left_out(series):
            yield Row(series, before.value(series), None, Verdict.UNDECIDED, note="not run at the head")
        elif after.is_ok(series) and (series.subject, series.metric) not in after.metrics:
            yield Row(series, before.value(series), None, Verdict.REMOVED)


def _exact_row(series: Series, before: SideValues, after: SideValues, machines: Mapping[int, str], note: str) -> Row:
    """Compares each machine that both sides have with itself, and gives the gravest outcome."""
    olds, news = before.on_machines[series], after.on_machines[series]
    pairs = {machine: (olds[machine][-1], news[machine][-1]) for machine in news if machine in olds}
    values = before.value(series), after.value(series)
    overall = series.judge(*values)
    if pairs:
        values = min(pairs.values(), key=lambda pair: (RANKS[series.judge(*pair)], -abs(pair[1] - pair[0])))
    verdict = series.judge(*values)
    if before.varies(series) or after.varies(series):
        note = "unstable: it differs between runs of one commit"
    elif overall is Verdict.WORSE and verdict is not Verdict.WORSE:
        values, verdict = (before.value(series), after.value(series)), Verdict.UNDECIDED
        note = "it is worse on a machine that the base was not measured on"
    elif verdict is not Verdict.SAME and len(set(pairs.values())) > 1:
        note = "on " + " and ".join(machines[machine] for machine, pair in pairs.items() if pair == values)
    return Row(series, *values, verdict, note=note)


def _losses(project: Project, before: SideValues, after: SideValues) -> Iterator[tuple[Series, str]]:
    """Yields the base's exact series that can no longer regress at the head, each with the reason."""
    for subject, olds in before.recorded.items():
        ran = after.machines_that_ran(subject)
        # Other hardware may have other metrics, so it counts only if no machine ran the benchmark on both sides.
        pairs = [(m, m) for m in ran if m in olds] or list(itertools.product(olds, ran))
        for old, new in pairs:
            now = after.recorded.get(subject, {}).get(new, {})
            kept = {project.series[stored.id] for stored in now if is_exact_gate(stored)}
            for stored in filter(is_exact_gate, olds[old]):
                if (series := project.series[stored.id]) not in kept and not project.policy.is_retired(subject[0]):
                    earlier = {other.metric for other in olds[old]}
                    if reason := why_lost(stored, now, earlier, old != new or after.is_imported):
                        yield series, reason


def _why_absent(before: SideValues, series: Series) -> tuple[Verdict, str]:
    """The verdict and the note on a series that only the head has."""
    if before.left_out(series):
        return Verdict.UNDECIDED, "not run at the base"
    if not before.is_ok(series):
        return Verdict.NEW, f"{before.status(series.subject)[0]} at the base"
    if series.lineage in before.lineages:
        return Verdict.NEW, f"version {series.version} is not comparable with the base's"
    return Verdict.NEW, INCOMPARABLE if (series.subject, series.metric) in before.metrics else ""


def judge_noisy(
    verdict: Verdict, base: list[Estimate], head: list[Estimate], past: PastValues
) -> tuple[Verdict, Ratio | None]:
    """The verdict on a noisy metric stands only if noise cannot explain the difference."""
    ratio = compare_levels(base, head, past)
    decided = ratio.is_decided if ratio else differ_beyond_noise(base, head, past)
    return verdict if decided or verdict is Verdict.SAME else Verdict.UNDECIDED, ratio
