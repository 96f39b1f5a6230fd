"""Looks an alert up, records what someone has decided about it, and derives an exit status from the open alerts."""

import dataclasses
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from perfboard.analysis.project import MIN_PREFIX, Project
from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit
from perfboard.results.alerts import Alert, Certainty, Kind, State, Triage


class AlertChangedError(PerfboardError):
    """Says that a decision was about other findings than the alert now has."""


def exit_status(alerts: Iterable[Alert]) -> Exit:
    """Returns the exit status for these alerts. Only the confirmed findings of open alerts count."""
    relevant = [finding for alert in alerts if alert.state is State.OPEN for finding in alert.relevant_findings]
    kinds = {finding.kind for finding in relevant if finding.certainty is Certainty.CONFIRMED}
    if Kind.FAILING in kinds:
        return Exit.FAILED
    return Exit.REGRESSION if kinds else Exit.CLEAN


def find_alert(alerts: Iterable[Alert], name: str, commit: str | None = None) -> Alert:
    """Returns the alert that `name` means: its number, or the start of the hash of the commit that it blames.

    `commit` is the hash that git resolves the name to, if it does.
    """
    alerts = list(alerts)
    if numbered := [alert for alert in alerts if str(alert.id) == name.removeprefix("#")]:
        return numbered[0]
    prefix = commit or name.lower()
    found = [alert for alert in alerts if len(prefix) >= MIN_PREFIX and alert.commit.startswith(prefix)]
    found = [alert for alert in found if not alert.withdrawn] or found
    if not found:
        raise PerfboardError(
            f"{name!r} is not the number or the commit of an alert; `perfboard alerts --all` lists them"
        )
    if len(found) > 1:
        raise PerfboardError(f"{name} fits alerts {', '.join(str(alert.id) for alert in found)}; give one's number")
    return found[0]


def triage(
    project: Project,
    number: int,
    state: State | None = None,
    note: str | None = None,
    link: str | None = None,
    seen: str | None = None,
) -> Alert:
    """Records a state, a note or a link. What is not given stays as it is, also after a sync.

    A state covers the findings that the alert has now. `seen` is the `Alert.fingerprint` that the author saw. If the
    alert has changed since, any state but "open" raises AlertChangedError.
    """

    def decide(alert: Alert) -> Alert:
        if state not in (None, State.OPEN) and seen not in (None, alert.fingerprint):
            raise AlertChangedError(f"alert {number} has changed since you loaded it; look at it again")
        # A form sends all its fields, and one that was left alone must not overrule another store's edit.
        given = {
            "state": state,
            "note": None if note == alert.note else note,
            "link": None if link == alert.link else link,
        }
        sets: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        now: dict[str, Any] = {"state": _chosen_state(alert), "note": alert.note, "link": alert.link}
        # The latest entry holds, so this one must be dated after it, whatever the clocks say.
        time = max([datetime.now(UTC), *(entry.time + timedelta(microseconds=1) for entry in alert.triage)])
        decided = alert.with_uncovered(()) if state else alert
        try:
            entry = Triage(**now | sets, time=time, sets=tuple(sets), covers=decided.findings if state else ())
        except ValueError as error:
            raise PerfboardError(str(error)) from None
        return dataclasses.replace(decided, triage=(*alert.triage, entry))

    return project.store.alerts(project.name).add_triage(number, decide)


def _chosen_state(alert: Alert) -> State:
    """Returns the alert's state, leaving aside that analysis has withdrawn it or found it undone."""
    if not (alert.withdrawn or alert.undone_by):
        return alert.state
    return alert.decision.state if alert.decision else State.OPEN
