"""Implements `perfboard db`, whose commands copy, back up, check and prune a store."""

from __future__ import annotations

import enum
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli.options import Db, Format, OutputFormat
from perfboard.cli.output import echo, print_json
from perfboard.cli.stores import open_project
from perfboard.config import load_config
from perfboard.errors import PerfboardError

if TYPE_CHECKING:
    from perfboard.store.database import Database

_DAYS = {"": 1, "d": 1, "w": 7, "y": 365}


class PrunablePart(enum.StrEnum):
    """Lists the choices of `prune --only`."""

    SAMPLES = "samples"
    ARTIFACTS = "artifacts"


def copy(
    stores: Annotated[
        list[str], typer.Argument(metavar="[SOURCE] TARGET", help="Paths or URLs. Default source: the store.")
    ],
    replace: Annotated[bool, typer.Option("--replace", help="Delete what the target holds.")] = False,
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Copy a whole store into an empty SQLite or PostgreSQL database.

    The copy is there whole or not at all.

    \b
    Example:
      perfboard db copy .perfboard/results.db postgresql://perfboard@db/perfboard
    """
    from perfboard.report.text import plural
    from perfboard.store.database import display_name
    from perfboard.store.maintenance import copying

    if len(stores) + (db is not None) > 2 or not all(stores):
        raise PerfboardError("give one source and one target: perfboard db copy SOURCE TARGET")
    target = load_config(db=stores[-1]).db_to_write()
    with _open_unmigrated(stores[0] if len(stores) == 2 else db) as source:
        rows = copying.copy(source, target, replace)
    line = f"copied {plural(rows['runs'], 'run')} and {plural(rows['points'], 'point')} to {display_name(target)}"
    _report(output_format, [line], source=source.name, target=display_name(target), rows=rows)


def backup(
    path: Annotated[str, typer.Argument(metavar="FILE|FOLDER", help="In a folder, the file is named by the time.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace the file, once the new one is whole.")] = False,
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Write the store, as it is at one moment, to an SQLite file.

    Others may go on writing.

    \b
    Example:
      perfboard db backup backups/
    """
    from perfboard.report.text import plural
    from perfboard.store.maintenance.copying import back_up

    if "://" in path:
        raise PerfboardError("a backup is a file; `perfboard db copy` writes to a database's URL")
    file = Path(os.path.expanduser(path)).absolute()
    if os.path.isdir(file) or path.endswith(os.sep):
        file /= f"perfboard-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.db"
    with _open_unmigrated(db) as source:
        runs = back_up(source, file, replace)
    size = file.stat().st_size
    line = f"backed up {plural(runs, 'run')} to {file} ({_format_size(size)})"
    _report(output_format, [line], store=source.name, file=str(file), runs=runs, bytes=size)


def check(db: Db = None, output_format: OutputFormat = Format.TEXT) -> None:
    """Look for damage in the store.

    It checks the file, the references, the artifacts' hashes and that each run is whole. Exits with 2 on a problem.

    \b
    Example:
      perfboard db check
    """
    from perfboard.report.text import plural
    from perfboard.store.maintenance.integrity import check_integrity

    with _open_unmigrated(db) as database:
        found = check_integrity(database)
    lines = [f"ok: {database.name} has {plural(found.runs, 'run')} and {plural(found.artifacts, 'artifact')}"]
    if found.unverified:
        lines.append(f"not checked: the values of {plural(found.unverified, 'run')} that an earlier release stored")
    _report(output_format, found.problems or lines, store=database.name, ok=not found.problems, **vars(found))
    if found.problems:
        raise PerfboardError(f"the store {database.name} is damaged; restore a backup, or import its run files anew")


def prune(
    older_than: Annotated[
        str, typer.Option(metavar="AGE|DATE", help="Such as 30d, 12w, 1y or 2026-01-31, by when a run started.")
    ] = "90d",
    only: Annotated[PrunablePart | None, typer.Option(help="Delete only these. Default: both.")] = None,
    project: Annotated[str | None, typer.Option(metavar="NAME", help="Only this project. Default: all.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be deleted, and delete nothing.")] = False,
    no_compact: Annotated[
        bool, typer.Option("--no-compact", help="Do not shrink the database, since that blocks its other users.")
    ] = False,
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Delete old samples and artifacts.

    Every value stays, and so does what open alerts and baselines need.

    \b
    Example:
      perfboard db prune --older-than 180d --dry-run
    """
    from perfboard.analysis.project import choose_project
    from perfboard.analysis.retention import old_runs
    from perfboard.report.text import plural
    from perfboard.store import ResultStore, StoreError
    from perfboard.store.maintenance.pruning import Pruner, size_of

    before, config = _parse_cutoff(older_than), load_config(db=db)
    with ResultStore(config.db, create=False) as store:
        names = store.projects() if project is None else [choose_project(store, project, project)]
        chosen = [old_runs(open_project(store, name, config), before) for name in names]
    runs = [run for prunable, _ in chosen for run in prunable]
    kept = sum(len(needed) for _, needed in chosen)
    with _open_unmigrated(db) as database:
        for_samples = [] if only is PrunablePart.ARTIFACTS else runs
        for_artifacts = [] if only is PrunablePart.SAMPLES else runs
        pruner = Pruner(database, for_samples, for_artifacts)
        found, size = pruner.prunable(), size_of(database)
        if not dry_run:
            pruner.delete()
        if not dry_run and not no_compact:
            try:
                pruner.compact()
            except StoreError as error:
                raise StoreError(f"pruned, but the space was not given back, because {error}") from None
        after = size_of(database)
    lines = [
        f"{'would delete' if dry_run else 'deleted'} the samples of {plural(found.samples, 'point')} and "
        f"{plural(found.artifacts, 'artifact')} ({_format_size(found.bytes)}), "
        f"from {plural(len(runs), 'run')} before {before:%Y-%m-%d}",
    ]
    if kept:
        lines.append(f"open alerts and baselines keep those of {plural(kept, 'old run')}")
    lines.append(
        f"the store takes {_format_size(after)}"
        if dry_run
        else f"the store takes {_format_size(after)}, and took {_format_size(size)}"
    )
    counts = {"runs": len(runs), "kept_runs": kept, **vars(found), "size_before": size, "size_after": after}
    _report(output_format, lines, store=database.name, dry_run=dry_run, before=before.isoformat(), **counts)


def _open_unmigrated(db: str | None) -> Database:
    """Opens the store without migrating it, so that a backup made after an upgrade still suits the earlier release."""
    from perfboard.store.database import Database

    return Database(load_config(db=db).db, create=False, migrate=False)


def _parse_cutoff(text: str) -> datetime:
    """Returns the time that `--older-than` stands for, from an age or a date."""
    try:
        if age := re.fullmatch(r"([0-9]{1,5})([dwy]?)", text):
            return datetime.now(UTC) - timedelta(days=int(age[1]) * _DAYS[age[2]])
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise PerfboardError(f"--older-than takes an age such as 90d, 12w or 1y, or a date, not {text!r}") from None


def _format_size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)


def _report(output_format: Format, lines: list[str], **document: object) -> None:
    if output_format is Format.JSON:
        print_json(document)
    else:
        echo("\n".join(lines))
