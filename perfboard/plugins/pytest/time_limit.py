"""Holds each benchmark to the `timeout` setting, in a recorded session that the user has started."""

import contextlib
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Generator
from typing import Any

import pytest

from perfboard.plugins.pytest.outcomes import is_benchmark
from perfboard.plugins.pytest.project import project_config
from perfboard.runner.processes import STARTUP_TIMEOUT

GRACE = 10.0  # seconds past the limit after which the whole session is ended


class TimeLimit:
    """Fails a benchmark that takes too long, from a signal handler.

    Where that cannot stop it, as in native code, the process exits with 1. The signal is not SIGALRM, which
    pytest-timeout and the code under test may be using.
    """

    def __init__(self, config: pytest.Config) -> None:
        is_debugged = config.getoption("usepdb", False) or config.getoption("trace", False)
        self._limit = self._allowed = 0 if is_debugged else project_config(config).timeout
        self._stderr = os.dup(2)  # pytest captures the stream while a test runs
        config.add_cleanup(lambda: os.close(self._stderr))
        self._is_in_test = False  # false while pytest's own code runs, between a test's phases
        self._timers = contextlib.ExitStack()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        with self._timers:
            if self._limit and is_benchmark(item):
                self._start(self._limit)
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        with self._timers:
            if self._limit and isinstance(collector, pytest.Module):
                self._start(max(self._limit, STARTUP_TIMEOUT))
            return (yield from self.pytest_runtest_call())

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        self._is_in_test = True
        try:
            return (yield)
        finally:
            self._is_in_test = False

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def pytest_enter_pdb(self) -> None:
        self._timers.close()

    def _start(self, limit: float) -> None:
        self._allowed = limit
        faulthandler.dump_traceback_later(limit + GRACE, file=self._stderr, exit=True)
        self._timers.callback(faulthandler.cancel_dump_traceback_later)
        if sys.platform != "win32" and threading.current_thread() is threading.main_thread():
            self._timers.callback(signal.signal, signal.SIGXCPU, signal.signal(signal.SIGXCPU, self._fail))
            timer = threading.Timer(limit, signal.pthread_kill, (threading.get_ident(), signal.SIGXCPU))
            timer.daemon = True
            timer.start()
            self._timers.callback(timer.cancel)

    def _fail(self, *_: object) -> None:
        __tracebackhide__ = True
        if self._is_in_test:
            pytest.fail(f"timed out after {self._allowed:g} s")
