"""Runs sessions of pytest side by side, from the source tree and until a deadline."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from perfboard.runner.processes import describe_exit, process_group

ROOT = Path(__file__).resolve().parents[2]
# Named, and the only ones: perfboard need not be installed, and whatever else is installed has no say.
PLUGINS = "pytest_benchmark.plugin", "perfboard.plugins.pytest.plugin", "on_gpu.sharding"
GRACE = 10  # seconds in which an interrupted session can still write its run file
NO_TESTS = 5
SANITIZER_FLAGS = "--tool memcheck --padding 256 --report-api-errors no --target-processes application-only"
SANITIZER_FLAGS += " --launch-timeout 0"  # or it gives up unless torch is loaded and calls the GPU within seconds


@dataclass(frozen=True)
class Session:
    step: str
    arguments: Sequence[str]
    sanitizer: str | None = None

    @property
    def command(self) -> list[str]:
        front = [self.sanitizer, *SANITIZER_FLAGS.split()] if self.sanitizer else []
        plugins = [word for plugin in PLUGINS for word in ("-p", plugin)]
        return [*front, sys.executable, "-m", "pytest", "-q", "--tb=short", *plugins, *self.arguments]


@dataclass(frozen=True)
class Outcome:
    session: Session
    status: int | None  # None if its time ran out
    log: str

    def count(self, word: str) -> int:
        """Returns the number of tests that pytest's summary line gives for a word such as "passed"."""
        lines = re.findall(r"^\d+ \w+.* in [\d.]+s.*", self.log, re.M)
        return sum(map(int, re.findall(rf"(\d+) {word}", lines[-1]))) if lines else 0

    @property
    def is_refused(self) -> bool:
        """Says whether compute-sanitizer refused the device, as in some sandboxes. Its errors then mean nothing."""
        return bool(self.session.sanitizer and re.search(r"^=+ .*Device not supported", self.log, re.M))

    @property
    def problem(self) -> str:
        if self.status is None:
            return "its time ran out"
        if self.session.sanitizer:  # silence is no verdict: it may not have seen the process at all
            if not (summary := re.search(r"^=+ ERROR SUMMARY: (\d+) error", self.log, re.M)):
                return "compute-sanitizer gave no summary"
            if int(summary[1]):
                return f"compute-sanitizer reports {summary[1]} errors"
        return "" if self.status in (0, NO_TESTS) else f"pytest {describe_exit(self.status)}"


def find_sanitizer() -> str | None:
    folders = (
        os.environ.get("PATH", ""),
        *(f"{home}/bin" for home in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if home),
    )
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def run_together(sessions: Sequence[Session], settings: Mapping[str, str], deadline: float) -> list[Outcome]:
    """Runs pytest sessions in parallel, and ends each at most GRACE after `deadline`, a `time.monotonic` value."""
    paths = os.pathsep.join(filter(None, (str(ROOT), str(ROOT / "benchmarks"), os.environ.get("PYTHONPATH"))))
    shared = {**os.environ, **settings, "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PY_COLORS": "0"}
    with contextlib.ExitStack() as stack:
        logs, processes = [stack.enter_context(tempfile.TemporaryFile()) for _ in sessions], []
        for session, log in zip(sessions, logs, strict=True):
            # torch's allocator would hide an overrun within one of its own large blocks.
            environment = shared | ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if session.sanitizer else {})
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            processes.append(stack.enter_context(process_group(session.command, cwd=ROOT, env=environment, **streams)))
        statuses = [_wait(process, deadline) for process in processes]
        for process in processes:
            process.send_signal(signal.SIGINT)
        last = time.monotonic() + GRACE
        for process, log in zip(processes, logs, strict=True):
            _wait(process, last)
            log.seek(0)
        texts = (log.read().decode(errors="replace") for log in logs)
        return [Outcome(*fields) for fields in zip(sessions, statuses, texts, strict=True)]


def _wait(process: subprocess.Popen, deadline: float) -> int | None:
    try:
        return process.wait(max(0, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        return None
