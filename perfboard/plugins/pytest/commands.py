"""Makes a pytest item of each `[[tool.perfboard.commands]]`, so that whatever runs benchmarks runs these too."""

import dataclasses
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from perfboard.config import SETTINGS_FILE, Command, find_root, load_config
from perfboard.errors import PerfboardError
from perfboard.results import Result, Status
from perfboard.results.json import digest
from perfboard.results.runfile import RunFileError
from perfboard.runner.boot import benchmark_internals
from perfboard.runner.processes import describe_exit
from perfboard.runner.secrets import masked
from perfboard.runner.secrets.variables import without_secrets
from perfboard.runner.sessions.journal import exact_part

_LOG_CHARACTERS = 1500  # this much of the end of a failed command's output is kept
_MASKED_BYTES = 100_000  # more is masked than is kept, since a cut can hide a credential's form


class CommandError(Exception):
    """Means that a command benchmark has failed. Its message is the result's reason, without a traceback."""


class CommandsPlugin:
    """Collects the project's settings file as if it were a test module."""

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Adds the settings file to a session whose paths come from `testpaths`, which would leave it out."""
        config, root = session.config, find_root(session.config.rootpath)
        if root and config.args_source is pytest.Config.ArgsSource.TESTPATHS:
            searched = {(config.rootpath / argument).resolve() for argument in config.args}
            if searched.isdisjoint((root, root / SETTINGS_FILE)) and _load_commands(root):
                config.args.append(str(root / SETTINGS_FILE))

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        """Collects only the project's own settings file. Another one, deeper in its folders, may be a test's data."""
        if file_path.name != SETTINGS_FILE:
            return None
        is_own = parent.session.isinitpath(file_path) or file_path.parent.resolve() == find_root(parent.config.rootpath)
        return CommandFile.from_parent(parent, path=file_path) if is_own else None


def _load_commands(root: Path) -> tuple[Command, ...]:
    try:
        return load_config(root).commands
    except PerfboardError as error:
        raise pytest.UsageError(str(error)) from None


class CommandFile(pytest.File):
    """Collects the commands of one settings file."""

    def collect(self) -> Iterator[pytest.Item]:
        for command in _load_commands(self.path.parent):
            yield CommandItem.from_parent(self, name=command.name, command=command)


class CommandItem(pytest.Item):
    """Runs one command as a test, and keeps in `results` what its result file holds."""

    fixturenames = ("benchmark",)  # this marks it as a benchmark, for pytest-benchmark too

    def __init__(self, *, command: Command, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.command = command
        self.funcargs: dict[str, object] = {}  # pytest-benchmark 5.0 crashes on an item that has none
        self.results: list[Result] = []
        self.add_marker(pytest.mark.perf(id=command.name, version=command.version))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if excinfo.errisinstance(CommandError) else super().repr_failure(excinfo, style)

    def runtest(self) -> None:
        """Runs the command and reads its result file. The test fails if the file is unusable or holds a failure."""
        from perfboard.plugins.importers.reading import read_results  # most sessions never need it

        with tempfile.TemporaryDirectory(prefix="perfboard-") as folder:
            output = Path(folder, "result.json")
            self._run(output)
            if not output.exists():
                raise CommandError(
                    "the command wrote no result file; it must write to {output}, which is also $PERFBOARD_OUTPUT"
                )
            try:
                self.results = list(map(self._label_result, read_results(output, self.name)))
            except RunFileError as error:
                raise CommandError(str(error).replace(str(output), "the result file")) from None
        if not self.results:
            raise CommandError("the result file holds no benchmark")
        (name, *_), count = Counter(result.identity for result in self.results).most_common(1)[0]
        if count > 1:
            self.results = []
            raise CommandError(f"the result file holds {name} {count} times")
        if benchmark_internals.is_timing_disabled(self.config):
            self.results = list(map(exact_part, self.results))
        if failed := [result for result in self.results if result.status is Status.FAILED]:
            raise CommandError("; ".join(f"{result.benchmark}: {result.reason}" for result in failed))

    def _run(self, output: Path) -> None:
        """Runs the command, which is to write to `output`. If it fails, the CommandError holds the end of its log."""
        # `python` must be this side's, even where its environment was never activated.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
        with tempfile.TemporaryFile() as log:
            status = subprocess.call(
                self.command.run.replace("{output}", shlex.quote(str(output))),
                shell=True,
                cwd=self.path.parent,
                env=without_secrets() | {"PERFBOARD_OUTPUT": str(output), "PATH": path},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            log.seek(max(0, log.seek(0, os.SEEK_END) - _MASKED_BYTES))
            tail = log.read().decode(errors="replace")
        if status:
            tail = masked(tail)[-_LOG_CHARACTERS:].strip()
            *earlier, last = tail.splitlines() or [""]
            summary = f"the command {describe_exit(status)}: {last}".removesuffix(": ")
            raise CommandError(f"{summary}\n{tail}" if earlier else summary)

    def _label_result(self, result: Result) -> Result:
        """Returns a result from the command's file with the command's name, version and fingerprint."""
        # hyperfine names a result by its command line, and every side and every commit has another folder.
        inner = result.benchmark.replace(f"{self.path.parent}{os.sep}", f".{os.sep}")
        return dataclasses.replace(
            result,
            benchmark=self.name if inner == self.name else f"{self.name}::{inner}",
            version=max(0, result.version + self.command.version - 1),  # raising either starts a new history
            fingerprint=result.fingerprint or digest(self.command.run.split())[:16],
        )
