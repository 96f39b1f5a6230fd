"""Puts one run together from as many pytest sessions as it takes: after a crash, the next one does the rest."""

import dataclasses
import os
import threading
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from perfboard.config import Config
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results import Result, Status
from perfboard.results.run import Run
from perfboard.results.runfile import write_run
from perfboard.results.scope import PARTIAL_SCOPE, Shard
from perfboard.runner.errors import Interrupted, PytestStartError
from perfboard.runner.machine import this_machine
from perfboard.runner.processes import sigterm_as_interrupt
from perfboard.runner.project.node_ids import enclosing_id, file_of
from perfboard.runner.project.suites import suite_paths
from perfboard.runner.sessions.journal import Journal, Progress
from perfboard.runner.sessions.pytest_session import PytestSession
from perfboard.runner.sessions.shards import select_benchmarks
from perfboard.runner.sides.side import Side

_PYTEST_USAGE_ERROR = 4
_PYTEST_FINISHED = (0, 1, 5)  # passed, failed, or found no test


@dataclass(frozen=True)
class MeasureOptions:
    """What a caller can say about one measurement, and hear of it. Results go with their pytest ids."""

    only: Collection[str] | None = None  # the names of benchmarks
    shard: Shard | None = None
    earlier: Mapping[str, Result] = field(default_factory=dict)  # what `on_result` was given; not measured again
    stop: threading.Event | None = None  # does to another thread what Ctrl-C does to the main one
    on_start: Callable[[str, Result], None] | None = None  # with the benchmark as it was listed
    on_progress: Callable[[Progress], None] | None = None
    on_result: Callable[[str, Result], None] | None = None
    node_ids: dict[str, str] | None = None  # gains each benchmark's pytest id, from a path in the user's checkout
    other_modules: set[str] | None = None  # gains the test modules that hold no benchmark, as such paths
    deselected: set[str] | None = None  # gains the pytest id of each benchmark that a filter has left out, likewise
    ignored: Collection[str] = ()  # such paths, which are not collected


class _RunBuilder:
    def __init__(self, options: MeasureOptions) -> None:
        self.options = options
        # These four go by pytest id.
        self.collected: dict[str, str] = {}  # the same id with an absolute path
        self.wanted: dict[str, Result] = {}  # as listed before they ran, with modules that failed
        self.done = dict(options.earlier)
        self.remaining: set[str] = set()
        self.other_modules: list[str] = []
        self.deselected: list[str] = []
        self.total = 0
        self.finished_count = 0
        self.journal: Journal | None = None  # the latest session's

    def run_sessions(self, side: Side, arguments: Sequence[str], limit: float, ignored: Sequence[str]) -> None:
        broken: dict[str, str] = {}
        crashes = 0
        while crashes <= self.total:  # a bound for tests that have other names in each process
            session, before = PytestSession(side, arguments, limit, broken, ignored), self.finished_count
            self._follow(session)
            if session.collected is None and session.collecting and session.collecting not in broken:
                broken[session.collecting] = f"{session.exit_reason} while it was collected"
                continue
            if running := session.reader.running:
                crash = f"the session crashed or was stopped while it ran: {session.exit_reason}"
                reason = session.exit_reason if session.status is None else crash
                self._record(running, dataclasses.replace(self.wanted[running], status=Status.FAILED, reason=reason))
            elif not self.collected and all(result.status is not Status.FAILED for result in self.wanted.values()):
                _require_start(session)
            # Even if nothing is left to run, it takes a session that comes to its end to give the run a scope.
            if (session.finished and not running) or self.finished_count == before:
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
            if key not in self.wanted and enclosing_id(key, self.wanted):
                whole.set(key, result)
        return whole.run()

    def _follow(self, session: PytestSession) -> None:
        def select() -> list[str]:
            assert session.collected is not None
            if session.reader.journal is not None:
                self.collected, self.other_modules = session.collected, session.other_modules
                self.deselected = session.deselected
                self.wanted = self._select(session.reader.journal.results)
            # An id that holds a memory address differs from process to process, but the benchmark's name does not.
            by_name = {result.benchmark: result for key, result in self.done.items() if key not in self.wanted}
            self.done |= {key: by_name[r.benchmark] for key, r in self.wanted.items() if r.benchmark in by_name}
            self.remaining = set(self.wanted.keys() & self.collected.keys())
            self.total = len(self.remaining)
            self.remaining -= self.done.keys()
            return list(self.remaining)

        def on_poll(started: list[str]) -> None:
            self.journal = session.reader.journal or self.journal
            for nodeid in started:
                self._take_finished(session, nodeid)
                listed = self.wanted[nodeid]
                if self.options.on_start:
                    self.options.on_start(nodeid, listed)
                if self.options.on_progress:
                    self.options.on_progress(Progress(self.total - len(self.remaining), self.total, listed.benchmark))
            self._take_finished(session, None)
            if self.options.stop and self.options.stop.is_set():
                raise KeyboardInterrupt

        session.run(select, on_poll)

    def _take_finished(self, session: PytestSession, until: str | None) -> None:
        finished = session.reader.finished
        while finished and (nodeid := next(iter(finished))) != until:
            self._record(nodeid, finished.pop(nodeid))

    def _record(self, nodeid: str, result: Result) -> None:
        self.done[nodeid] = result
        self.remaining.discard(nodeid)
        self.finished_count += 1
        if self.options.on_result:
            self.options.on_result(nodeid, result)

    def _select(self, listed: dict[str, Result]) -> dict[str, Result]:
        names = {result.benchmark for result in listed.values()}
        if self.options.only is not None:
            # A module that was not collected may be why a benchmark is absent.
            modules = {result.benchmark for nodeid, result in listed.items() if nodeid not in self.collected}
            found = {enclosing_id(name, names) for name in self.options.only}
            names &= found | (modules if None in found else set())
        if self.options.shard:
            names = select_benchmarks(self.options.shard, names)
        return {nodeid: result for nodeid, result in listed.items() if result.benchmark in names}


