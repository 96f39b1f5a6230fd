"""What a task asks of other machines, when it is not measured on this one."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from perfboard.config import Config
from perfboard.results import Machine
from perfboard.results.run import Run
from perfboard.results.runfile import write_run
from perfboard.results.scope import PARTIAL_SCOPE
from perfboard.runner.errors import BuildError, PytestStartError
from perfboard.runner.git.checkout import read_checkout
from perfboard.runner.machine import installed_packages, this_machine
from perfboard.runner.project.pytest_settings import added_options
from perfboard.runner.secrets import masked
from perfboard.runner.sessions.journal import exact_part
from perfboard.runner.sessions.measure import MeasureOptions, measure, new_run_file
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.side import Side, commit_side

if TYPE_CHECKING:
    from perfboard.analysis.compare.model import MetricRow
    from perfboard.results import Machine
    from perfboard.results.run import Run
    from perfboard.runner.sessions.measure import MeasureOptions


class Remote(Protocol):
    def environment(self, task: MeasurementTask) -> tuple[Machine, dict[str, str]]:
        """The hardware and the packages that it measures with."""

    def on_machine(self, task: MeasurementTask, machine: str) -> Remote | None:
        """One worker of the hardware that a series names, or of the usual one if it names none; None if none has it."""

    def measure_at(
        self, task: MeasurementTask, sha: str, own_benchmarks: bool, arguments: Sequence[str], options: MeasureOptions
    ) -> Run:
        """As `MeasurementTask.measure_at`."""

    def compare_times(
        self, task: MeasurementTask, base: str, head: str, own: bool, tests: Sequence[tuple[str, str]]
    ) -> list[MetricRow]:
        """As `MeasurementTask.compare_times`."""


def matches_label(machine: Machine, described: str) -> bool:
    """Whether it is the one that a series describes, or among those that a finding does."""
    return f"({machine.key[:6]})" in described


if TYPE_CHECKING:  # a cluster's job starts sooner without them
    from perfboard.analysis.compare.model import MetricRow
    from perfboard.store import ResultStore

MAX_PROBLEM = 300


def _ignore(news: str) -> None:
    pass


def has_test_filter(pytest_arguments: Sequence[str]) -> bool:
    """Says whether these arguments make pytest deselect some of the tests that it collects."""
    return any(argument.startswith(("-k", "-m", "--deselect")) for argument in pytest_arguments)


@dataclass(frozen=True)
class MeasurementTask:
    config: Config  # whose `branch` is the tracked one, even if the settings name none
    store: ResultStore
    paths: tuple[str, ...] = ()
    pytest_arguments: tuple[str, ...] = ()
    variant: str = ""
    current_benchmarks: bool = False  # the checkout's, even where a commit has its own
    log: Callable[[str], None] = _ignore
    exact_only: bool = False
    remote: Remote | None = None  # what measures other commits, if this machine does not

    def __getstate__(self) -> dict[str, Any]:
        """A worker elsewhere measures, but neither stores nor prints."""
        config = dataclasses.replace(self.config, db="", executor="", server="", sync={})  # which may hold passwords
        return vars(self) | {"config": config, "store": None, "log": _ignore, "remote": None}

    @property
    def key(self) -> list[object]:
        """What has to be the same for a later command to take up this one's work."""
        paths = [str(Path(path).absolute()) for path in self.paths]
        key = [self.config.project, paths, self.pytest_arguments, self.variant, self.current_benchmarks]
        return [*key, "--exact-only"] if self.exact_only else [*key]

    @property
    def benchmark_sources(self) -> tuple[bool, ...]:
        """The values of `own_benchmarks` to try in turn. A commit's own are what a run at the time would have had."""
        return (False,) if self.current_benchmarks else (True, False)

    @property
    def environment(self) -> tuple[Machine, dict[str, str]]:
        """The hardware and the packages that it is measured with."""
        return self.remote.environment(self) if self.remote else (this_machine(), installed_packages())

    def on_machine(self, machine: str = "") -> MeasurementTask | None:
        """For comparisons: on one machine, with the hardware that a series names, if it does. None if there is none."""
        if self.remote is None:
            return self if not machine or matches_label(this_machine(), machine) else None
        remote = self.remote.on_machine(self, machine)
        return dataclasses.replace(self, remote=remote) if remote else None

    def measure_at(
        self, sha: str, own_benchmarks: bool, arguments: Sequence[str] = (), options: MeasureOptions | None = None
    ) -> Run:
        """Raises MeasurementError if the commit cannot be built."""
        if self.remote:
            return self.remote.measure_at(self, sha, own_benchmarks, arguments, options or MeasureOptions())
        with _side_at(Inventory(self.config, self.paths), sha, own_benchmarks) as side:
            return self.measure(side, arguments, options)

    def compare_times(
        self, base: str, head: str, own_benchmarks: bool, tests: Sequence[tuple[str, str]]
    ) -> list[MetricRow]:
        """Compares the noisy metrics of tests, which have a pytest id at each commit."""
        if self.remote:
            return self.remote.compare_times(self, base, head, own_benchmarks, tests)
        from perfboard.analysis.check.trials import Trials
        from perfboard.runner.check.paired_timing import PairedTiming, TimedTest

        inventory = Inventory(self.config, self.paths)
        with _side_at(inventory, base, own_benchmarks) as one, _side_at(inventory, head, own_benchmarks) as other:
            timed, trials = [TimedTest((one, other), ids) for ids in tests], Trials(len(tests), self.config.policy)
            return PairedTiming(self.config, timed, trials, self.paths, self.pytest_arguments).compare()

    def measure(self, side: Side, arguments: Sequence[str] = (), options: MeasureOptions | None = None) -> Run:
        given = [f"--perfboard-variant={self.variant}", *self.pytest_arguments, *arguments]
        run = measure(self.config, side, self.paths, given, options, timed=not self.exact_only)
        if not self.exact_only:
            return run
        scope = run.scope if run.scope.is_partial else dataclasses.replace(run.scope, exact_only=True)
        return dataclasses.replace(run, results=tuple(map(exact_part, run.results)), scope=scope)

    def problem_run(self, sha: str, why: str) -> Run:
        """Only the first line is kept: the rest is a build's log, which may hold anything."""
        problem = masked(why).partition("\n")[0].rstrip(":")[:MAX_PROBLEM]
        machine, _ = self.environment
        empty = Run(uuid.uuid4().hex, self.config.project, datetime.now(UTC), machine, ())
        run = dataclasses.replace(empty, variant=self.variant, scope=PARTIAL_SCOPE, problem=problem)
        return read_checkout(self.config.root, self.config.branch, sha).apply_to(run)

    def save(self, run: Run, path: Path | None = None) -> Path:
        """In a run file and then in the store."""
        from perfboard.store import StoreError

        write_run(run, path := path or new_run_file(self.config))
        try:
            if run.results or run.problem or run.scope.shard:
                self.store.add(run)
        except StoreError as error:
            raise error.with_run_file_hint(path) from None
        return path


@contextlib.contextmanager
def _side_at(inventory: Inventory, sha: str, own_benchmarks: bool) -> Iterator[Side]:
    """Raises BuildError, too, if it is the commit's fault that pytest will not start."""
    with commit_side(inventory, sha) as side:
        try:
            yield side if own_benchmarks else dataclasses.replace(side, overlay_files=inventory.benchmark_files(sha))
        except PytestStartError as error:
            if fault := _commit_fault(side, str(error)):
                raise BuildError(fault) from None
            raise


def _commit_fault(side: Side, refusal: str) -> str:
    """What is wrong with the commit's conftest.py or pytest settings; empty if the command may be at fault instead."""
    if "while loading conftest" in refusal:
        return f"conftest.py does not import: {refusal.splitlines()[-1].removeprefix('E ').strip()}"
    if unread := re.search(r"^ERROR: (.*\.(toml|ini|cfg):.*)", refusal, re.MULTILINE):
        return unread[1].replace(f"{side.root}{os.sep}", "")
    unknown = re.search(r"unrecognized arguments: (\S+)", refusal)
    if unknown and unknown[1] in added_options(side.root):
        return f"pytest does not know {unknown[1]}, which is in the commit's addopts"
    return ""
