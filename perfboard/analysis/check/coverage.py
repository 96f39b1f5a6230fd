"""Accounts for each benchmark of a check as a whole: which came, went, changed, failed or were not compared.

Each of those is an *event*. A check must not pass merely because a benchmark escaped comparison between the base and
the head. So an event that could hide a regression is marked *doubtful*, and gives exit status 3 unless it is accepted.
"""

import difflib
from collections.abc import Iterable, Iterator, Mapping

from perfboard.analysis.check.judging import Results, are_comparable, series_for
from perfboard.analysis.compare.model import BenchmarkEvent, EventKind, MetricRow
from perfboard.analysis.lost_metrics import has_other_method, has_run, is_tensor_metric
from perfboard.analysis.series import Subject, Verdict, module_of
from perfboard.policy import Policy
from perfboard.results import Result, Status


def with_skipped_modules(head: Results, own: Results, ids: Mapping[str, str]) -> dict[Subject, Result]:
    """Returns the head's results, with a skipped result for each benchmark in a module or folder that it skips whole.

    pytest gives one result for such a module, so its benchmarks are taken from `own`, the base's. `ids` gives their
    pytest ids, where those are known.
    """
    results = dict(head)
    for subject, skipped in head.items():
        if skipped.status is Status.SKIPPED and "::" not in subject[0] and subject not in own:
            parts = f"/{skipped.benchmark}::", f"/{skipped.benchmark}/"
            for other, old in own.items():
                if other not in head and any(part in f"/{ids.get(old.benchmark, old.benchmark)}" for part in parts):
                    results[other] = Result(old.benchmark, Status.SKIPPED, skipped.reason, old.params)
                    results.pop(subject, None)
    return results


def benchmark_events(own: Results, base: Results, head: Results, policy: Policy) -> list[BenchmarkEvent]:
    """Returns the events of all benchmarks.

    `own` holds the benchmarks that the base commit defines itself. `base` holds what was measured on the base's code,
    usually with the head's versions of the benchmarks.
    """
    modules = {module_of(subject)[0] for subject in head}
    gone = (s[0] for s in own.keys() - head.keys() if module_of(s) not in head and s[0] not in modules)
    removed = sorted(name for name in gone if not policy.is_retired(name))
    events = [BenchmarkEvent(name, EventKind.REMOVED) for name in removed]
    for subject, new in head.items():
        name, module = subject[0], module_of(subject)
        old = base.get(subject) or base.get(module)
        has_baseline = old is not None and old.status is Status.OK
        is_new = subject not in own and module not in own
        if removed and is_new and new.status is Status.OK and not has_baseline:
            (likeliest,) = difflib.get_close_matches(name, removed, n=1, cutoff=0)
            reason = f"it has no baseline, and may be what was {likeliest}; if so, give it an alias"
            events.append(BenchmarkEvent(name, EventKind.UNCOMPARED, reason, doubtful=True))
        elif event := _event(name, own.get(subject), old, new, had_module=module in own):
            events.append(event)
        if old and are_comparable(old, new):
            events += lost_metrics(name, old, new, policy)
    return events


def _event(name: str, own: Result | None, old: Result | None, new: Result, had_module: bool) -> BenchmarkEvent | None:
    """Returns what happened to one of the head's benchmarks, or None if it was simply compared.

    `own` is the result of the base's own version of it, `old` the result that serves as its baseline, and `new` the
    head's. `had_module` says that the base has one result for the whole module, which failed or was skipped.
    """
    if new.status is Status.FAILED:
        too = "\n(it fails at the base too)" if old and old.status is Status.FAILED else ""
        return BenchmarkEvent(name, EventKind.FAILING, new.reason + too)
    if new.status is Status.SKIPPED:
        was_measured = old is not None and old.status is Status.OK
        return BenchmarkEvent(name, EventKind.SKIPPED, new.reason, doubtful=True) if was_measured else None
    if old is None or old.status is not Status.OK:
        lack = f"no baseline: {old.status} at the base: {old.reason}" if old else ""
        if not (own or had_module):
            return BenchmarkEvent(name, EventKind.NEW, lack)
        # A benchmark that ran at the base and measured nothing there cannot have got worse.
        is_doubtful = old is None or not has_run(old.status, old.reason)
        return BenchmarkEvent(name, EventKind.UNCOMPARED, lack or "the base gave no result", is_doubtful)
    if old.version == new.version and not are_comparable(old, new):
        old_build, new_build = (" for ".join(filter(None, (result.compiler, result.target))) for result in (old, new))
        reason = f"compiled by {old_build or 'nothing'} at the base, and by {new_build or 'nothing'} here"
        return BenchmarkEvent(name, EventKind.UNCOMPARED, reason, doubtful=True)
    if own is None:
        return BenchmarkEvent(name, EventKind.NEW)
    if own.version != new.version:
        apart = ", which are not compared" if old.version != new.version else ""
        return BenchmarkEvent(name, EventKind.CHANGED, f"from version {own.version} to {new.version}{apart}")
    if own.fingerprint and new.fingerprint and own.fingerprint != new.fingerprint:
        return BenchmarkEvent(name, EventKind.CHANGED, "its source was edited")
    return None


def lost_metrics(name: str, old: Result, new: Result, policy: Policy) -> Iterator[BenchmarkEvent]:
    """Yields a doubtful event if one of the base's metrics that could regress is gone at the head.

    A metric with another unit or direction, or that has changed between exact and noisy, counts as gone.
    """
    kept = {(metric.name, metric.unit, metric.better, metric.exact) for metric in new.metrics}
    gone = (metric for metric in old.metrics if (metric.name, metric.unit, metric.better, metric.exact) not in kept)
    recorded = {metric.name for metric in new.metrics}
    gone = (metric for metric in gone if not is_tensor_metric(metric.name, old.compiler, recorded))
    gone = (metric for metric in gone if not has_other_method(metric.name, recorded))
    lost = [metric.name for metric in gone if series_for(old, metric, policy).can_regress]
    if lost:
        reason = f"the head does not record {', '.join(lost)} as the base does"
        yield BenchmarkEvent(name, EventKind.UNCOMPARED, "; ".join(filter(None, (reason, new.reason))), doubtful=True)


def undecided_events(rows: Iterable[MetricRow], remedy: str) -> Iterator[BenchmarkEvent]:
    """Yields a doubtful event for each row that has no verdict and looks too much worse to pass.

    `remedy` tells the user how to get a verdict on a noisy metric.
    """
    for row in rows:
        if row.alarming and row.verdict is Verdict.UNDECIDED:
            if row.exact:
                trouble = "does not repeat, and looks worse at the head; make it repeat, or record it as noisy"
            else:
                trouble = f"looks worse, but has no verdict; {remedy}"
            yield BenchmarkEvent(row.benchmark, EventKind.UNCOMPARED, f"{row.metric} {trouble}", doubtful=True)
