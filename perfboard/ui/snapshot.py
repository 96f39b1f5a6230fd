"""Holds the analysed state of a project, which every page shares until the store or the settings change.

That state is a *snapshot*. It has the project's *findings*, the changes that the analysis detected, by *track*: the key
of the series, suite or set of benchmarks that they are about.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar, cast

from perfboard.analysis.alerts.pairings import apply_pairings
from perfboard.analysis.alerts.ranking import rank_alerts
from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.detectors import DetectorLookup, no_detectors
from perfboard.analysis.findings.exact import unstable_findings
from perfboard.analysis.project import FirstParents, Project
from perfboard.analysis.recent_values import RecentValues
from perfboard.analysis.views.history import SeriesHistory, histories
from perfboard.policy import Policy
from perfboard.results.alerts import Alert, Finding
from perfboard.store import ResultStore, StoreError, Track

T = TypeVar("T")
MAX_CACHED = 24  # results that `ProjectSnapshot.cached` keeps; a comparison of 5,000 series takes a few MB


class ProjectSnapshot:
    """Holds a project as of one moment, with a cache for the pages. Making one brings the project's alerts up to date.

    `recent` comes from an earlier snapshot, and saves reading its values again.
    """

    def __init__(self, project: Project, recent: RecentValues | None = None) -> None:
        self.problem = ""  # why the alerts are out of date, if they are
        try:
            project = update_alerts(project).project
            if project.store.alerts(project.name).generation() != project.checkpoint.generation:
                project = project.reloaded()  # so that it knows of the analysis that was just made
        except StoreError as error:  # a store that cannot be written can still be looked at
            self.problem = str(error)
        self.project = project
        self.recent = RecentValues(project, recent)
        self._cache = OrderedDict[Hashable, Any]()
        self._lock = threading.Lock()

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Returns what `make` gave for this key, calling it unless the key is among the most recently used."""
        with self._lock:
            if key in self._cache:
                self._cache.move_to_end(key)
                return cast(T, self._cache[key])
        made = make()
        with self._lock:
            self._cache[key] = made
            if len(self._cache) > MAX_CACHED:
                self._cache.popitem(last=False)
        return made

    @cached_property
    def findings(self) -> Mapping[str, Sequence[Finding]]:
        """Returns the findings by track, revised by paired comparisons as in the alerts."""
        if (current := self.recent.findings) is None:
            return self.project.store.alerts(self.project.name).findings()
        tracks = apply_pairings(self.project, {key: Track(tuple(found), None) for key, found in current.items()})
        return {key: track.findings for key, track in tracks.items() if track.findings}

    @property
    def alerts(self) -> list[Alert]:
        """Returns the ranked alerts. They are read anew each time, since triage does not call for a new snapshot."""
        stored = self.project.store.alerts(self.project.name).alerts()
        return rank_alerts(alert for alert in stored if self._knows(alert))

    def _knows(self, alert: Alert) -> bool:
        """Returns whether the snapshot has an alert's series and commits. Another job may have analysed a later run."""
        has_series = all(f.series is None or f.series in self.project.series for f in alert.findings)
        return has_series and {alert.commit, alert.until} <= self.project.commits.keys()

    @cached_property
    def unstable(self) -> list[Finding]:
        """Returns a finding for each exact series that differed between two runs of one commit."""
        return [finding for finding in unstable_findings(self._changed_tracks) if finding.series in self.project.series]

    def histories_of(self, of_series: Collection[int], since: int = 0) -> dict[int, SeriesHistory]:
        """Returns these series' histories from position `since`, with the stored findings if those are current."""
        return histories(self.project, of_series, None if self.problem else self._changed_tracks, since)

    @cached_property
    def _changed_tracks(self) -> dict[str, Track]:
        return {key: Track(tuple(found), None) for key, found in self.findings.items()}


class SnapshotCache:
    """Hands out the same snapshot until the runs, the branch's tip, the settings or the stored analysis change."""

    def __init__(
        self,
        store: ResultStore,
        project: str,
        branch: str | None = None,
        in_git: FirstParents = lambda branch: (),
        policy: Callable[[], Policy | None] = lambda: None,
        detectors: DetectorLookup = no_detectors,
    ) -> None:
        self.project_name = project
        self._store = store
        self._branch = branch
        self._in_git = in_git
        self._policy = policy
        self._detectors = detectors
        self._lock = threading.Lock()
        self._latest: ProjectSnapshot | None = None
        self._made_from: object = None

    def current(self) -> ProjectSnapshot:
        """Returns the latest snapshot, after making a new one if anything that it depends on has changed."""
        with self._lock:
            latest, policy = self._latest, self._policy()
            branch = latest and latest.project.branch
            inputs = self._store.change_stamp(), branch and self._in_git(branch)[:1], policy
            if latest is None or self._made_from != (inputs, self._generation()):
                project = Project(self._store, self.project_name, self._branch, self._in_git, policy, self._detectors)
                latest = self._latest = ProjectSnapshot(project, latest.recent if latest else None)
                self._made_from = inputs, self._generation()  # read again, since a new snapshot may have analysed
            return latest

    def _generation(self) -> int:
        return self._store.alerts(self.project_name).generation()
