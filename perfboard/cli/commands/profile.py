"""Implements `perfboard profile`, which says where a benchmark spends its time, or why that has changed."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from perfboard.cli import measuring
from perfboard.cli.options import Db, Format, OutputFormat
from perfboard.cli.output import console, print_json
from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit

BUDGET = 10.0  # seconds of paired timing, which here only sets the two totals


def profile(
    benchmark: Annotated[str, typer.Argument(metavar="BENCHMARK", help="Its name, or a part that only it has.")],
    commits: Annotated[
        list[str] | None,
        typer.Argument(metavar="[BASE [HEAD]]", help="Two commits, or one to compare with the checkout."),
    ] = None,
    memory: Annotated[bool, typer.Option("--memory", help="Profile the peak of memory instead of the time.")] = False,
    speedscope: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also write the profiles in speedscope's format.")
    ] = None,
    base_python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Run the base, by default HEAD, with this Python.")
    ] = None,
    suites: Annotated[
        list[str] | None, typer.Option("--suite", metavar="PATH", help="Where the benchmark is; may be repeated.")
    ] = None,
    timeout: measuring.Timeout = None,
    pytest_argument: measuring.PytestArguments = None,
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Profile a benchmark, or explain why it got slower.

    Lists its costliest functions, or with commits the ones that account for the difference.
    Exits with 3 if a profile could not be taken.

    \b
    Examples:
      perfboard profile test_sort
      perfboard profile test_sort v1.2 main
      perfboard profile test_sort --base-python ../old-venv
    """
    from perfboard.analysis.why.blame import blame_profiles
    from perfboard.atomic_files import write_atomically
    from perfboard.report import terminal
    from perfboard.report.speedscope import to_speedscope
    from perfboard.results.json import to_jsonable
    from perfboard.results.profile import Cost
    from perfboard.runner.git import history
    from perfboard.runner.processes import sigterm_as_interrupt
    from perfboard.runner.profile_on_demand import profile_benchmark
    from perfboard.runner.project.suites import suite_paths
    from perfboard.store import ResultStore

    ends = [end or "HEAD" for text in commits or () for end in text.split("..")] or (["HEAD"] if base_python else [])
    if len(ends) > 2:
        raise PerfboardError("give at most two commits, as in `perfboard profile test_sort A B`")
    if speedscope and (speedscope.is_dir() or not speedscope.parent.is_dir()):
        raise PerfboardError(f"cannot write {speedscope}: name a file in a folder that exists")
    config = measuring.with_resolved_suites(load_config(db=db))
    config = measuring.with_limits(config, timeout, min(config.budget, BUDGET))
    shas, cost = [history.commit_named(config.root, end) for end in ends], Cost.MEMORY if memory else Cost.TIME
    paths = list(map(os.path.abspath, measuring.resolve_suite_names(suites or ()))) or suite_paths(config)
    with sigterm_as_interrupt():
        found = profile_benchmark(config, benchmark, shas, cost, paths, pytest_argument or (), base_python)
    name, profiles = (
        found.result.benchmark,
        dict(zip(("base", "head")[-len(found.profiles) :], found.profiles, strict=True)),
    )
    blame = blame_profiles(*found.profiles) if shas else None
    if output_format is Format.JSON:
        print_json({"benchmark": name, "profiles": to_jsonable(profiles), "blame": to_jsonable(blame)})
    elif blame:
        terminal.print_blame(console(), name, blame)
    else:
        terminal.print_profile(console(), profiles["head"])
    if speedscope:
        write_atomically(speedscope, to_speedscope(name, profiles).encode(), replace=True)
    if any(one.problem and not one.stacks for one in found.profiles):
        raise typer.Exit(Exit.FAILED)
    if len(set(shas)) == 2 and found.is_unchanged and not (base_python or pytest_argument):  # they fit the history
        with ResultStore(config.db_to_write()) as store:
            task = measuring.task_for(store, config, paths, (), "", False)
            task.save_profiles(shas[0], shas[1], [(found.result, [{cost: one} for one in found.profiles])])
