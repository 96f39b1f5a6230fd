"""Merges a store's alerts with those of a synced history.

A *history* is the set of files that several stores share, and has a new *revision* of an alert for each change to it.
The store's own analysis decides what was found. The history decides which number each alert has. An alert's triage
(people's decisions and notes) and its sent notifications are the union of both.
"""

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
    """Holds the revisions that a history has of one alert."""

    last_revision: int = 0
    revisions: list[Alert] = field(default_factory=list)  # those that can be read, oldest first
    bases: set[str] = field(default_factory=set)  # the `AlertRecord.basis` of each revision

    @property
    def alert(self) -> Alert:
        """Returns the latest revision, with the triage and the notifications of all revisions."""
        alert = _merge_versions(self.revisions[-1], self.revisions)
        # An older release did not say what a decision covers, and applied it to all that the alert held.
        triage = (dataclasses.replace(e, covers=alert.findings) if e.covers is None else e for e in alert.triage)
        return dataclasses.replace(alert, triage=tuple(triage))

    def needs_revision(self, alert: Alert, basis: str) -> bool:
        """Says whether the store's version of the alert has anything that the history lacks.

        `basis` is a hash of the runs that the store has analysed. Different findings count only if no revision was made
        from the same runs. Otherwise two stores that analyse the same runs differently would correct each other for
        ever.
        """
        if not self.revisions:
            return True
        known = self.alert
        entries = {entry.key for entry in alert.triage} - {entry.key for entry in known.triage}
        if entries or set(alert.notified) - set(known.notified):
            return True
        return basis not in self.bases and _identity(alert) != _identity(known)


def merge_alerts(project: Project, history: Mapping[int, SyncedAlert], local: Sequence[Alert]) -> list[Alert]:
    """Returns every alert of either side, with the triage of both. New ones get the numbers after the history's."""
    synced = {number: entry.alert for number, entry in history.items() if entry.revisions}
    withdrawn_here = defaultdict[int, list[Alert]](list)  # the store's withdrawn alerts, by their synced numbers
    new: list[tuple[int, Alert]] = []  # with the numbers that they have had so far
    for alert in filter(lambda alert: alert.withdrawn, local):
        if (number := _synced_number(alert, history)) is None:
            new.append((alert.id, alert))
        else:
            synced[number] = dataclasses.replace(synced[number], withdrawn=True)
            withdrawn_here[number].append(alert)

    # The history's alerts are recognised just as a store recognises its own after a new analysis.
    found = {alert.findings: alert for alert in local if not alert.withdrawn}
    result = []
    for alert in reconcile(project, list(synced.values()), list(found.values())):
        local_versions = [] if alert.withdrawn else [found[alert.findings]]
        if alert.id in synced:
            result.append(_merge_versions(alert, [alert, *local_versions, *withdrawn_here[alert.id]]))
        else:
            new.append((local_versions[0].id, _merge_versions(alert, [alert, *local_versions])))
    numbers = itertools.count(max(history, default=0) + 1)
    result += [dataclasses.replace(a, id=next(numbers)) for _, a in sorted(new, key=lambda entry: entry[0])]
    return mark_uncovered(project, result)


def _synced_number(withdrawn: Alert, history: Mapping[int, SyncedAlert]) -> int | None:
    """Returns the number under which the history has had an alert that the store has withdrawn, if it has."""
    tracks = {finding.track for finding in withdrawn.findings}
    alike = [
        number
        for number, entry in history.items()
        for was in entry.revisions
        if was.commit == withdrawn.commit and any(finding.track in tracks for finding in was.findings)
    ]
    return withdrawn.id if withdrawn.id in alike else next(iter(alike), None)


def _merge_versions(alert: Alert, versions: Iterable[Alert]) -> Alert:
    """Returns `alert` with the triage and the notifications of all these versions."""
    versions = list(versions)
    triage = merge_triage(entry for version in versions for entry in version.triage)
    notified = {name for version in versions for name in version.notified}
    return dataclasses.replace(alert, triage=triage, notified=tuple(sorted(notified)))


def _identity(alert: Alert) -> tuple[object, ...]:
    """Returns what an alert is recognised by. The values before and after are left out, since they move a little with
    every run.
    """
    return alert.commit, alert.since, alert.until, alert.withdrawn, {(f.track, f.commit) for f in alert.findings}
