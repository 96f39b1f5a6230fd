"""Keeps the runs that no server has acknowledged yet, and remembers which run files need no further push.

The *outbox* is the folder in which they wait: .perfboard/outbox, or the one that PERFBOARD_OUTBOX names.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from perfboard.config import Config
from perfboard.results.json import digest
from perfboard.results.run import Run
from perfboard.results.runfile import write_run


class Outbox:
    """Manages the outbox folder.

    It holds its own copies, so a job may delete its run files. Two pushes at once at worst send a run twice.
    """

    def __init__(self, config: Config, server: str) -> None:
        self._config = config
        self.folder = Path(os.environ.get("PERFBOARD_OUTBOX") or config.root / ".perfboard" / "outbox").absolute()
        self._done = self.folder / f"done-{digest(server)[:16]}.txt"

    def waiting(self) -> list[Path]:
        """Returns the copies that wait to be sent, in the order in which their runs were measured."""
        return sorted(self.folder.glob("[!.]*.json.gz"))

    def unsent(self) -> list[Path]:
        """Returns the files in .perfboard/runs that have not been marked as done for this server."""
        try:
            done = set(self._done.read_text(errors="replace").split("\n"))
        except OSError:
            done = set()
        files = (self._config.root / ".perfboard" / "runs").glob("[!.]*.json.gz")
        return sorted(path for path in files if path.name not in done)

    def put(self, run: Run, zipped: bytes, source: Path) -> Path:
        """Copies a run into the outbox, marks its source as done, and returns the copy's path.

        `zipped` is the run as it is sent, whose hash names the copy.
        """
        if self.folder.is_relative_to(self._config.root / ".perfboard"):
            self._config.work_folder()
        path = self.folder / f"{run.started:%Y%m%d-%H%M%S}-{hashlib.sha256(zipped).hexdigest()[:16]}.json.gz"
        write_run(run, path)
        self.mark_done(source)
        return path

    def mark_done(self, source: Path) -> None:
        """Records that `unsent` must no longer list this file, if it is one in .perfboard/runs."""
        if source.resolve().parent == self._config.root / ".perfboard" / "runs":
            with contextlib.suppress(OSError):  # it would be sent again, which changes nothing
                self.folder.mkdir(parents=True, exist_ok=True)
                with self._done.open("a", errors="replace") as file:
                    file.write(f"{source.name}\n")

    def remove(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            _failures_file(path).unlink(missing_ok=True)
            path.unlink()

    def count_failure(self, path: Path) -> int:
        """Notes that a server has failed on this run, and returns how often one has."""
        try:
            with _failures_file(path).open("ab") as marks:
                marks.write(b"x")
                return marks.tell()
        except OSError:
            return 1

    def set_aside(self, path: Path) -> Path:
        """Moves a copy to the folder `refused`, where it is kept but no longer sent. Returns where it now is."""
        try:
            _failures_file(path).unlink(missing_ok=True)
            (self.folder / "refused").mkdir(exist_ok=True)
            return path.replace(self.folder / "refused" / path.name)
        except OSError:
            return path


def _failures_file(path: Path) -> Path:
    """Returns the path of the file that counts a run's failures, with one byte for each."""
    return path.with_name(f"{path.name}.failures")
