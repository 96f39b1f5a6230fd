"""Runs a check's benchmarks once on one side, which gives their names, their exact metrics and what they use.

A check compares two *sides*: the user's checkout (the *head*) and its merge base (the *base*).
Each benchmark is timed only briefly here. `times.py` does the careful timing.
"""

import dataclasses
import re
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from perfboard.analysis.check.judging import by_subject
from perfboard.analysis.series import Subject
from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.results import Result, Status
from perfboard.results.run import Run
from perfboard.runner.project.node_ids import enclosing_id, file_of, function_of
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sessions.measure import MeasureOptions, measure
from perfboard.runner.sides import usage
from perfboard.runner.sides.side import Side
from perfboard.runner.sides.usage import SideUsage

A = TypeVar("A")
B = TypeVar("B")


@dataclass
class SideRun:
    """Holds what one run of the benchmarks found on one side.

    Results are keyed by `Subject`, which identifies a benchmark across runs and follows its renames.
    """

    side: Side
    results: dict[Subject, Result] = field(default_factory=dict)
    # The paths in the next three fields are absolute ones in the user's checkout, whichever side this is.
    ids: dict[str, str] = field(default_factory=dict)  # each benchmark's pytest id, by its name
    other_modules: set[str] = field(default_factory=set)  # the test modules that hold no benchmark
    deselected: set[str] = field(default_factory=set)  # the pytest ids of the benchmarks that a filter has left out
    seconds: dict[str, float] = field(default_factory=dict)  # roughly how long each benchmark took, with its fixtures
    usage: SideUsage = field(default_factory=SideUsage)
    run: Run | None = None
    start_error: str = ""  # why pytest did not start

    def id_of(self, result: Result) -> str | None:
        return self.ids.get(enclosing_id(result.benchmark, self.ids) or "")

    def seconds_of(self, result: Result) -> float:
        return self.seconds.get(enclosing_id(result.benchmark, self.seconds) or "", 0.0)

    def is_ok(self, subject: Subject) -> bool:
        return subject in self.results and self.results[subject].status is Status.OK

    def is_skipped(self, subject: Subject) -> bool:
        return subject in self.results and self.results[subject].status is Status.SKIPPED

    @property
    def modules(self) -> set[str]:
        """Returns the files that pytest collected benchmarks from."""
        return set(map(file_of, self.ids.values()))

    def source_locations(self, top: Path) -> dict[str, tuple[str, int]]:
        """Returns each benchmark's file, relative to `top`, and the line on which its function starts."""
        places, texts = {}, dict[str, str]()
        for subject, result in self.results.items():
            nodeid = self.id_of(result) or ""
            file = file_of(nodeid)
            if Path(file).is_file() and Path(file).is_relative_to(top):
                if file not in texts:
                    texts[file] = Path(file).read_text(errors="replace")
                text = texts[file]
                match = re.search(rf"\bdef {re.escape(function_of(nodeid))}\(", text)
                start = match.start() if match else 0
                places[subject[0]] = Path(file).relative_to(top).as_posix(), text.count("\n", 0, start) + 1
        return places

    def failed(self) -> list[str]:
        return [result.benchmark for result in self.results.values() if result.status is Status.FAILED]

    def replace(self, names: Collection[str], later: "SideRun") -> None:
        """Replaces the results of the named benchmarks by those of a later run, if that has any."""
        if later.results:
            self.results = {s: r for s, r in self.results.items() if r.benchmark not in names} | later.results
            self.ids |= later.ids
            self.seconds |= later.seconds
            self.usage |= later.usage


@dataclass
class SideRunner:
    """Makes a check's runs of one side, all with the same suites and arguments."""

    config: Config
    paths: Sequence[str]
    pytest_arguments: Sequence[str]
    is_timing: bool
    ignored: Collection[str] = ()  # test modules that are known to hold no benchmark
    keeps_start_errors: bool = False  # whether an error goes into `SideRun.start_error` instead of being raised
    stop: threading.Event = field(default_factory=threading.Event)

    def run(
        self,
        side: Side,
        only: Collection[str] | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        earlier: Mapping[str, Result] | None = None,
    ) -> SideRun:
        """Measures the benchmarks that `only` names, or else all. Those with `earlier` results are not run again."""
        return self._run_session(side, (), MeasureOptions(only, earlier=earlier or {}, on_progress=on_progress))

    def collect(self, side: Side) -> SideRun:
        """Lists the benchmarks without running them."""
        return self._run_session(side, ["--collect-only"], MeasureOptions())

    def _run_session(self, side: Side, arguments: Sequence[str], options: MeasureOptions) -> SideRun:
        """Calls `measure` with the side's usage logged. `arguments` go to pytest."""
        found, began = SideRun(side), dict[str, tuple[str, float]]()

        def on_start(nodeid: str, listed: Result) -> None:
            began[nodeid] = listed.benchmark, time.monotonic()

        def on_result(nodeid: str, result: Result) -> None:
            if nodeid in began:
                benchmark, start = began[nodeid]
                found.seconds[benchmark] = time.monotonic() - start

        options = dataclasses.replace(
            options,
            stop=self.stop,
            on_start=on_start,
            on_result=on_result,
            node_ids=found.ids,
            other_modules=found.other_modules,
            deselected=found.deselected,
            ignored=[path for path in self.ignored if not _holds_any(path, options.only or ())],
        )
        # Timing each benchmark for a single turn is enough to show which ones have a time.
        plugin = "perfboard_boot.turns" if self.is_timing else "perfboard_boot.untimed"
        arguments = [*self.pytest_arguments, "-p", plugin, *arguments]
        with tempfile.TemporaryDirectory(prefix="perfboard-") as folder:
            log = Path(folder, "usage")
            log.touch()
            variables = {usage.VARIABLE: str(log)} | ({} if self.is_timing else {"PERFBOARD_VERIFY": "0"})
            try:
                found.run = measure(self.config, side.with_variables(**variables), self.paths, arguments, options)
                found.results = by_subject(found.run.results, self.config.policy)
            except PerfboardError as error:
                if not self.keeps_start_errors:
                    raise
                found.start_error = str(error)
            found.usage = SideUsage.read(log)
        return found

    def retry_failures(self, found: SideRun, known: Collection[str] = ()) -> list[str]:
        """Runs the failed benchmarks again with no other side running, and returns the names of those that now pass.

        The two sides may have competed for a port or a file. The benchmarks in `known` are not retried.
        """
        failed = [name for name in found.failed() if name not in known]
        if failed and self.config.concurrent:
            found.replace(failed, self.run(found.side, failed))
        return sorted(set(failed) - set(found.failed()))

    def run_both(self, base: Callable[[], A], head: Callable[[], B]) -> tuple[A, B]:
        """Calls the two functions at once, if the settings allow that.

        Times from such runs are only a first estimate.
        """
        if not self.config.concurrent:
            return base(), head()
        with ThreadPoolExecutor(1) as pool:
            try:
                other = pool.submit(base)
                second = head()
                return other.result(), second
            except BaseException:
                self.stop.set()
                raise


def _holds_any(module: str, names: Collection[str]) -> bool:
    """Returns whether a module may hold one of the named benchmarks. One with an `id` of its own may be in any."""
    return any("::" not in name or module.endswith(file_of(name)) for name in names)
