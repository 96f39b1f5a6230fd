"""Brings a project's alerts up to date with its runs and settings."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perfboard.analysis.alerts.coverage import apply_trailers, mark_uncovered
from perfboard.analysis.alerts.grouping import group_findings
from perfboard.analysis.alerts.numbering import reconcile
from perfboard.analysis.alerts.pairings import apply_pairings
from perfboard.analysis.alerts.ranking import rank_alerts
from perfboard.analysis.findings.exact import update_exact_tracks
from perfboard.analysis.findings.incremental import (
    ChangedRuns,
    analysis_settings,
    runs_per_commit,
    runs_since_checkpoint,
)
from perfboard.analysis.findings.missing_metrics import update_metric_tracks
from perfboard.analysis.findings.noisy import update_noisy_tracks
from perfboard.analysis.findings.presence import update_presence_tracks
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
        if update := _try_update(project, full):
            return update
        project = project.reloaded()
    raise StoreError(f"the alerts of {project.name} were not updated, because other jobs kept updating them; try again")


def _try_update(project: Project, full: bool) -> Update | None:
    store = project.store.alerts(project.name)
    news = None if full else runs_since_checkpoint(project)
    if _is_up_to_date(project, news):
        stored = store.alerts()
        return (
            Update(project, rank_alerts(stored), [], 0) if store.generation() == project.checkpoint.generation else None
        )
    old = store.tracks()
    before = {alert.id: _headline(alert) for alert in store.alerts()}
    if store.generation() != project.checkpoint.generation:  # they would be about runs that this snapshot has not seen
        return None
    kept = old if news else {}
    fresh = update_tracks(project, kept, news)
    tracks = kept | fresh
    checkpoint = Checkpoint(project.checkpoint.generation + 1, analysis_settings(project), runs_per_commit(project))
    revise = functools.partial(_merge_with_stored, project, found=_alerts_from_tracks(project, tracks))
    alerts = store.save(checkpoint, fresh, old.keys() - tracks.keys(), revise)
    if alerts is None:
        return None
    changed = [alert for alert in alerts if before.get(alert.id) != _headline(alert)]
    return Update(project, rank_alerts(alerts), rank_alerts(changed), sum(key.startswith("series/") for key in fresh))


def _is_up_to_date(project: Project, news: ChangedRuns | None) -> bool:
    return project.runs.empty or (news is not None and news.runs.empty)


def _alerts_from_tracks(project: Project, tracks: Mapping[str, Track]) -> list[Alert]:
    """Not yet numbered."""
    return apply_trailers(project, group_findings(project, apply_pairings(project, tracks)))


def _merge_with_stored(project: Project, stored: Sequence[Alert], found: Sequence[Alert]) -> list[Alert]:
    return mark_uncovered(project, reconcile(project, stored, found))


def _headline(alert: Alert) -> tuple[object, ...]:
    return alert.state, alert.certainty, alert.commit


def preview_alerts(project: Project) -> list[Alert]:
    """Those that an update would give, without writing to the store."""
    store = project.store.alerts(project.name)
    news = runs_since_checkpoint(project)
    if _is_up_to_date(project, news):
        return store.alerts()
    kept = store.tracks() if news else {}
    return _merge_with_stored(
        project, store.alerts(), _alerts_from_tracks(project, kept | update_tracks(project, kept, news))
    )


def update_tracks(project: Project, old: Mapping[str, Track], news: ChangedRuns | None) -> dict[str, Track]:
    """The tracks that the news calls for, worked out anew. Without news, all of them, from whole histories."""
    followers = update_exact_tracks, update_noisy_tracks, update_presence_tracks, update_metric_tracks
    return dict(itertools.chain.from_iterable(follower(project, old, news) for follower in followers))
