"""Defines the errors that a user can put right. The command line prints them as one line, with no traceback."""

from perfboard.exit_status import Exit

__all__ = ["MeasurementError", "PerfboardError"]


class PerfboardError(Exception):
    """Reports wrong usage or input. The message names the cause and, where there is one, the remedy.

    `status` is the exit status of a command that it ends.
    """

    status = Exit.USAGE


class MeasurementError(PerfboardError):
    """Reports that a benchmark failed, or that nothing was measured. A command then exits with 3 instead of 2."""

    status = Exit.FAILED
