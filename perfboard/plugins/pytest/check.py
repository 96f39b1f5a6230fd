"""Implements `--perfboard-check`, which runs a pull-request check after the pytest session.

The check compares the checkout with its merge base. It measures the checkout anew instead of using this session's
results, since the merge base could not be run with the same hash seed, order and neighbouring tests.
"""

import dataclasses
import importlib.util
import io
from typing import TYPE_CHECKING, Any

import pytest

from perfboard.errors import PerfboardError
from perfboard.exit_status import Exit
from perfboard.plugins.pytest.arguments import passed_on_flags, passed_on_paths
from perfboard.plugins.pytest.recorder import FINISHED_EXIT_CODES, Recorder
from perfboard.report.formats import FORMATS
from perfboard.results import Status
from perfboard.runner.check.merge_base import merge_base

if TYPE_CHECKING:
    from perfboard.analysis.compare.model import CheckResult

_NEEDED = "numpy", "scipy", "pandas", "sqlalchemy", "alembic", "rich", "filelock"


class CheckPlugin:
    """Runs the check when the session has finished, prints its report, and sets the exit status."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.pytest_config, self.option = recorder, recorder.pytest_config, recorder.option
        self.check: CheckResult | None = None
        self.lines: list[str] = []
        if missing := [name for name in _NEEDED if importlib.util.find_spec(name) is None]:
            raise pytest.UsageError(f"--perfboard-check needs perfboard's dependencies; missing: {', '.join(missing)}")
        try:
            merge_base(recorder.config.root, self.option.perfboard_check)  # before any time is spent
        except PerfboardError as error:
            pytest.exit(f"perfboard: {error}", Exit.USAGE)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        """Runs the check and delivers its reports, unless the session was cut short."""
        from perfboard.report.delivery import deliver

        if self.option.collectonly or exitstatus not in FINISHED_EXIT_CODES or session.shouldfail:
            return
        option = self.option
        files = {name: self._path(self.pytest_config.getoption(f"--perfboard-{name}")) for name in FORMATS}
        try:
            self.check = self._run()
            status = self.check.status
            self.lines += deliver(self.check, files, comment=not option.perfboard_no_comment)
        except PerfboardError as error:
            self.lines.append(f"error: {error}")
            status = error.status
        except KeyboardInterrupt:
            self.lines.append("the check was interrupted")
            session.exitstatus = pytest.ExitCode.INTERRUPTED
            return
        if self.check and status is Exit.FAILED:  # not pytest's 1, which would read as a regression
            session.exitstatus = int(status)
        session.exitstatus = session.exitstatus or int(status)

    def _run(self) -> "CheckResult":
        """Runs a check with this session's tests and flags."""
        from perfboard.runner.check.driver import run_check
        from perfboard.runner.check.preparation import CheckRequest

        option, config, run = self.option, self.recorder.config, self.recorder.journal.run()
        if option.perfboard_budget is not None:
            config = dataclasses.replace(config, budget=option.perfboard_budget)
        # xdist and a project's addopts switch timing off for this session alone; the check has sessions of its own.
        arguments = passed_on_flags(self.recorder)
        is_untimed = "--benchmark-disable" in arguments and "--benchmark-enable" not in arguments
        request = CheckRequest(
            ref=option.perfboard_check,
            paths=passed_on_paths(self.recorder),
            pytest_arguments=arguments,
            accept=option.perfboard_accept,
            exact_only=is_untimed,
            own_benchmarks=option.perfboard_own_benchmarks,
            base_python=option.perfboard_base_python,
            variant=run.variant,
            failed={
                key: result for key, result in self.recorder.journal.results.items() if result.status is Status.FAILED
            },
        )
        check = run_check(config, request)
        if not is_untimed:
            return check
        note = "With --benchmark-disable, only exact metrics are compared."
        return dataclasses.replace(check, notes=[note, *check.notes])

    def _path(self, given: str | None) -> str | None:
        return given and str(self.pytest_config.invocation_params.dir / given)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        from rich.console import Console

        from perfboard.report.escaping import escape_for_terminal
        from perfboard.report.terminal import print_comparison

        if self.check or self.lines:
            terminalreporter.section("perfboard check")
        if self.check:
            text, writer = io.StringIO(), self.pytest_config.get_terminal_writer()
            width = writer.fullwidth if terminalreporter.isatty else 400
            plain: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False}
            print_comparison(Console(file=text, width=width, force_terminal=writer.hasmarkup, **plain), self.check)
            terminalreporter.write(text.getvalue())
        for line in self.lines:
            terminalreporter.write_line(escape_for_terminal(line))
