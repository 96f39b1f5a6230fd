"""Implements `perfboard export`, which prints every stored value."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from perfboard.cli.options import Db, ProjectName
from perfboard.cli.output import open_output
from perfboard.config import load_config
from perfboard.errors import PerfboardError


class ExportFormat(enum.StrEnum):
    """Lists the choices of `export --format`."""

    CSV = "csv"
    JSON = "json"


def export(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A file to write. Default: standard output.")
    ] = None,
    db: Db = None,
    project: ProjectName = None,
    output_format: Annotated[ExportFormat, typer.Option("--format", help="How to write it.")] = ExportFormat.CSV,
) -> None:
    """Print every stored value, one a row.

    Times are in seconds.

    \b
    Example:
      perfboard export --output results.csv
    """
    from perfboard.report import export as writers
    from perfboard.store import ResultStore

    write = writers.write_csv if output_format is ExportFormat.CSV else writers.write_json
    with ResultStore(load_config(db=db).db, create=False) as store:
        if project is not None and project not in store.projects():
            raise PerfboardError(f"the store has no project {project}; it has {', '.join(store.projects()) or 'none'}")
        with open_output(output, store.name) as file:
            write(store.each_run(project, artifacts=False), file, store.commits)
