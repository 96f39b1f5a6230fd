"""Defines the exit statuses that all commands share, and recognises an interrupt by Ctrl-C."""

import enum
import signal
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

INTERRUPTED = 130  # as a shell reports Ctrl-C
# The signal handler that raises KeyboardInterrupt. The command line sets one that also keeps libraries quiet.
interrupt_handler = ContextVar[Callable[[int, Any], Any]]("interrupt_handler", default=signal.default_int_handler)


class Exit(enum.IntEnum):
    """Lists the exit statuses of a command that was not interrupted."""

    CLEAN = 0
    REGRESSION = 1
    USAGE = 2
    FAILED = 3  # a benchmark failed, or nothing was measured


def is_interrupt(error: BaseException | None) -> bool:
    """Says whether this is a KeyboardInterrupt, or an error that was raised while cleaning up after one."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
