"""The commands that add runs to the store."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfboard.cli.common import (
    Db,
    Format,
    Host,
    OutputFormat,
    Port,
    console,
    open_project,
    print_json,
    progress_bar,
    warn,
)
from perfboard.config import Config, load_config
from perfboard.errors import Exit, MeasurementError, PerfboardError
from perfboard.results import Run, Status
from perfboard.results.runfile import RunFileError, read_run

if TYPE_CHECKING:
    from perfboard.analysis.alerts import Update
    from perfboard.store import Store

LISTED_ALERTS = 10  # after a run or an import; a first import can raise hundreds


def run(
    paths: Annotated[
        list[str] | None, typer.Argument(help="Suites. Else those configured, else the built-in ones.")
    ] = None,
    select: Annotated[
        str | None, typer.Option("-k", metavar="EXPRESSION", help="Only the benchmarks that match, as in pytest.")
    ] = None,
    variant: Annotated[str, typer.Option(metavar="LABEL", help="Keep this run's series apart, as LABEL.")] = "",
    output: Annotated[Path | None, typer.Option(help="Where to write the run file. Else in .perfboard/runs.")] = None,
    pytest_argument: Annotated[
        list[str] | None, typer.Option("--pytest", metavar="ARGUMENT", help="Passed on to pytest; may be repeated.")
    ] = None,
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Measure the checkout as it stands, store the run, and print the alerts that it raises or changes.

    Example: perfboard run benchmarks -k "not slow"
    """
    from perfboard.report import documents
    from perfboard.runner.suites import run_suites
    from perfboard.store import Store, StoreError

    config = load_config(db=db)
    arguments = [f"--perfboard-variant={variant}", *(["-k", select] if select else []), *(pytest_argument or [])]
    with Store(config.db_to_write()) as store:  # first, so that a wrong store costs no measuring
        with progress_bar() as on_progress:
            measured, path = run_suites(config, paths or (), arguments, output, on_progress)
        try:
            if measured.results:
                store.add(measured)
        except StoreError as error:
            raise StoreError(f"{error}. The run is safe in {path}; `perfboard import` takes it") from None
        update = _update(store, measured.project, config) if measured.results else None
        if output_format is Format.JSON:
            changed = [documents.alert_document(update.project, alert) for alert in update.changed] if update else []
            print_json(_summary(measured) | {"file": str(path), "store": store.name, "alerts": changed})
        else:
            _print_run(measured)
            print(f"run file: {path}" + f"\nstored in {store.name}" * bool(measured.results))
            _print_update(update)
    if not measured.measured:
        raise MeasurementError("nothing was measured: no test that uses `perf` or `benchmark` gave a metric")
    if measured.having(Status.FAILED):
        raise typer.Exit(Exit.FAILED)


def _update(store: Store, project: str, config: Config) -> Update | None:
    """The runs are stored by now, so trouble here costs nothing that the next command cannot make up."""
    from perfboard.analysis.alerts import update_alerts
    from perfboard.store import StoreError

    try:
        return update_alerts(open_project(store, project, config))
    except StoreError as error:
        warn(f"warning: the alerts were not updated: {error}")
        return None


def _print_update(update: Update | None) -> None:
    from perfboard.report import alerts as words
    from perfboard.report import terminal_alerts
    from perfboard.report.escaping import printable

    if update and update.alerts:
        print()
        terminal_alerts.print_alerts(console(), update.project, update.changed[:LISTED_ALERTS])
        news = f"{len(update.changed)} new or changed; now {words.tally(update.alerts)}"
        print(printable(f"alerts of {update.project.name}: {news} (`perfboard alerts` lists them)"))


def _summary(run: Run) -> dict[str, object]:
    listed = {
        status.value: [{"benchmark": result.benchmark, "reason": result.reason} for result in run.having(status)]
        for status in (Status.FAILED, Status.SKIPPED)
    }
    return {
        "run": run.id,
        "commit": run.commit and run.commit.sha,
        "dirty": run.dirty,
        "measured": run.measured,
        **listed,
    }


def _print_run(run: Run) -> None:
    from perfboard.report.escaping import printable
    from perfboard.report.text import with_reason

    failed, skipped = run.having(Status.FAILED), run.having(Status.SKIPPED)
    for result in (*failed, *skipped):
        print(printable(f"{result.status}: {with_reason(result.benchmark, result.reason)}"))
    place = f"at {run.commit.short}" if run.commit else "with no git commit, so outside any history"
    edits = " with local edits, so off the trend line" * run.dirty
    print(f"{run.measured} measured, {len(failed)} failed, {len(skipped)} skipped {place}{edits} (run {run.id[:8]})")


def import_(
    paths: Annotated[list[Path], typer.Argument(help="Run files.")],
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Add run files to the store, and update the alerts. One that is there already changes nothing.

    Example: perfboard import .perfboard/runs/*.json.gz
    """
    from perfboard.store import Store

    config, report, projects = load_config(db=db), [], set()
    with Store(config.db_to_write()) as store:
        for path in paths:
            try:
                read = read_run(path)
                outcome = "stored" if store.add(read) else "already stored"
                projects.add(read.project)
            except (RunFileError, PerfboardError) as error:  # the other files go on
                warn(f"error: {error}")
                outcome = "refused"
            report.append({"file": str(path), "outcome": outcome})
        updates = [_update(store, project, config) for project in sorted(projects)]
        if output_format is Format.JSON:
            print_json(report)
        else:
            console().print("\n".join(f"{entry['file']}: {entry['outcome']}" for entry in report))
            for update in updates:
                _print_update(update)
    if any(entry["outcome"] == "refused" for entry in report):
        raise typer.Exit(Exit.USAGE)


def demo(
    serve: Annotated[bool, typer.Option(help="Serve the dashboard afterwards.")] = True,
    db: Db = None,
    host: Host = "127.0.0.1",
    port: Port = 8050,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Measure a dozen commits of a small model in a scratch repository, and show what is flagged.

    Example: perfboard demo --no-serve
    """
    from perfboard import demo
    from perfboard.analysis.alerts import update_alerts
    from perfboard.analysis.history import regressions
    from perfboard.cli.read import serve_dashboard
    from perfboard.report import documents, terminal_alerts, text
    from perfboard.store import Store

    config, started = load_config(db=db), time.monotonic()
    with Store(config.db_to_write()) as store:
        folder = config.work_folder() / "demo"
        warn(f"Measuring {len(demo.STORY)} commits in {folder}")
        with progress_bar() as on_progress:
            for measured in demo.measure(folder, on_progress):
                store.add(measured)
                assert measured.commit is not None
                warn(f"  {measured.commit.short}  {measured.commit.subject}")
        config = dataclasses.replace(load_config(folder), db=config.db)
        update = update_alerts(open_project(store, demo.PROJECT, config))
        project, flagged = update.project, [alert for alert in update.alerts if not alert.withdrawn]
        if output_format is Format.JSON:
            found = {
                "regressions": documents.regressions_document(regressions(project)),
                "alerts": [documents.alert_document(project, alert) for alert in flagged],
            }
            print_json({"repository": str(folder), "store": store.name, **found})
        else:
            print(f"\n{text.plural(len(flagged), 'commit')} flagged, after {time.monotonic() - started:.0f} s:\n")
            terminal_alerts.print_alerts(console(), project, flagged)
            print(f"stored in {store.name}, as project {demo.PROJECT}")
    if serve:
        serve_dashboard(config, None, host, port)
