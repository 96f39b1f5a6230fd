"""Implements `perfboard run`: it checks the arguments and chooses the commits, and `run_stages` does the rest."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli import measuring
from perfboard.cli.options import Db, Format, OutputFormat
from perfboard.cli.output import warn
from perfboard.cli.stores import notify
from perfboard.config import Config, load_config
from perfboard.errors import PerfboardError

if TYPE_CHECKING:
    from perfboard.store import ResultStore, StoreError


def run(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH|COMMIT|A..B]...",
            help="Suites (by path or @NAME) and commits. Default suites: those configured, else the project's "
            "benchmarks, else the built-in ones. Default commit: the checkout as it stands.",
        ),
    ] = None,
    select: measuring.Select = None,
    variant: measuring.Variant = "",
    compiler: measuring.CompilerName = "",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to write the run file. Default: in .perfboard/runs."
        ),
    ] = None,
    pytest_argument: measuring.PytestArguments = None,
    commits: Annotated[
        list[str] | None,
        typer.Option(
            "--commit", metavar="COMMIT", help="A commit or A..B, even if a file has this name; may be repeated."
        ),
    ] = None,
    new: Annotated[bool, typer.Option("--new", help="The tracked branch's commits that are not yet measured.")] = False,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Of a range or of --new, only every Nth commit.")] = 1,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="At most N commits, the last ones.")] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Measure commits again even if they have results; do not resume.")
    ] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Only the Ith of N parts of the suites.")] = None,
    no_confirm: Annotated[
        bool, typer.Option("--no-confirm", help="Do not test suspected changes by paired timing afterwards.")
    ] = False,
    bisect: Annotated[bool, typer.Option("--bisect", help="Narrow each open alert to one commit afterwards.")] = False,
    current_benchmarks: measuring.CurrentBenchmarks = False,
    timeout: measuring.Timeout = None,
    budget: measuring.Budget = None,
    exact_only: Annotated[
        bool, typer.Option("--exact-only", help="Time nothing, and so measure several commits at once.")
    ] = False,
    executor: measuring.ExecutorName = None,
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Measure the checkout or other commits, and store the results.

    It prints the alerts that they raise or change. Exits with 3 if a benchmark failed or nothing was measured.

    \b
    Examples:
      perfboard run
      perfboard run benchmarks -k "not slow"
      perfboard run main~10..main --every 5
      perfboard run --new --bisect
    """
    from perfboard.cli.run_stages import RunStages
    from perfboard.plugins.executors import executor_for, with_remote
    from perfboard.runner.nightly.backlog import pending_commits
    from perfboard.runner.sessions.shards import parse_shard

    config = measuring.with_limits(measuring.with_resolved_suites(load_config(db=db)), timeout, budget)
    suites, targets = _split_suites_and_commits(config, measuring.resolve_suite_names(paths or ()))
    targets += commits or ()
    this_shard = parse_shard(shard) if shard is not None else None
    is_checkout = not targets and not new
    if (every > 1 or limit) and not new and not any(".." in target for target in targets):
        raise PerfboardError("--every and --limit choose among commits; give a range such as v1.0..main, or --new")
    if new and again:
        raise PerfboardError("--new leaves out what is measured, and --again does not; give a range with --again")
    if output is not None and output.is_dir():
        raise PerfboardError(f"{output} is a folder; name a file for the run")
    if executor is not None and is_checkout:
        raise PerfboardError("--executor runs commits, and the checkout is measured in place; give a range, or --new")
    executor = "local" if is_checkout else executor or config.executor
    execute = executor_for(executor)
    variant = measuring.variant_of(compiler, variant)
    arguments = measuring.pytest_arguments(select, compiler, pytest_argument)
    opened, store_error = _open_store(config, needs_history=not is_checkout)
    with measuring.resumable(), opened as store, contextlib.ExitStack() as stack:
        task = measuring.task_for(store, config, suites, arguments, variant, current_benchmarks)
        task = stack.enter_context(with_remote(dataclasses.replace(task, exact_only=exact_only), executor))
        shas = None if is_checkout else pending_commits(task, targets, this_shard, new, every, again)
        if shas and limit:
            shas = shas[-limit:]
        if output and len(shas or ()) > 1:
            raise PerfboardError("--output names one file, and each commit has its own; they go to .perfboard/runs")
        if shas == []:
            remedy = "" if new else " --again measures the range anyway."
            warn(f"There is nothing new to measure.{remedy}")
        elif not suites:
            _announce_default_suites(config)
        stages = RunStages(task, config, this_shard, output_format)
        stages.measure(shas, output, again, execute)
        if store_error:
            raise store_error.with_run_file_hint(stages.runs[0]["file"])
        stages.follow_up(not no_confirm, bisect, is_nightly=not is_checkout)
        stages.report()
        if this_shard is None:  # the shards' jobs would each send the same alert
            notify(store, config.project, config)
    stages.exit()


def _open_store(config: Config, needs_history: bool) -> tuple[ResultStore, StoreError | None]:
    """Opens the store before measuring, so that a wrong name wastes no work.

    If the store is unusable and only the checkout is measured, this returns one in memory with the error, so that the
    run file is still written.
    """
    from perfboard.store import ResultStore
    from perfboard.store.errors import StoreUnavailableError

    try:
        return ResultStore(config.db_to_write()), None
    except StoreUnavailableError as error:
        if needs_history:
            raise StoreUnavailableError(
                f"{error}. Nothing was measured: the store says which commits are done"
            ) from None
        if sys.stderr.isatty():  # someone may prefer to stop now
            warn(f"warning: {error}. Measuring all the same, into a run file")
        return ResultStore(":memory:"), error


def _announce_default_suites(config: Config) -> None:
    from perfboard.runner.project.suites import built_in_suites, names_suites, suite_paths

    if not names_suites(config):
        paths = suite_paths(config)
        what = f"the project's own benchmarks ({', '.join(os.path.relpath(path, config.root) for path in paths)})"
        if paths == [str(built_in_suites())]:
            what = "perfboard's built-in suites, since the project has no benchmark where pytest looks"
        warn(f"Measuring {what}. To choose, give paths, or set `suites` under [tool.perfboard].")


def _split_suites_and_commits(config: Config, arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the arguments that are suites, and those that are commits. A path that exists is a suite."""
    from perfboard.runner.git import history

    suites, targets = list[str](), list[str]()
    for argument in arguments:
        if os.path.exists(argument.partition("::")[0]):
            suites.append(argument)
        elif history.names_commits(config.root, argument):
            targets.append(argument)
        else:
            raise PerfboardError(
                f"there is no suite at {argument}, and no such commit{history.shallow_clone_hint(config.root)}"
            )
    return suites, targets
