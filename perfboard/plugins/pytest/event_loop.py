"""Runs a benchmark's coroutines to their end from code that is not async, on the event loop that the test uses.

asyncio has no public way to run a loop from inside one of its own tasks. This module uses its private names for that.
"""

import asyncio
import contextlib
import dis
import inspect
import platform
from collections.abc import Awaitable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class EventLoop:
    """Runs awaitables on the test's running loop, else on its current one, else on a new one that `close` ends.

    Connections, locks and queues belong to the loop that made them, so an async test cannot do with another loop.
    """

    def __init__(self) -> None:
        self._own: asyncio.Runner | None = None

    def run(self, awaitable: Awaitable[T]) -> T:
        __tracebackhide__ = True
        running = _running_loop()
        loop = running or _current_loop()
        if loop is None or loop.is_closed() or (running and not isinstance(running, asyncio.BaseEventLoop)):
            self._own = self._own or asyncio.Runner(loop_factory=asyncio.new_event_loop)
            loop = self._own.get_loop()
        with _suspend(running):
            return loop.run_until_complete(awaitable)

    def close(self) -> None:
        if self._own:
            with _suspend(_running_loop()):
                self._own.close()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _current_loop() -> asyncio.AbstractEventLoop | None:
    """Returns the loop that `asyncio.set_event_loop` has set in this thread, if any.

    The public `get_event_loop` would make a loop where there is none, and nobody would close that.
    """
    policy = vars(asyncio.events).get("_event_loop_policy")
    return getattr(getattr(policy, "_local", None), "_loop", None)


def _require_internals(loop: object) -> None:
    """Raises RuntimeError if this Python's asyncio lacks a private name that `_suspend` uses."""
    missing = [name for name in ("_enter_task", "_leave_task", "_set_running_loop") if not hasattr(asyncio, name)]
    if isinstance(loop, asyncio.BaseEventLoop):
        missing += [name for name in ("_thread_id", "_ready") if not hasattr(loop, name)]
    if missing:
        raise RuntimeError(
            f"to time a coroutine inside an async test, perfboard needs asyncio's {', '.join(missing)}, which Python "
            f"{platform.python_version()} does not have (3.11 is known to work); make the test a plain function"
        )


@contextlib.contextmanager
def _suspend(loop: Any) -> Iterator[None]:
    """Makes a running loop look stopped, so that it or another can be run from inside one of its tasks.

    Only asyncio's own loops can be entered again in this way; uvloop's cannot.
    """
    if loop is None:
        yield
        return
    _require_internals(loop)
    task, is_builtin = asyncio.current_task(loop), isinstance(loop, asyncio.BaseEventLoop)
    thread, waiting = (loop._thread_id, len(loop._ready)) if is_builtin else (None, 0)
    if task:
        asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    if is_builtin:
        loop._thread_id = None
    try:
        yield
    finally:
        if is_builtin:
            loop._thread_id = thread
        asyncio._set_running_loop(loop)
        if task:
            asyncio._enter_task(loop, task)
        # The outer run will pop as many ready callbacks as it has counted, and the inner run may have used them up.
        # These no-ops take their place.
        for _ in range(waiting):
            loop.call_soon(int)


def awaitable_if_awaited(result: Any) -> Any:
    """Returns `result`, wrapped in a coroutine if the test says `await benchmark(...)`.

    It tells that from the next instruction in the test's bytecode.
    """
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("perfboard.plugins.", "pytest_benchmark.")):
        frame = frame.f_back
    if frame is None:
        return result
    upcoming = (step.opname for step in dis.get_instructions(frame.f_code) if step.offset > frame.f_lasti)
    is_awaited = next((name for name in upcoming if name != "CALL"), None) == "GET_AWAITABLE"
    return asyncio.sleep(0, result) if is_awaited else result
