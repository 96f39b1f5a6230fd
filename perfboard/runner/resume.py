"""Keeps the progress of nightlies and bisections in .perfboard/resume, so that an interrupted command can go on.

A file's name is a hash of everything that must be the same for its content to be reused.
"""

import json
import time
from pathlib import Path

from perfboard.config import Config
from perfboard.results import Result
from perfboard.results.json import digest, to_jsonable
from perfboard.results.model import MASKED
from perfboard.runner.git.commands import try_git
from perfboard.runner.sessions.journal import parse_and_mask_result
from perfboard.runner.task import MeasurementTask

KEPT_FOR = 14 * 24 * 3600  # seconds


def environment_key(task: MeasurementTask, with_edits: bool) -> str:
    """Returns a hash of the hardware, the packages and the `setup` command, which must match for results to be reused.

    `with_edits` adds the checkout's uncommitted changes, for results that depend on them.
    """
    config = task.config
    machine, packages = task.environment
    edits: list[object] = []
    if with_edits:
        untracked = try_git(config.root, "ls-files", "-z", "--others", "--exclude-standard", "--", "*.py") or ""
        files = [config.root / name for name in untracked.split("\0")]
        diff = try_git(config.root, "diff", "--no-ext-diff", "HEAD", "--")
        edits = [diff, [file.read_bytes() for file in files if file.is_file()]]
    return digest([machine.key, packages, config.setup, edits])


def state_file(config: Config, *key: object) -> Path:
    """Returns the path of the file for `key`. It also removes the files that have not changed for `KEPT_FOR`."""
    folder = config.work_folder("resume")
    for path in folder.iterdir():
        try:
            if time.time() - path.stat().st_mtime > KEPT_FOR:
                path.unlink()
        except OSError:  # another job has just removed it
            continue
    return folder / digest(key)[:24]


class ResumeFile:
    """Holds the finished results of a run by pytest id, and appends each new one to a file of JSON lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.results: dict[str, Result] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                nodeid, fields = json.loads(line)
                self.results[nodeid] = parse_and_mask_result(fields)
            except (ValueError, KeyError, TypeError):  # cut short by a kill, and so measured again
                continue

    def add(self, nodeid: str, result: Result) -> None:
        """Writes a result to the file, unless its pytest id holds a secret.

        A resumed run measures such a test again.
        """
        case = nodeid.partition("[")[2].rpartition("]")[0]
        if MASKED.search(result.benchmark) and case not in result.benchmark:
            return
        with self.path.open("a") as file:
            file.write("\n" + json.dumps([nodeid, to_jsonable(result)]))
