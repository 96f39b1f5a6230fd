"""Subprocesses that never outlive perfboard, and SIGTERM as an interrupt."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from perfboard.exit_status import interrupt_handler

# However short the time limit of a benchmark, starting and importing a module may take this long.
STARTUP_TIMEOUT = 30.0
_LOG_LINES = 15


@contextlib.contextmanager
def process_group(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a process. Leaving the block kills it and whatever it has started; on Linux, so does our own death."""
    with contextlib.ExitStack() as stack:
        lifeline = os.pipe() if sys.platform == "linux" else ()
        for end in lifeline:
            stack.callback(os.close, end)
        process = subprocess.Popen(command, start_new_session=True, pass_fds=lifeline[:1], **options)
        stack.callback(_kill, process)
        if lifeline:
            import fcntl

            # When the writing end closes, even by kill -9, the kernel signals the group. It may be stopped.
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
    """How a process ended, as in "pytest was killed by SIGSEGV"."""
    names = {-number: number.name for number in signal.Signals}
    return f"was killed by {names[status]}" if status in names else f"stopped with status {status}"


def log_tail(log: str) -> str:
    """As much as an error message shows."""
    return "\n".join(log.strip().splitlines()[-_LOG_LINES:])


@contextlib.contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """CI cancels a job with SIGTERM, which would otherwise skip all cleaning up. So would Dash's handler of it."""
    before = signal.getsignal(signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread() or before in (signal.SIG_IGN, None):
        yield
        return
    signal.signal(signal.SIGTERM, interrupt_handler.get())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
