"""Gathers a session's results into a run, writes its run file and adds it to the store."""

import contextlib
import dataclasses
import importlib.util
import io
import os
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest

from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit
from perfboard.plugins.pytest import identity
from perfboard.plugins.pytest.outcomes import BROKEN, MORE_RESULTS, RESULT, empty_result, is_benchmark, reason_of
from perfboard.plugins.pytest.project import project_config
from perfboard.plugins.registry import machine_facts
from perfboard.results import Result, Status
from perfboard.results.json import to_jsonable
from perfboard.results.run import Run
from perfboard.results.runfile import RunFileError, write_run
from perfboard.results.scope import PARTIAL_SCOPE, Scope
from perfboard.runner import plugin_warnings
from perfboard.runner.boot import benchmark_internals
from perfboard.runner.git.checkout import read_checkout
from perfboard.runner.machine import installed_packages, this_machine
from perfboard.runner.secrets import Secrets
from perfboard.runner.sessions.journal import Journal, Progress, parse_result

FINISHED_EXIT_CODES = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED
_FILTERS = "keyword", "markexpr", "deselect", "ignore", "ignore_glob"
# With these options, the selection depends on the last session, or on which part of a split this is.
_UNREPEATABLE = "lf", "stepwise", "stepwise_skip", "splits", "num_shards", "testmon"


