"""Brings a project's alerts up to date with its runs and settings."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perfboard.analysis.alerts.coverage import with_coverage
from perfboard.analysis.alerts.grouping import group
from perfboard.analysis.alerts.numbering import reconcile
from perfboard.analysis.alerts.pairings import with_pairings
from perfboard.analysis.alerts.ranking import ranked
from perfboard.analysis.alerts.trailers import with_trailers
from perfboard.analysis.findings.new_runs import News, news_of, runs_per_commit, settings_of
from perfboard.analysis.findings.tracking import follow
from perfboard.analysis.project import Project
from perfboard.results.alerts import Alert
from perfboard.store import Checkpoint, StoreError, Track

_ATTEMPTS = 20  # each one that is lost is won by a rival, whose work the next one keeps


@dataclass(frozen=True)
class Update:
    project: Project  # as it was analysed: a rival's update makes this a later snapshot than the one given
    alerts: list[Alert]  # all of them, ranked
    changed: list[Alert]  # those that are new, or whose state, certainty or culprit is
    analysed: int  # the number of series that needed more than the screen


def update_alerts(project: Project, full: bool = False) -> Update:
    """Takes in the runs and the settings that are new since the last update. `full` analyses whole histories anew."""
    for _ in range(_ATTEMPTS):
        if update := _attempt(project, full):
            return update
        project = project.reloaded()
    raise StoreError(f"the alerts of {project.name} were not updated, because other jobs kept updating them; try again")


def _attempt(project: Project, full: bool) -> Update | None:
    store = project.store.alerts(project.name)
    news = None if full else news_of(project)
    if _is_up_to_date(project, news):
        stored = store.alerts()
        return Update(project, ranked(stored), [], 0) if store.generation() == project.checkpoint.generation else None
    old = store.tracks()
    before = {alert.id: _headline(alert) for alert in store.alerts()}
    if store.generation() != project.checkpoint.generation:  # they would be about runs that this snapshot has not seen
        return None
    kept = old if news else {}
    fresh = follow(project, kept, news)
    tracks = kept | fresh
    checkpoint = Checkpoint(project.checkpoint.generation + 1, settings_of(project), runs_per_commit(project))
    revise = functools.partial(_revised, project, found=_alerts_of(project, tracks))
    alerts = store.save(checkpoint, fresh, old.keys() - tracks.keys(), revise)
    if alerts is None:
        return None
    changed = [alert for alert in alerts if before.get(alert.id) != _headline(alert)]
    return Update(project, ranked(alerts), ranked(changed), sum(key.startswith("series/") for key in fresh))


def _is_up_to_date(project: Project, news: News | None) -> bool:
    return project.runs.empty or (news is not None and news.runs.empty)


def _alerts_of(project: Project, tracks: Mapping[str, Track]) -> list[Alert]:
    """Not yet numbered."""
    return with_trailers(project, group(project, with_pairings(project, tracks)))


def _revised(project: Project, stored: Sequence[Alert], found: Sequence[Alert]) -> list[Alert]:
    return with_coverage(project, reconcile(project, stored, found))


def _headline(alert: Alert) -> tuple[object, ...]:
    return alert.state, alert.certainty, alert.commit


def foreseen_alerts(project: Project) -> list[Alert]:
    """Those that an update would give, without writing to the store."""
    store = project.store.alerts(project.name)
    news = news_of(project)
    if _is_up_to_date(project, news):
        return store.alerts()
    kept = store.tracks() if news else {}
    return _revised(project, store.alerts(), _alerts_of(project, kept | follow(project, kept, news)))
