"""Implements `perfboard init`, which sets a project up. The work is done in `cli/init/`."""

from __future__ import annotations

import enum
import os
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli.output import echo
from perfboard.config import load_config

if TYPE_CHECKING:
    from perfboard.cli.init.plan import InitPlan


class CiService(enum.StrEnum):
    """Lists the choices of `--ci`."""

    GITHUB = "github"
    GITLAB = "gitlab"
    NONE = "none"


def init(
    suites: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="The suites. Default: the folders that hold benchmarks."),
    ] = None,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="The branch to track. Default: origin's default, else main.")
    ] = None,
    ci: Annotated[
        CiService | None,
        typer.Option(help="The CI service. Default: GitLab if the project is hosted there, else GitHub."),
    ] = None,
    source: Annotated[
        str | None,
        typer.Option(
            metavar="URL|PATH",
            help="Where CI gets perfboard: git+URL@COMMIT, a wheel's URL, or a path in this repository. "
            "Else where this copy came from, if CI can reach that.",
        ),
    ] = None,
    install: Annotated[
        list[str] | None,
        typer.Option(metavar="COMMAND", help="Installs the project in CI; may be repeated. Default: detected."),
    ] = None,
    shards: Annotated[
        int, typer.Option(min=1, max=256, metavar="N", help="Split GitHub's nightly over this many jobs.")
    ] = 1,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the changes, and write nothing.")] = False,
) -> None:
    """Write this project's settings and CI workflows.

    It only adds. Settings and workflows that are there stay as they are, but for a blank PERFBOARD_SOURCE.
    For GitLab it also makes a local branch, which the nightly's schedule runs on.

    \b
    Examples:
      perfboard init --dry-run
      perfboard init benchmarks --ci gitlab
    """
    from perfboard.cli.init.plan import InitOptions, InitPlan

    plan = InitPlan(load_config(), InitOptions(suites or (), branch, ci, source, install or (), shards))
    if not dry_run:
        plan.write()
    echo("\n\n".join(filter(None, _paragraphs(plan, dry_run))))


def _paragraphs(plan: InitPlan, dry_run: bool) -> list[str]:
    """Returns the output: any diffs, the files, the choices that were made, and the next steps."""
    diffs = [change.diff(os.path.relpath(change.file.path)) for change in plan.changes if dry_run]
    diffs += [branch.diff() for branch in plan.branches if dry_run]
    wrote, added = ("would write", "would add") if dry_run else ("wrote", "added")
    files = []
    for change in plan.changes:
        name = os.path.relpath(change.file.path)
        is_new = change.file.text is None
        files.append(f"{wrote} {name} ({change.description})" if is_new else f"{added} {change.description} to {name}")
    files += [f"{added} the branch {branch.name} ({branch.description})" for branch in plan.branches]
    files += [f"kept {os.path.relpath(path)}: {reason}" for path, reason in plan.kept.items()]
    width = max(map(len, plan.choices), default=0)
    choices = [f"  {name:{width}}  {value}" for name, value in plan.choices.items()]
    steps = [f"  {number}. {step}" for number, step in enumerate(plan.next_steps, 1)]
    ending = "\n".join(["Next:", *steps]) if steps else "There is nothing to do."
    if dry_run:
        ending = "Nothing was written."
    return [*diffs, "\n".join(files), "\n".join(choices), ending]
