"""Gathers a session's results into a run, writes its run file and adds it to the store."""

import dataclasses
import importlib.util
import itertools
import json
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest

from perfboard.config import load_config
from perfboard.errors import Exit, PerfboardError
from perfboard.plugins.pytest.collector import RESULT, is_benchmark, reason_of
from perfboard.results import Better, Metric, Result, Run, Status
from perfboard.results.runfile import RunFileError, plain, write_run
from perfboard.runner.environment import installed_packages, this_machine
from perfboard.runner.git import read_checkout
from perfboard.runner.suites import new_run_file


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.pytest_config, self.option = config, config.option
        started_in = config.invocation_params.dir
        # From outside any project, the one that holds the tests is meant.
        start = self.option.perfboard_root or (
            started_in if started_in.is_relative_to(config.rootpath) else config.rootpath
        )
        try:
            _refuse_misread_paths(config)
            self.config = load_config(Path(start), self.option.perfboard_db)
        except PerfboardError as error:
            raise pytest.UsageError(str(error)) from None
        self.output = self.option.perfboard_output and started_in / self.option.perfboard_output
        self.started = datetime.now(UTC)
        self.checkout = read_checkout(self.config.root, self.config.branch)  # before a test can change it
        self.results: dict[str, Result] = {}  # by pytest id: a test that runs again replaces its result
        self.total = self.done = 0
        self.summary: list[str] = []

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if self.option.perfboard_driver:
            config.hook.pytest_deselected(items=[item for item in items if not is_benchmark(item)])
            items[:] = filter(is_benchmark, items)
        self.total = len(items)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.results[report.nodeid] = Result(report.nodeid or ".", Status.FAILED, plain(reason_of(report)))

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.tell_driver(json.dumps({"done": self.done, "total": self.total, "benchmark": nodeid}))
        self.done += 1

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if fields := vars(report).pop(RESULT, None):  # taken out, or pytest would hold every sample to the end
            metrics = (
                Metric(**m | {"better": Better(m["better"]), "samples": tuple(m["samples"])}) for m in fields["metrics"]
            )
            self.results[report.nodeid] = Result(
                **fields | {"status": Status(fields["status"]), "metrics": tuple(metrics)}
            )
        elif report.failed and report.when not in ("setup", "call", "teardown"):  # an xdist worker crashed
            self.results[report.nodeid] = Result(report.nodeid, Status.FAILED, reason_of(report))

    def tell_driver(self, line: str) -> None:
        if self.option.perfboard_driver:
            with open(self.option.perfboard_driver, "a") as file:
                file.write(line + "\n")

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self.option.collectonly or exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        checkout = self.checkout
        run = Run(
            *(uuid.uuid4().hex, self.config.project, self.started, this_machine(), self.unique_results()),
            *(checkout.commit, checkout.ancestors, checkout.branch, checkout.dirty),
            *(self.option.perfboard_variant, installed_packages()),
        )
        failed, skipped = (len(run.having(status)) for status in (Status.FAILED, Status.SKIPPED))
        self.summary.append(f"{run.measured} measured, {failed} failed, {skipped} skipped")
        if getattr(getattr(self.pytest_config, "_benchmarksession", None), "disabled", False):
            self.summary.append("timings are off (xdist or --benchmark-disable); exact metrics are still recorded")
        if run.commit is None:
            self.summary.append("there is no git commit here, so the run has no place in a history")
        if not run.measured:
            self.summary.append("nothing was measured: no test that uses `perf` or `benchmark` gave a metric")
        status = Exit.FAILED if failed or not run.measured else Exit.CLEAN
        try:
            if run.results or self.output:
                self.save(run)
        except (PerfboardError, RunFileError) as error:
            self.summary.append(f"error: {error}")
            status = Exit.USAGE
        if status and exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = int(status)

    def unique_results(self) -> tuple[Result, ...]:
        unique: dict[object, Result] = {}
        for nodeid, result in self.results.items():
            if result.identity in unique:
                reason = f"another test is already named {result.benchmark}; give each its own id"
                self.summary.append(f"error: {nodeid}: {reason}")
                result = dataclasses.replace(result, benchmark=nodeid, status=Status.FAILED, reason=reason)
            unique[result.identity] = result
        return tuple(unique.values())

    def save(self, run: Run) -> None:
        path = self.output or new_run_file(self.config)
        write_run(run, path)
        self.tell_driver("written")
        self.summary.append(f"run file: {path}")
        if self.output and not self.option.perfboard_db:
            return
        if not all(map(importlib.util.find_spec, ("sqlalchemy", "alembic"))):
            self.summary.append(
                "not stored, because SQLAlchemy or Alembic is missing; `perfboard import` takes the file"
            )
            return
        from perfboard.store import Store

        with Store(self.config.db) as store:
            store.add(run)
            self.summary.append(f"stored in {store.name}")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.summary:
            terminalreporter.section("perfboard")
            for line in self.summary:
                terminalreporter.write_line(line)


def _refuse_misread_paths(config: pytest.Config) -> None:
    """pytest picks its root before it knows a plugin's flags, and takes any existing path for a test's.

    A root outside the project would rename every benchmark.
    """
    started_in = config.invocation_params.dir
    for flag, value in itertools.pairwise(map(str, config.invocation_params.args)):
        misread = flag in ("--perfboard-output", "--perfboard-db") and (started_in / value).exists()
        if misread and not config.rootpath.resolve().is_relative_to(load_config(started_in).root):
            raise PerfboardError(
                f"write {flag}={value}, with '=': pytest took the path for a test's, and moved its rootdir"
            )
