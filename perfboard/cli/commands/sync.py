"""Implements `perfboard sync`, which exchanges the history with a git branch or a folder."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli.options import Db, Format, OutputFormat
from perfboard.cli.output import echo, print_json, warn
from perfboard.cli.stores import notify, open_project
from perfboard.config import Config, load_config
from perfboard.errors import PerfboardError

if TYPE_CHECKING:
    from perfboard.sync.storage import HistoryStorage
    from perfboard.sync.synchronizer import SyncSummary

REMOTE, BRANCH = "origin", "perfboard-data"


def sync(
    remote: Annotated[str | None, typer.Option(metavar="NAME|URL", help=f"The git remote. Default: {REMOTE}.")] = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help=f"Its branch. Default: {BRANCH}.")] = None,
    folder: Annotated[str | None, typer.Option(metavar="FOLDER", help="Use this folder instead of a branch.")] = None,
    init: Annotated[bool, typer.Option("--init", help="Start a history if there is none.")] = False,
    notifies: Annotated[
        bool, typer.Option("--notify", help="Also send new alerts to PERFBOARD_SLACK_URL and PERFBOARD_WEBHOOK_URL.")
    ] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Receive, but send nothing.")] = False,
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Exchange the history with a git branch or a folder.

    That is the runs, the triage and which alerts were sent. An empty store is rebuilt from it. Exits with 3 if a
    history is expected there and is missing.

    \b
    Examples:
      perfboard sync --init
      perfboard sync --notify
    """
    from perfboard.cli import demo
    from perfboard.store import ResultStore
    from perfboard.sync.synchronizer import Synchronizer

    if read_only and (init or notifies):
        raise PerfboardError(f"{'--init' if init else '--notify'} has to write, so it cannot go with --read-only")
    config, deliveries = load_config(db=db), []
    place = _choose_storage(config, remote, branch, folder)
    with ResultStore(config.db_to_write()) as store:
        exchange = Synchronizer(store, place, lambda name: open_project(store, name, config), demo.PROJECT)
        try:
            exchange.sync(may_start=init, sends=not read_only)
            if notifies:  # after syncing, when alerts have their final numbers and other jobs' messages are known
                for name in [config.project] if config.project in exchange.projects else exchange.projects:
                    deliveries += notify(store, name, config)
            if any(delivery.sent for delivery in deliveries):
                exchange.sync()
        finally:
            for name, problem in exchange.summary.skipped.items():
                warn(f"warning: skipped {name} in {place.name}: {problem}")
    if output_format is Format.JSON:
        notified = [vars(delivery) for delivery in deliveries]
        print_json({"place": place.name, "store": store.name, **vars(exchange.summary), "notified": notified})
    else:
        _print_summary(place, exchange.summary)


def _choose_storage(config: Config, remote: str | None, branch: str | None, folder: str | None) -> HistoryStorage:
    """Returns where the history is kept, by the flags, else the settings, else the default branch."""
    from perfboard.sync.storage import BranchStorage, FolderStorage

    if "" in (remote, branch, folder):  # probably an unset shell variable, so the default would be a wrong guess
        raise PerfboardError("--remote, --branch and --folder cannot be empty")
    if folder and (remote or branch):
        raise PerfboardError("give either --folder, or --remote and --branch")
    if folder:
        return FolderStorage(Path(folder).expanduser().resolve())
    if "folder" in config.sync and not (remote or branch):
        return FolderStorage((config.root / Path(config.sync["folder"]).expanduser()).resolve())
    return BranchStorage(
        config.root, remote or config.sync.get("remote", REMOTE), branch or config.sync.get("branch", BRANCH)
    )


def _print_summary(place: HistoryStorage, tally: SyncSummary) -> None:
    from perfboard.report.text import plural

    lines = [
        f"{'started a history in' if tally.started else 'synced with'} {place.name}",
        f"received {plural(tally.runs_received, 'run')} and news of {plural(tally.alerts_received, 'alert')}",
        f"sent {plural(tally.runs_sent, 'run')} and news of {plural(tally.alerts_sent, 'alert')}",
    ]
    if tally.runs_kept:
        lines.append(f"not sent: {plural(tally.runs_kept, 'run')} with local edits")
    lines += ["alert {from} of {project} is now alert {to}".format_map(entry) for entry in tally.renumbered]
    echo("\n".join(lines))
