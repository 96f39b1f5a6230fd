"""Says what became of an exact metric that can no longer regress, although its benchmark still runs."""

from collections.abc import Collection, Mapping

from perfboard.analysis.series import Series
from perfboard.results import Status
from perfboard.results.model import MEASURED_NOTHING, TIMING_IS_OFF

MAX_NAMED_METRICS = 3  # new metrics that a reason lists


def is_exact_gate(series: Series) -> bool:
    """Whether any change of the series for the worse would be reported."""
    return series.exact and series.can_regress


def has_run(status: str, reason: str) -> bool:
    """Whether a benchmark ran to its end. One that has lost its last metric is recorded as skipped."""
    return status == Status.OK or (status == Status.SKIPPED and reason.startswith((MEASURED_NOTHING, TIMING_IS_OFF)))


def is_tensor_metric(metric: str, compiler: str, recorded: Collection[str]) -> bool:
    """Whether a compiler's metric is one tensor's share of a recorded one, as `vector_factor[x]` is.

    Such metrics come and go with the program's arguments and their names, and the whole still shows a regression.
    """
    whole, bracket, _ = metric.partition("[")
    return bool(compiler and bracket) and whole in recorded


def why_lost(
    lost: Series, now: Mapping[Series, float], earlier: Collection[str], may_be_apart: bool = False
) -> str | None:
    """Returns why a series has ended, or None if that is no loss.

    `now` has the stored series that its benchmark gives instead, with their values, and `earlier` the names of the
    metrics that it gave before. `may_be_apart` says that other runs may cover other compilers and targets.
    """
    same_version = {series: value for series, value in now.items() if series.version == lost.version}
    if now and not same_version:
        return None
    here = {s: value for s, value in same_version.items() if (s.compiler, s.target) == (lost.compiler, lost.target)}
    if same_version and not here and (may_be_apart or lost.metric in {series.metric for series in same_version}):
        return None if may_be_apart else "it is now recorded for another compiler or target"
    if heir := next((series for series in here if series.metric == lost.metric), None):
        return _describe_difference(lost, heir) + (f", and it is {here[heir]:.12g}" if heir.exact else "")
    guarding = {series.metric: value for series, value in here.items() if is_exact_gate(series)}
    if is_tensor_metric(lost.metric, lost.compiler, guarding):
        return None
    new = sorted(f"{metric} = {value:.12g}" for metric, value in guarding.items() if metric not in earlier)
    return "it is no longer recorded" + (f"; new: {', '.join(new[:MAX_NAMED_METRICS])}" if new else "")


def _describe_difference(old: Series, new: Series) -> str:
    if not new.exact:
        return "it is no longer exact"
    if new.unit != old.unit:
        return f"its unit changed from {old.unit or 'none'} to {new.unit or 'none'}"
    return f"{new.better} is now better" if new.can_regress else "it no longer gates"
