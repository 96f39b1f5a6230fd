"""What an interrupted run had finished, kept in .perfboard/resume until the same command takes it up."""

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
    """A hash of what, beside the commit and the command, has to be the same for results to belong together."""
    config = task.config
    machine, packages = task.environment
    edits: list[object] = []
    if with_edits:
        untracked = try_git(config.root, "ls-files", "-z", "--others", "--exclude-standard", "--", "*.py") or ""
        files = [config.root / name for name in untracked.split("\0")]
        edits = [
            try_git(config.root, "diff", "--no-ext-diff", "HEAD", "--"),
            [f.read_bytes() for f in files if f.is_file()],
        ]
    return digest([machine.key, packages, config.setup, edits])


def state_file(config: Config, *key: object) -> Path:
    """What nobody came back for is removed meanwhile."""
    folder = config.work_folder("resume")
    for path in folder.iterdir():
        try:
            if time.time() - path.stat().st_mtime > KEPT_FOR:
                path.unlink()
        except OSError:  # another job was quicker
            continue
    return folder / digest(key)[:24]


class ResumeFile:
    """A run's results by pytest id, each on disk as soon as it is known."""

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
        """Leaves out a test whose id has a secret. A resumed run measures that again."""
        case = nodeid.partition("[")[2].rpartition("]")[0]
        if MASKED.search(result.benchmark) and case not in result.benchmark:
            return
        with self.path.open("a") as file:
            file.write("\n" + json.dumps([nodeid, to_jsonable(result)]))
