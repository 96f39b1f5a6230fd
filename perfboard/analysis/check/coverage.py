"""Accounts for each benchmark of a check as a whole: what came, went, changed or failed, and what was not compared."""

import difflib
from collections.abc import Iterable, Iterator, Mapping

from perfboard.analysis.check.judging import Results, series_for, setting_of
from perfboard.analysis.compare.model import BenchmarkEvent, EventKind, MetricRow
from perfboard.analysis.lost_metrics import has_run, is_tensor_metric
from perfboard.analysis.series import Subject, Verdict, module_of
from perfboard.policy import Policy
from perfboard.results import Result, Status


def with_skipped_modules(head: Results, own: Results, ids: Mapping[str, str]) -> dict[Subject, Result]:
    """The head's results, with each module or folder that it skips whole replaced by the base's benchmarks in there.

    `own` are the base's benchmarks, and `ids` gives their pytest ids where those are known.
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
    """`own` is what the base has of benchmarks itself; `base` is what was measured there, which may be the head's."""
    modules = {module_of(subject)[0] for subject in head}
    gone = (s[0] for s in own.keys() - head.keys() if module_of(s) not in head and s[0] not in modules)
    removed = sorted(name for name in gone if not policy.is_retired(name))
    listed = [BenchmarkEvent(name, EventKind.REMOVED) for name in removed]
    for subject, new in head.items():
        old, is_own = base.get(subject) or base.get(module_of(subject)), subject in own or module_of(subject) in own
        if removed and new.status is Status.OK and not is_own and (old is None or old.status is not Status.OK):
            (likeliest,) = difflib.get_close_matches(subject[0], removed, 1, 0)
            reason = f"it has no baseline, and may be what was {likeliest}; if so, give it an alias"
            listed.append(BenchmarkEvent(subject[0], EventKind.UNCOMPARED, reason, doubtful=True))
        elif entry := _happening(subject[0], own.get(subject), old, new, module_of(subject) in own):
            listed.append(entry)
        if old and old.status is new.status is Status.OK and setting_of(old) == setting_of(new):
            listed += lost_metrics(subject[0], old, new, policy)
    return listed


def _happening(
    name: str, was: Result | None, old: Result | None, new: Result, had_module: bool
) -> BenchmarkEvent | None:
    """`was` is the base's own benchmark, and `old` what was measured there. `had_module`: one result stood for all."""
    if new.status is Status.FAILED:
        too = "\n(it fails at the base too)" if old and old.status is Status.FAILED else ""
        return BenchmarkEvent(name, EventKind.FAILING, new.reason + too)
    if new.status is Status.SKIPPED:
        return (
            BenchmarkEvent(name, EventKind.SKIPPED, new.reason, doubtful=True)
            if old and old.status is Status.OK
            else None
        )
    if old is None or old.status is not Status.OK:
        lack = f"no baseline: {old.status} at the base: {old.reason}" if old else ""
        if not (was or had_module):
            return BenchmarkEvent(name, EventKind.NEW, lack)
        is_doubtful = old is None or not has_run(old.status, old.reason)  # one that measures nothing cannot get worse
        return BenchmarkEvent(name, EventKind.UNCOMPARED, lack or "the base gave no result", is_doubtful)
    if old.version == new.version and setting_of(old) != setting_of(new):
        old_one, new_one = (" for ".join(filter(None, (result.compiler, result.target))) for result in (old, new))
        reason = f"compiled by {old_one or 'nothing'} at the base, and by {new_one or 'nothing'} here"
        return BenchmarkEvent(name, EventKind.UNCOMPARED, reason, doubtful=True)
    if was is None:
        return BenchmarkEvent(name, EventKind.NEW)
    if was.version != new.version:
        apart = ", which are not compared" if old.version != new.version else ""
        return BenchmarkEvent(name, EventKind.CHANGED, f"from version {was.version} to {new.version}{apart}")
    if was.fingerprint and new.fingerprint and was.fingerprint != new.fingerprint:
        return BenchmarkEvent(name, EventKind.CHANGED, "its source was edited")
    return None


def lost_metrics(name: str, old: Result, new: Result, policy: Policy) -> Iterator[BenchmarkEvent]:
    """A metric that gates at the base must still be there, with the same unit and direction, and of the same kind."""
    kept = {(metric.name, metric.unit, metric.better, metric.exact) for metric in new.metrics}
    gone = (metric for metric in old.metrics if (metric.name, metric.unit, metric.better, metric.exact) not in kept)
    recorded = {metric.name for metric in new.metrics}
    gone = (metric for metric in gone if not is_tensor_metric(metric.name, old.compiler, recorded))
    lost = [metric.name for metric in gone if series_for(old, metric, policy).can_regress]
    if lost:
        reason = f"the head does not record {', '.join(lost)} as the base does"
        yield BenchmarkEvent(name, EventKind.UNCOMPARED, "; ".join(filter(None, (reason, new.reason))), doubtful=True)


def undecided_events(found: Iterable[MetricRow], remedy: str) -> Iterator[BenchmarkEvent]:
    """The benchmarks with a metric that has no verdict, and looks too much worse to pass."""
    for measure in found:
        if measure.alarming and measure.verdict is Verdict.UNDECIDED:
            how = "does not repeat, and looks worse at the head; make it repeat, or record it as noisy"
            reason = f"{measure.metric} {how if measure.exact else f'looks worse, but has no verdict; {remedy}'}"
            yield BenchmarkEvent(measure.benchmark, EventKind.UNCOMPARED, reason, doubtful=True)
