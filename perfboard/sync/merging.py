"""Merges a store's alerts with a history's. The store says what was found, and the history which number it has."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from perfboard.analysis.alerts.coverage import mark_uncovered
from perfboard.analysis.alerts.numbering import reconcile
from perfboard.analysis.project import Project
from perfboard.results.alerts import Alert, merge_triage


@dataclass
class SyncedAlert:
    """What a history has under one number."""

    last_revision: int = 0
    revisions: list[Alert] = field(default_factory=list)  # those that can be read, oldest first
    bases: set[str] = field(default_factory=set)

    @property
    def alert(self) -> Alert:
        alert = _merge_versions(self.revisions[-1], self.revisions)
        # An older release did not say what a decision covers, and applied it to all that the alert held.
        triage = (dataclasses.replace(e, covers=alert.findings) if e.covers is None else e for e in alert.triage)
        return dataclasses.replace(alert, triage=tuple(triage))

    def lacks(self, alert: Alert, basis: str) -> bool:
        """Two stores that see the same runs differently must not correct each other for ever, so the first one wins."""
        if not self.revisions:
            return True
        known = self.alert
        entries = {entry.key for entry in alert.triage} - {entry.key for entry in known.triage}
        if entries or set(alert.notified) - set(known.notified):
            return True
        return basis not in self.bases and _identity(alert) != _identity(known)


def merge_alerts(project: Project, history: Mapping[int, SyncedAlert], local: Sequence[Alert]) -> list[Alert]:
    """Every alert of either side, with the triage of both. Those that are new get the numbers after the history's."""
    shared = {number: entry.alert for number, entry in history.items() if entry.revisions}
    own = defaultdict[int, list[Alert]](list)  # the local alerts that go under each number
    new: list[tuple[int, Alert]] = []  # with the numbers that they have had so far
    for alert in filter(lambda alert: alert.withdrawn, local):
        if (number := _synced_number(alert, history)) is None:
            new.append((alert.id, alert))
        else:
            shared[number] = dataclasses.replace(shared[number], withdrawn=True)
            own[number].append(alert)

    # The history's alerts are recognised just as a store recognises its own after a new analysis.
    found = {alert.findings: alert for alert in local if not alert.withdrawn}
    result = []
    for alert in reconcile(project, list(shared.values()), list(found.values())):
        mine = [] if alert.withdrawn else [found[alert.findings]]
        if alert.id in shared:
            result.append(_merge_versions(alert, [alert, *mine, *own[alert.id]]))
        else:
            new.append((mine[0].id, _merge_versions(alert, [alert, *mine])))
    numbers = itertools.count(max(history, default=0) + 1)
    result += [dataclasses.replace(a, id=next(numbers)) for _, a in sorted(new, key=lambda entry: entry[0])]
    return mark_uncovered(project, result)


def _synced_number(withdrawn: Alert, history: Mapping[int, SyncedAlert]) -> int | None:
    tracks = {finding.track for finding in withdrawn.findings}
    alike = [
        number
        for number, entry in history.items()
        for was in entry.revisions
        if was.commit == withdrawn.commit and any(finding.track in tracks for finding in was.findings)
    ]
    return withdrawn.id if withdrawn.id in alike else next(iter(alike), None)


def _merge_versions(alert: Alert, versions: Iterable[Alert]) -> Alert:
    versions = list(versions)
    triage = merge_triage(entry for version in versions for entry in version.triage)
    notified = {name for version in versions for name in version.notified}
    return dataclasses.replace(alert, triage=triage, notified=tuple(sorted(notified)))


def _identity(alert: Alert) -> tuple[object, ...]:
    """What it is recognised by. Its levels move a little with every run, which is not worth a file."""
    return alert.commit, alert.since, alert.until, alert.withdrawn, {(f.track, f.commit) for f in alert.findings}
