"""Brings a project's alerts up to date with its runs and settings.

1. findings/ updates the *tracks* that the new runs touch. A track holds the detected changes, or *findings*, of one
   series, suite or set of benchmarks.
2. pairings.py revises noisy findings by paired comparisons.
3. grouping.py makes an alert for each commit at which something got worse.
4. numbering.py gives each the number and the triage of the stored alert that it continues.
5. coverage.py marks the findings that `Perf-Accept` trailers and people's decisions cover.

The *checkpoint* records which runs the last update saw, and its *generation* counts the updates. Several jobs may
update one store. An update is saved only if the checkpoint's generation is still the one that it started from, and
otherwise starts again (optimistic concurrency).
"""

import functools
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

_ATTEMPTS = 20  # an attempt fails only when another job has succeeded, whose work the next one keeps


@dataclass(frozen=True)
class AlertUpdate:
    """Holds the result of an update of the alerts."""

    project: Project  # as analysed: a later snapshot than the given one, if another job updated it meanwhile
    alerts: list[Alert]  # all of them, ranked
    changed: list[Alert]  # the alerts that are new, or have a new state, certainty or culprit
    analysed: int  # the number of series that were analysed, leaving out those that a quick test found unchanged


def update_alerts(project: Project, full: bool = False) -> AlertUpdate:
    """Analyses the runs and settings that are new since the last update, and stores the alerts.

    With `full`, whole histories are analysed anew.
    """
    for _ in range(_ATTEMPTS):
        if update := _try_update(project, full):
            return update
        project = project.reloaded()
    raise StoreError(f"the alerts of {project.name} were not updated, because other jobs kept updating them; try again")


def _try_update(project: Project, full: bool) -> AlertUpdate | None:
    """Updates the alerts, or returns None if another job has done so since the project was loaded."""
    store = project.store.alerts(project.name)
    delta = None if full else runs_since_checkpoint(project)
    if _is_up_to_date(project, delta):
        stored = store.alerts()
        is_current = store.generation() == project.checkpoint.generation
        return AlertUpdate(project, rank_alerts(stored), [], 0) if is_current else None
    old = store.tracks()
    before = {alert.id: _headline(alert) for alert in store.alerts()}
    if store.generation() != project.checkpoint.generation:  # another job may have analysed runs that this lacks
        return None
    kept = old if delta else {}
    fresh = update_tracks(project, kept, delta)
    tracks = kept | fresh
    checkpoint = Checkpoint(project.checkpoint.generation + 1, analysis_settings(project), runs_per_commit(project))
    revise = functools.partial(_merge_with_stored, project, found=_alerts_from_tracks(project, tracks))
    alerts = store.save(checkpoint, fresh, old.keys() - tracks.keys(), revise)
    if alerts is None:
        return None
    changed = [alert for alert in alerts if before.get(alert.id) != _headline(alert)]
    analysed = sum(key.startswith("series/") for key in fresh)
    return AlertUpdate(project, rank_alerts(alerts), rank_alerts(changed), analysed)


def _is_up_to_date(project: Project, delta: ChangedRuns | None) -> bool:
    return project.runs.empty or (delta is not None and delta.runs.empty)


def _alerts_from_tracks(project: Project, tracks: Mapping[str, Track]) -> list[Alert]:
    """Returns the alerts that the tracks give, not yet numbered."""
    return apply_trailers(project, group_findings(project, apply_pairings(project, tracks)))


def _merge_with_stored(project: Project, stored: Sequence[Alert], found: Sequence[Alert]) -> list[Alert]:
    return mark_uncovered(project, reconcile(project, stored, found))


def _headline(alert: Alert) -> tuple[object, ...]:
    """Returns the properties whose change makes an alert count as changed."""
    return alert.state, alert.certainty, alert.commit


def preview_alerts(project: Project) -> list[Alert]:
    """Returns the alerts that an update would give, without writing to the store."""
    store = project.store.alerts(project.name)
    delta = runs_since_checkpoint(project)
    if _is_up_to_date(project, delta):
        return store.alerts()
    kept = store.tracks() if delta else {}
    stored = store.alerts()
    tracks = kept | update_tracks(project, kept, delta)
    return _merge_with_stored(project, stored, _alerts_from_tracks(project, tracks))


def update_tracks(project: Project, old: Mapping[str, Track], delta: ChangedRuns | None) -> dict[str, Track]:
    """Recomputes the tracks that the runs in `delta` may have changed.

    If `delta` is None, every track is computed from its whole history.
    """
    updaters = update_exact_tracks, update_noisy_tracks, update_presence_tracks, update_metric_tracks
    return {key: track for update in updaters for key, track in update(project, old, delta)}
