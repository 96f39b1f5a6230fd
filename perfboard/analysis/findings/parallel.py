"""Shares a long computation among the processor's cores, where forking is safe.

Forked processes inherit the work and its arrays, which a pool would have to pickle. A share whose process cannot start,
or dies, is done in this process.
"""

import contextlib
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import TypeVar

T = TypeVar("T")
MIN_ITEMS_PER_PROCESS = 150  # with fewer, starting another process costs more time than it saves
MAX_PROCESSES = 8


def parallel_map(work: Callable[[int], T], numbers: Sequence[int]) -> list[T]:
    """Returns `work` of each number, in order. It may run in a fork, so it must change nothing and use no store."""
    count = _process_count(len(numbers))
    shares = [numbers[start::count] for start in range(count)]
    pipes = []
    with contextlib.ExitStack() as stack:
        for share in shares[1:]:
            context = multiprocessing.get_context("fork")
            ours, theirs = map(stack.enter_context, context.Pipe(duplex=False))
            worker = context.Process(target=_run_worker, args=(work, share, ours, theirs))
            with theirs, contextlib.suppress(OSError):  # no process or no memory to spare
                worker.start()
                stack.callback(worker.join)
                stack.callback(worker.kill)
            pipes.append(ours)
        results = [list(map(work, shares[0]))]
        for share, pipe in zip(shares[1:], pipes, strict=True):
            try:
                results.append(pipe.recv())
            except (EOFError, OSError):  # it was killed, or met an error that will now show here
                results.append(list(map(work, share)))
    return [results[place % count][place // count] for place in range(len(numbers))]


def _process_count(numbers: int) -> int:
    """Returns how many processes to use.

    That is one if other threads are running, since a lock that they hold would never be released in a forked child.
    """
    if sys.platform != "linux" or threading.active_count() > 1 or multiprocessing.current_process().daemon:
        return 1
    return max(1, min(len(os.sched_getaffinity(0)), MAX_PROCESSES, numbers // MIN_ITEMS_PER_PROCESS))


def _run_worker(work: Callable[[int], object], share: Sequence[int], parents: Connection, own: Connection) -> None:
    """Sends a share's results through the pipe's end `own`. After an error it sends nothing."""
    parents.close()  # so that sending fails, and does not wait, if the parent is gone
    with contextlib.suppress(BaseException):
        own.send(list(map(work, share)))
