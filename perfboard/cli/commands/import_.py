"""Implements `perfboard import`, which adds result files to the store."""

from __future__ import annotations

import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perfboard.cli.options import Db, Format, OutputFormat
from perfboard.cli.output import console, echo, print_json, warn
from perfboard.cli.stores import print_alert_changes, try_update_alerts
from perfboard.config import Config, load_config
from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit

if TYPE_CHECKING:
    from perfboard.plugins.importers.batch import FileReport
    from perfboard.results.run import Run
    from perfboard.store import ResultStore


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def import_(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Result files, gzipped or not, and folders of them.")
    ],
    commit: Annotated[
        str | None, _option("COMMIT", "The commit that was measured: a hash, or a revision here.")
    ] = None,
    date: Annotated[str | None, _option("DATE", "That commit's date, which orders it if git does not know it.")] = None,
    branch: Annotated[str | None, _option("NAME", "The branch that was measured.")] = None,
    machine: Annotated[str | None, _option("NAME", "What it was measured on; `this` for this machine.")] = None,
    variant: Annotated[str | None, _option("LABEL", "The variant that the results belong to.")] = None,
    ignore_dirty: Annotated[
        bool, typer.Option("--ignore-dirty", help="Take runs with uncommitted edits as clean.")
    ] = False,
    better: Annotated[
        list[str] | None,
        _option("[NAME=]WAY", "lower, higher or neither. NAME is a metric or a benchmark; without it, all."),
    ] = None,
    unit: Annotated[list[str] | None, _option("[NAME=]UNIT", "The unit of values that have none, such as ms.")] = None,
    benchmark: Annotated[str | None, _option("NAME", "A name for unnamed results. Default: the file's name.")] = None,
    column: Annotated[
        list[str] | None, _option("NAME=ROLE", "What a CSV column is, such as commit, date, param, measure or ignore.")
    ] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="How to read a date such as 01/02/2026.")
    ] = None,
    decimal_comma: Annotated[
        bool | None, typer.Option("--decimal-comma/--decimal-point", help="How to read a number such as 1,234.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Store nothing, and list the series as read.")] = False,
    db: Db = None,
    project: Annotated[str | None, _option("NAME", "The project. Default: each run's own, else the setting.")] = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Add results to the store, and update the alerts.

    It knows these by their content: run files, pytest-benchmark, asv, Google Benchmark, NVBench, pyperf, hyperfine,
    github-action-benchmark's data.js, and CSV. Results that are already stored are skipped.

    \b
    Examples:
      perfboard import .benchmarks
      perfboard import results.csv --better score=higher --dry-run
    """
    from perfboard.plugins.importers.batch import ImportBatch, ImportOutcome
    from perfboard.plugins.importers.flags import parse_flags, parse_hints

    config = load_config(db=db)
    hints = parse_hints(benchmark, day_first, decimal_comma, column or ())
    flags = parse_flags(config, hints, commit, date, machine, better or (), unit or ())
    flags = dataclasses.replace(
        flags, project=project or None, branch=branch, variant=variant, ignore_dirty=ignore_dirty
    )
    with _open_store(config, dry_run) as store:
        batch, reports = ImportBatch(store, config, flags, dry_run), list["FileReport"]()
        for path, path_reports in batch.add(paths):
            reports += path_reports
            for report in path_reports:
                if report.error:
                    warn(f"error: {report.error}")
            if output_format is Format.TEXT:
                _print_outcome(path, path_reports)
        _print_notes(reports)
        updates = []
        if store and not dry_run:
            updates = [try_update_alerts(store, name, config) for name in sorted(batch.projects)]
        if output_format is Format.JSON:
            print_json([dataclasses.asdict(report) for report in reports])
        else:
            _print_series(batch.unstored)
            for update in updates:
                print_alert_changes(update)
    if any(report.outcome is ImportOutcome.REFUSED for report in reports):
        raise typer.Exit(Exit.USAGE)
    if all(report.outcome is ImportOutcome.PASSED_OVER for report in reports):
        raise PerfboardError("none of these files holds results; give asv's whole results folder")


@contextlib.contextmanager
def _open_store(config: Config, is_dry: bool) -> Iterator[ResultStore | None]:
    """Opens the store, or yields None for a dry run that would otherwise create it."""
    from perfboard.store import ResultStore

    if is_dry and "://" not in config.db and not Path(config.db).exists():
        yield None
    else:
        with ResultStore(config.db_to_write()) as store:
            yield store


def _print_outcome(path: Path, reports: list[FileReport]) -> None:
    """Prints one line on what became of a file, or of all the files in a folder."""
    from perfboard.report.text import plural

    counts = Counter(report.outcome for report in reports)
    is_folder = reports[0].file != str(path)
    summary = ", ".join(
        f"{plural(count, 'file')} {outcome}" if is_folder else outcome for outcome, count in counts.items()
    )
    formats = dict.fromkeys(report.format for report in reports if report.runs)
    if formats.keys() - {"run-file"}:
        runs, values = sum(report.runs for report in reports), sum(report.values for report in reports)
        summary += f" ({', '.join(map(str, formats))}: {plural(runs, 'run')}, {plural(values, 'value')})"
    echo(f"{path}: {summary}")


def _print_notes(reports: list[FileReport]) -> None:
    """Prints each note once, since thousands of files in a folder may have the same one."""
    files = defaultdict[str, list[str]](list)
    for report in reports:
        for note in report.notes:
            files[note].append(report.file)
    for note, (first, *others) in files.items():
        where = f"{first} and {len(others)} more" if others else first
        warn(f"note: {where}: {note}")


def _print_series(runs: list[Run]) -> None:
    """Prints a line for each series that a dry run would add to."""
    from perfboard.report.escaping import one_line
    from perfboard.report.text import plural, quantity

    series = defaultdict[tuple[str, ...], list[float]](list)
    for run in runs:
        for result in run.results:
            for metric in result.metrics:
                series[result.benchmark, metric.name, run.variant, metric.unit, metric.better].append(metric.value)
    out = console()
    for (*names, unit, better), values in series.items():
        about = f"{plural(len(values), 'value')}, last {quantity(values[-1], unit)}, {better} is better"
        out.print(one_line(f"  {' · '.join(filter(None, names))}: {about}", 400))
