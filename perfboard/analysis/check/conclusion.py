"""Concludes a check once its metrics are judged.

This last step adds the benchmarks' events, applies the patterns that accept regressions, decides whether the check
proves anything, and finds the causes of what moved.

A check compares a pull request's *head* with its *base*, in a *row* for each metric. An *event* is something that
happened to a whole benchmark, such as a failure, and is *doubtful* if it could hide a regression. The patterns come
from `--accept` flags and from `Perf-Accept` trailers in commit messages.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from perfboard.analysis.check import coverage
from perfboard.analysis.check.judging import (
    Results,
    by_subject,
    comparable_pairs,
    compare_metrics,
    without_noisy_metrics,
)
from perfboard.analysis.compare.model import (
    BenchmarkEvent,
    Cause,
    CheckResult,
    Comparison,
    ComparisonSide,
    EventKind,
    MetricRow,
)
from perfboard.analysis.series import MOVED, RANKS, Verdict
from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.analysis.why.explanations import MAX_BENCHMARKS
from perfboard.analysis.why.suspects import Suspects, changed_packages
from perfboard.policy import Policy, accepts
from perfboard.results import Status
from perfboard.results.run import Run

FEW_PAIRS = 8  # a time that is undecided after fewer pairs than this earns the advice to raise the budget

Patterns = Mapping[str, str]  # each pattern that accepts benchmarks, with the trailer or flag that gave it


def flag_patterns(patterns: Iterable[str]) -> dict[str, str]:
    """Maps each pattern of `--accept` to its flag. Empty ones, which CI passes when a label is absent, are dropped."""
    return {pattern.strip(): f"--accept {pattern.strip()}" for pattern in patterns if pattern.strip()}


def accepted_by(benchmark: str, patterns: Patterns) -> str:
    """Returns the trailer or flag of the first pattern that covers a benchmark, or "" if none does."""
    return next((source for pattern, source in patterns.items() if accepts(pattern, benchmark)), "")


def run_suspects(base: Run | None, head: Run) -> Suspects:
    """Returns the packages and the hardware that differ between two runs."""
    if base is None:
        return Suspects()
    machines = [] if base.machine == head.machine else [(base.machine, head.machine)]
    return Suspects(changed_packages(base.packages, head.packages), machines)


def conclude(
    check: CheckResult, own: Results, base: Results, head: Results, patterns: Patterns, policy: Policy
) -> CheckResult:
    """Completes a check whose comparison has its rows.

    `own` holds the benchmarks that the base commit defines itself. `base` holds what was measured on the base's code,
    usually with the head's versions of the benchmarks.

    If the comparison comes with a `problem`, that says why the base could not be measured. It becomes a mere note if a
    regression was found all the same, or if every benchmark is accepted.
    """
    started = check.comparison
    rows = rank_rows(started.rows, patterns)
    events = _rank_events(started.events + coverage.benchmark_events(own, base, head, policy), patterns)
    compared = _compared_benchmarks(rows, events)
    measured = [subject[0] for subject, result in head.items() if result.status is Status.OK and result.metrics]

    problem, notes = started.problem, list(check.notes)
    if not problem and measured and not compared and not any(event.blocks for event in events):
        problem = "no benchmark has a baseline; if that is intended, accept them"
    is_all_accepted = bool(measured) and all(accepted_by(name, patterns) for name in measured)
    if is_all_accepted or any(row.fails for row in rows):
        problem = ""
        if started.problem:
            notes.append(started.problem)
    if not measured and not any(event.doubtful or event.kind is EventKind.FAILING for event in events):
        reason = next((result.reason for result in head.values()), "no test uses `perf` or `benchmark`")
        problem = f"nothing was measured: {reason}"
    if any(row.verdict is Verdict.UNDECIDED and not row.exact and 0 < row.pairs < FEW_PAIRS for row in rows):
        notes.append(f"Some times are undecided after fewer than {FEW_PAIRS} pairs; a larger `budget` gives more.")
    return replace(
        check,
        comparison=replace(started, rows=rows, events=events, problem=problem),
        causes=_causes(rows, base, head, policy),
        notes=notes,
        benchmarks=len({policy.current_name(result.benchmark) for result in head.values()}),
        compared=len(compared),
    )


def compare_runs(base: Run, head: Run, patterns: Patterns, policy: Policy, is_exact_only: bool = False) -> CheckResult:
    """Checks one run file against another, for `--base-run` and `--head-run`.

    The runs come from separate jobs, whose times can differ widely with no change of code. So only a very large change
    in a time is decided, and times from different hardware are not compared at all.
    """
    before: Results = by_subject(base.results, policy)
    after: Results = coverage.with_skipped_modules(by_subject(head.results, policy), before, {})
    if is_exact_only:
        before, after = without_noisy_metrics(before), without_noisy_metrics(after)
    exact = list(compare_metrics(before, after, policy, exact=True))
    noisy = list(compare_metrics(before, after, policy, exact=False))
    remedy, notes = "measure both sides in one job with --base, or pass --exact-only", []
    if noisy and base.machine != head.machine:
        noisy = [replace(row, verdict=Verdict.UNDECIDED, ratio=None) for row in noisy]
        reason = f"its times are from different hardware; {remedy}"
        events = [
            BenchmarkEvent(subject[0], EventKind.UNCOMPARED, reason, doubtful=True)
            for subject, result in after.items()
            if subject in before and any(metric.gates and not metric.exact for metric in result.metrics)
        ]
    else:
        events = list(coverage.undecided_events(noisy, remedy))
        if noisy:
            notes.append("The times are from separate jobs, so only a very large change is decided.")
    sides = ComparisonSide(base.commit), ComparisonSide(head.commit, dirty=head.dirty)
    problem = "" if base.measured else "the base's run measured nothing"
    comparison = Comparison(head.project, *sides, exact + noisy, events, problem)
    check = CheckResult(comparison, "from a run file", suspects=run_suspects(base, head), notes=notes)
    check = conclude(check, before, before, after, patterns, policy)
    return check.with_comparison(problem="there is no exact metric") if is_exact_only and not exact else check


def rank_rows(rows: Iterable[MetricRow], patterns: Patterns) -> list[MetricRow]:
    """Marks the regressions that a pattern accepts, and sorts the rows by verdict and then largest change first."""

    def rank(row: MetricRow) -> tuple[object, ...]:
        base, head = row.base or 0, row.head or 0
        size = abs(head - base) / (max(abs(base), abs(head)) or 1)
        return RANKS[row.verdict], bool(row.accepted), -size, row.benchmark, row.metric

    marked = (replace(row, accepted=accepted_by(row.benchmark, patterns)) if row.is_regression else row for row in rows)
    return sorted(marked, key=rank)


def _rank_events(events: Iterable[BenchmarkEvent], patterns: Patterns) -> list[BenchmarkEvent]:
    """Drops repeats, marks the doubtful events that a pattern accepts, and sorts by kind with blocking ones first."""
    marked = (
        replace(event, accepted=accepted_by(event.benchmark, patterns)) if event.doubtful else event
        for event in dict.fromkeys(events)
    )
    return sorted(marked, key=lambda event: (list(EventKind).index(event.kind), not event.blocks, event.benchmark))


def _compared_benchmarks(rows: Sequence[MetricRow], events: Iterable[BenchmarkEvent]) -> set[str]:
    """Returns the benchmarks with values on both sides. One that is also "not compared" counts only if it regressed."""
    on_both_sides = {row.benchmark for row in rows if row.base is not None and row.head is not None}
    uncompared = {event.benchmark for event in events if event.kind is EventKind.UNCOMPARED}
    regressed = {row.benchmark for row in rows if row.is_regression}
    return on_both_sides - (uncompared - regressed)


def _causes(rows: Iterable[MetricRow], base: Results, head: Results, policy: Policy) -> list[Cause]:
    """Compares the artifacts of the first few benchmarks that moved and have any."""
    artifacts = {
        (policy.current_name(new.benchmark), new.target): (old.artifacts, new.artifacts)
        for old, new in comparable_pairs(base, head)
    }
    moved = dict.fromkeys((row.benchmark, row.target) for row in rows if row.verdict in MOVED)
    keys = [key for key in moved if any(artifacts.get(key, ()))]
    return [Cause(*key, compare_artifacts(*artifacts[key])) for key in keys[:MAX_BENCHMARKS]]
