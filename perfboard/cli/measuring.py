"""What the commands that measure share: options, the task that these describe, and the handling of an interruption."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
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
    typer.Option(metavar="SECONDS", help="The time limit of each benchmark; 0 is none. Else the setting, else 600."),
]
Budget = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", help="The time limit of each paired comparison. Else the setting, else 60."),
]
ExecutorName = Annotated[
    str | None,
    typer.Option(
        "--executor", metavar="NAME[://ADDRESS]", help="What runs the commits' jobs. Else the setting, else local."
    ),
]
CurrentBenchmarks = Annotated[
    bool,
    typer.Option("--current-benchmarks", help="Run the checkout's benchmarks on other commits, instead of their own."),
]


def with_limits(config: Config, timeout: float | None, budget: float | None) -> Config:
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
    """Another compiler's runs are a variant of their own."""
    from perfboard.plugins.compilers.lookup import variant_for

    return variant_for(compiler, variant) if compiler else variant


def task_for(
    store: ResultStore, config: Config, paths: Sequence[str], arguments: Sequence[str], variant: str, current: bool
) -> MeasurementTask:
    from perfboard.runner.git.history import tracked_branch
    from perfboard.runner.task import MeasurementTask

    branch = tracked_branch(config, open_project(store, config.project, config).branch)
    return MeasurementTask(
        dataclasses.replace(config, branch=branch), store, tuple(paths), tuple(arguments), variant, current, warn
    )


def report_step(step: BisectionStep, left: int) -> None:
    from perfboard.report.bisection_text import step_line
    from perfboard.report.text import plural

    outlook = f" (about {plural(left, 'step')} left)" if left else ""
    warn(f"  {step_line(step)}{outlook}")


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    from perfboard.runner.processes import sigterm_as_interrupt

    try:
        with sigterm_as_interrupt():
            yield
    except KeyboardInterrupt:
        warn("Interrupted. What was finished is kept, and the same command goes on from there.")
        raise typer.Exit(INTERRUPTED) from None
