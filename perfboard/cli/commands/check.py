"""Implements `perfboard check`, which fails if a pull request makes a benchmark worse."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli import measuring
from perfboard.cli.options import Db, Server
from perfboard.cli.output import print_report, warn
from perfboard.config import Config, load_config
from perfboard.errors import PerfboardError
from perfboard.report.formats import FORMATS, TEXT, file_flag_help

if TYPE_CHECKING:
    from perfboard.analysis.compare.model import CheckResult

CheckFormat = enum.StrEnum("CheckFormat", [TEXT, *FORMATS])  # type: ignore[misc]
CheckFormatOption = Annotated[CheckFormat, typer.Option("--format", help="How to print the result.")]


def _with_file_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces `**files` in the signature that typer reads by an option `--NAME FILE` for each report format."""
    signature = inspect.signature(command, eval_str=True)
    *named, _ = signature.parameters.values()
    for name in FORMATS:
        option = Annotated[Path | None, typer.Option(metavar="FILE", help=file_flag_help(name))]
        named.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option))
    command.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
    return command


@_with_file_flags
def check(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]...", help="Suites, by path or @NAME. Default: those configured, else pytest's paths."
        ),
    ] = None,
    base: Annotated[
        str | None, typer.Option(metavar="REF", help="Compare with the merge base of HEAD and this branch or commit.")
    ] = None,
    select: measuring.Select = None,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Accept these benchmarks' regressions; may be repeated.")
    ] = None,
    timeout: measuring.Timeout = None,
    budget: measuring.Budget = None,
    compiler: measuring.CompilerName = "",
    exact_only: Annotated[bool, typer.Option("--exact-only", help="Compare only exact metrics; time nothing.")] = False,
    own_benchmarks: Annotated[
        bool, typer.Option("--own-benchmarks", help="Let the base run its own benchmarks, not the head's.")
    ] = False,
    setup: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Builds the base and the head. Default: the setting.")
    ] = None,
    base_python: Annotated[
        str | None, typer.Option(metavar="PATH", help="A Python that has the base installed, in place of building it.")
    ] = None,
    base_run: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --head-run: compare two run files instead.")
    ] = None,
    head_run: Annotated[Path | None, typer.Option(metavar="FILE", help="The head's run file.")] = None,
    pytest_argument: measuring.PytestArguments = None,
    no_comment: Annotated[
        bool, typer.Option("--no-comment", help="In GitHub Actions, do not comment on the pull request.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Also list what stayed the same.")] = False,
    db: Db = None,
    server: Server = None,
    output_format: CheckFormatOption = CheckFormat[TEXT],
    **files: Path | None,
) -> None:
    """Fail if the checkout is worse than its merge base.

    It measures both, side by side. Exits with 1 if anything got worse, and with 3 if that cannot be told.

    \b
    Examples:
      perfboard check --base origin/main
      perfboard check --base main --exact-only
    """
    from perfboard.cli.progress import progress_bar
    from perfboard.report.delivery import deliver
    from perfboard.runner.check.driver import run_check
    from perfboard.runner.check.preparation import CheckRequest

    config = measuring.with_limits(measuring.with_resolved_suites(load_config(db=db)), timeout, budget)
    if setup is not None:
        config = dataclasses.replace(config, setup=setup)
    if server is not None:
        config = dataclasses.replace(config, server=server)
    if base_run or head_run:
        if not (base_run and head_run) or paths or select or base_python or compiler:
            raise PerfboardError("give both --base-run and --head-run, and nothing that chooses what to measure")
        found = _check_run_files(config, base_run, head_run, accept or (), exact_only)
    elif base is None:
        raise PerfboardError("say what to compare with, as in `perfboard check --base origin/main`")
    else:
        request = CheckRequest(
            ref=base,
            paths=measuring.resolve_suite_names(paths or ()),
            pytest_arguments=measuring.pytest_arguments(select, compiler, pytest_argument),
            accept=accept or (),
            exact_only=exact_only,
            own_benchmarks=own_benchmarks,
            base_python=base_python,
            variant=measuring.variant_of(compiler),
        )
        with progress_bar() as on_progress:
            found = run_check(config, request, on_progress=on_progress)
    try:
        print_report(found, output_format, everything)
    finally:  # the report files are written even if standard output is a closed pipe
        for line in deliver(found, files, comment=not no_comment):
            warn(line)
    raise typer.Exit(found.status)


def _check_run_files(
    config: Config, base_run: Path, head_run: Path, accept: Sequence[str], exact_only: bool
) -> CheckResult:
    """Checks two run files. Where the repository has their commits, its trailers and the base's settings apply too."""
    from perfboard.analysis.check.conclusion import compare_runs, flag_patterns
    from perfboard.results.runfile import read_run
    from perfboard.runner.check.merge_base import accepted_between, no_looser_than

    base, head = read_run(base_run), read_run(head_run)
    patterns = accepted_between(config.root, base, head) | flag_patterns(accept)
    policy = no_looser_than(config, base.commit.sha if base.commit else None).policy
    return compare_runs(base, head, patterns, policy, exact_only)
