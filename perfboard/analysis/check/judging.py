"""Judges each metric of a head's results against a base's, without a store."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from perfboard.analysis.compare.model import MetricRow
from perfboard.analysis.series import EDITED, Series, Subject, Verdict
from perfboard.detect.two_sample import Estimate, Ratio, compare_levels
from perfboard.policy import Policy
from perfboard.results import Metric, Result, Status
from perfboard.results.json import canonical_json

LEAST_CHANGE = 0.03  # below the 5% of a history: a change of 5% that is measured as 4.9% must still fail
ALARMING_RATIO = 1.3  # a noisy metric that looks worse by this factor does not pass as undecided

Results = Mapping[Subject, Result]


def subject_of(result: Result, policy: Policy) -> Subject:
    """What a benchmark is known by on both sides. It has no variant, since a check has one run on each side.

    A test's id stands for its parameters, whose values may come from the code under test.
    """
    return policy.current_name(result.benchmark), "{}" if "[" in result.benchmark else canonical_json(result.params), ""


def by_subject(results: Iterable[Result], policy: Policy) -> dict[Subject, Result]:
    """Results that would share a subject, as when an alias leads from one living benchmark to another, stay apart."""
    known = [(subject_of(result, policy), result) for result in results]
    for is_exact in False, True:
        counts = Counter(subject for subject, _ in known)
        known = [(_own_subject(r, is_exact) if counts[subject] > 1 else subject, r) for subject, r in known]
    return dict(known)


def _own_subject(result: Result, is_exact: bool) -> Subject:
    return (result.benchmark, canonical_json(result.identity), "") if is_exact else subject_of(result, Policy())


def series_for(result: Result, metric: Metric, policy: Policy) -> Series:
    """The metric with its thresholds: of the head's and the base's, the stricter, setting by setting."""
    name, params, variant = subject_of(result, policy)
    plain = Series(
        id=0,
        benchmark=name,
        params=params,
        version=result.version,
        metric=metric.name,
        compiler=result.compiler,
        target=result.target,
        variant=variant,
        unit=metric.unit,
        better=metric.better,
        exact=metric.exact,
        gates=metric.gates,
        threads=result.threads,
        machine="",
        least_change=LEAST_CHANGE,
    )
    both = [dataclasses.replace(plain, **one.limits(name, metric.name)) for one in (policy, policy.base) if one]
    return dataclasses.replace(
        min(both, key=lambda series: series.slack(metric.value)),
        gates=any(series.gates for series in both),
        least_change=min(series.least_change for series in both),
    )


def is_alarming(series: Series, base: float, head: float) -> bool:
    """Whether a noisy metric's levels are so far apart, the wrong way, that it needs a verdict."""
    low, high = sorted((abs(base), abs(head)))
    return series.judge(base, head) is Verdict.WORSE and (high >= ALARMING_RATIO * low or base * head < 0)


def comparable_pairs(base: Results, head: Results) -> Iterator[tuple[Result, Result]]:
    for subject, new in head.items():
        old = base.get(subject)
        if old and old.status is new.status is Status.OK and setting_of(old) == setting_of(new):
            yield old, new


def setting_of(result: Result) -> tuple[object, ...]:
    """What two results must have in common to be compared."""
    return result.version, result.compiler, result.target


def compare_metrics(base: Results, head: Results, policy: Policy, *, exact: bool) -> Iterator[MetricRow]:
    """Of the exact metrics, or of the noisy ones. For those, one run a side decides only a very large change."""
    for old, new in comparable_pairs(base, head):
        before, after = ({(m.name, m.unit): m for m in r.metrics if m.exact == exact} for r in (old, new))
        note = EDITED if old.fingerprint != new.fingerprint else ""
        for key, metric in (before | after).items():
            series = series_for(new, metric, policy)
            was, now = before.get(key), after.get(key)
            verdict, ratio = _judged(series, was, now, old.threads == new.threads)
            base_value, head_value = was.value if was else None, now.value if now else None
            is_undecided = verdict is Verdict.UNDECIDED
            alarming = bool(is_undecided and was and now and is_alarming(series, was.value, now.value))
            yield MetricRow(series, base_value, head_value, verdict, ratio, note, alarming=alarming)


def _judged(series: Series, was: Metric | None, now: Metric | None, same_threads: bool) -> tuple[Verdict, Ratio | None]:
    if was is None:
        return Verdict.NEW, None
    if now is None:
        return Verdict.REMOVED, None
    if series.exact:
        return series.judge(was.value, now.value), None
    ratio = compare_levels([_estimate(was)], [_estimate(now)], [])
    is_decided = ratio and ratio.is_decided and same_threads
    return series.judge(was.value, now.value) if is_decided else Verdict.UNDECIDED, ratio


def _estimate(metric: Metric) -> Estimate:
    samples = metric.samples or (metric.value,)
    low, high = np.percentile(samples, [25, 75])
    return Estimate(metric.value, float(low), float(high), len(samples))
