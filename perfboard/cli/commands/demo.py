"""Implements `perfboard demo`, which measures a made-up history and serves its dashboard."""

from __future__ import annotations

import dataclasses
import time
from typing import Annotated

import typer

from perfboard.cli.options import Db, Format, Host, OutputFormat, Port
from perfboard.cli.output import console, print_json, warn
from perfboard.cli.stores import open_project
from perfboard.config import load_config


def demo(
    no_serve: Annotated[bool, typer.Option("--no-serve", help="Stop before serving the dashboard.")] = False,
    db: Db = None,
    host: Host = "127.0.0.1",
    port: Port = 8050,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Try perfboard on a dozen commits of a small project.

    It measures them in a scratch repository, prints what is flagged and serves the dashboard.

    \b
    Examples:
      perfboard demo
      perfboard demo --no-serve
    """
    from perfboard.analysis.alerts.updating import AlertUpdate, update_alerts
    from perfboard.analysis.views.history import regressions
    from perfboard.cli import demo
    from perfboard.cli.commands.serve import serve_dashboard
    from perfboard.cli.demo import COMMITS
    from perfboard.cli.progress import progress_bar
    from perfboard.report import json, terminal, text
    from perfboard.runner.nightly import follow_up
    from perfboard.runner.task import MeasurementTask
    from perfboard.store import ResultStore

    config, started = load_config(db=db), time.monotonic()
    with ResultStore(config.db_to_write()) as store:
        folder = config.work_folder() / "demo"
        warn(f"Measuring {len(COMMITS)} commits in {folder}")
        with progress_bar() as on_progress:
            for measured in demo.measure(folder, on_progress):
                store.add(measured)
                assert measured.commit is not None
                warn(f"  {measured.commit.short}  {measured.commit.subject}")
        config = dataclasses.replace(load_config(folder), db=config.db)

        def analyse() -> AlertUpdate:
            return update_alerts(open_project(store, demo.PROJECT, config))

        # A nightly follows up in the same way. The model is left out, since its compiler explains it with no profile.
        task = MeasurementTask(dataclasses.replace(config, branch="main"), store, log=warn)
        follow_up.confirm(task, analyse(), [demo.PLAIN_BENCHMARK])
        update = analyse()
        follow_up.explain(task, update.project, update.alerts, [demo.PLAIN_BENCHMARK])
        update = analyse()
        project, flagged = update.project, [alert for alert in update.alerts if not alert.withdrawn]
        if output_format is Format.JSON:
            found = {
                "regressions": json.regressions_document(regressions(project)),
                "alerts": [json.alert_document(project, alert) for alert in flagged],
            }
            print_json({"repository": str(folder), "store": store.name, **found})
        else:
            print(f"\n{text.plural(len(flagged), 'commit')} flagged, after {time.monotonic() - started:.0f} s:\n")
            terminal.print_alerts(console(), project, flagged)
            print(f"stored in {store.name}, as project {demo.PROJECT}")
    if not no_serve:
        serve_dashboard(config, None, host, port)
