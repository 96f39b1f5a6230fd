"""Concludes a check from its measures: applies what is accepted, counts what was compared, and finds causes."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from perfboard.analysis.check import coverage
from perfboard.analysis.check.judging import Results, by_subject, comparable_pairs, compare_metrics
from perfboard.analysis.compare.model import BenchmarkEvent, Cause, CheckResult, EventKind, MetricRow
from perfboard.analysis.series import MOVED, RANKS, Verdict
from perfboard.analysis.why.artifacts import compare_artifacts
from perfboard.analysis.why.explanations import MAX_BENCHMARKS
from perfboard.analysis.why.suspects import Suspects, changed_packages
from perfboard.policy import Policy, accepts
from perfboard.results import Result, Status
from perfboard.results.run import Run

FEW_PAIRS = 8


def flag_patterns(patterns: Iterable[str]) -> dict[str, str]:
    """Each pattern of `--accept`, with its source. CI passes an empty one when a label is absent."""
    return {pattern.strip(): f"--accept {pattern.strip()}" for pattern in patterns if pattern.strip()}


def accepted_by(benchmark: str, patterns: Mapping[str, str]) -> str:
    """The source of the first pattern that covers a benchmark. Empty if none does."""
    return next((source for pattern, source in patterns.items() if accepts(pattern, benchmark)), "")


def run_suspects(base: Run | None, head: Run) -> Suspects:
    if base is None:
        return Suspects()
    machines = [] if base.machine == head.machine else [(base.machine, head.machine)]
    return Suspects(changed_packages(base.packages, head.packages), machines)


def conclude(
    check: CheckResult, own: Results, base: Results, head: Results, patterns: Mapping[str, str], policy: Policy
) -> CheckResult:
    """Completes a check that has its measures. `own` are the base's benchmarks, and `base` what was measured there.

    The check's `problem`, if it has one, is why the base could not be measured. A regression outranks that, and a
    pattern that covers every benchmark excuses it.
    """
    ranked = _ranked(check.measures, patterns)
    every = dict.fromkeys(check.listed + coverage.benchmark_events(own, base, head, policy))
    listed = [_marked(entry, patterns) for entry in every]
    listed.sort(key=lambda entry: (list(EventKind).index(entry.happening), not entry.blocks, entry.benchmark))
    uncompared = {entry.benchmark for entry in listed if entry.happening is EventKind.UNCOMPARED}
    compared = {measure.benchmark for measure in ranked if None not in (measure.base, measure.head)}
    compared -= uncompared - {measure.benchmark for measure in ranked if measure.verdict is Verdict.WORSE}
    measured = [subject[0] for subject, result in head.items() if result.status is Status.OK and result.metrics]
    problem, notes = check.problem, list(check.notes)
    if not problem and measured and not compared and not any(entry.blocks for entry in listed):
        problem = "no benchmark has a baseline; if that is intended, accept them"
    if problem and (any(m.fails for m in ranked) or (measured and all(accepted_by(n, patterns) for n in measured))):
        problem, notes = "", [*notes, *filter(None, [check.problem])]
    if not measured and not any(entry.doubtful or entry.happening is EventKind.FAILING for entry in listed):
        reason = next((result.reason for result in head.values()), "no test uses `perf` or `benchmark`")
        problem = f"nothing was measured: {reason}"
    if any(m.verdict is Verdict.UNDECIDED and not m.exact and 0 < m.pairs < FEW_PAIRS for m in ranked):
        notes.append(f"Some times are undecided after fewer than {FEW_PAIRS} pairs; a larger `budget` gives more.")
    return dataclasses.replace(
        check,
        measures=ranked,
        listed=listed,
        causes=_causes(ranked, base, head, policy),
        problem=problem,
        notes=notes,
        benchmarks=len({policy.current_name(result.benchmark) for result in head.values()}),
        compared=len(compared),
    )


def _marked(entry: BenchmarkEvent, patterns: Mapping[str, str]) -> BenchmarkEvent:
    return dataclasses.replace(entry, accepted=accepted_by(entry.benchmark, patterns)) if entry.doubtful else entry


def _ranked(found: Iterable[MetricRow], patterns: Mapping[str, str]) -> list[MetricRow]:
    """Worst first, and each regression that a pattern covers marked with that pattern's source."""

    def marked(measure: MetricRow) -> MetricRow:
        is_worse = measure.verdict is Verdict.WORSE
        return dataclasses.replace(measure, accepted=accepted_by(measure.benchmark, patterns)) if is_worse else measure

    def rank(measure: MetricRow) -> tuple[object, ...]:
        base, head = measure.base or 0, measure.head or 0
        size = abs(head - base) / (max(abs(base), abs(head)) or 1)
        return RANKS[measure.verdict], bool(measure.accepted), -size, measure.benchmark, measure.metric

    return sorted(map(marked, found), key=rank)


def _causes(found: Sequence[MetricRow], base: Results, head: Results, policy: Policy) -> list[Cause]:
    """Of the first few benchmarks that moved, and have artifacts."""
    pairs = {(policy.current_name(new.benchmark), new.target): (old, new) for old, new in comparable_pairs(base, head)}
    moved = (m for m in found if m.verdict in MOVED)
    keys = [key for key in dict.fromkeys((m.benchmark, m.target) for m in moved) if key in pairs]
    keys = [key for key in keys if any(result.artifacts for result in pairs[key])]
    return [
        Cause(*key, compare_artifacts(pairs[key][0].artifacts, pairs[key][1].artifacts))
        for key in keys[:MAX_BENCHMARKS]
    ]


def without_noisy_metrics(results: Results) -> dict[tuple[str, str, str], Result]:
    """The results without their noisy metrics."""
    return {s: dataclasses.replace(r, metrics=tuple(m for m in r.metrics if m.exact)) for s, r in results.items()}


def compare_runs(
    base: Run, head: Run, patterns: Mapping[str, str], policy: Policy, is_exact_only: bool = False
) -> CheckResult:
    """Of two runs from separate jobs, whose times can differ widely with no change of code."""
    before = by_subject(base.results, policy)
    after = coverage.with_skipped_modules(by_subject(head.results, policy), before, {})
    if is_exact_only:
        before, after = without_noisy_metrics(before), without_noisy_metrics(after)
    found, times = (list(compare_metrics(before, after, policy, exact=exact)) for exact in (True, False))
    remedy, notes = "measure both sides in one job with --base, or pass --exact-only", []
    if times and base.machine != head.machine:
        times = [dataclasses.replace(measure, verdict=Verdict.UNDECIDED, ratio=None) for measure in times]
        timed = (s for s, r in after.items() if s in before and any(m.gates and not m.exact for m in r.metrics))
        reason = f"its times are from different hardware; {remedy}"
        listed = [BenchmarkEvent(subject[0], EventKind.UNCOMPARED, reason, doubtful=True) for subject in timed]
    else:
        listed = list(coverage.undecided_events(times, remedy))
        notes += ["The times are from separate jobs, so only a very large change is decided."] if times else []
    problem = "" if base.measured else "the base's run measured nothing"
    check = CheckResult(head.project, base.commit, head.commit, head.dirty, "from a run file", found + times, listed)
    check = dataclasses.replace(check, suspects=run_suspects(base, head), notes=notes, problem=problem)
    check = conclude(check, before, before, after, patterns, policy)
    return dataclasses.replace(check, problem="there is no exact metric") if is_exact_only and not found else check