class Recorder:
    """Gathers the results of a recorded session, and saves its run unless the runner has started the session.

    A benchmark counts as skipped until it starts and as failed until it ends, in case the session stops early.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.pytest_config, self.option = config, config.option
        self.secrets = Secrets.in_environment()  # a module may take them out of the environment when it is imported
        try:
            self.config = project_config(config)
        except PerfboardError as error:
            raise pytest.UsageError(str(error)) from None
        checkout = read_checkout(self.config.root, self.config.branch)  # before a test can change it
        with contextlib.redirect_stderr(io.StringIO()):  # the summary names what is broken
            facts = machine_facts()
        bare = Run(
            uuid.uuid4().hex,
            self.config.project,
            datetime.now(UTC),
            this_machine(),
            (),
            scope=PARTIAL_SCOPE,
            facts=facts,
        )
        empty = dataclasses.replace(
            checkout.apply_to(bare), variant=self.option.perfboard_variant, packages=installed_packages()
        )
        self.is_driven = bool(self.option.perfboard_journal)  # then `perfboard run` does the saving
        self.journal = Journal(empty, Path(self.option.perfboard_journal) if self.is_driven else None)
        self.benchmarks: dict[str, pytest.Item] = {}
        self.started = 0
        self.has_deselected = False
        self.summary: list[str] = []
        self.journal.warn(plugin_warnings.issued)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        if self.is_driven:
            config.hook.pytest_deselected(items=[item for item in items if not is_benchmark(item)])
            items[:] = filter(is_benchmark, items)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self.has_deselected |= any(isinstance(item, pytest.Item) and is_benchmark(item) for item in items)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.benchmarks = {item.nodeid: item for item in session.items if is_benchmark(item)}
        for nodeid, item in self.benchmarks.items():
            self.journal.set(nodeid, empty_result(item, Status.SKIPPED, "the session stopped before it ran"))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.record_by_id(report, Status.FAILED if report.failed else Status.SKIPPED)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if item := self.benchmarks.get(nodeid):
            result = empty_result(item, Status.FAILED, "the session crashed or was stopped while it ran")
            self.journal.set(nodeid, result, Progress(self.started, len(self.benchmarks), result.benchmark))
            self.started += 1

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.journal.warn(vars(report).pop(BROKEN, {}))
        for number, more in enumerate(vars(report).pop(MORE_RESULTS, ())):
            self.journal.set(f"{report.nodeid}::{number}", parse_result(more))
        if fields := vars(report).pop(RESULT, None):  # taken out, or pytest would hold every sample to the end
            self.journal.set(report.nodeid, parse_result(fields))
        elif report.failed and report.when not in ("setup", "call", "teardown"):  # an xdist worker crashed
            self.record_by_id(report, Status.FAILED)

    def record_by_id(self, report: pytest.CollectReport | pytest.TestReport, status: Status) -> None:
        """Records a report that carries no result, such as that of a module which does not import."""
        secrets = self.secrets | Secrets.in_environment()
        name = secrets.mask_name(identity.id_from_root(report.nodeid, self.pytest_config) or ".")
        self.journal.set(report.nodeid, Result(to_jsonable(name), status, to_jsonable(reason_of(report, secrets))))

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """Gives the run its scope, saves it, and fails a session that measured nothing or had a failed benchmark."""
        if not self.has_deselected and not self.option.collectonly:
            self.journal.finish(session_scope(session, exitstatus, self.config.root))
        if self.is_driven or self.option.collectonly or exitstatus == pytest.ExitCode.USAGE_ERROR:
            return
        run = self.journal.run()
        failed, skipped = run.with_status(Status.FAILED), run.with_status(Status.SKIPPED)
        self.summary.append(f"{run.measured} measured, {len(failed)} failed, {len(skipped)} skipped")
        self.summary += self.journal.warnings.values()
        if exitstatus != pytest.ExitCode.TESTS_FAILED:  # pytest itself will not list them
            self.summary += [f"failed: {result.benchmark}: {result.reason}" for result in failed]
        if benchmark_internals.is_timing_disabled(self.pytest_config):
            self.summary.append("timings are off (xdist or --benchmark-disable); exact metrics are still recorded")
        if run.commit is None:
            self.summary.append("there is no git commit here, so the run has no place in a history")
        if not run.measured:
            self.summary.append("nothing was measured: no test that uses `perf` or `benchmark` gave a metric")
        status = Exit.FAILED if failed or not run.measured else Exit.CLEAN
        try:
            if run.results or self.option.perfboard_output:
                self.save(run)
        except (PerfboardError, RunFileError) as error:
            self.summary.append(f"error: {error}")
            status = Exit.USAGE
        if status and exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = int(status)

    def save(self, run: Run) -> None:
        """Writes the run file, and adds the run to the store unless the user has asked only for the file."""
        from perfboard.runner.sessions.measure import new_run_file

        output = self.option.perfboard_output
        path = self.pytest_config.invocation_params.dir / output if output else new_run_file(self.config)
        write_run(run, path)
        self.summary.append(f"run file: {path}")
        if output and not self.option.perfboard_db:
            return
        if not all(map(importlib.util.find_spec, ("sqlalchemy", "alembic"))):
            self.summary.append("not stored, because SQLAlchemy or Alembic is missing; use `perfboard import`")
            return
        from perfboard.store import ResultStore, StoreError

        try:
            with ResultStore(self.config.db_to_write()) as store:
                store.add(run)
        except StoreError as error:
            raise error.with_run_file_hint(path) from None
        self.summary.append(f"stored in {store.name}")

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.summary:
            terminalreporter.section("perfboard")
            for line in self.summary:
                terminalreporter.write_line(line)


def session_scope(session: pytest.Session, exitstatus: int, root: Path) -> Scope:
    """Returns a session's *scope*: where it looked for benchmarks, and with which filters.

    The scope keeps a benchmark that was not asked for from being reported as removed. Filters are listed because under
    xdist nothing says whether they left a benchmark out.
    """
    config = session.config
    stopped = session.shouldstop or session.shouldfail or exitstatus not in FINISHED_EXIT_CODES
    if stopped or any(config.getoption(name, None) not in (None, False) for name in _UNREPEATABLE):
        return PARTIAL_SCOPE
    given = config.args_source is pytest.Config.ArgsSource.ARGS
    start = config.invocation_params.dir if given else config.rootpath
    paths = {Path(os.path.relpath((start / argument).resolve(), root)).as_posix() for argument in config.args}
    filters = [f"--{name}={value}" for name in _FILTERS if (value := config.getoption(name, None))]
    return Scope(tuple(sorted(paths)), tuple(filters))
