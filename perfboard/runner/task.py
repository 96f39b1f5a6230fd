"""Defines `MeasurementTask`, through which a nightly or a bisection measures commits and stores their runs.

A *nightly* is a run of `perfboard run`. A *side* is one version of the project, prepared to run. *Paired timing* times
two commits in alternation on one machine, so that its noise affects both alike.
"""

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
from perfboard.results import Machine, Result, Status
from perfboard.results.run import Run
from perfboard.results.runfile import write_run
from perfboard.results.scope import PARTIAL_SCOPE, PROFILES_SCOPE
from perfboard.runner.errors import BuildError, PytestStartError, first_line
from perfboard.runner.git.checkout import read_checkout
from perfboard.runner.machine import installed_packages, this_machine
from perfboard.runner.project.pytest_settings import added_options
from perfboard.runner.secrets import masked
from perfboard.runner.sessions.journal import exact_part
from perfboard.runner.sessions.measure import MeasureOptions, measure, new_run_file
from perfboard.runner.sessions.profiling import ProfileRequest, Profiles, SideProfiler, to_artifacts
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.side import Side, commit_side

if TYPE_CHECKING:  # a job on a cluster starts sooner without these imports
    from perfboard.analysis.compare.model import MetricRow
    from perfboard.store import ResultStore

ONLY_PROFILED = "it was only profiled"
MAX_PROBLEM = 300  # characters of a stored reason why a commit could not be measured


class Remote(Protocol):
    """Measures a task's commits on other machines. The Dask executor implements it."""

    def environment(self, task: MeasurementTask) -> tuple[Machine, dict[str, str]]:
        """Returns the hardware and the package versions of the machines that would measure the task."""

    def on_machine(self, task: MeasurementTask, machine: str) -> Remote | None:
        """Returns a remote that keeps to one worker with the labelled hardware, or None if no worker has it.

        An empty label stands for the hardware that the task is usually timed on.
        """

    def measure_at(
        self, task: MeasurementTask, sha: str, own_benchmarks: bool, arguments: Sequence[str], options: MeasureOptions
    ) -> Run:
        """Does the work of `MeasurementTask.measure_at`."""

    def compare_times(
        self, task: MeasurementTask, base: str, head: str, own: bool, tests: Sequence[tuple[str, str]]
    ) -> list[MetricRow]:
        """Does the work of `MeasurementTask.compare_times`."""

    def profile(
        self, task: MeasurementTask, base: str, head: str, own: bool, requests: Sequence[ProfileRequest]
    ) -> list[list[Profiles]]:
        """Does the work of `MeasurementTask.profile`."""


def matches_label(machine: Machine, label: str) -> bool:
    """Returns whether a series' or a finding's label names the machine.

    A label identifies each of its machines by the start of the machine's key, in parentheses.
    """
    return f"({machine.key[:6]})" in label


def _ignore(message: str) -> None:
    pass


def has_test_filter(pytest_arguments: Sequence[str]) -> bool:
    """Says whether these arguments make pytest deselect some of the tests that it collects."""
    return any(argument.startswith(("-k", "-m", "--deselect")) for argument in pytest_arguments)


