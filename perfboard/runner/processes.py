"""Starts subprocesses that never outlive perfboard, describes how they ended, and treats SIGTERM like Ctrl-C."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from perfboard.exit_status import interrupt_handler

# The seconds that starting pytest or importing a module may take, however short a benchmark's time limit is.
STARTUP_TIMEOUT = 30.0
_LOG_LINES = 15


@contextlib.contextmanager
def process_group(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a process in a group of its own, and kills the group when the block ends.

    On Linux the group is also killed if this process dies. `options` go to `subprocess.Popen`.
    """
    with contextlib.ExitStack() as stack:
        lifeline = os.pipe() if sys.platform == "linux" else ()
        for end in lifeline:
            stack.callback(os.close, end)
        process = subprocess.Popen(command, start_new_session=True, pass_fds=lifeline[:1], **options)
        stack.callback(_kill, process)
        if lifeline:
            import fcntl

            # When our end of the pipe closes, even by `kill -9`, the kernel signals the child's group. The signal is
            # SIGKILL, since no other reaches a group that has been stopped.
            fcntl.fcntl(lifeline[0], fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline[0], fcntl.F_SETOWN, -process.pid)
            fcntl.fcntl(lifeline[0], fcntl.F_SETFL, os.O_ASYNC)
        yield process


def _kill(process: subprocess.Popen[bytes]) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):  # none of the group is alive
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def describe_exit(status: int) -> str:
    """Returns words for an exit status, such as "was killed by SIGSEGV" or "stopped with status 2"."""
    names = {-number: number.name for number in signal.Signals}
    return f"was killed by {names[status]}" if status in names else f"stopped with status {status}"


def log_tail(log: str) -> str:
    """Returns the last lines of a log, for an error message."""
    return "\n".join(log.strip().splitlines()[-_LOG_LINES:])


@contextlib.contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Makes SIGTERM raise KeyboardInterrupt inside the block.

    CI cancels a job with SIGTERM. Both the default action and Dash's handler would skip all cleaning up.
    """
    before = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or before in (signal.SIG_IGN, None):
        yield
        return
    signal.signal(signal.SIGTERM, interrupt_handler.get())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
