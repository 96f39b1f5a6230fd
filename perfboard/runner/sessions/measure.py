"""Measures the benchmark suites of one side, and returns them as one run.

A *side* is one version of the project, prepared to run. This takes as many pytest sessions as are needed: if a
benchmark crashes or hangs, it is recorded as failed, and a new session measures the rest.
"""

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

# A project's own settings may stop at the first failure, which suits only its ordinary test runs.
_FLAGS = "-q", "--perfboard", "--continue-on-collection-errors", "--maxfail=0"
_PYTEST_USAGE_ERROR = 4
_PYTEST_FINISHED = (0, 1, 5)  # passed, failed, or found no test


@dataclass(frozen=True)
class MeasureOptions:
    """Holds the optional inputs, callbacks and extra outputs of `measure`."""

    only: Collection[str] | None = None  # the names of the benchmarks to measure; None for all
    shard: Shard | None = None
    earlier: Mapping[str, Result] = field(default_factory=dict)  # results to reuse, by pytest id, as from `on_result`
    stop: threading.Event | None = None  # interrupts a measurement in another thread, as Ctrl-C does in the main one
    on_start: Callable[[str, Result], None] | None = None  # gets a pytest id, and a result without metrics
    on_progress: Callable[[Progress], None] | None = None
    on_result: Callable[[str, Result], None] | None = None  # gets a pytest id, and its final result
    on_poll: Callable[[], None] | None = None  # is called a few times a second while a session runs
    # `measure` fills in the next three. Their paths, like those in `ignored`, are absolute ones in the user's checkout.
    node_ids: dict[str, str] | None = None  # each benchmark's pytest id, by its name
    other_modules: set[str] | None = None  # the test modules that hold no benchmark
    deselected: set[str] | None = None  # the pytest ids of the benchmarks that a filter has left out
    ignored: Collection[str] = ()  # test modules that pytest is not to collect


class _RunBuilder:
    """Runs the pytest sessions of one measurement, and merges their results."""

    def __init__(self, options: MeasureOptions) -> None:
        self.options = options
        # The keys of these four are pytest ids.
        self.collected: dict[str, str] = {}  # the same id with an absolute path
        self.wanted: dict[str, Result] = {}  # the placeholder results of the selected benchmarks and of failed modules
        self.done = dict(options.earlier)
        self.remaining: set[str] = set()
        self.other_modules: list[str] = []
        self.deselected: list[str] = []
        self.total = 0
        self.finished_count = 0
        self.journal: Journal | None = None  # the latest session's

    def run_sessions(self, side: Side, arguments: Sequence[str], limit: float, ignored: Sequence[str]) -> None:
        """Starts sessions until one finishes or makes no progress. `limit` is the seconds that a benchmark may take."""
        broken: dict[str, str] = {}
        crashes = 0
        while crashes <= self.total:  # without this bound, tests whose ids differ in each process could loop forever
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
            # After a crash another session starts even if nothing is left: only one that finishes gives a scope.
            if (session.finished and not running) or self.finished_count == before:
                return
            crashes += 1

    def run(self) -> Run | None:
        """Returns the run so far, or None if no session has started."""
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
        """Runs one session, in which only the selected benchmarks that lack a result are measured."""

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
            if self.options.on_poll:
                self.options.on_poll()
            if self.options.stop and self.options.stop.is_set():
                raise KeyboardInterrupt

        session.run(select, on_poll)

    def _take_finished(self, session: PytestSession, until: str | None) -> None:
        """Records the results that the session has finished, in order, and stops before the one with the id `until`."""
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
        """Returns those of the collected benchmarks that `only` and `shard` ask for."""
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
    """Raises an error if a session that found no benchmark had failed, rather than found an empty suite."""
    if session.status == _PYTEST_USAGE_ERROR:
        raise PytestStartError(f"pytest refused to start:\n{session.log_tail}", session.log)
    if session.reader.journal is None or session.status not in _PYTEST_FINISHED:
        raise MeasurementError(f"{session.exit_reason} before it had found a benchmark:\n{session.log_tail}")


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
    """Measures the suites at `paths` on a side, or else the project's suites. The paths are in the user's checkout.

    Raises PytestStartError or MeasurementError if pytest does not get as far as a benchmark, and `Interrupted` on
    Ctrl-C.
    """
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
    if options.other_modules is not None:
        options.other_modules.update(_in_checkout(path, config, side) for path in builder.other_modules)
    if options.deselected is not None:
        options.deselected.update(_in_checkout(nodeid, config, side) for nodeid in builder.deselected)
    return build_run(is_partial=options.only is not None)


def _suites_on_side(config: Config, side: Side, paths: Sequence[str]) -> list[str]:
    """Returns the side's paths for the suites. It leaves out a suite that exists only in the user's checkout."""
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
    """Translates a path or pytest id on the side to the one in the user's checkout."""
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