def _require_start(session: PytestSession) -> None:
    if session.status == _PYTEST_USAGE_ERROR:
        raise PytestStartError(f"pytest refused to start:\n{session.log_tail}")
    if session.reader.journal is None or session.status not in _PYTEST_FINISHED:
        raise MeasurementError(f"{session.exit_reason} before it had found a benchmark:\n{session.log_tail}")


# A project's own settings may turn timing off, or stop at the first failure, for its ordinary test runs.
_FLAGS = "-q", "--perfboard", "--continue-on-collection-errors", "--maxfail=0"


def new_run_file(config: Config) -> Path:
    return config.work_folder("runs") / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}.json.gz"


def measure(
    config: Config,
    side: Side,
    paths: Sequence[str] = (),
    pytest_arguments: Sequence[str] = (),
    options: MeasureOptions | None = None,
    timed: bool = True,
) -> Run:
    """Measures the suites. A benchmark that crashes or hangs fails, and the rest go on. Raises `Interrupted`."""
    options = options or MeasureOptions()
    found = _suites_on_side(config, side.activate(), paths)
    flags = *_FLAGS, "--benchmark-enable" if timed else "--benchmark-disable"
    builder, shard = _RunBuilder(options), options.shard

    def build_run(is_partial: bool) -> Run:
        run = builder.run() or Run(uuid.uuid4().hex, config.project, datetime.now(UTC), this_machine(), ())
        found_nothing = not (builder.collected or run.results)
        if is_partial or (shard and found_nothing):
            scope = PARTIAL_SCOPE
        else:
            scope = run.scope if run.scope.is_known else PARTIAL_SCOPE
            is_configured = bool(config.suites) and not paths and not scope.is_partial
            # A partial shard names its shard too, or it would pass for all the shards.
            scope = dataclasses.replace(scope, configured_suites=is_configured, shard=shard)
        run = dataclasses.replace(run, project=config.project, scope=scope)
        return side.checkout.apply_to(run) if side.checkout else run

    try:
        with sigterm_as_interrupt():
            if found:
                arguments = [*map(side.pytest_argument, found), *flags, *pytest_arguments]
                ignored = [side.path_of(path, config) for path in options.ignored]
                builder.run_sessions(side, arguments, config.timeout, ignored)
    except KeyboardInterrupt:
        raise Interrupted(build_run(is_partial=True)) from None
    if options.node_ids is not None:
        for nodeid, listed in builder.wanted.items():
            if nodeid in builder.collected:
                options.node_ids[listed.benchmark] = _in_checkout(builder.collected[nodeid], config, side)
    for into, places in (options.other_modules, builder.other_modules), (options.deselected, builder.deselected):
        if into is not None:
            into.update(_in_checkout(place, config, side) for place in places)
    return build_run(is_partial=options.only is not None)


def _suites_on_side(config: Config, side: Side, paths: Sequence[str]) -> list[str]:
    """An older commit need not have every suite."""
    found = []
    for path in suite_paths(config, paths):
        if _exists(there := side.path_of(path, config)):
            found.append(there)
        elif side.root == config.root or (paths and not _exists(path)):
            raise PerfboardError(f"there is no suite at {path}")
    return found


def _exists(path: str) -> bool:
    return os.path.exists(file_of(path))


def _in_checkout(nodeid: str, config: Config, side: Side) -> str:
    root = f"{side.root}{os.sep}"
    return f"{config.root}{os.sep}{nodeid.removeprefix(root)}" if nodeid.startswith(root) else nodeid


def run_suites(
    config: Config, pytest_arguments: Sequence[str] = (), on_progress: Callable[[Progress], None] | None = None
) -> tuple[Run, Path]:
    """Measures the checkout as it stands, and writes the run file. After Ctrl-C, it keeps what was measured."""
    output = new_run_file(config)
    try:
        run = measure(config, Side(config.root), (), pytest_arguments, MeasureOptions(on_progress=on_progress))
    except Interrupted as interruption:
        if not interruption.run.results:
            raise
        run = interruption.run
    write_run(run, output)
    return run, output
