"""Wraps the call of a `benchmark` fixture, to await coroutines, to warm up, and to let the collectors run.

A *collector* is a plugin's function that derives more metrics, and may call the timed function again. A *runner* is
pytest-benchmark's innermost timed loop.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any

from perfboard.runner.boot.benchmark_internals import FixtureInternals, Runner, RunnerFactory, is_benchmark_fixture

if TYPE_CHECKING:
    from perfboard.plugins.pytest.collector_runs import CallFactory, CollectorRun
    from perfboard.plugins.pytest.event_loop import EventLoop


class TimedFunction:
    """Wraps a function that may return a coroutine, which only its first call shows. A call gives the final result.

    A set-up or a teardown has the benchmarked function as its `owner`, and shares its event loop.
    """

    def __init__(self, function: Callable[..., Any], owner: TimedFunction | None = None) -> None:
        self.function, self._owner = function, owner
        self.is_async: bool | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        result = self.function(*args, **kwargs)
        return self.loop.run(result) if self.is_pending(result) else result

    def is_pending(self, result: object) -> bool:
        """Returns whether a result is a coroutine or a future, and remembers the answer.

        Other awaitables, such as an ORM's queries, are taken for plain values.
        """
        asyncio = sys.modules.get("asyncio")
        self.is_async = isinstance(result, Coroutine) or bool(asyncio and isinstance(result, asyncio.Future))
        return self.is_async

    @functools.cached_property
    def loop(self) -> EventLoop:
        from perfboard.plugins.pytest.event_loop import EventLoop  # most benchmarks do without asyncio

        return self._owner.loop if self._owner else EventLoop()

    def bind(self, args: Any, kwargs: Any) -> Callable[[], Any]:
        """Returns the call with its arguments. A function that is known not to be async is left unwrapped."""
        return functools.partial(self.function if self.is_async is False else self, *args, **kwargs)

    def call_factory(self, args: Any, kwargs: Any) -> CallFactory:
        """Returns a `CallFactory` for a call that needs no set-up."""
        return lambda: contextlib.nullcontext(self.bind(args, kwargs))


@contextlib.contextmanager
def _pedantic_round(target: TimedFunction, options: dict[str, Any]) -> Iterator[Callable[[], Any]]:
    """Yields the call for one more round of `pedantic`. Its set-up and teardown run outside the block."""
    args, kwargs = (options["setup"] and options["setup"]()) or (options["args"], options["kwargs"] or {})
    try:
        yield target.bind(args, kwargs)
    finally:
        if options.get("teardown"):
            options["teardown"](*args, **kwargs)


class TimedCall:
    """Replaces the timing methods of one `benchmark` fixture. Get it with `of`."""

    def __init__(self, fixture: Any) -> None:
        self.collectors: CollectorRun | None = None
        self.warms_up = False  # whether an untimed call comes before the timed ones
        self._fixture, self._internals = fixture, FixtureInternals(fixture)
        self._time_calibrated, self._time_pedantic = self._internals.timing_methods
        self._internals.timing_methods = self._run_calibrated, self._run_pedantic

    @classmethod
    def of(cls, fixture: Any) -> TimedCall | None:
        """Returns the fixture's wrapper, which is made once. Returns None for another plugin's fixture of that name."""
        if not is_benchmark_fixture(fixture):
            return None
        calibrated, _ = FixtureInternals(fixture).timing_methods
        wrapper = getattr(calibrated, "__self__", None)
        return wrapper if isinstance(wrapper, cls) else cls(fixture)

    def _run_calibrated(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Does the work of `benchmark(...)`. Collectors find the state after one call, however many rounds follow."""
        __tracebackhide__ = True
        collectors = self.collectors
        # The timing loop of `perfboard check` (runner/boot/turns.py) makes an untimed first call by itself.
        needs_warm_up = self.warms_up and self._fixture.enabled and not self._internals.is_timed_in_turns
        with self._prepare_timing(function) as target:
            if collectors or needs_warm_up:
                target(*args, **kwargs)
            if collectors:
                collectors.before_timing(target.call_factory(args, kwargs))
            result = self._time_calibrated(target, *args, **kwargs)
            if collectors:
                collectors.after_timing(target.call_factory(args, kwargs))
        return _return_value(target, result)

    def _run_pedantic(self, function: Callable[..., Any], /, **options: Any) -> Any:
        """Does the work of `benchmark.pedantic(...)`. The test has counted its calls, so collectors come after them."""
        __tracebackhide__ = True
        with self._prepare_timing(function) as target:
            steps = {name: TimedFunction(options[name], target) for name in ("setup", "teardown") if options.get(name)}
            result = self._time_pedantic(target, **options | steps)
            if self.collectors and steps:
                self.collectors.after_timing(lambda: _pedantic_round(target, options | steps))
            elif self.collectors:
                rounds, iterations = options["rounds"] + options["warmup_rounds"], options["iterations"]
                skipped_calls = 0 if self._fixture.enabled else rounds * iterations - (iterations == 1)
                make_call = target.call_factory(options["args"], options["kwargs"] or {})
                self.collectors.after_timing(make_call, skipped_calls)
        return _return_value(target, result)

    @contextlib.contextmanager
    def _prepare_timing(self, function: Callable[..., Any]) -> Iterator[TimedFunction]:
        """Yields the wrapped function, and makes the fixture able to time it even if it is async."""
        target = TimedFunction(function)
        try:
            with self._internals.wrap_runners(functools.partial(_async_aware_runner, self._internals.timer)):
                yield target
        finally:
            if "loop" in vars(target):
                target.loop.close()


def _return_value(target: TimedFunction, result: Any) -> Any:
    if not target.is_async:
        return result
    from perfboard.plugins.pytest.event_loop import awaitable_if_awaited

    return awaitable_if_awaited(result)


def _async_aware_runner(
    timer: Callable[[], float], make_runner: RunnerFactory, target: TimedFunction, args: Any, kwargs: Any
) -> Runner:
    """Returns a runner that times a plain function as pytest-benchmark does, and a coroutine from inside its loop."""
    function, plain = target.function, make_runner(target.function, args, kwargs)

    def in_loop(calls: range, first: Any = None) -> tuple[float, Any]:
        async def timed() -> tuple[float, Any]:
            start = timer()
            result = None if first is None else await first
            for _ in calls:
                result = await function(*args, **kwargs)
            return timer() - start, result

        # pytest-benchmark's runner is used here only to disable garbage collection, if the test asks for that.
        outcome: tuple[float, Any] = make_runner(lambda: target.loop.run(timed()), (), {})(None)[1]
        return outcome

    def first_round(calls: range | None) -> tuple[float, Any]:
        results = []
        seconds = make_runner(lambda: results.append(function(*args, **kwargs)), (), {})(range(1))
        rest = range(len(calls or [0]) - 1)
        if target.is_pending(results[0]):
            more, results[0] = in_loop(rest, results[0])
            return seconds + more, results[0]
        return seconds + (plain(rest) if rest else 0), results[0]

    def run(calls: range | None) -> Any:
        __tracebackhide__ = True
        if target.is_async is False:
            return plain(calls)
        seconds, result = in_loop(calls or range(1)) if target.is_async else first_round(calls)
        return seconds if calls else (seconds, result)

    return run
