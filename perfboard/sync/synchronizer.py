"""Runs one sync: takes the runs that the store lacks, merges the alerts, and adds what the history lacks.

The *history* is the set of files that several stores share, and a *record* is its file of one revision of an alert.
There is no lock. If another job has changed the history or the store meanwhile, the attempt starts again after a random
pause.
"""

import dataclasses
import functools
import itertools
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from perfboard.analysis.alerts.updating import update_alerts
from perfboard.analysis.project import Project
from perfboard.errors import MeasurementError
from perfboard.results import Commit
from perfboard.results.alerts import Alert
from perfboard.results.json import digest
from perfboard.results.runfile import RunFileError, encode_run, read_run
from perfboard.runner.git.commands import ANCESTORS
from perfboard.store import ResultStore
from perfboard.store.errors import IdTakenError
from perfboard.sync import layout
from perfboard.sync.merging import SyncedAlert, merge_alerts
from perfboard.sync.records import AlertRecord, RecordConverter, read_record
from perfboard.sync.storage import HistoryStorage, SyncError

T = TypeVar("T")

_MAX_ATTEMPTS = 60  # an attempt fails only if another job's succeeds
_LONGEST_PAUSE = 8.0


@dataclass
class SyncSummary:
    """Counts what a sync did. Its fields are keys of `perfboard sync --format json`."""

    started: bool = False  # it began a new history
    runs_received: int = 0
    runs_sent: int = 0
    runs_kept: int = 0  # runs with local edits, which are never sent
    alerts_received: int = 0  # alerts whose number, triage or notifications the history changed
    alerts_sent: int = 0
    renumbered: list[dict[str, Any]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # the problem with each unreadable file, by its name


class Synchronizer:
    """Syncs a store with a history. `scratch` names a project that is not sent unless it is the only one."""

    def __init__(
        self, store: ResultStore, storage: HistoryStorage, open_project: Callable[[str], Project], scratch: str = ""
    ) -> None:
        self.store, self.storage, self.open_project, self.scratch = store, storage, open_project, scratch
        self.summary = SyncSummary()
        self._ids: dict[str, str] = {}  # the run's id in each file that has been read, by the file's name
        # The alerts' numbers that someone may have seen. Numbers given out during this sync can change unannounced.
        self._published_ids = {name: {alert.id for alert in store.alerts(name).alerts()} for name in store.projects()}

    @property
    def projects(self) -> list[str]:
        """Returns the projects that are sent."""
        known = self.store.projects()
        return [name for name in known if name != self.scratch] or known

    def sync(self, may_start: bool = False, sends: bool = True) -> None:
        """Syncs until an attempt succeeds. `may_start` allows a new history, and without `sends` it only receives."""
        for attempt in range(_MAX_ATTEMPTS):
            if self._attempt(may_start, sends):
                self.store.record_sync_with(digest(self.storage.name))
                return
            time.sleep(random.uniform(0, min(0.1 * 2**attempt, _LONGEST_PAUSE)))
        raise SyncError(f"other jobs kept writing to {self.storage.name}; nothing is lost, so sync again")

    def _attempt(self, may_start: bool, sends: bool) -> bool:
        """Makes one attempt, and returns False if another job got in its way."""
        names = self.storage.listing()
        if not names and not may_start:
            self._require_first_sync(sends)
        self._check_version(names)
        remote_ids = self._receive_runs(names)
        if not may_start and not self.store.projects() and any(map(layout.is_run, names)):
            raise MeasurementError(
                f"no run in {self.storage.name} can be read; `perfboard sync --init` goes on without"
            )
        records: dict[str, AlertRecord] = {}
        for project in self.projects:
            if (revised := self._merge_alerts(project, names)) is None:
                return False
            records |= revised
        # Listed after the analysis, so that every run that a record rests on is sent with it.
        unsent = {project: self._unsent_run_ids(project, remote_ids) for project in self.projects}
        self.summary.runs_kept = sum(int(self.store.runs(project)["dirty"].sum()) for project in self.projects)
        marker = [] if layout.MARKER in names else [(layout.MARKER, layout.encode_document(layout.HISTORY))]
        if not sends or not (marker or records or any(unsent.values())):
            return True
        runs = (file for project, ids in unsent.items() for file in self._run_files(project, ids))
        record_files = ((name, record.encode()) for name, record in records.items())
        if not self.storage.add(itertools.chain(marker, runs, record_files)):
            return False
        self.summary.started |= not names
        self.summary.runs_sent += sum(map(len, unsent.values()))
        self.summary.alerts_sent += len(records)
        return True

    def _require_first_sync(self, sends: bool) -> None:
        """Raises unless this can be the first sync, which is the only good reason for an empty history.

        A job whose history has been lost would otherwise have nothing to compare with, and would pass.
        """
        if self.store.has_synced_with(digest(self.storage.name)):
            raise MeasurementError(
                f"the history in {self.storage.name} is gone; `perfboard sync --init` starts it again from this store"
            )
        if not (sends and self.store.projects()):
            raise MeasurementError(
                f"there is no history in {self.storage.name}; if this is the first time, run `perfboard sync --init`"
            )

    def _check_version(self, names: list[str]) -> None:
        def check(path: Path) -> None:
            try:
                layout.read_document(layout.HISTORY, path)
            except layout.NewerVersionError:
                raise SyncError(f"the history in {self.storage.name} is from a newer perfboard; upgrade") from None

        if layout.MARKER in names:
            list(self._read([layout.MARKER], check))

    def _read(self, names: Sequence[str], read: Callable[[Path], T]) -> Iterator[tuple[str, T]]:
        """Yields each name with what `read` makes of the file. An unreadable file is noted and skipped."""
        for name, path in self.storage.files([name for name in names if name not in self.summary.skipped]):
            try:
                yield name, read(path)
            except RunFileError as error:
                self.summary.skipped[name] = error.problem
            except IdTakenError as error:
                self.summary.skipped[name] = str(error)

    def _receive_runs(self, names: list[str]) -> set[str | None]:
        """Stores the history's runs that the store lacks, and returns the ids of all the history's runs."""

        def receive(path: Path) -> str:
            run = read_run(path)
            self.summary.runs_received += self.store.add(run)
            return run.id

        stored = {uid for project in self.store.projects() for uid in self.store.all_runs(project)["run"]}
        files = sorted(filter(layout.is_run, names))
        unread = [name for name in files if layout.run_id(name) not in stored and name not in self._ids]
        self._ids |= self._read(unread, receive)
        return {*map(layout.run_id, files), *self._ids.values()}

    def _unsent_run_ids(self, project: str, remote_ids: set[str | None]) -> list[str]:
        """Returns the ids of a project's runs that the history lacks, except for those with local edits."""
        runs = self.store.all_runs(project)
        return [uid for uid in runs[~runs["dirty"].astype(bool)]["run"] if uid not in remote_ids]

    def _run_files(self, project: str, ids: list[str]) -> Iterator[tuple[str, bytes]]:
        """Yields the name and the content of each run's file, with the ancestors that the store knows."""
        commits = self.store.commits(project)
        for run in map(self.store.run, ids):
            ancestors = tuple(itertools.islice(_first_parents(run.commit, commits), ANCESTORS))
            yield layout.run_name(run.id, run.started), encode_run(dataclasses.replace(run, ancestors=ancestors), True)

    def _merge_alerts(self, name: str, names: list[str]) -> dict[str, AlertRecord] | None:
        """Analyses a project, and merges the history's alerts into the store.

        Returns the records that the history lacks, or None if another process has analysed the store meanwhile.
        """
        project = update_alerts(self.open_project(name)).project.reloaded()
        converter, history = RecordConverter(project), defaultdict[int, SyncedAlert](SyncedAlert)
        listed = layout.record_names(name, names)
        for number, revision in listed.values():
            history[number].last_revision = revision
        for file, record in self._read(list(listed), read_record):
            if alert := converter.to_alert(record):
                number = listed[file][0]
                history[number].revisions.append(dataclasses.replace(alert, id=number))
                history[number].bases.add(record.basis)
        stored = self.store.alerts(name)
        before = stored.alerts()
        alerts = stored.replace(project.checkpoint.generation, functools.partial(merge_alerts, project, history))
        if alerts is None:
            return None
        self.summary.alerts_received += len(set(alerts) - set(before))
        published = {_merge_key(a): a.id for a in before if a.id in self._published_ids.get(name, ())}
        for alert in alerts:
            old_id = published.get(_merge_key(alert), alert.id)
            if old_id != alert.id:
                self.summary.renumbered.append({"project": name, "from": old_id, "to": alert.id})
        return {
            layout.record_name(name, alert.id, history[alert.id].last_revision + 1): converter.to_record(alert)
            for alert in alerts
            if history[alert.id].needs_revision(alert, converter.basis)
        }


def _merge_key(alert: Alert) -> object:
    """Returns the parts of an alert that a merge leaves as they are, by which it is found again afterwards."""
    return alert.with_uncovered(()).findings, alert.withdrawn


def _first_parents(commit: Commit | None, commits: dict[str, Commit]) -> Iterator[Commit]:
    while commit and commit.parents and (commit := commits.get(commit.parents[0])):
        yield commit
