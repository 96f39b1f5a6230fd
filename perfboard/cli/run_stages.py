"""Carries out `perfboard run`. It is apart from `commands/run.py` so that `--help` need not load its imports."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from perfboard.analysis.alerts.updating import AlertUpdate
from perfboard.analysis.check.bisection import Bisection
from perfboard.cli.measuring import report_step
from perfboard.cli.options import Format
from perfboard.cli.output import console, echo, print_json, warn
from perfboard.cli.progress import progress_meter
from perfboard.cli.stores import print_alert_changes, try_update_alerts
from perfboard.config import Config
from perfboard.errors import MeasurementError
from perfboard.exit_status import Exit
from perfboard.report import json
from perfboard.report.json import bisection_document
from perfboard.report.terminal import print_bisection
from perfboard.report.text import with_reason
from perfboard.results import Status
from perfboard.results.run import Run
from perfboard.results.scope import Shard
from perfboard.runner.git.checkout import read_commit
from perfboard.runner.machine import busy_warning
from perfboard.runner.nightly import follow_up
from perfboard.runner.nightly.driver import Nightly
from perfboard.runner.nightly.jobs import Executor, run_locally
from perfboard.runner.sessions.journal import Progress
from perfboard.runner.task import MeasurementTask, has_test_filter

LISTED_SKIPS = 10  # if more benchmarks than this are skipped for one reason, they share a line


class RunStages:
    """Takes one `perfboard run` through its stages: `measure`, `follow_up`, `report` and `exit`.

    It keeps only a summary of each run, so that memory does not grow with the number of commits.
    """

    def __init__(self, task: MeasurementTask, config: Config, shard: Shard | None, output_format: Format) -> None:
        self.task, self.config, self.shard, self.is_text = task, config, shard, output_format is Format.TEXT
        self.runs: list[dict[str, Any]] = []
        self.benchmarks = set[str]()
        self.bisections: list[tuple[int, Bisection]] = []
        self.update: AlertUpdate | None = None
        self.changed = set[int]()
        self.is_stored = self.has_empty_run = False

    def measure(
        self, shas: Sequence[str] | None, output: Path | None, again: bool, executor: Executor = run_locally
    ) -> None:
        """Measures and stores the commits `shas`, or the checkout if that is None."""
        is_timed_here = shas != [] and not self.task.exact_only and not self.task.remote
        warnings = list(filter(None, [busy_warning()])) if is_timed_here else []
        with progress_meter(len(shas or [None])) as progress:

            def on_progress(now: Progress) -> None:
                if warnings:  # not earlier, so that a command with a mistake prints only its error
                    warn(f"warning: {warnings.pop()}")
                progress(now)

            def on_start(sha: str) -> None:
                progress.start_commit(next(started), f"{sha[:8]}  {read_commit(self.config.root, sha).subject}")

            started = itertools.count()
            nightly = Nightly(self.task, self.shard, output, again, on_progress)
            if shas is None:
                self._add_run(*nightly.measure_checkout())
            elif shas:
                with contextlib.closing(nightly.measure_commits(shas, executor, on_start)) as runs:
                    for run, path in runs:
                        self._add_run(run, path)

    def _add_run(self, run: Run, path: Path) -> None:
        self.runs.append(_summary(run) | {"file": str(path)})
        self.benchmarks |= {self.config.policy.current_name(result.benchmark) for result in run.results}
        self.is_stored |= bool(run.results)
        is_excused = run.problem or (run.scope.shard and not run.results)  # a shard may have no benchmarks
        self.has_empty_run |= not run.measured and not is_excused
        if self.is_text:
            _print_run(run)

    def update_alerts(self) -> AlertUpdate | None:
        self.update = try_update_alerts(self.task.store, self.config.project, self.config)
        self.changed |= {alert.id for alert in self.update.changed} if self.update else set()
        return self.update

    def follow_up(self, confirm: bool, bisect: bool, is_nightly: bool) -> None:
        """Updates the alerts, then confirms suspected changes and bisects them, as asked, and profiles their causes.

        Someone who measures only local edits or a side branch is not made to wait for the tracked branch's
        confirmations.
        """
        update = self.update_alerts() if self.is_stored or is_nightly else None
        if update is None:
            return
        is_narrowed = self.shard or self.task.paths or has_test_filter(self.task.pytest_arguments)
        benchmarks = self.benchmarks if is_narrowed and self.runs else None
        is_tracked = any(run["commit"] in update.project.positions and not run["dirty"] for run in self.runs)
        is_confirming = confirm and (is_tracked or bisect or not self.runs)
        if is_confirming and not self.task.exact_only:
            follow_up.confirm(self.task, update, benchmarks)
            self.update_alerts()
        if bisect:
            for number, found in follow_up.narrow(self.task, self.update_alerts, benchmarks, report_step):
                self.bisections.append((number, found))
                if self.is_text:
                    print(f"\nalert {number}:")
                    print_bisection(console(), found)
        if (bisect or is_confirming) and self.update:
            changed = [alert for alert in self.update.alerts if alert.id in self.changed]
            follow_up.explain(self.task, self.update.project, changed, benchmarks)
            if changed:
                self.update_alerts()  # so that the report finds the profiles

    def report(self) -> None:
        """Prints where the runs went, and the alerts that they raised or changed."""
        update, store = self.update, self.task.store.name
        if update:
            update = dataclasses.replace(update, changed=[a for a in update.alerts if a.id in self.changed])
        single_run = self.runs[0] if len(self.runs) == 1 else {}
        if self.is_text:
            if single_run:
                echo(f"run file: {single_run['file']}")
            if self.is_stored:
                echo(f"stored in {store}")
            print_alert_changes(update)
            return
        alerts = [json.alert_document(update.project, alert) for alert in update.changed] if update else []
        bisections = [bisection_document(found) | {"alert": number} for number, found in self.bisections]
        print_json(single_run | {"runs": self.runs, "store": store, "alerts": alerts, "bisections": bisections})

    def exit(self) -> None:
        """Ends the command with status 3 if a run measured nothing, or a benchmark or a build failed."""
        if self.has_empty_run:
            raise MeasurementError("nothing was measured: no test that uses `perf` or `benchmark` gave a metric")
        if any(run["problem"] or run[Status.FAILED] for run in self.runs):
            raise typer.Exit(Exit.FAILED)


def _summary(run: Run) -> dict[str, Any]:
    listed = {
        status.value: [{"benchmark": result.benchmark, "reason": result.reason} for result in run.with_status(status)]
        for status in (Status.FAILED, Status.SKIPPED)
    }
    fields = {"run": run.id, "commit": run.commit and run.commit.sha, "dirty": run.dirty, "measured": run.measured}
    return fields | listed | {"problem": run.problem}


def _print_run(run: Run) -> None:
    failed, skipped = run.with_status(Status.FAILED), run.with_status(Status.SKIPPED)
    common = {reason: n for reason, n in Counter(result.reason for result in skipped).items() if n > LISTED_SKIPS}
    for result in (*failed, *(result for result in skipped if result.reason not in common)):
        echo(f"{result.status}: {with_reason(result.benchmark, result.reason)}")
    for reason, count in common.items():
        echo(f"skipped: {with_reason(f'{count} benchmarks', reason)}")
    if run.problem:
        echo(f"skipped the commit {run.commit.short if run.commit else 'in the checkout'}: {run.problem}")
        return
    place = f"at {run.commit.short}" if run.commit else "with no git commit, so outside any history"
    if run.dirty:
        place += " with local edits or untracked files, so off the trend line"
    echo(f"{run.measured} measured, {len(failed)} failed, {len(skipped)} skipped {place} (run {run.id[:8]})")
