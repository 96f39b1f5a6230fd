"""Defines a run, which holds the results of one job at one commit, and compares two runs' package versions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from perfboard.results.model import Commit, Machine, Result, Status, require, require_time, require_unique
from perfboard.results.scope import UNKNOWN_SCOPE, Scope


@dataclass(frozen=True)
class Paired:
    """Holds the verdict on one noisy metric, from timing a run's commit in turns with the earlier commit `base`."""

    base: str
    benchmark: str
    target: str
    metric: str
    verdict: str


@dataclass(frozen=True)
class Run:
    """Holds the results of one job, and the commit, machine and packages that they were measured with."""

    id: str
    project: str
    started: datetime
    machine: Machine
    results: tuple[Result, ...]
    commit: Commit | None = None
    ancestors: tuple[Commit, ...] = ()  # some first parents, by which a store orders commits without git
    branch: str | None = None
    dirty: bool = False  # the checkout had local edits
    variant: str = ""  # the user's label for a configuration, which has series of its own
    packages: dict[str, str] = field(default_factory=dict)
    scope: Scope = UNKNOWN_SCOPE
    paired: tuple[Paired, ...] = ()
    problem: str = ""  # why its commit could not be measured, such as that it does not build
    facts: dict[str, str] = field(default_factory=dict)  # more about its machine, such as the kernel's version

    def __post_init__(self) -> None:
        require(re.fullmatch(r"[\w.-]{1,64}", self.id), "a run's id is 1 to 64 letters, digits, dots and dashes")
        require(self.project, "a run needs a project")
        require_time(self.started, "the start of a run")
        if len({result.benchmark for result in self.results}) < len(self.results):
            require_unique((" ".join(result.identity).strip() for result in self.results), "result")

    @property
    def measured(self) -> int:
        """Returns the number of results that ended well and have a metric."""
        return sum(result.status is Status.OK and bool(result.metrics) for result in self.results)

    def with_status(self, status: Status) -> list[Result]:
        return [result for result in self.results if result.status is status]


def normalize_package_name(name: str) -> str:
    """Returns a Python package's name in the normal form of PEP 503, as `Run.packages` has it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def is_same_toolchain(one: Mapping[str, str], other: Mapping[str, str], project: str) -> bool:
    """Says whether two runs have packages in common, and the same version of each.

    Jobs install different tools, so only the packages that both list count; an imported run may list none. The
    project's own version is left out, since it may come from the commit.
    """
    shared = (one.keys() & other.keys()) - {normalize_package_name(project)}
    return bool(shared) and all(one[name] == other[name] for name in shared)
