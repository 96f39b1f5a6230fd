"""Finds what a thread is waiting for: the work of other threads, or the coroutines of its event loop."""

import contextlib
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import FrameType
from typing import Any

from perfboard.plugins.profilers.builder import RawFrame
from perfboard.plugins.profilers.sampling import RawStack, stack_of

PAUSE = 5e-4  # seconds between two looks at the other threads
_WAITS = "lock.acquire", "RLock.acquire", "SimpleQueue.get", "_ThreadHandle.join", "epoll.poll", "kqueue.control"
_IDLE_IN = "threading.py", "queue.py", "futures/thread.py", "selectors.py"  # a thread that is here has no work


def is_waiting(stack: RawStack) -> bool:
    """Tells whether a stack ends in a call that may be waiting for another thread."""
    return bool(stack) and not stack[-1].file and stack[-1].name in _WAITS


class ThreadWatcher:
    """Samples the other threads, new or pooled, together with where this one is at that moment.

    It looks from a thread of its own, since Python 3.11 cannot give a hook to a thread that is running already.
    """

    def __init__(self) -> None:
        self._seen = defaultdict[RawStack, Counter[RawStack]](Counter)  # by this thread's stack; () if none worked

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        stop, interval = threading.Event(), sys.getswitchinterval()
        before = {thread: _place(frame) for thread, frame in sys._current_frames().items()}
        watcher = threading.Thread(target=self._watch, args=(threading.get_ident(), before, stop), daemon=True)
        sys.setswitchinterval(PAUSE)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
            sys.setswitchinterval(interval)

    def _watch(self, waiter: int, before: dict[int, object], stop: threading.Event) -> None:
        while not stop.wait(PAUSE):
            frames = sys._current_frames()
            del frames[threading.get_ident()]
            waiting = stack_of(frames.pop(waiter))
            # A thread that is where it was before the call, such as a sleeping heartbeat, does not work for it.
            moved = (stack_of(frame) for thread, frame in frames.items() if _place(frame) != before.get(thread))
            working = [stack for stack in moved if stack and not stack[-1].file.replace("\\", "/").endswith(_IDLE_IN)]
            self._seen[waiting].update(working or [()])

    def with_threads(self, costs: dict[RawStack, float]) -> dict[RawStack, float]:
        """Divides the cost of each wait among the threads that worked meanwhile, whose stacks go below it."""
        divided = defaultdict[RawStack, float](float)
        for stack, cost in costs.items():
            others = (is_waiting(stack) and self._seen.get(stack[:-1])) or Counter([()])
            for other, count in others.items():
                divided[stack[:-1] + other if other else stack] += cost * count / others.total()
        return divided


def _place(frame: FrameType) -> object:
    return frame.f_code, frame.f_lasti


class TaskWatcher:
    """Lists the suspended coroutines that the running event loop is waiting for.

    Tasks that exist already, such as an async test's own, are left out.
    """

    def __init__(self) -> None:
        self._earlier = _tasks()

    def __call__(self) -> list[RawStack]:
        tasks = _tasks() - self._earlier
        return [_awaiting(task.get_coro()) for task in [t for t in tasks if not _awaits_tasks(t, tasks)] or tasks]


def _tasks() -> set[Any]:
    try:
        return set(sys.modules["asyncio"].all_tasks())
    except (KeyError, RuntimeError):  # no loop is running
        return set()


def _awaits_tasks(task: Any, tasks: set[Any]) -> bool:
    """Tells whether a task only waits for others. Without asyncio's private names, it shares their time."""
    awaited = getattr(task, "_fut_waiter", None)
    return awaited in tasks or hasattr(awaited, "_children")


def _awaiting(coroutine: Any) -> RawStack:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None):
        frames.append(RawFrame(frame.f_code.co_filename, frame.f_code.co_qualname, frame.f_lineno or 0))
        coroutine = coroutine.cr_await
    return *frames, RawFrame("", "await")
