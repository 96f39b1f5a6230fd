"""The ways in which measuring can stop."""

from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results.run import Run


class BuildError(MeasurementError):
    """The commit cannot be checked out or set up."""


class GitError(BuildError):
    """git failed, or could not be run. `stderr` is its own account."""

    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr


class PytestStartError(PerfboardError):
    """pytest would not start: an argument is wrong, or a conftest.py does not import."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM, with what had been measured by then."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run
