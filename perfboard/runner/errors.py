"""Defines the errors that stop a measurement."""

from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results.run import Run


class BuildError(MeasurementError):
    """Means that a commit cannot be checked out or set up."""


class GitError(BuildError):
    """Means that git failed or could not be run. `stderr` is what it printed."""

    def __init__(self, message: str, stderr: str = "") -> None:
        super().__init__(message)
        self.stderr = stderr


class PytestStartError(PerfboardError):
    """Means that pytest refused to start, as it does for a wrong argument or a conftest.py that does not import.

    `output` is all that pytest printed, with secrets masked. The message shows only its end.
    """

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class Interrupted(KeyboardInterrupt):
    """Reports a Ctrl-C or a SIGTERM. `run` holds what had been measured by then."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run


def first_line(message: str) -> str:
    """Returns the summary of an error message, without the log that may follow it."""
    return message.partition("\n")[0].rstrip(":")
