"""Wraps the private names of pytest-benchmark that perfboard needs, so that a new release can break only this module.

pytest-benchmark has no hooks around its timing. perfboard therefore replaces three methods of its fixture:

- `_raw(function, *args, **kwargs)` does the work of `benchmark(...)`, which calibrates the number of rounds;
- `_raw_pedantic(function, **options)` does the work of `benchmark.pedantic(...)`;
- `_make_runner(function, args, kwargs)` gives those two a `Runner`, which is their innermost timed loop.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pytest

KNOWN_VERSIONS = "5.0 to 5.3"

# Given a range, a runner makes that many calls and returns their seconds. Given None, it makes one call and returns
# its seconds and its result.
Runner = Callable[[range | None], Any]
RunnerFactory = Callable[[Any, Any, Any], Runner]  # from a function, its positional arguments and its keywords
TimingMethod = Callable[..., Any]

_METHODS = "_raw", "_raw_pedantic", "_make_runner", "_make_stats"
_SETTINGS = "_timer", "_min_time", "_max_time", "_warmup"
_IN_TURNS = "is_in_turns"  # perfboard's own mark on the fixture class, which other releases read too


class FixtureInternals:
    """Gives access to the private parts of one `benchmark` fixture. Raises pytest.UsageError if any is missing."""

    def __init__(self, fixture: Any) -> None:
        _require(fixture, "BenchmarkFixture", *_METHODS, *_SETTINGS)
        self._fixture = fixture

    @property
    def timer(self) -> Callable[[], float]:
        timer: Callable[[], float] = self._fixture._timer
        return timer

    @property
    def min_time(self) -> float:
        """Returns the seconds that one round must take at least."""
        return float(self._fixture._min_time)

    @property
    def max_time(self) -> float:
        """Returns the seconds that all rounds together should take."""
        return float(self._fixture._max_time)

    @max_time.setter
    def max_time(self, seconds: float) -> None:
        self._fixture._max_time = seconds

    @property
    def warmup_calls(self) -> int:
        return int(self._fixture._warmup or 0)

    @property
    def is_timed_in_turns(self) -> bool:
        """Returns whether `install_turn_timing` has been called in this process, by any release of perfboard."""
        return hasattr(self._fixture, _IN_TURNS)

    @property
    def timing_methods(self) -> tuple[TimingMethod, TimingMethod]:
        """Returns the bound methods behind `benchmark(...)` and `benchmark.pedantic(...)`."""
        return self._fixture._raw, self._fixture._raw_pedantic

    @timing_methods.setter
    def timing_methods(self, methods: tuple[TimingMethod, TimingMethod]) -> None:
        self._fixture._raw, self._fixture._raw_pedantic = methods

    def make_runner(self, function: Any, args: Any, kwargs: Any) -> Runner:
        runner: Runner = self._fixture._make_runner(function, args, kwargs)
        return runner

    def make_plain_runner(self, function: Callable[[], object]) -> Runner:
        """Returns pytest-benchmark's own runner of a function, whatever `wrap_runners` has put in its place."""
        runner: Runner = type(self._fixture)._make_runner(self._fixture, function, (), {})
        return runner

    def start_samples(self) -> Callable[[float], None]:
        """Gives the fixture empty `stats`, and returns the function that adds the seconds of one call to them."""
        add: Callable[[float], None] = self._fixture._make_stats(1).update
        return add

    @contextlib.contextmanager
    def wrap_runners(self, wrapper: Callable[[RunnerFactory, Any, Any, Any], Runner]) -> Iterator[None]:
        """Makes the fixture get its runners from `wrapper(make_runner, function, args, kwargs)` inside the block.

        `make_runner` is the factory that was in force before, so blocks can be nested.
        """
        fixture = self._fixture
        previous, was_wrapped = fixture._make_runner, "_make_runner" in vars(fixture)
        fixture._make_runner = lambda function, args, kwargs: wrapper(previous, function, args, kwargs)
        try:
            yield
        finally:
            del fixture._make_runner
            if was_wrapped:
                fixture._make_runner = previous

    def time_by_own_clock(self, sample: Callable[[], object], times: list[float], share: float) -> None:
        """Benchmarks a function that times a part of its own work, and appends those seconds to `times`.

        `share` is how much of a call that part takes. The fixture plans its rounds by the times that it is given.
        """

        def make_reporting_runner(make_runner: RunnerFactory, *arguments: Any) -> Runner:
            runner = make_runner(*arguments)

            def run(loops: range | None) -> float:
                first = len(times)
                runner(loops)
                return sum(times[first:])

            return run

        self.max_time *= min(1.0, share)
        with self.wrap_runners(make_reporting_runner):  # the turns of a paired check go through the runner too
            self._fixture(sample)


def is_benchmark_fixture(value: object) -> bool:
    """Returns whether a `benchmark` fixture is pytest-benchmark's, and not another plugin's of the same name."""
    return isinstance(value, _fixture_class()) or hasattr(value, "_raw")


def install_turn_timing(calibrated: TimingMethod, pedantic: TimingMethod) -> TimingMethod:
    """Replaces the two timing methods of every fixture in this process. Returns the original `pedantic` method."""
    fixture_class = _fixture_class()
    _require(fixture_class, "BenchmarkFixture", *_METHODS)
    original: TimingMethod = fixture_class._raw_pedantic
    fixture_class._raw, fixture_class._raw_pedantic = calibrated, pedantic
    setattr(fixture_class, _IN_TURNS, True)
    return original


def is_timing_disabled(config: pytest.Config) -> bool:
    """Returns whether the session times nothing, as under `--benchmark-disable` or xdist."""
    return bool(_session(config).disabled)


def disable_timing(config: pytest.Config) -> None:
    _session(config).disabled = True


def discard_results(config: pytest.Config) -> None:
    """Makes pytest-benchmark forget the session's times, so that it neither prints nor saves them."""
    _session(config).benchmarks.clear()


def restore_node_id(item: Any) -> None:
    """Gives a test the private `_nodeid`, which pytest dropped in 9.2 and pytest-benchmark reads before 5.3."""
    if not hasattr(item, "_nodeid"):
        item._nodeid = item.nodeid


def _fixture_class() -> Any:
    from pytest_benchmark.fixture import BenchmarkFixture  # late, so that the plugin can say if it is not installed

    return BenchmarkFixture


def _session(config: Any) -> Any:
    _require(config, "Config", "_benchmarksession")
    _require(config._benchmarksession, "BenchmarkSession", "disabled", "benchmarks")
    return config._benchmarksession


def _require(owner: object, owner_name: str, *names: str) -> None:
    if missing := [f"{owner_name}.{name}" for name in names if not hasattr(owner, name)]:
        import pytest_benchmark

        raise pytest.UsageError(
            f"perfboard needs {', '.join(missing)}, which pytest-benchmark {pytest_benchmark.__version__} does not "
            f"have; install a version that is known to work ({KNOWN_VERSIONS}), or a newer perfboard"
        )
