"""How large a finding is, and the order in which alerts are shown."""

import math
from collections.abc import Iterable

from perfboard.results.alerts import Alert, Certainty, Finding, Kind, State

MAX_SIZE = math.log(10)  # the size of a failure, and of a change from or to zero


def finding_size(finding: Finding) -> float:
    """The logarithm of the least ratio that its interval allows, so that a vague change ranks below a sure one."""
    if finding.before is None or finding.after is None:
        return MAX_SIZE if finding.kind is Kind.FAILING else math.log(2)
    change = finding.after - finding.before
    if finding.low is not None and finding.high is not None:
        change = max(finding.low, 0) if change > 0 else min(finding.high, 0)
    return _log_ratio(finding.before, finding.before + change)


def rank_alerts(alerts: Iterable[Alert]) -> list[Alert]:
    """Those that need a decision first; then the surest; then the largest, with a little weight for many series."""

    def rank(alert: Alert) -> tuple[object, ...]:
        weight = max(map(finding_size, alert.relevant_findings)) * (1 + math.log10(len(alert.relevant_findings)) / 2)
        standing = alert.withdrawn, alert.state.is_closed, alert.state is State.ACKNOWLEDGED
        return *standing, list(Certainty).index(alert.certainty), -weight, -alert.id

    return sorted(alerts, key=rank)


def have_similar_size(one: Finding, other: Finding) -> bool:
    """Whether two noisy changes could be estimates of the same one."""
    smaller, larger = sorted(_log_ratio(*finding.levels) for finding in (one, other))
    return larger <= 2.5 * smaller


def _log_ratio(before: float, after: float) -> float:
    if before == after:
        return 0.0
    return min(abs(math.log(after / before)), MAX_SIZE) if before and 0 < after / before < math.inf else MAX_SIZE
