"""Errors that a user can put right."""

from perfboard.exit_status import Exit

__all__ = ["MeasurementError", "PerfboardError"]


class PerfboardError(Exception):
    """Wrong usage or input. The message names the cause and, where there is one, the remedy."""

    status = Exit.USAGE


class MeasurementError(PerfboardError):
    """A benchmark failed, or nothing was measured. A command that meets it exits with 3 instead of 2."""

    status = Exit.FAILED
