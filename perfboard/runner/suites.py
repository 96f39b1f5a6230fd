"""Runs benchmark suites in a pytest subprocess, and follows its progress."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import perfboard
from perfboard.config import Config
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results import Run
from perfboard.results.runfile import read_run

_PYTEST_USAGE_ERROR = 4
_LOG_LINES = 15


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    benchmark: str


def built_in_suites() -> Path:
    """Inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(perfboard.__file__).parent
    return package / "suites" if (package / "suites").is_dir() else package.parent / "suites"


def new_run_file(config: Config) -> Path:
    return config.work_folder("runs") / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:8]}.json.gz"


def run_suites(
    config: Config,
    paths: Sequence[str] = (),
    pytest_arguments: Sequence[str] = (),
    output: Path | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> tuple[Run, Path]:
    """Measures the checkout as it stands: `paths`, else the configured suites, else the built-in ones."""
    chosen = list(paths) or [str(config.root / suite) for suite in config.suites] or [str(built_in_suites())]
    for path in chosen:
        if not Path(path.partition("::")[0]).exists():
            raise PerfboardError(f"there is no suite at {path}")
    output = (output or new_run_file(config)).absolute()
    with tempfile.TemporaryDirectory(prefix="perfboard-") as folder:
        events, log = Path(folder, "progress"), Path(folder, "log")
        events.touch()
        command = [sys.executable, "-m", "pytest", *map(os.path.abspath, chosen), "-q", "-p", "no:cacheprovider"]
        command += [
            "--perfboard",
            f"--perfboard-output={output}",
            f"--perfboard-driver={events}",
            f"--perfboard-root={config.root}",
        ]
        # A project's own settings may turn timing off, or run tests side by side, for its ordinary test runs.
        command += ["--benchmark-enable", "--continue-on-collection-errors", "--maxfail=0"]
        command += ["-n0"] * (importlib.util.find_spec("xdist") is not None)
        status = _follow([*command, *pytest_arguments], config.root, events, log, on_progress)
        tail = "\n".join(log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES:])
        written = events.read_text().endswith("written\n")
    if written:
        return read_run(output), output
    if status == _PYTEST_USAGE_ERROR:
        raise PerfboardError(f"pytest refused to start:\n{tail}")
    ending = f"was killed by signal {-status}" if status < 0 else f"stopped with status {status}"
    raise MeasurementError(f"pytest {ending} before it had written a run file:\n{tail}")


def _follow(command: list[str], folder: Path, events: Path, log: Path, on_progress: Callable[[Progress], None]) -> int:
    with log.open("wb") as sink, events.open() as source:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=sink, stderr=subprocess.STDOUT)
        pending, status = "", None
        try:
            while status is None:
                try:
                    status = process.wait(0.2)
                except subprocess.TimeoutExpired:
                    status = None
                *lines, pending = (pending + source.read()).split("\n")
                for line in lines:
                    if line.startswith("{"):
                        on_progress(Progress(**json.loads(line)))
        finally:
            process.kill()
            process.wait()
    return status
