"""Runs perfboard's commands in copies of this process, which has imported everything, so that each starts at once."""

import contextlib
import gc
import importlib
import io
import itertools
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.stress import history
from perfboard.cli.main import app
from perfboard.plugins.pages import dashboard_pages

PATIENCE = 300  # seconds, after which a child is taken to hang
_MODULES = (
    "perfboard.client.push",
    "perfboard.server.app",
    "perfboard.report.export",
    "sqlalchemy.dialects.postgresql",
)
_numbers = itertools.count()


def warm_up(folder: Path) -> None:
    for module in _MODULES:
        importlib.import_module(module)
    dashboard_pages()
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        perfboard("import", *history.run_files(folder / "runs", 6, 2))
    gc.freeze()


class Ended(NamedTuple):
    status: int  # negative for a signal
    output: str
    errors: str

    @property
    def is_clean(self) -> bool:
        return self.status == 0 and not re.search(r"error|warning|Traceback", self.errors, re.IGNORECASE)


class Child:
    """Runs a function in a forked process, in `folder`, where its output is kept. Leaving the `with` kills it."""

    def __init__(self, folder: Path, work: Callable[[], object]) -> None:
        number, self._status = next(_numbers), None
        self._logs = [folder / f".{os.getpid()}-{number}.{name}" for name in ("out", "err")]
        files = [os.open(log, os.O_WRONLY | os.O_CREAT, 0o644) for log in self._logs]
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            os._exit(_worked(folder, work, files))
        for file in files:
            os.close(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    @property
    def is_running(self) -> bool:
        if self._status is None and (found := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._status = os.waitstatus_to_exitcode(found[1])
        return self._status is None

    def until(self, condition: Callable[[], object], pause: float = 0.01, patience: float = PATIENCE) -> None:
        """Waits until the condition holds or the child ends."""
        deadline = time.monotonic() + patience
        while self.is_running and not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"a child hangs: {self.kill()}")
            time.sleep(pause)

    def wait(self) -> Ended:
        self.until(lambda: False)
        return Ended(self._status, *(log.read_text(errors="replace") for log in self._logs))

    def kill(self) -> Ended:
        if self.is_running:
            os.kill(self.pid, signal.SIGKILL)
        return self.wait()

    def address(self) -> str:
        """Waits until the child's server listens, and returns its address."""
        self.until(lambda: "Ctrl-C" in self._logs[1].read_text())
        if not (found := re.search(r" at (http\S+)", self._logs[1].read_text())):
            raise RuntimeError(f"the server did not start: {self.kill().errors}")
        return found[1].rstrip("/")


def _worked(folder: Path, work: Callable[[], object], files: list[int]) -> int:
    try:
        for number, file in enumerate(files, 1):
            os.dup2(file, number)
        os.chdir(folder)
        work()
    except SystemExit as end:
        return end.code or 0
    except BaseException:
        traceback.print_exc()
        return 70
    finally:
        sys.stdout.flush()
    return 0


def perfboard(*arguments: object) -> None:
    """Runs a command in this process, and raises SystemExit unless its status is 0."""
    try:
        app(list(map(str, arguments)), prog_name="perfboard")
    except SystemExit as end:
        if end.code:
            raise


def start(folder: Path, *arguments: object, first: Callable[[], object] = lambda: None) -> Child:
    """Starts a command in a child process, which calls `first` before it."""
    return Child(folder, lambda: (first(), perfboard(*arguments)))
