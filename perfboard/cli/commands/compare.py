"""The command that compares two measured commits or variants."""

import enum
import functools
from pathlib import Path
from typing import Annotated

import typer

from perfboard.cli.options import Db, NoCode, ProjectName
from perfboard.cli.output import console, open_output, print_json, warn
from perfboard.cli.stores import open_project, open_store
from perfboard.config import load_config
from perfboard.errors import PerfboardError


class CompareFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"


def compare(
    base: Annotated[
        str,
        typer.Argument(
            metavar="BASE",
            help="A git revision, a stored branch, or the start of a hash or run id; "
            "any of those with @VARIANT; or a variant, for its latest commit.",
        ),
    ],
    head: Annotated[str, typer.Argument(metavar="HEAD", help="The same.")],
    everything: Annotated[bool, typer.Option("--all", help="Also list what stayed the same.")] = False,
    db: Db = None,
    project: ProjectName = None,
    output_format: Annotated[
        CompareFormat, typer.Option("--format", help="How to print it; html is one self-contained page.")
    ] = CompareFormat.TEXT,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A file for the html. Else standard output.")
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
    from perfboard.analysis.compare import commits
    from perfboard.analysis.compare.sides import distance_to_measured, find_side
    from perfboard.analysis.project import choose_project
    from perfboard.report import json, terminal, text
    from perfboard.runner.git import commands

    if output and output_format is not CompareFormat.HTML:
        raise PerfboardError("--output is for --format html; redirect the other formats with >")
    config = load_config(db=db)
    with open_store(config, no_code) as store:
        chosen = open_project(store, choose_project(store, project, config.project), config)
        resolve = functools.partial(commands.resolve, config.root)
        after, sha = find_side(chosen, head, resolve), resolve(base)
        line = (commands.try_git(config.root, "rev-list", "--first-parent", sha, "--") or "").split() if sha else []
        if distance := distance_to_measured(chosen, line, after):
            warn(f"{base} has no run, so the base is {line[distance][:8]}, {text.plural(distance, 'commit')} before it")
            base = line[distance]
        comparison = commits.compare(chosen, find_side(chosen, base, resolve), after)
        if output_format is CompareFormat.HTML:
            from perfboard.ui.static.comparison import comparison_page

            page = comparison_page(chosen, comparison)
            with open_output(output, store.name) as file:
                file.write(page)
    if output_format is CompareFormat.JSON:
        print_json(json.comparison_document(comparison))
    elif output_format is CompareFormat.TEXT:
        terminal.print_comparison(console(), comparison, everything)
    raise typer.Exit(comparison.status)
