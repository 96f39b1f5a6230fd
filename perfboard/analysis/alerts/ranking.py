"""Measures how large a finding (one detected change) is, and orders the alerts for display."""

import math
from collections.abc import Iterable

from perfboard.results.alerts import Alert, Certainty, Finding, Kind, State

MAX_SIZE = math.log(10)  # a failure, and a change from or to zero, count as tenfold


def finding_size(finding: Finding) -> float:
    """Returns the logarithm of the smallest ratio within a finding's confidence interval.

    An uncertain change therefore ranks low.
    """
    if finding.before is None or finding.after is None:
        return MAX_SIZE if finding.kind is Kind.FAILING else math.log(2)
    change = finding.after - finding.before
    if finding.low is not None and finding.high is not None:
        change = max(finding.low, 0) if change > 0 else min(finding.high, 0)
    return _log_ratio(finding.before, finding.before + change)


def rank_alerts(alerts: Iterable[Alert]) -> list[Alert]:
    """Sorts the alerts that still need a decision first, and then by certainty and by size.

    An alert with many findings counts as somewhat larger than its largest one.
    """

    def rank(alert: Alert) -> tuple[object, ...]:
        weight = max(map(finding_size, alert.relevant_findings)) * (1 + math.log10(len(alert.relevant_findings)) / 2)
        urgency = alert.withdrawn, alert.state.is_closed, alert.state is State.ACKNOWLEDGED
        return *urgency, list(Certainty).index(alert.certainty), -weight, -alert.id

    return sorted(alerts, key=rank)


def have_similar_size(one: Finding, other: Finding) -> bool:
    """Returns whether two noisy changes are close enough in size to be estimates of the same one."""
    smaller, larger = sorted(_log_ratio(*finding.levels) for finding in (one, other))
    return larger <= 2.5 * smaller


def _log_ratio(before: float, after: float) -> float:
    """Returns the size of log(after / before), at most `MAX_SIZE`."""
    if before == after:
        return 0.0
    return min(abs(math.log(after / before)), MAX_SIZE) if before and 0 < after / before < math.inf else MAX_SIZE
