"""Defines `ImportTimer`, which imports a module in one fresh process after another."""

import marshal
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from perfboard.plugins.import_time import child
from perfboard.runner.processes import describe_exit, log_tail


@dataclass(frozen=True)
class ImportReport:
    """Holds what one process found. Only a traced one knows its `importers` and `files`."""

    seconds: float
    importers: dict[str, list[child.FrameRecord]]  # for each module, the stack from which it was imported
    files: dict[str, str]  # of the modules that were found
    log: str  # what the process printed, which includes the table of `-X importtime`


class ImportTimer:
    """Imports a module with this process's Python, import path and environment, and so from this side's code."""

    def __init__(self, module: str) -> None:
        __tracebackhide__ = True
        if not isinstance(module, str):
            raise TypeError(f"perf.import_time needs a module's name as text, not {type(module).__name__}")
        if not re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", module):
            raise ValueError(f"perf.import_time needs a module's full name, such as 'shop.cart', not {module!r}")
        self.module = module
        self.times: list[float] = []
        self._environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        # Each folder makes imports a little slower, and how many the runner has added depends on the command.
        self._path = [str(folder) for folder in sys.path if not Path(folder, "perfboard_boot").exists()]

    def warm_up(self) -> float:
        """Imports once, which writes the bytecode. Returns the share of a process's time that the import takes."""
        __tracebackhide__ = True
        self.run()
        self._environment.pop("PERFBOARD_USAGE", None)  # a side's log of the files in use is complete, and is slow
        start = time.perf_counter()
        seconds = self.run().seconds
        return seconds / max(time.perf_counter() - start, seconds)

    def sample(self) -> None:
        __tracebackhide__ = True
        self.times.append(self.run().seconds)

    def run(self, is_traced: bool = False) -> ImportReport:
        """Imports the module in a new process. Raises ImportError, with what the process printed, if that fails."""
        __tracebackhide__ = True
        with tempfile.TemporaryDirectory(prefix="perfboard-") as folder:
            report, log = Path(folder, "report"), Path(folder, "log")
            python = [sys.executable, "-P", *(("-X", "importtime") if is_traced else ())]
            command = [*python, child.__file__, str(report), self.module, *self._path]
            with log.open("wb") as output:  # a pipe would stay open as long as any process that the module starts
                ended = subprocess.run(
                    command, env=self._environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
                )
            printed = log.read_text(errors="replace")
            if report.exists():
                seconds, importers, files = marshal.loads(report.read_bytes())
                return ImportReport(seconds, importers, files, printed)
        details, _, cause = log_tail(printed).rpartition("\n")
        if ended.returncode != 1 or not cause:
            details, cause = log_tail(printed), f"Python {describe_exit(ended.returncode)}"
        raise ImportError(f"cannot time the import of {self.module}: {cause}\n{details}".strip(), name=self.module)
