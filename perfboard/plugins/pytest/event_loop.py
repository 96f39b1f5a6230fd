"""Runs a benchmark's coroutines to their end from code that is not async, on the event loop that the test uses."""

import asyncio
import contextlib
import dis
import inspect
from collections.abc import Awaitable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class EventLoop:
    """The test's running loop, else its current one, else one that lives as long as this object is open.

    Connections, locks and queues belong to the loop that made them, so another loop would not do for an async test.
    """

    def __init__(self) -> None:
        self._own: asyncio.Runner | None = None

    def run(self, awaitable: Awaitable[T]) -> T:
        __tracebackhide__ = True
        running = asyncio._get_running_loop()
        # `get_event_loop` would make a loop where there is none, and nobody would close that.
        current = getattr(getattr(vars(asyncio.events).get("_event_loop_policy"), "_local", None), "_loop", None)
        loop = running or current
        if loop is None or loop.is_closed() or (running and not isinstance(running, asyncio.BaseEventLoop)):
            self._own = self._own or asyncio.Runner(loop_factory=asyncio.new_event_loop)
            loop = self._own.get_loop()
        with _suspended(running):
            return loop.run_until_complete(awaitable)

    def close(self) -> None:
        if self._own:
            with _suspended(asyncio._get_running_loop()):
                self._own.close()


@contextlib.contextmanager
def _suspended(loop: Any) -> Iterator[None]:
    """Makes a running loop look stopped, so that it or another can be run from inside one of its tasks.

    asyncio has no public way to do so. Only its own loops can be entered again; uvloop's cannot.
    """
    if loop is None:
        yield
        return
    task, is_asyncios = asyncio.current_task(loop), isinstance(loop, asyncio.BaseEventLoop)
    thread, waiting = (loop._thread_id, len(loop._ready)) if is_asyncios else (None, 0)
    if task:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    if is_asyncios:
        loop._thread_id = None
    try:
        yield
    finally:
        if is_asyncios:
            loop._thread_id = thread
        asyncio._set_running_loop(loop)
        if task:
            asyncio._enter_task(loop, task)
        for _ in range(waiting):  # the outer run has counted its callbacks, and the inner one may have taken them
            loop.call_soon(int)


def awaitable_if_awaited(result: Any) -> Any:
    """The result of a coroutine, or a new coroutine that gives it if the test says `await benchmark(...)`."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("perfboard.plugins.", "pytest_benchmark.")):
        frame = frame.f_back
    coming = (
        (step.opname for step in dis.get_instructions(frame.f_code) if step.offset > frame.f_lasti) if frame else ()
    )
    is_awaited = next((name for name in coming if name != "CALL"), None) == "GET_AWAITABLE"
    return asyncio.sleep(0, result) if is_awaited else result