@dataclass(frozen=True)
class MeasurementTask:
    """Says which benchmarks a command measures and how, and where their runs are stored. It applies to any commit.

    Several methods take `own_benchmarks`. If that is false, a commit runs the benchmarks of the user's checkout.
    """

    config: Config  # its `branch` is always the tracked branch, even if the settings name none
    store: ResultStore
    paths: tuple[str, ...] = ()
    pytest_arguments: tuple[str, ...] = ()
    variant: str = ""
    current_benchmarks: bool = False  # whether every commit runs the checkout's benchmarks instead of its own
    log: Callable[[str], None] = _ignore  # gets the messages for the user
    exact_only: bool = False
    remote: Remote | None = None  # measures other commits, if this machine does not

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out what a worker on another machine must not have: it measures, but neither stores nor prints."""
        config = dataclasses.replace(self.config, db="", executor="", server="", sync={})  # these may hold passwords
        return vars(self) | {"config": config, "store": None, "log": _ignore, "remote": None}

    @property
    def key(self) -> list[object]:
        """Returns the arguments that a later command must share to resume this one's work."""
        paths = [str(Path(path).absolute()) for path in self.paths]
        key = [self.config.project, paths, self.pytest_arguments, self.variant, self.current_benchmarks]
        return [*key, "--exact-only"] if self.exact_only else [*key]

    @property
    def benchmark_sources(self) -> tuple[bool, ...]:
        """Returns the values of `own_benchmarks` to try, in order.

        A commit's own benchmarks come first, since a run at the time of the commit would have used those.
        """
        return (False,) if self.current_benchmarks else (True, False)

    @property
    def environment(self) -> tuple[Machine, dict[str, str]]:
        """Returns the hardware and the package versions that the task is measured with."""
        return self.remote.environment(self) if self.remote else (this_machine(), installed_packages())

    def on_machine(self, machine: str = "") -> MeasurementTask | None:
        """Returns the task bound to one machine, as paired timing needs, or None if no machine has that hardware.

        `machine` is the label by which a series names its hardware. If it is empty, the usual hardware is taken.
        """
        if self.remote is None:
            return self if not machine or matches_label(this_machine(), machine) else None
        remote = self.remote.on_machine(self, machine)
        return dataclasses.replace(self, remote=remote) if remote else None

    def measure_at(
        self, sha: str, own_benchmarks: bool, arguments: Sequence[str] = (), options: MeasureOptions | None = None
    ) -> Run:
        """Measures a commit outside the user's checkout. Raises MeasurementError if the commit cannot be built."""
        if self.remote:
            return self.remote.measure_at(self, sha, own_benchmarks, arguments, options or MeasureOptions())
        with _side_at(Inventory(self.config, self.paths), sha, own_benchmarks) as side:
            return self.measure(side, arguments, options)

    def compare_times(
        self, base: str, head: str, own_benchmarks: bool, tests: Sequence[tuple[str, str]]
    ) -> list[MetricRow]:
        """Compares the noisy metrics of two commits by paired timing. Each of `tests` is a test's pytest id at both."""
        if self.remote:
            return self.remote.compare_times(self, base, head, own_benchmarks, tests)
        from perfboard.analysis.check.trials import Trials
        from perfboard.runner.check.paired_timing import PairedTiming, TimedTest

        inventory = Inventory(self.config, self.paths)
        with _side_at(inventory, base, own_benchmarks) as one, _side_at(inventory, head, own_benchmarks) as other:
            timed, trials = [TimedTest((one, other), ids) for ids in tests], Trials(len(tests), self.config.policy)
            return PairedTiming(self.config, timed, trials, self.paths, self.pytest_arguments).compare()

    def profile(
        self, base: str, head: str, own_benchmarks: bool, requests: Sequence[ProfileRequest]
    ) -> list[list[Profiles]]:
        """Returns each request's profiles at two commits. Raises MeasurementError if one cannot be built."""
        if self.remote:
            return self.remote.profile(self, base, head, own_benchmarks, requests)
        inventory = Inventory(self.config, self.paths)
        with _side_at(inventory, base, own_benchmarks) as one, _side_at(inventory, head, own_benchmarks) as other:
            return SideProfiler(self.config, self.paths, self.pytest_arguments).profile([one, other], requests)

    def save_profiles(self, base: str, head: str, found: Sequence[tuple[Result, Sequence[Profiles]]]) -> None:
        """Stores the profiles of benchmarks at two commits, as a pair of runs. Each result names a benchmark.

        The stored results count as skipped, so that a release which knows no profiles misses no metric in them.
        """
        started, (machine, packages) = datetime.now(UTC), self.environment
        for which, sha in enumerate((base, head) if found else ()):
            emptied: dict[str, Any] = {"status": Status.SKIPPED, "reason": ONLY_PROFILED, "metrics": ()}
            results = (dataclasses.replace(r, **emptied, artifacts=to_artifacts(sides[which])) for r, sides in found)
            run = Run(uuid.uuid4().hex, self.config.project, started, machine, tuple(results), packages=packages)
            run = dataclasses.replace(run, variant=self.variant, scope=PROFILES_SCOPE)
            self.save(read_checkout(self.config.root, self.config.branch, sha).apply_to(run))

    def measure(self, side: Side, arguments: Sequence[str] = (), options: MeasureOptions | None = None) -> Run:
        """Measures a side that is already prepared. `arguments` go to pytest, after the task's own."""
        given = [f"--perfboard-variant={self.variant}", *self.pytest_arguments, *arguments]
        run = measure(self.config, side, self.paths, given, options, timed=not self.exact_only)
        if not self.exact_only:
            return run
        scope = run.scope if run.scope.is_partial else dataclasses.replace(run.scope, exact_only=True)
        return dataclasses.replace(run, results=tuple(map(exact_part, run.results)), scope=scope)

    def problem_run(self, sha: str, why: str) -> Run:
        """Returns an empty run which records that a commit could not be measured.

        It keeps only the first line of `why`. The rest is a build's log, which may hold anything.
        """
        problem = first_line(masked(why))[:MAX_PROBLEM]
        machine, _ = self.environment
        empty = Run(uuid.uuid4().hex, self.config.project, datetime.now(UTC), machine, ())
        run = dataclasses.replace(empty, variant=self.variant, scope=PARTIAL_SCOPE, problem=problem)
        return read_checkout(self.config.root, self.config.branch, sha).apply_to(run)

    def save(self, run: Run, path: Path | None = None) -> Path:
        """Writes a run file, adds the run to the store, and returns the file's path."""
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
    """Prepares a commit as a side. If pytest then refuses to start through the commit's fault, that is a BuildError."""
    with commit_side(inventory, sha) as side:
        try:
            yield side if own_benchmarks else dataclasses.replace(side, overlay_files=inventory.benchmark_files(sha))
        except PytestStartError as error:
            if fault := _commit_fault(side, error.output):
                raise BuildError(fault) from None
            raise


def _commit_fault(side: Side, output: str) -> str:
    """Returns what is wrong with a commit's conftest.py or pytest settings, or "" if the command may be at fault.

    pytest exits with one status for all of these, mostly before it loads any plugin, so only its output tells them
    apart.
    """
    if "while loading conftest" in output:
        return f"conftest.py does not import: {output.strip().splitlines()[-1].removeprefix('E ').strip()}"
    if unread := re.search(r"^ERROR: (.*\.(toml|ini|cfg):.*)", output, re.MULTILINE):
        return unread[1].replace(f"{side.root}{os.sep}", "")
    unknown = re.search(r"unrecognized arguments: (\S+)", output)
    if unknown and unknown[1] in added_options(side.root):
        return f"pytest does not know {unknown[1]}, which is in the commit's addopts"
    return ""
