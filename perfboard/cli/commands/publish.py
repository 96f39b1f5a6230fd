"""Implements `perfboard publish`, which writes the dashboard as a static site."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from perfboard.cli.options import Db, Format, NoCode, OutputFormat, ProjectName
from perfboard.cli.output import echo, print_json
from perfboard.cli.stores import open_project, open_store
from perfboard.config import load_config


def publish(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="A new or empty folder, or one published to before.")
    ],
    no_code: NoCode = False,
    commits: Annotated[
        int, typer.Option(min=2, metavar="N", help="How many of the newest commits a history shows.")
    ] = 200,
    db: Db = None,
    project: ProjectName = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Write the dashboard as a static site.

    It has the overview, alerts, histories and diffs, and suits GitHub Pages.

    \b
    Example:
      perfboard publish site --no-code
    """
    from perfboard.analysis.project import choose_project, is_configured
    from perfboard.report import text
    from perfboard.runner.git import commit_urls
    from perfboard.ui.page import Site
    from perfboard.ui.static import files, publishing

    config = load_config(db=db)
    with open_store(config, no_code) as store:
        name = choose_project(store, project, config.project)
        where = Site(commit_urls.commit_url(config) if is_configured(name, config) else None, code=not no_code)
        done = publishing.publish(open_project(store, name, config), folder, where, commits)
    if output_format is Format.JSON:
        print_json({"index": str(folder / files.INDEX), **asdict(done)})
        return
    counts = (done.alerts, "alert"), (done.benchmarks, "benchmark"), (done.explanations, "explanation")
    removed = f"; removed {text.plural(done.removed, 'stale file')}" if done.removed else ""
    echo(f"Published {', '.join(text.plural(*count) for count in counts)}{removed}: {folder / files.INDEX}")
