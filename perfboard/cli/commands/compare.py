"""Implements `perfboard compare`, which compares two commits or variants that are already measured."""

import enum
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli.options import Db, NoCode, ProjectName
from perfboard.cli.output import open_output, print_report, warn
from perfboard.cli.stores import open_project, open_store
from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.report.formats import FORMATS, TEXT

if TYPE_CHECKING:
    from perfboard.analysis.compare.model import Comparison
    from perfboard.analysis.project import Project

HTML = "html"  # not in the table of formats, since the page is made from the store as well as from the comparison
CompareFormat = enum.StrEnum("CompareFormat", [TEXT, *FORMATS, HTML])  # type: ignore[misc]


def compare(
    base: Annotated[
        str,
        typer.Argument(
            metavar="BASE",
            help="A git revision, a stored branch, or the start of a hash or run id; "
            "any of those with @VARIANT; or a variant, for its latest commit.",
        ),
    ],
    head: Annotated[str, typer.Argument(metavar="HEAD", help="The side to judge, in the same form.")],
    everything: Annotated[bool, typer.Option("--all", help="Also list what stayed the same.")] = False,
    db: Db = None,
    project: ProjectName = None,
    output_format: Annotated[
        CompareFormat, typer.Option("--format", help="How to print it; html is one self-contained page.")
    ] = CompareFormat[TEXT],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="A file for the html. Default: standard output."),
    ] = None,
    no_code: NoCode = False,
) -> None:
    """Compare two measured commits or variants.

    Exits with 1 if anything got worse.

    \b
    Examples:
      perfboard compare HEAD~1 HEAD
      perfboard compare HEAD@torch-2.11 HEAD@torch-2.13
    """
    from perfboard.analysis.project import choose_project

    if output and output_format != HTML:
        raise PerfboardError("--output is for --format html; redirect the other formats with >")
    config = load_config(db=db)
    with open_store(config, no_code) as store:
        chosen = open_project(store, choose_project(store, project, config.project), config)
        comparison = _compare_names(chosen, config.root, base, head)
        if output_format == HTML:
            from perfboard.ui.static.comparison import comparison_page

            page = comparison_page(chosen, comparison)
            with open_output(output, store.name) as file:
                file.write(page)
    if output_format != HTML:
        print_report(comparison, output_format, everything)
    raise typer.Exit(comparison.status)


def _compare_names(project: "Project", root: Path, base: str, head: str) -> "Comparison":
    """Compares what two names stand for. If the base has no run, its nearest measured ancestor is used."""
    from perfboard.analysis.compare import commits
    from perfboard.analysis.compare.sides import distance_to_measured, find_side
    from perfboard.report.text import plural
    from perfboard.runner.git import commands

    resolve = functools.partial(commands.resolve, root)
    head_side, sha = find_side(project, head, resolve), resolve(base)
    line = (commands.try_git(root, "rev-list", "--first-parent", sha, "--") or "").split() if sha else []
    if distance := distance_to_measured(project, line, head_side):
        warn(f"{base} has no run, so the base is {line[distance][:8]}, {plural(distance, 'commit')} before it")
        base = line[distance]
    return commits.compare(project, find_side(project, base, resolve), head_side)
