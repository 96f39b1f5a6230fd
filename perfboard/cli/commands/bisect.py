"""Implements `perfboard bisect`, which finds the commit behind a change."""

from __future__ import annotations

import dataclasses
from typing import Annotated

import typer

from perfboard.cli import measuring
from perfboard.cli.options import Db, Format, OutputFormat
from perfboard.cli.output import console, print_json
from perfboard.cli.stores import open_project, try_update_alerts
from perfboard.config import load_config
from perfboard.errors import PerfboardError


def bisect(
    what: Annotated[
        str, typer.Argument(metavar="ALERT|BENCHMARK", help="An alert's number or commit; or a benchmark's name.")
    ],
    commits: Annotated[
        list[str] | None, typer.Argument(metavar="[GOOD BAD]", help="After a benchmark: two commits, or GOOD..BAD.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="Follow this metric. Default: the one that got worse.")
    ] = None,
    suites: Annotated[
        list[str] | None, typer.Option("--suite", metavar="PATH", help="Where the benchmark is; may be repeated.")
    ] = None,
    variant: measuring.Variant = "",
    compiler: measuring.CompilerName = "",
    current_benchmarks: measuring.CurrentBenchmarks = False,
    timeout: measuring.Timeout = None,
    budget: measuring.Budget = None,
    pytest_argument: measuring.PytestArguments = None,
    executor: measuring.ExecutorName = None,
    db: Db = None,
    output_format: OutputFormat = Format.TEXT,
) -> None:
    """Find the commit that changed a benchmark, and say why.

    The checkout is not touched. After an interruption, it goes on where it was. Exits with 0 if it names one commit,
    and with 3 if it cannot.

    \b
    Examples:
      perfboard bisect 3
      perfboard bisect test_sort v1.2 main
    """
    from perfboard.analysis.alerts.triage import find_alert
    from perfboard.analysis.alerts.updating import update_alerts
    from perfboard.plugins.executors import with_remote
    from perfboard.report import alert_text
    from perfboard.report.json import bisection_document
    from perfboard.report.terminal import print_bisection
    from perfboard.runner.bisect import driver as searching
    from perfboard.runner.bisect.request import BisectRequest, request_for_alert
    from perfboard.runner.git import commands, history
    from perfboard.store import ResultStore

    ends = [end or "HEAD" for text in commits or () for end in text.split("..")]
    if len(ends) not in (0, 2):
        raise PerfboardError("give an alert, or a benchmark and two commits, as in `perfboard bisect test_sort A B`")
    config = measuring.with_limits(measuring.with_resolved_suites(load_config(db=db)), timeout, budget)
    variant = measuring.variant_of(compiler, variant)
    shas = [history.commit_named(config.root, end) for end in ends]
    with measuring.resumable(), ResultStore(config.db_to_write() if ends else config.db, create=bool(ends)) as store:
        number = None
        if ends:
            question = BisectRequest(shas[0], shas[1], (what,), variant=variant, is_pattern=True)
        else:
            update = update_alerts(open_project(store, config.project, config))
            alert = find_alert(update.alerts, what, commands.resolve(config.root, what))
            number, question = alert.id, request_for_alert(update.project, alert)
        if metric:
            question = dataclasses.replace(question, metrics=((None, metric),))
        arguments = measuring.pytest_arguments(None, compiler, pytest_argument)
        task = measuring.task_for(
            store, config, measuring.resolve_suite_names(suites or ()), arguments, variant, current_benchmarks
        )
        with with_remote(task, executor or config.executor) as there:
            found = searching.bisect(there, question, measuring.report_step)
        revised = try_update_alerts(store, config.project, config)
        now = next((alert for alert in revised.alerts if alert.id == number), None) if revised else None
        if output_format is Format.JSON:
            print_json(bisection_document(found) | {"alert": number})
        else:
            print_bisection(console(), found)
            if now:
                print(f"alert {now.id} ({alert_text.status(now)}) names {now.commit[:8]}")
    raise typer.Exit(found.status)
