"""Marks the findings that a `Perf-Accept` trailer covers.

It is worked out with every analysis, and is not triage: an alert opens when narrowing leaves the trailer's commit out.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence

from perfboard.analysis.project import Project
from perfboard.policy import accepts
from perfboard.results.alerts import Alert, Finding, Kind


def with_trailers(project: Project, alerts: Sequence[Alert]) -> list[Alert]:
    if not any(commit.accepts for commit in project.first_parents):
        return list(alerts)
    names = defaultdict[int, set[str]](set)  # of each series: a trailer still holds after a renaming
    stored = project.store.series(project.name)["benchmark"].to_dict()
    for number, series in project.series.items():
        names[series.id] |= {series.benchmark, stored[number]}

    @functools.cache
    def patterns(since: str | None, until: str) -> list[str]:
        return [pattern for commit in project.between(since, until) for pattern in commit.accepts]

    def covering(alert: Alert, finding: Finding) -> str:
        # Nobody intends a failure, and a drift has no one commit that could answer for it.
        if finding.kind not in (Kind.STEP, Kind.MISSING):
            return ""
        known_as = {finding.label} if finding.series is None else names[finding.series]
        given = patterns(finding.since, finding.until)
        if finding.series is not None and not project.series[finding.series].exact:  # its own range is an estimate
            given = [*patterns(alert.since, alert.until), *given]
        return next((pattern for pattern in given if any(accepts(pattern, name) for name in known_as)), "")

    def marked(alert: Alert) -> Alert:
        covers = {finding: covering(alert, finding) for finding in alert.findings}
        of_series = [pattern for finding, pattern in covers.items() if finding.series is not None]
        if of_series and all(of_series):  # a suite's shift is no more than that of its series
            covers |= {finding: of_series[0] for finding in covers if finding.kind is Kind.SHIFT}
        findings = tuple(dataclasses.replace(f, accepted=covers[f]) if covers[f] else f for f in alert.findings)
        return dataclasses.replace(alert, findings=findings)

    return list(map(marked, alerts))
