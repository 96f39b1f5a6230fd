"""Puts one run together from as many pytest sessions as it takes: after a crash, the next one does the rest."""

import dataclasses
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from perfboard.errors import MeasurementError
from perfboard.results import Result, Status
from perfboard.results.run import Run
from perfboard.runner.errors import RefusalError
from perfboard.runner.journal import Journal, Progress
from perfboard.runner.node_ids import holder
from perfboard.runner.session import Session
from perfboard.runner.shards import Shard
from perfboard.runner.sides.side import Side

_PYTEST_USAGE_ERROR = 4
_PYTEST_FINISHED = (0, 1, 5)  # passed, failed, or found no test


@dataclass(frozen=True)
class Controls:
    """What a caller can say about one measurement, and hear of it. Results go with their pytest ids."""

    only: Collection[str] | None = None  # the names of benchmarks
    shard: Shard | None = None
    earlier: Mapping[str, Result] = field(default_factory=dict)  # what `on_result` was given; not measured again
    stop: threading.Event | None = None  # does to another thread what Ctrl-C does to the main one
    on_start: Callable[[str, Result], None] | None = None  # with the benchmark as it was listed
    on_progress: Callable[[Progress], None] | None = None
    on_result: Callable[[str, Result], None] | None = None
    located: dict[str, str] | None = None  # gains each benchmark's pytest id, from a path in the user's checkout
    other_modules: set[str] | None = None  # gains the test modules that hold no benchmark, as such paths
    deselected: set[str] | None = None  # gains the pytest id of each benchmark that a filter has left out, likewise
    ignored: Collection[str] = ()  # such paths, which are not collected


class Gathering:
    def __init__(self, controls: Controls) -> None:
        self.controls = controls
        # These four go by pytest id.
        self.collected: dict[str, str] = {}  # the same id with an absolute path
        self.wanted: dict[str, Result] = {}  # as listed before they ran, with modules that failed
        self.done = dict(controls.earlier)
        self.left: set[str] = set()
        self.other_modules: list[str] = []
        self.deselected: list[str] = []
        self.total = 0
        self.kept = 0
        self.journal: Journal | None = None  # the latest session's

    def gather(self, side: Side, arguments: Sequence[str], limit: float, ignored: Sequence[str]) -> None:
        broken: dict[str, str] = {}
        crashes = 0
        while crashes <= self.total:  # a bound for tests that have other names in each process
            session, before = Session(side, arguments, limit, broken, ignored), self.kept
            self._follow(session)
            if session.collected is None and session.collecting and session.collecting not in broken:
                broken[session.collecting] = f"{session.ending} while it was collected"
                continue
            if running := session.reader.running:
                crash = f"the session crashed or was stopped while it ran: {session.ending}"
                reason = session.ending if session.status is None else crash
                self._keep(running, dataclasses.replace(self.wanted[running], status=Status.FAILED, reason=reason))
            elif not self.collected and all(result.status is not Status.FAILED for result in self.wanted.values()):
                _require_a_start(session)
            # Even if nothing is left to run, it takes a session that comes to its end to give the run a scope.
            if (session.finished and not running) or self.kept == before:
                return
            crashes += 1

    def run(self) -> Run | None:
        """What there is so far; None before a session has started."""
        if self.journal is None:
            return None
        empty = dataclasses.replace(self.journal.run(), results=())
        whole = Journal(empty)
        for nodeid, listed in self.wanted.items():
            whole.set(nodeid, self.done.get(nodeid) or self.journal.results.get(nodeid, listed))
        for key, result in self.done.items():
            if key not in self.wanted and holder(key, self.wanted):
                whole.set(key, result)
        return whole.run()

    def _follow(self, session: Session) -> None:
        def choose() -> list[str]:
            assert session.collected is not None
            if session.reader.journal is not None:
                self.collected, self.other_modules = session.collected, session.other_modules
                self.deselected = session.deselected
                self.wanted = self._chosen(session.reader.journal.results)
            # An id that holds a memory address differs from process to process, but the benchmark's name does not.
            by_name = {result.benchmark: result for key, result in self.done.items() if key not in self.wanted}
            self.done |= {key: by_name[r.benchmark] for key, r in self.wanted.items() if r.benchmark in by_name}
            self.left = set(self.wanted.keys() & self.collected.keys())
            self.total = len(self.left)
            self.left -= self.done.keys()
            return list(self.left)

        def meanwhile(started: list[str]) -> None:
            self.journal = session.reader.journal or self.journal
            for nodeid in started:
                self._take_finished(session, nodeid)
                listed = self.wanted[nodeid]
                if self.controls.on_start:
                    self.controls.on_start(nodeid, listed)
                if self.controls.on_progress:
                    self.controls.on_progress(Progress(self.total - len(self.left), self.total, listed.benchmark))
            self._take_finished(session, None)
            if self.controls.stop and self.controls.stop.is_set():
                raise KeyboardInterrupt

        session.run(choose, meanwhile)

    def _take_finished(self, session: Session, until: str | None) -> None:
        finished = session.reader.finished
        while finished and (nodeid := next(iter(finished))) != until:
            self._keep(nodeid, finished.pop(nodeid))

    def _keep(self, nodeid: str, result: Result) -> None:
        self.done[nodeid] = result
        self.left.discard(nodeid)
        self.kept += 1
        if self.controls.on_result:
            self.controls.on_result(nodeid, result)

    def _chosen(self, listed: dict[str, Result]) -> dict[str, Result]:
        names = {result.benchmark for result in listed.values()}
        if self.controls.only is not None:
            # A module that was not collected may be why a benchmark is absent.
            modules = {result.benchmark for nodeid, result in listed.items() if nodeid not in self.collected}
            found = {holder(name, names) for name in self.controls.only}
            names &= found | (modules if None in found else set())
        if self.controls.shard:
            names = self.controls.shard.among(names)
        return {nodeid: result for nodeid, result in listed.items() if result.benchmark in names}


def _require_a_start(session: Session) -> None:
    if session.status == _PYTEST_USAGE_ERROR:
        raise RefusalError(f"pytest refused to start:\n{session.tail}")
    if session.reader.journal is None or session.status not in _PYTEST_FINISHED:
        raise MeasurementError(f"{session.ending} before it had found a benchmark:\n{session.tail}")
