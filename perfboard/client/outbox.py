"""The runs that no server has acknowledged yet, and a note of those that have been dealt with."""

import contextlib
import hashlib
import os
from pathlib import Path

from perfboard.config import Config
from perfboard.results.json import digest
from perfboard.results.run import Run
from perfboard.results.runfile import write_run


class Outbox:
    """It has its own copies, so a job may delete its files. Two pushes at once at worst send a run twice."""

    def __init__(self, config: Config, server: str) -> None:
        self._config = config
        self.folder = Path(os.environ.get("PERFBOARD_OUTBOX") or config.root / ".perfboard" / "outbox").absolute()
        self._done = self.folder / f"done-{digest(server)[:16]}.txt"

    def waiting(self) -> list[Path]:
        """In the order in which they were measured."""
        return sorted(self.folder.glob("[!.]*.json.gz"))

    def unsent(self) -> list[Path]:
        """The project's own run files that have not been handed in for this server."""
        try:
            done = set(self._done.read_text(errors="replace").split("\n"))
        except OSError:
            done = set()
        files = (self._config.root / ".perfboard" / "runs").glob("[!.]*.json.gz")
        return sorted(path for path in files if path.name not in done)

    def put(self, run: Run, zipped: bytes, source: Path) -> Path:
        """`zipped` is the run as it is sent, and names the copy."""
        if self.folder.is_relative_to(self._config.root / ".perfboard"):
            self._config.work_folder()
        path = self.folder / f"{run.started:%Y%m%d-%H%M%S}-{hashlib.sha256(zipped).hexdigest()[:16]}.json.gz"
        write_run(run, path)
        self.mark_done(source)
        return path

    def mark_done(self, source: Path) -> None:
        if source.resolve().parent == self._config.root / ".perfboard" / "runs":
            with contextlib.suppress(OSError):  # it would be sent again, which changes nothing
                self.folder.mkdir(parents=True, exist_ok=True)
                with self._done.open("a", errors="replace") as file:
                    file.write(f"{source.name}\n")

    def remove(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            _failures_of(path).unlink(missing_ok=True)
            path.unlink()

    def count_failure(self, path: Path) -> int:
        """Notes that a server has failed on this run, and returns how often one has."""
        try:
            with _failures_of(path).open("ab") as marks:
                marks.write(b"x")
                return marks.tell()
        except OSError:
            return 1

    def set_aside(self, path: Path) -> Path:
        """Where it is kept but no longer sent."""
        try:
            _failures_of(path).unlink(missing_ok=True)
            (self.folder / "refused").mkdir(exist_ok=True)
            return path.replace(self.folder / "refused" / path.name)
        except OSError:
            return path


def _failures_of(path: Path) -> Path:
    """The file that has a byte for each failure."""
    return path.with_name(f"{path.name}.failures")
