"""Runs one pytest subprocess: follows its journal, tells it which tests to run, and kills it if it hangs.

The *journal* is the file to which the subprocess appends its results. boot/control.py is the other end, inside the
subprocess.
"""

import contextlib
import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from perfboard.runner.processes import STARTUP_TIMEOUT, describe_exit, log_tail, process_group
from perfboard.runner.secrets import masked
from perfboard.runner.sessions.journal import JournalReader
from perfboard.runner.sides.side import Side, copy_boot_package

# The files that are shared with boot/control.py. Their names are repeated here, since that module imports pytest.
_BROKEN, _EVENTS, _IGNORED, _SELECTION = "broken", "events", "ignored", "selection"


class PytestSession:
    """Controls one pytest subprocess, and keeps what it has reported.

    `limit` is the seconds that a benchmark may take, or 0. `broken` gives a reason for each module or folder that is to
    fail without being imported, and the `ignored` files are not collected.
    """

    def __init__(
        self, side: Side, arguments: Sequence[str], limit: float, broken: Mapping[str, str], ignored: Sequence[str] = ()
    ) -> None:
        self.side, self.arguments, self.limit, self.broken = side, arguments, limit or math.inf, broken
        self.ignored = ignored
        self.other_modules: list[str] = []  # the paths of the test modules that hold no benchmark
        self.deselected: list[str] = []  # the benchmarks that a filter has left out, by ids with absolute paths
        self.reader = JournalReader()
        self.collecting: str | None = None  # the module or folder that pytest is collecting, as a key of `broken`
        self.collected: dict[str, str] | None = None  # maps each pytest id to its form with an absolute path
        self.finished = False
        self.status: int | None = None  # the exit status; it stays None if the process had to be killed
        self.log = ""

    @property
    def exit_reason(self) -> str:
        if self.status is None:
            return f"timed out after {self._idle_limit():g} s"
        return f"pytest {describe_exit(self.status)}"

    @property
    def log_tail(self) -> str:
        return log_tail(self.log)

    def run(self, select: Callable[[], Collection[str]], on_poll: Callable[[list[str]], None]) -> None:
        """Runs the session to its end.

        `select` is called once the tests are collected, and returns the pytest ids to run. `on_poll` is called a few
        times a second, with the ids that have started since its last call.
        """
        with tempfile.TemporaryDirectory(prefix="perfboard-") as name, contextlib.ExitStack() as stack:
            folder = Path(name)
            copy_boot_package(folder)  # a session in the user's checkout has no other copy
            (folder / _BROKEN).write_text(json.dumps(self.broken))
            (folder / _IGNORED).write_text(json.dumps(list(self.ignored)))
            journal, events, log = (
                stack.enter_context((folder / file).open("w+", encoding="utf-8", errors="replace"))
                for file in ("journal", _EVENTS, "log")
            )
            path = os.pathsep.join(filter(None, (self.side.environment.get("PYTHONPATH"), name)))
            environment = self.side.seeded_environment(0) | {"PERFBOARD_CONTROL": name, "PYTHONPATH": path}
            flags = "-p", "perfboard_boot.control", f"--perfboard-journal={journal.name}"
            command = [*self.side.pytest_command(), *flags]
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": subprocess.STDOUT}
            unread = ""

            def poll() -> bool:
                """Reads the new events and journal entries, answers them, and returns whether there were any."""
                nonlocal unread
                *lines, unread = (unread + events.read()).split("\n")
                entries = journal.read()  # read after the events, so that it holds every benchmark that they name
                started = [self.reader.running or "" for _ in self.reader.feed(entries)]
                for event in map(json.loads, lines):
                    self.collecting = event.get("collecting")
                    self.finished = "finished" in event
                    if "collected" in event:
                        self.collected, self.other_modules = event["collected"], event["others"]
                        self.deselected = event["deselected"]
                        (folder / "draft").write_text(json.dumps(list(select())))
                        (folder / "draft").replace(folder / _SELECTION)
                on_poll(started)
                return bool(lines or entries)

            try:
                with process_group(
                    [*command, *self.arguments], cwd=self.side.root, env=environment, **streams
                ) as process:
                    self._wait(process, poll)
            finally:
                poll()
            self.log = masked(Path(log.name).read_text(errors="replace"))

    def _wait(self, process: subprocess.Popen[bytes], poll: Callable[[], bool]) -> None:
        """Polls until the process exits, or has been silent for too long."""
        active = time.monotonic()
        while self.status is None:
            # Once benchmarks run, this polls seldom, so as not to compete with them.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.status = process.wait(0.02 if self.collected is None else 0.25)
            if poll():
                active = time.monotonic()
            elif time.monotonic() - active > self._idle_limit():
                return

    def _idle_limit(self) -> float:
        """Returns the seconds for which the session may be silent in its present phase."""
        if self.finished:  # a thread that a benchmark left behind can keep Python from exiting
            return min(self.limit, STARTUP_TIMEOUT)
        return self.limit if self.reader.running else max(self.limit, STARTUP_TIMEOUT)
