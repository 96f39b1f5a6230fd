"""Implements `perfboard push`, which sends run files to a server."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli.options import Format, OutputFormat, Server
from perfboard.cli.output import echo, print_json, warn
from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit

if TYPE_CHECKING:
    from perfboard.client.push import PushReport


def push(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...",
            help="Run files, and folders of them. Default: those in .perfboard/runs that it has not yet sent.",
        ),
    ] = None,
    server: Server = None,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="The project. Default: each run's own.")] = None,
    retries: Annotated[
        int, typer.Option(min=0, max=100, metavar="N", help="How often to try again, with growing pauses.")
    ] = 4,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Upload run files to a server.

    The token is in PERFBOARD_TOKEN. What cannot be sent waits in .perfboard/outbox, and the next push sends it. Exits
    with 2 unless all are stored.

    \b
    Example:
      perfboard push run.json.gz --server http://127.0.0.1:8050
    """
    from perfboard.client.outbox import Outbox
    from perfboard.client.push import Pusher, run_files
    from perfboard.client.server import ServerClient

    config = load_config()
    if not (url := server or config.server):
        raise PerfboardError("name the server with --server, PERFBOARD_SERVER or `server` under [tool.perfboard]")
    connection = ServerClient(url, retries, warn)
    outbox, reports = Outbox(config, connection.url), list["PushReport"]()
    for report in Pusher(connection, outbox, project or None).send(run_files(paths) if paths else outbox.unsent()):
        if report.error and report.error not in (earlier.error for earlier in reports):
            warn(f"error: {report.error}")
        if report.warning:
            warn(f"warning: {report.file}: {report.warning}")
        if output_format is Format.TEXT:
            echo(f"{report.file}: {_outcome_text(report)}")
        reports.append(report)
    if output_format is Format.JSON:
        print_json([dataclasses.asdict(report) for report in reports])
    else:
        _print_summary(reports)
    if any(report.error for report in reports):
        raise typer.Exit(Exit.USAGE)


def _outcome_text(report: PushReport) -> str:
    from perfboard.client.push import PushOutcome

    if report.outcome is PushOutcome.KEPT:
        return f"kept in {Path(report.copy).parent} for the next push" if report.copy else "not sent"
    return f"{report.outcome}, and set aside as {report.copy}" if report.copy else report.outcome


def _print_summary(reports: list[PushReport]) -> None:
    if not reports:
        print("There is nothing to send.")
    for name, count in {report.project: report.open_alerts for report in reports if not report.error}.items():
        if count:
            echo(f"alerts of {name}: {count} open or acknowledged")
