"""Says why an exact metric can no longer show a regression, although its benchmark still runs.

Alerts, comparisons and checks all report such a *lost* metric, since dropping one would otherwise hide a regression.

An *exact* metric has no noise, and it *gates* if a change for the worse counts as a regression. A *series* is one
metric of one benchmark for one compiler and target. It is lost if it is no longer recorded, or if it goes on in a form
that cannot be compared or does not gate.
"""

from collections.abc import Collection, Mapping

from perfboard.analysis.series import Series
from perfboard.results import Status
from perfboard.results.json import digest
from perfboard.results.model import MEASURED_NOTHING, TIMING_IS_OFF, without_method

MAX_NAMED_METRICS = 3  # the most new metrics that a reason lists


def is_exact_gate(series: Series) -> bool:
    """Returns whether the series is exact and gates, so that any change of it for the worse would be reported."""
    return series.exact and series.can_regress


def has_run(status: str, reason: str) -> bool:
    """Returns whether a benchmark ran to its end. One that has lost its last metric is recorded as skipped."""
    return status == Status.OK or (status == Status.SKIPPED and reason.startswith((MEASURED_NOTHING, TIMING_IS_OFF)))


def is_tensor_metric(metric: str, compiler: str, recorded: Collection[str]) -> bool:
    """Returns whether a compiler's metric is one tensor's share of a recorded metric, as `vector_factor[x]` is.

    Such metrics come and go with the program's arguments and their names, and the metric for the whole program still
    shows a regression.
    """
    whole, bracket, _ = metric.partition("[")
    return bool(compiler and bracket) and whole in recorded


def has_other_method(metric: str, recorded: Collection[str]) -> bool:
    """Returns whether a metric is recorded by another method, as `cpu_instructions` is with another Python."""
    return metric not in recorded and without_method(metric) in map(without_method, recorded)


def why_lost(
    lost: Series, now: Mapping[Series, float], earlier: Collection[str], may_be_apart: bool = False
) -> str | None:
    """Returns why a series has ended, or None if that is no loss.

    Args:
        lost: The series that has no value any more.
        now: The stored series that its benchmark gives instead, with their values.
        earlier: The names of the metrics that the benchmark gave before.
        may_be_apart: Whether other runs may cover the other compilers and targets.
    """
    same_version = {series: value for series, value in now.items() if series.version == lost.version}
    if now and not same_version:
        return None
    here = {s: value for s, value in same_version.items() if (s.compiler, s.target) == (lost.compiler, lost.target)}
    if same_version and not here and (may_be_apart or lost.metric in {series.metric for series in same_version}):
        return None if may_be_apart else "it is now recorded for another compiler or target"
    if successor := next((series for series in here if series.metric == lost.metric), None):
        new_value = f", and it is {here[successor]:.12g}" if successor.exact else ""
        return _describe_difference(lost, successor) + new_value
    gating = {series.metric: value for series, value in here.items() if is_exact_gate(series)}
    if is_tensor_metric(lost.metric, lost.compiler, gating) or has_other_method(lost.metric, gating):
        return None
    new = sorted(f"{metric} = {value:.12g}" for metric, value in gating.items() if metric not in earlier)
    return "it is no longer recorded" + (f"; new: {', '.join(new[:MAX_NAMED_METRICS])}" if new else "")


def successors_key(lost: Series, now: Mapping[Series, float], earlier: Collection[str]) -> str:
    """Returns a hash of the series that came in a lost one's place, and of their exact values.

    A decision on an alert covers a loss only while this stays the same. The arguments are those of `why_lost`.
    """
    successors = [
        [series.metric, series.unit, series.better, series.can_regress, value if series.exact else None]
        for series, value in now.items()
        if (series.version, series.compiler, series.target) == (lost.version, lost.compiler, lost.target)
        and (series.metric == lost.metric or (is_exact_gate(series) and series.metric not in earlier))
    ]
    return digest(sorted(successors, key=str))


def _describe_difference(old: Series, new: Series) -> str:
    """Returns what tells a series from its successor of the same name."""
    if not new.exact:
        return "it is no longer exact"
    if new.unit != old.unit:
        return f"its unit changed from {old.unit or 'none'} to {new.unit or 'none'}"
    return f"{new.better} is now better" if new.can_regress else "it no longer gates"
