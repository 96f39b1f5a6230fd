"""A run: the results of one job at one commit, and the scope that says where it looked for benchmarks."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from perfboard.results.model import Commit, Machine, Result, Status, require, require_time, require_unique

CONFIGURED_SUITES = ":suites"  # in a run's scope: whichever suites the project had at the time
EXACT_ONLY = "--exact-only"  # in a run's scope: nothing was timed
SHARD = "--shard="  # in a run's scope, before i/n: the run is one of n that together have the rest of that scope


@dataclass(frozen=True)
class Paired:
    """The verdict on one noisy metric, from a paired comparison of a run's commit with an earlier one."""

    base: str
    benchmark: str
    target: str
    metric: str
    verdict: str


@dataclass(frozen=True)
class Run:
    """`ancestors` is some of the commit's first-parent history, by which a store orders runs without git.

    `scope` says where the run looked for benchmarks, and so which absences mean something: paths from the project's
    root, and the filters in force, which start with a dash. It is empty if the run left out some that it found, or
    stopped early, and None if that is not known.
    """

    id: str
    project: str
    started: datetime
    machine: Machine
    results: tuple[Result, ...]
    commit: Commit | None = None
    ancestors: tuple[Commit, ...] = ()
    branch: str | None = None
    dirty: bool = False
    variant: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    scope: tuple[str, ...] | None = None
    paired: tuple[Paired, ...] = ()
    problem: str = ""  # why its commit could not be measured, such as that it does not build
    facts: dict[str, str] = field(default_factory=dict)  # about its machine, beside the hardware: the kernel, say

    def __post_init__(self) -> None:
        require(re.fullmatch(r"[\w.-]{1,64}", self.id), "a run's id is 1 to 64 letters, digits, dots and dashes")
        require(self.project, "a run needs a project")
        require_time(self.started, "the start of a run")
        if len({result.benchmark for result in self.results}) < len(self.results):
            require_unique((" ".join(result.identity).strip() for result in self.results), "result")

    @property
    def measured(self) -> int:
        return sum(result.status is Status.OK and bool(result.metrics) for result in self.results)

    def with_status(self, status: Status) -> list[Result]:
        return [result for result in self.results if result.status is status]


def shard_of(scope: Iterable[str] | None) -> tuple[int, int] | None:
    """The i and the n of a run that is one of n."""
    found = (re.fullmatch(rf"{SHARD}(\d{{1,9}})/(\d{{1,9}})", entry) for entry in scope or ())
    return next(((int(parts[1]), int(parts[2])) for parts in found if parts), None)


def is_partial(scope: Iterable[str] | None) -> bool:
    """Whether the run, or the shard, left some benchmarks out."""
    return scope is not None and all(entry.startswith(SHARD) for entry in scope)


def normalize_package_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def is_same_toolchain(one: Mapping[str, str], other: Mapping[str, str], project: str) -> bool:
    """Jobs install different tools, so only what both have counts; an imported run may list nothing.

    The project's own version is left out, since it may come from the commit.
    """
    shared = (one.keys() & other.keys()) - {normalize_package_name(project)}
    return bool(shared) and all(one[name] == other[name] for name in shared)
