"""Keeps timed work alone on its machine, whichever workers, clients and clusters the other jobs belong to.

It is a readers-writer lock on a file. `job_process` imports it late, because Windows has no `fcntl`.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator

PATH_VARIABLE = "PERFBOARD_MACHINE_LOCK"
_DEFAULT_PATH = "/tmp/perfboard-machine.lock"  # not under TMPDIR, which each worker may have to itself


@contextlib.contextmanager
def machine_lock(is_exclusive: bool, on_wait: Callable[[], None]) -> Iterator[None]:
    """Holds the lock, exclusively or shared, and calls `on_wait` first if it has to wait.

    The kernel releases it however the process ends.
    """
    path = os.environ.get(PATH_VARIABLE) or _DEFAULT_PATH
    with contextlib.ExitStack() as held:
        # A second lock is held while waiting, so that a stream of untimed jobs cannot keep a timed one out for ever.
        with _flock(f"{path}.gate", fcntl.LOCK_EX, lambda: None):
            held.enter_context(_flock(path, fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH, on_wait))
        yield


@contextlib.contextmanager
def _flock(path: str, kind: int, on_wait: Callable[[], None]) -> Iterator[None]:
    try:
        file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(file, 0o444)  # for other users' workers, whatever the umask
    except FileExistsError:  # Linux refuses O_CREAT on another user's file in /tmp
        file = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, kind)
        yield
    finally:
        os.close(file)
