"""One sync: takes what the store lacks from a place, merges the alerts, and adds what the place lacks."""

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
from perfboard.store.writer import IdTakenError
from perfboard.sync import layout
from perfboard.sync.merging import SyncedAlert, merge_alerts
from perfboard.sync.records import AlertRecord, RecordConverter, read_record
from perfboard.sync.storage import HistoryStorage, SyncError

T = TypeVar("T")

_ATTEMPTS = 60  # each one that is lost is won by a rival
_LONGEST_PAUSE = 8.0


@dataclass
class SyncSummary:
    started: bool = False  # a new history
    runs_received: int = 0
    runs_sent: int = 0
    runs_kept: int = 0  # those with local edits, which stay in the store
    alerts_received: int = 0  # whose number, triage or notifications the history changed
    alerts_sent: int = 0
    renumbered: list[dict[str, Any]] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # why, by the file's name


class Synchronizer:
    """`scratch` names a project that is not sent along with others."""

    def __init__(
        self, store: ResultStore, place: HistoryStorage, open_project: Callable[[str], Project], scratch: str = ""
    ) -> None:
        self.store, self.place, self.open_project, self.scratch = store, place, open_project, scratch
        self.tally = SyncSummary()
        self._ids: dict[str, str] = {}  # of the run files that have been read, by name
        # The numbers that someone may have seen, unlike those that the store gives out while it receives runs.
        self._quoted = {name: {alert.id for alert in store.alerts(name).alerts()} for name in store.projects()}

    @property
    def projects(self) -> list[str]:
        known = self.store.projects()
        return [name for name in known if name != self.scratch] or known

    def sync(self, may_start: bool = False, sends: bool = True) -> None:
        for attempt in range(_ATTEMPTS):
            if self._attempt(may_start, sends):
                self.store.record_sync_with(digest(self.place.name))
                return
            time.sleep(random.uniform(0, min(0.1 * 2**attempt, _LONGEST_PAUSE)))
        raise SyncError(f"other jobs kept writing to {self.place.name}; nothing is lost, so sync again")

    def _attempt(self, may_start: bool, sends: bool) -> bool:
        names = self.place.listing()
        if not names and not may_start:
            self._require_a_first_time(sends)
        self._check_version(names)
        there = self._receive_runs(names)
        if not may_start and not self.store.projects() and any(map(layout.is_run, names)):
            raise MeasurementError(f"no run in {self.place.name} can be read; `perfboard sync --init` goes on without")
        records: dict[str, AlertRecord] = {}
        for project in self.projects:
            if (revised := self._merge_alerts(project, names)) is None:
                return False
            records |= revised
        # After the analysis, so that every run that a record rests on goes with it.
        unsent = {project: self._unsent(project, there) for project in self.projects}
        self.tally.runs_kept = sum(int(self.store.runs(project)["dirty"].sum()) for project in self.projects)
        marker = [] if layout.MARKER in names else [(layout.MARKER, layout.encode_document(layout.HISTORY))]
        if not sends or not (marker or records or any(unsent.values())):
            return True
        runs = (file for project, ids in unsent.items() for file in self._run_files(project, ids))
        if not self.place.add(itertools.chain(marker, runs, ((name, r.encoded()) for name, r in records.items()))):
            return False
        self.tally.started |= not names
        self.tally.runs_sent += sum(map(len, unsent.values()))
        self.tally.alerts_sent += len(records)
        return True

    def _require_a_first_time(self, sends: bool) -> None:
        """A job that went on without its history would find no regression, and pass."""
        if self.store.has_synced_with(digest(self.place.name)):
            raise MeasurementError(
                f"the history in {self.place.name} is gone; `perfboard sync --init` starts it again from this store"
            )
        if not (sends and self.store.projects()):
            raise MeasurementError(
                f"there is no history in {self.place.name}; if this is the first time, run `perfboard sync --init`"
            )

    def _check_version(self, names: list[str]) -> None:
        def check(path: Path) -> None:
            try:
                layout.read_document(layout.HISTORY, path)
            except layout.NewerVersionError:
                raise SyncError(f"the history in {self.place.name} is from a newer perfboard; upgrade") from None

        if layout.MARKER in names:
            list(self._read([layout.MARKER], check))

    def _read(self, names: Sequence[str], read: Callable[[Path], T]) -> Iterator[tuple[str, T]]:
        """A file that cannot be read costs only itself."""
        for name, path in self.place.files([name for name in names if name not in self.tally.skipped]):
            try:
                yield name, read(path)
            except (RunFileError, IdTakenError) as error:
                self.tally.skipped[name] = str(error).removeprefix(str(path)).lstrip("0123456789: ")

    def _receive_runs(self, names: list[str]) -> set[str | None]:
        """Returns the ids of the runs that are there."""

        def receive(path: Path) -> str:
            run = read_run(path)
            self.tally.runs_received += self.store.add(run)
            return run.id

        stored = {uid for project in self.store.projects() for uid in self.store.runs(project)["run"]}
        files = sorted(filter(layout.is_run, names))
        self._ids |= self._read([n for n in files if layout.run_id(n) not in stored and n not in self._ids], receive)
        return {*map(layout.run_id, files), *self._ids.values()}

    def _unsent(self, project: str, there: set[str | None]) -> list[str]:
        runs = self.store.runs(project)
        return [uid for uid in runs[~runs["dirty"].astype(bool)]["run"] if uid not in there]

    def _run_files(self, project: str, ids: list[str]) -> Iterator[tuple[str, bytes]]:
        commits = self.store.commits(project)
        for run in map(self.store.run, ids):
            ancestors = tuple(itertools.islice(_first_parents(run.commit, commits), ANCESTORS))
            yield layout.run_name(run.id, run.started), encode_run(dataclasses.replace(run, ancestors=ancestors), True)

    def _merge_alerts(self, name: str, names: list[str]) -> dict[str, AlertRecord] | None:
        """Returns the records that the place lacks; or None if another process has analysed the store meanwhile."""
        project = update_alerts(self.open_project(name)).project.reloaded()
        translator, history = RecordConverter(project), defaultdict[int, SyncedAlert](SyncedAlert)
        listed = layout.record_names(name, names)
        for number, revision in listed.values():
            history[number].last_revision = revision
        for file, record in self._read(list(listed), read_record):
            if alert := translator.alert(record):
                number = listed[file][0]
                history[number].revisions.append(dataclasses.replace(alert, id=number))
                history[number].bases.add(record.basis)
        stored = self.store.alerts(name)
        before = stored.alerts()
        alerts = stored.replace(project.checkpoint.generation, functools.partial(merge_alerts, project, history))
        if alerts is None:
            return None
        self.tally.alerts_received += len(set(alerts) - set(before))
        quoted = {_content(a): a.id for a in before if a.id in self._quoted.get(name, ())}
        self.tally.renumbered += [
            {"project": name, "from": was, "to": alert.id}
            for alert in alerts
            if (was := quoted.get(_content(alert), alert.id)) != alert.id
        ]
        return {
            layout.record_name(name, alert.id, history[alert.id].last_revision + 1): translator.record(alert)
            for alert in alerts
            if history[alert.id].lacks(alert, translator.basis)
        }


def _content(alert: Alert) -> object:
    """Returns what a merge leaves as it is."""
    return alert.with_uncovered(()).findings, alert.withdrawn


def _first_parents(commit: Commit | None, commits: dict[str, Commit]) -> Iterator[Commit]:
    while commit and commit.parents and (commit := commits.get(commit.parents[0])):
        yield commit
