"""A check's first session on a side: it gives the benchmarks, their exact metrics and what they use."""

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
from perfboard.runner.project.node_ids import enclosing_id, file_of
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.sessions.measure import MeasureOptions, measure
from perfboard.runner.sides import usage
from perfboard.runner.sides.side import Side
from perfboard.runner.sides.usage import SideUsage

A = TypeVar("A")
B = TypeVar("B")


@dataclass
class SideRun:
    """What one session, or several that make up for a crash, found on one side."""

    side: Side
    results: dict[Subject, Result] = field(default_factory=dict)
    ids: dict[str, str] = field(default_factory=dict)  # by benchmark: pytest's, from a path in the user's checkout
    other_modules: set[str] = field(default_factory=set)  # the test modules without a benchmark, as such paths
    deselected: set[str] = field(default_factory=set)  # the benchmarks that a filter has left out, as such ids
    seconds: dict[str, float] = field(
        default_factory=dict
    )  # by benchmark, with its fixtures; good to a fraction of one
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
        """The files that pytest collected benchmarks from."""
        return set(map(file_of, self.ids.values()))

    def source_locations(self, top: Path) -> dict[str, tuple[str, int]]:
        """Each benchmark's file in the repository, and its line."""
        places, texts = {}, dict[str, str]()
        for subject, result in self.results.items():
            file, _, inside = (self.id_of(result) or "").partition("::")
            if Path(file).is_file() and Path(file).is_relative_to(top):
                text = texts[file] = texts.get(file) or Path(file).read_text(errors="replace")
                function = re.escape(inside.partition("[")[0].rpartition("::")[2])
                start = match.start() if (match := re.search(rf"\bdef {function}\(", text)) else 0
                places[subject[0]] = Path(file).relative_to(top).as_posix(), text.count("\n", 0, start) + 1
        return places

    def failed(self) -> list[str]:
        return [result.benchmark for result in self.results.values() if result.status is Status.FAILED]

    def replace(self, names: Collection[str], later: "SideRun") -> None:
        """Takes the later results of the benchmarks with these names."""
        if later.results:
            self.results = {s: r for s, r in self.results.items() if r.benchmark not in names} | later.results
            self.ids |= later.ids
            self.seconds |= later.seconds
            self.usage |= later.usage


@dataclass
class SideRunner:
    """Runs such sessions, all with the same arguments."""

    config: Config
    paths: Sequence[str]
    pytest_arguments: Sequence[str]
    is_timing: bool
    ignored: Collection[str] = ()  # test modules that are known to hold no benchmark
    keeps_start_errors: bool = False  # if pytest does not start, the survey says why, and nothing is raised
    stop: threading.Event = field(default_factory=threading.Event)

    def run(
        self,
        side: Side,
        only: Collection[str] | None = None,
        on_progress: Callable[[Progress], None] | None = None,
        earlier: Mapping[str, Result] | None = None,
    ) -> SideRun:
        """Measures the benchmarks with the names in `only`, else all, except those with `earlier` results."""
        return self._session(side, (), MeasureOptions(only, earlier=earlier or {}, on_progress=on_progress))

    def collect(self, side: Side) -> SideRun:
        """Collects the benchmarks, and runs none."""
        return self._session(side, ["--collect-only"], MeasureOptions())

    def _session(self, side: Side, arguments: Sequence[str], options: MeasureOptions) -> SideRun:
        found, began = SideRun(side), dict[str, tuple[str, float]]()

        def on_start(nodeid: str, listed: Result) -> None:
            began[nodeid] = listed.benchmark, time.monotonic()

        def on_result(nodeid: str, result: Result) -> None:
            if nodeid in began:
                found.seconds[began[nodeid][0]] = time.monotonic() - began[nodeid][1]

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
        # One turn each shows what is timed.
        arguments = [
            *self.pytest_arguments,
            "-p",
            "perfboard_boot.turns" if self.is_timing else "perfboard_boot.untimed",
            *arguments,
        ]
        with tempfile.TemporaryDirectory(prefix="perfboard-") as folder:
            (log := Path(folder, "usage")).touch()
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
        """What failed beside the other side's process may have wanted its port or its file. Returns what now works.

        Failures of the benchmarks in `known` are believed.
        """
        failed = [name for name in found.failed() if name not in known]
        if failed and self.config.concurrent:
            found.replace(failed, self.run(found.side, failed))
        return sorted(set(failed) - set(found.failed()))

    def run_both(self, base: Callable[[], A], head: Callable[[], B]) -> tuple[A, B]:
        """Does the two sides' work at once, if the settings allow it. Times that are taken so are only a first look."""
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
    """Whether a benchmark that is asked for may be in the module. One with an `id` of its own may be in any."""
    return any("::" not in name or module.endswith(file_of(name)) for name in names)
