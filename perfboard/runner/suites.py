"""Runs benchmark suites in a pytest subprocess, and follows its progress."""

import contextlib
import dataclasses
import importlib.util
import os
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import perfboard
from perfboard.config import Config
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results import Run
from perfboard.results.model import CONFIGURED_SUITES
from perfboard.results.runfile import write_run
from perfboard.runner.journal import JournalReader, Progress

_PYTEST_USAGE_ERROR = 4
_PYTEST_FINISHED = (0, 1, 5)  # passed, failed, or found no test
_LOG_LINES = 15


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
    if output is not None and output.is_dir():
        raise PerfboardError(f"{output} is a folder; name a file for the run")
    output = output or new_run_file(config)
    reader = JournalReader()
    with tempfile.TemporaryDirectory(prefix="perfboard-") as folder:
        journal, log = Path(folder, "journal"), Path(folder, "log")
        journal.touch()
        command = [sys.executable, "-m", "pytest", *map(os.path.abspath, chosen), "-q", "-p", "no:cacheprovider"]
        command += ["--perfboard", f"--perfboard-journal={journal}"]
        # A project's own settings may turn timing off, or run tests side by side, for its ordinary test runs.
        command += ["--benchmark-enable", "--continue-on-collection-errors", "--maxfail=0"]
        command += ["-n0"] * (importlib.util.find_spec("xdist") is not None)
        with log.open("wb") as sink, journal.open() as entries:

            def catch_up() -> None:
                for progress in reader.feed(entries.read()):
                    on_progress(progress)

            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": sink, "stderr": subprocess.STDOUT}
            status = _wait(subprocess.Popen([*command, *pytest_arguments], cwd=config.root, **streams), catch_up)
        tail = "\n".join(log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES:])
    if status == _PYTEST_USAGE_ERROR:
        raise PerfboardError(f"pytest refused to start:\n{tail}")
    if reader.journal is None or (not reader.journal.results and status not in _PYTEST_FINISHED):
        raise MeasurementError(f"pytest stopped with status {status} before it had found a benchmark:\n{tail}")
    run = reader.journal.run()
    if run.scope and config.suites and not paths:
        run = dataclasses.replace(run, scope=(CONFIGURED_SUITES, *run.scope))
    write_run(run, output)
    return run, output


def _wait(process: subprocess.Popen[bytes], meanwhile: Callable[[], None]) -> int:
    """Ctrl-C stops the process but not the caller, which keeps what was measured."""
    try:
        while process.poll() is None:
            meanwhile()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
    except KeyboardInterrupt:
        pass
    finally:
        process.kill()
    status = process.wait()
    meanwhile()
    return status
