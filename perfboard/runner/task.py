"""What the steps of a nightly or a bisection share: how commits are prepared and measured, and where runs go."""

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
from typing import TYPE_CHECKING, Any

from perfboard.config import Config
from perfboard.results import Machine
from perfboard.results.run import EXACT_ONLY, Run, is_partial, shard_of
from perfboard.results.runfile import write_run
from perfboard.runner.checkout import read_checkout
from perfboard.runner.environment import installed_packages, this_machine
from perfboard.runner.errors import BuildError, RefusalError
from perfboard.runner.gathering import Controls
from perfboard.runner.journal import exact_part
from perfboard.runner.measure import measure, new_run_file
from perfboard.runner.remote import Remote, is_named
from perfboard.runner.secrets import masked
from perfboard.runner.sides.inventory import Inventory
from perfboard.runner.sides.pytest_settings import added_options
from perfboard.runner.sides.side import Side, prepared

if TYPE_CHECKING:  # a cluster's job starts sooner without them
    from perfboard.analysis.compare.model import MetricRow
    from perfboard.store import Store

MAX_PROBLEM = 300


def _tell_nobody(news: str) -> None:
    pass


@dataclass(frozen=True)
class Task:
    config: Config  # whose `branch` is the tracked one, even if the settings name none
    store: Store
    paths: tuple[str, ...] = ()
    pytest_arguments: tuple[str, ...] = ()
    variant: str = ""
    current_benchmarks: bool = False  # the checkout's, even where a commit has its own
    tell: Callable[[str], None] = _tell_nobody
    exact_only: bool = False
    remote: Remote | None = None  # what measures other commits, if this machine does not

    def __getstate__(self) -> dict[str, Any]:
        """A worker elsewhere measures, but neither stores nor prints."""
        config = dataclasses.replace(self.config, db="", executor="", server="", sync={})  # which may hold passwords
        return vars(self) | {"config": config, "store": None, "tell": _tell_nobody, "remote": None}

    @property
    def key(self) -> list[object]:
        """What has to be the same for a later command to take up this one's work."""
        paths = [str(Path(path).absolute()) for path in self.paths]
        key = [self.config.project, paths, self.pytest_arguments, self.variant, self.current_benchmarks]
        return [*key, EXACT_ONLY] if self.exact_only else [*key]

    @property
    def benchmark_sources(self) -> tuple[bool, ...]:
        """The values of `own_benchmarks` to try in turn. A commit's own are what a run at the time would have had."""
        return (False,) if self.current_benchmarks else (True, False)

    @property
    def setting(self) -> tuple[Machine, dict[str, str]]:
        """The hardware and the packages that it is measured with."""
        return self.remote.setting(self) if self.remote else (this_machine(), installed_packages())

    def on(self, machine: str = "") -> Task | None:
        """For comparisons: on one machine, with the hardware that a series names, if it does. None if there is none."""
        if self.remote is None:
            return self if not machine or is_named(this_machine(), machine) else None
        remote = self.remote.on(self, machine)
        return dataclasses.replace(self, remote=remote) if remote else None

    def measure_at(
        self, sha: str, own_benchmarks: bool, arguments: Sequence[str] = (), controls: Controls | None = None
    ) -> Run:
        """Raises MeasurementError if the commit cannot be built."""
        if self.remote:
            return self.remote.measure_at(self, sha, own_benchmarks, arguments, controls or Controls())
        with _side(Inventory(self.config, self.paths), sha, own_benchmarks) as side:
            return self.measure(side, arguments, controls)

    def pair(self, base: str, head: str, own_benchmarks: bool, tests: Sequence[tuple[str, str]]) -> list[MetricRow]:
        """Compares the noisy metrics of tests, which have a pytest id at each commit."""
        if self.remote:
            return self.remote.pair(self, base, head, own_benchmarks, tests)
        from perfboard.analysis.check.trials import Trials
        from perfboard.runner.check.pairing import Pairing, TimedTest

        inventory = Inventory(self.config, self.paths)
        with _side(inventory, base, own_benchmarks) as one, _side(inventory, head, own_benchmarks) as other:
            timed, trials = [TimedTest((one, other), ids) for ids in tests], Trials(len(tests), self.config.policy)
            return Pairing(self.config, timed, trials, self.paths, self.pytest_arguments).compare()

    def measure(self, side: Side, arguments: Sequence[str] = (), controls: Controls | None = None) -> Run:
        given = [f"--perfboard-variant={self.variant}", *self.pytest_arguments, *arguments]
        run = measure(self.config, side, self.paths, given, controls, timed=not self.exact_only)
        if not self.exact_only:
            return run
        scope = run.scope if is_partial(run.scope) else (*(run.scope or ()), EXACT_ONLY)
        return dataclasses.replace(run, results=tuple(map(exact_part, run.results)), scope=scope)

    def unmeasurable(self, sha: str, why: str) -> Run:
        """Only the first line is kept: the rest is a build's log, which may hold anything."""
        problem = masked(why).partition("\n")[0].rstrip(":")[:MAX_PROBLEM]
        machine, _ = self.setting
        empty = Run(uuid.uuid4().hex, self.config.project, datetime.now(UTC), machine, ())
        run = dataclasses.replace(empty, variant=self.variant, scope=(), problem=problem)
        return read_checkout(self.config.root, self.config.branch, sha).applied_to(run)

    def keep(self, run: Run, path: Path | None = None) -> Path:
        """In a run file and then in the store."""
        from perfboard.store import StoreError

        write_run(run, path := path or new_run_file(self.config))
        try:
            if run.results or run.problem or shard_of(run.scope):
                self.store.add(run)
        except StoreError as error:
            raise error.with_run_in(path) from None
        return path


@contextlib.contextmanager
def _side(inventory: Inventory, sha: str, own_benchmarks: bool) -> Iterator[Side]:
    """Raises BuildError, too, if it is the commit's fault that pytest will not start."""
    with prepared(inventory, sha) as side:
        try:
            yield side if own_benchmarks else dataclasses.replace(side, crossing=inventory.benchmarks(sha))
        except RefusalError as error:
            if fault := _fault_of(side, str(error)):
                raise BuildError(fault) from None
            raise


def _fault_of(side: Side, refusal: str) -> str:
    """What is wrong with the commit's conftest.py or pytest settings; empty if the command may be at fault instead."""
    if "while loading conftest" in refusal:
        return f"conftest.py does not import: {refusal.splitlines()[-1].removeprefix('E ').strip()}"
    if unread := re.search(r"^ERROR: (.*\.(toml|ini|cfg):.*)", refusal, re.MULTILINE):
        return unread[1].replace(f"{side.root}{os.sep}", "")
    unknown = re.search(r"unrecognized arguments: (\S+)", refusal)
    if unknown and unknown[1] in added_options(side.root):
        return f"pytest does not know {unknown[1]}, which is in the commit's addopts"
    return ""
