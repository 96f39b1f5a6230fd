"""Holds what `run`, `bisect` and `check` share: their options, and the handling of an interruption.

It also turns the options into a `MeasurementTask`, which says what to measure and where to store it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli.output import warn
from perfboard.cli.stores import open_project
from perfboard.config import Config
from perfboard.errors import PerfboardError
from perfboard.exit_status import INTERRUPTED

if TYPE_CHECKING:
    from perfboard.analysis.check.bisection import BisectionStep
    from perfboard.runner.task import MeasurementTask
    from perfboard.store import ResultStore

Select = Annotated[
    str | None, typer.Option("-k", metavar="EXPRESSION", help="Only the benchmarks that match, as in pytest.")
]
Variant = Annotated[
    str, typer.Option(metavar="LABEL", help="A label that keeps these runs' series apart from the others.")
]
CompilerName = Annotated[
    str, typer.Option("--compiler", metavar="NAME", help="For `perf.compile`, where a benchmark names none.")
]
PytestArguments = Annotated[
    list[str] | None, typer.Option("--pytest", metavar="ARGUMENT", help="Passed on to pytest; may be repeated.")
]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="Time limit per benchmark; 0 is none. Default: the setting, else 600."),
]
Budget = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="The time limit of each paired comparison. Default: the setting, else 60."),
]
ExecutorName = Annotated[
    str | None,
    typer.Option(
        "--executor", metavar="NAME[://ADDRESS]", help="What runs the commits' jobs. Default: the setting, else local."
    ),
]
CurrentBenchmarks = Annotated[
    bool,
    typer.Option("--current-benchmarks", help="Run the checkout's benchmarks on other commits, instead of their own."),
]

_NAMED_SUITE = re.compile(r"@([A-Za-z][\w-]*)(::.*)?")  # git's own uses of @, such as @~2, have no letter after it


def resolve_suite_names(suites: Iterable[str], folder: Path = Path()) -> list[str]:
    """Replaces each `@NAME` by the path that a plugin offers under that name, unless `folder` has such a file."""
    from perfboard.plugins.registry import registry

    paths = []
    for suite in suites:
        named = _NAMED_SUITE.fullmatch(suite)
        if named and not (folder / f"@{named[1]}").exists():
            paths.append(os.path.abspath(registry().named("suites", named[1]).value) + (named[2] or ""))
        else:
            paths.append(suite)
    return paths


def with_resolved_suites(config: Config) -> Config:
    return dataclasses.replace(config, suites=tuple(resolve_suite_names(config.suites, config.root)))


def with_limits(config: Config, timeout: float | None, budget: float | None) -> Config:
    """Returns the settings with `--timeout` and `--budget` applied."""
    for flag, seconds in ("--timeout", timeout), ("--budget", budget):
        if seconds is not None and not 0 <= seconds < math.inf:
            raise PerfboardError(f"{flag} takes a number of seconds, not {seconds:g}")
    return dataclasses.replace(
        config,
        timeout=config.timeout if timeout is None else timeout,
        budget=config.budget if budget is None else budget,
    )


def pytest_arguments(select: str | None, compiler: str, others: Sequence[str] | None) -> list[str]:
    arguments = ["-k", select] if select else []
    if compiler:
        arguments.append(f"--perfboard-compiler={compiler}")
    return [*arguments, *(others or ())]


def variant_of(compiler: str, variant: str = "") -> str:
    """Returns the variant under which runs are stored. Another compiler's runs are a variant of their own."""
    from perfboard.plugins.compilers.lookup import variant_for

    return variant_for(compiler, variant) if compiler else variant


def task_for(
    store: ResultStore, config: Config, paths: Sequence[str], arguments: Sequence[str], variant: str, current: bool
) -> MeasurementTask:
    """Returns the task of measuring the suites at `paths`. `current` is `--current-benchmarks`."""
    from perfboard.runner.git.history import tracked_branch
    from perfboard.runner.task import MeasurementTask

    branch = tracked_branch(config, open_project(store, config.project, config).branch)
    return MeasurementTask(
        dataclasses.replace(config, branch=branch), store, tuple(paths), tuple(arguments), variant, current, warn
    )


def report_step(step: BisectionStep, left: int) -> None:
    """Prints one step of a bisection, with about how many are left."""
    from perfboard.report.terminal import step_line
    from perfboard.report.text import plural

    outlook = f" (about {plural(left, 'step')} left)" if left else ""
    warn(f"  {step_line(step)}{outlook}")


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    """Ends the command on Ctrl-C or SIGTERM, with a message that running it again will resume."""
    from perfboard.runner.processes import sigterm_as_interrupt

    try:
        with sigterm_as_interrupt():
            yield
    except KeyboardInterrupt:
        warn("Interrupted. What was finished is kept, and the same command goes on from there.")
        raise typer.Exit(INTERRUPTED) from None
