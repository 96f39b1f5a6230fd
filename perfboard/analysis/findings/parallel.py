"""Shares a long computation among the processor's cores, where forking is safe."""

import contextlib
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import TypeVar

Answer = TypeVar("Answer")
LEAST_SHARE = 150  # series; fewer are analysed before another process has paid for itself
MOST_PROCESSES = 8


def on_all_cores(work: Callable[[int], Answer], numbers: Sequence[int]) -> list[Answer]:
    """The answers, in order. `work` must change nothing and use no store: it may run in a copy of this process."""
    count = _processes(len(numbers))
    shares = [numbers[start::count] for start in range(count)]
    pipes = []
    with contextlib.ExitStack() as stack:
        for share in shares[1:]:
            context = multiprocessing.get_context("fork")
            ours, theirs = map(stack.enter_context, context.Pipe(duplex=False))
            worker = context.Process(target=_work_off, args=(work, share, ours, theirs))
            with theirs, contextlib.suppress(OSError):  # no process or no memory to spare
                worker.start()
                stack.callback(worker.join)
                stack.callback(worker.kill)
            pipes.append(ours)
        answers = [list(map(work, shares[0]))]
        for share, pipe in zip(shares[1:], pipes, strict=True):
            try:
                answers.append(pipe.recv())
            except (EOFError, OSError):  # it was killed, or met an error that will now show here
                answers.append(list(map(work, share)))
    return [answers[place % count][place // count] for place in range(len(numbers))]


def _processes(numbers: int) -> int:
    """A server has other threads, whose locks a copy would find taken for ever."""
    if sys.platform != "linux" or threading.active_count() > 1 or multiprocessing.current_process().daemon:
        return 1
    return max(1, min(len(os.sched_getaffinity(0)), MOST_PROCESSES, numbers // LEAST_SHARE))


def _work_off(work: Callable[[int], object], share: Sequence[int], parents: Connection, own: Connection) -> None:
    parents.close()  # so that sending fails, and does not wait, if the parent is gone
    with contextlib.suppress(BaseException):
        own.send(list(map(work, share)))
