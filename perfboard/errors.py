"""Errors that a user can put right, and the exit statuses of every command."""

import enum


class Exit(enum.IntEnum):
    CLEAN = 0
    REGRESSION = 1
    USAGE = 2
    FAILED = 3  # a benchmark failed, or nothing was measured


class PerfboardError(Exception):
    """Wrong usage or input. The message names the cause and, where there is one, the remedy."""

    status = Exit.USAGE


class MeasurementError(PerfboardError):
    status = Exit.FAILED
