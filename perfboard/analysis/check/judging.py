"""Judges each metric of a head's results against a base's, from one run on each side and without a store.

The *head* is the commit under test, and the *base* the one that it is compared with. An *exact* metric has no noise, so
its two values decide. A *noisy* one, such as a time, mostly stays undecided. A metric *gates* if a change for the worse
counts as a regression.
"""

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

LEAST_CHANGE = 0.03  # below the alerts' 5%, so that a change of 5% that is measured as 4.9% still fails a check
ALARMING_RATIO = 1.3  # a noisy metric that looks worse by this factor does not pass as undecided

Results = Mapping[Subject, Result]


def subject_of(result: Result, policy: Policy) -> Subject:
    """Returns the key by which a benchmark is matched between the sides: its current name and its parameters.

    If a test's id has a part in brackets, that stands for the parameters, whose values may come from the code under
    test. The variant is empty, since a check has one run on each side.
    """
    params = "{}" if "[" in result.benchmark else canonical_json(result.params)
    return policy.current_name(result.benchmark), params, ""


def by_subject(results: Iterable[Result], policy: Policy) -> dict[Subject, Result]:
    """Indexes results by `subject_of`.

    Two results can have the same key, as when an alias maps one benchmark to another and both still exist. They are
    then kept apart by their own names, or failing that by their parameters.
    """
    keyed = [(subject_of(result, policy), result) for result in results]
    for fallback in _subject_without_aliases, _subject_with_parameters:
        counts = Counter(subject for subject, _ in keyed)
        keyed = [(fallback(result) if counts[subject] > 1 else subject, result) for subject, result in keyed]
    return dict(keyed)


def _subject_without_aliases(result: Result) -> Subject:
    return subject_of(result, Policy())


def _subject_with_parameters(result: Result) -> Subject:
    return result.benchmark, canonical_json(result.identity), ""


def without_noisy_metrics(results: Results) -> dict[Subject, Result]:
    return {
        subject: dataclasses.replace(result, metrics=tuple(metric for metric in result.metrics if metric.exact))
        for subject, result in results.items()
    }


def series_for(result: Result, metric: Metric, policy: Policy) -> Series:
    """Returns the series of a result's metric, with the thresholds that apply to it in a check.

    If the head and the base have different thresholds, the stricter applies, setting by setting.
    """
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
    """Returns whether a metric looks so much worse that it may not pass as undecided."""
    low, high = sorted((abs(base), abs(head)))
    return series.judge(base, head) is Verdict.WORSE and (high >= ALARMING_RATIO * low or base * head < 0)


def comparable_pairs(base: Results, head: Results) -> Iterator[tuple[Result, Result]]:
    """Yields the base's and the head's result of each benchmark for which the two are comparable."""
    for subject, new in head.items():
        old = base.get(subject)
        if old and are_comparable(old, new):
            yield old, new


def are_comparable(old: Result, new: Result) -> bool:
    """Returns whether both results are ok, and have the same version, compiler and target."""
    is_alike = (old.version, old.compiler, old.target) == (new.version, new.compiler, new.target)
    return is_alike and old.status is new.status is Status.OK


def compare_metrics(base: Results, head: Results, policy: Policy, *, exact: bool) -> Iterator[MetricRow]:
    """Yields a row for each exact metric, or for each noisy one, of the benchmarks that are comparable.

    With one run on each side, only a very large change of a noisy metric can be decided.
    """
    for old, new in comparable_pairs(base, head):
        before, after = ({(m.name, m.unit): m for m in r.metrics if m.exact == exact} for r in (old, new))
        note = EDITED if old.fingerprint != new.fingerprint else ""
        for key, metric in (before | after).items():
            series = series_for(new, metric, policy)
            was, now = before.get(key), after.get(key)
            verdict, ratio = _judge(series, was, now, old.threads == new.threads)
            base_value, head_value = was.value if was else None, now.value if now else None
            is_undecided = verdict is Verdict.UNDECIDED
            alarming = bool(is_undecided and was and now and is_alarming(series, was.value, now.value))
            yield MetricRow(series, base_value, head_value, verdict, ratio, note, alarming=alarming)


def _judge(series: Series, was: Metric | None, now: Metric | None, same_threads: bool) -> tuple[Verdict, Ratio | None]:
    if was is None:
        return Verdict.NEW, None
    if now is None:
        return Verdict.REMOVED, None
    if series.exact:
        return series.judge(was.value, now.value), None
    ratio = compare_levels([_estimate(was)], [_estimate(now)], [])
    if ratio and ratio.is_decided and same_threads:
        return series.judge(was.value, now.value), ratio
    return Verdict.UNDECIDED, ratio


def _estimate(metric: Metric) -> Estimate:
    samples = metric.samples or (metric.value,)
    low, high = np.percentile(samples, [25, 75])
    return Estimate(metric.value, float(low), float(high), len(samples))
