"""Runs the plugins' collectors on a benchmark, each as soon as what it needs is available.

A *collector* is a function that derives more metrics for a benchmark. It may call the timed function again, or read
the metrics and artifacts that the test has recorded.
"""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from perfboard.config import Config
from perfboard.plugins.collectors import Benchmark, CollectorError
from perfboard.plugins.registry import RegistryEntry, registry
from perfboard.results import Better, Metric, Result
from perfboard.runner.plugin_warnings import warn_once

VARIABLE = "PERFBOARD_COLLECTORS"

Call = Callable[[], object]
CallFactory = Callable[[], contextlib.AbstractContextManager[Call]]  # sets the timed call up for a collector


def chosen_collectors(config: Config) -> list[RegistryEntry]:
    """Returns the collectors that PERFBOARD_COLLECTORS names, else those in the settings, else the default ones."""
    names: Sequence[str] | None = (
        os.environ[VARIABLE].replace(",", " ").split() if VARIABLE in os.environ else config.collectors
    )
    with contextlib.redirect_stderr(io.StringIO()):  # the session's summary names what is broken
        plugins = registry()
        if names is None:
            names = [entry.name for entry in plugins.entries("collectors") if not entry.offer.optional]
        elif "PERFBOARD_SIDE" not in os.environ:  # another commit's environment need not have the plugin
            plugins.require("collectors", names)
        return plugins.usable("collectors", names)


class _TooEarly(BaseException):
    """Stops a collector that wants what the test has not recorded yet. `except Exception` does not catch it."""


class _NotYet(Mapping[str, Any]):
    """Stands in for the metrics and artifacts before timing, and raises `_TooEarly` when it is read."""

    def __getitem__(self, name: str) -> NoReturn:
        raise _TooEarly

    def __iter__(self) -> Iterator[str]:
        raise _TooEarly

    def __len__(self) -> NoReturn:
        raise _TooEarly


class CollectorRun:
    """Runs the collectors on one benchmark. `describe` returns the benchmark's result so far.

    A collector runs inside the test's own `benchmark` call, where the test's mocks hold, and before the timed rounds,
    whose number varies. One that looks at the metrics or artifacts is put off until after the rounds. If it does not
    repeat the call there, it runs once more after the test, in case the test has recorded more by then.
    """

    def __init__(self, collectors: Sequence[RegistryEntry], describe: Callable[[], Result]) -> None:
        self._collectors, self._describe = collectors, describe
        self._found: dict[str, list[Metric]] = {}  # by collector
        self._provisional: dict[str, Result] = {}  # by collector: the result that it saw, if that may yet grow
        self._has_called = self._is_timed = False
        self.failures: list[str] = []

    def before_timing(self, make_call: CallFactory) -> None:
        """Runs the collectors that need only the timed call."""
        result = self._describe()
        for collector in self._collectors:
            with contextlib.suppress(_TooEarly), self._guard(collector), self._prepared_call(make_call) as calls:
                benchmark = Benchmark(result.benchmark, dict(result.params), _NotYet(), _NotYet(), *calls)
                self._found[collector.name] = _run(collector, benchmark)

    def after_timing(self, make_call: CallFactory, skipped_calls: int = 0) -> None:
        """Runs the collectors that have not run yet.

        In an untimed session, `skipped_calls` are made first, so that collectors find the state that timing would have
        left.
        """
        result, self._is_timed = self._describe(), True
        for collector in (collector for collector in self._collectors if collector.name not in self._found):
            with self._guard(collector), self._prepared_call(make_call) as (repeat, set_up_again):
                while skipped_calls:
                    repeat()
                    skipped_calls -= 1
                self._has_called = False
                try:
                    benchmark = self._benchmark(collector, result, repeat)
                    self._found[collector.name] = _run(collector, replace(benchmark, set_up_again=set_up_again))
                except Exception:  # it may miss an artifact that the test has yet to record
                    if self._has_called:
                        raise
                    continue
                if not self._has_called:
                    self._provisional[collector.name] = result

    def after_test(self) -> list[Metric]:
        """Returns the metrics that the collectors add to a test that has passed.

        The test's own names take precedence.
        """
        result = self._describe()
        if not (result.metrics or self._is_timed):  # collectors must not hide that a test has measured nothing
            return []
        for collector in self._collectors:
            if collector.name not in self._found or self._provisional.get(collector.name, result) != result:
                with self._guard(collector):
                    self._found[collector.name] = _run(collector, self._benchmark(collector, result, None))
        return list(self._metrics(result, None).values())[len(result.metrics) :]

    def _metrics(self, result: Result, until: RegistryEntry | None) -> dict[str, Metric]:
        """Returns the test's own metrics, and those of the collectors that come before `until`."""
        metrics = {metric.name: metric for metric in result.metrics}
        for collector in self._collectors[: self._collectors.index(until) if until else None]:
            metrics |= {m.name: m for m in self._found.get(collector.name, ()) if m.name not in metrics}
        return metrics

    def _benchmark(self, collector: RegistryEntry, result: Result, call: Call | None) -> Benchmark:
        metrics = self._metrics(result, collector)
        return Benchmark(result.benchmark, dict(result.params), metrics, dict(result.artifacts), call)

    @contextlib.contextmanager
    def _prepared_call(self, make_call: CallFactory) -> Iterator[tuple[Call, Callable[[], None]]]:
        """Yields the timed call, and the function that sets it up for being called again.

        If it or its set-up fails now, that is a CollectorError, and fails no test or plugin.
        """
        call: Call

        def repeat() -> object:
            self._has_called = True
            try:
                return call()
            except Exception as error:
                raise CollectorError(f"the timed function raised {type(error).__name__} when called again") from error

        def set_up() -> None:
            nonlocal call
            try:
                stack.close()
                call = stack.enter_context(make_call())
            except Exception as error:
                raise CollectorError(f"the set-up raised {type(error).__name__} when called again") from error

        with contextlib.ExitStack() as stack:
            set_up()
            yield repeat, set_up

    @contextlib.contextmanager
    def _guard(self, collector: RegistryEntry) -> Iterator[None]:
        """Catches a collector's failure. The collector then gives no metrics, and a warning and the result say why."""
        failure = f"its plugin {collector.plugin.name} is broken"
        try:
            with collector.guarded(CollectorError, _TooEarly):
                yield
                return
        except CollectorError as error:
            failure = str(error)
            warning = f"warning: the {collector.label} failed, first on {self._describe().benchmark}: {failure}"
            warn_once({collector.label: warning})
        self._found[collector.name] = []
        self._provisional.pop(collector.name, None)
        self.failures.append(f"the {collector.label} failed: {failure}")


def _run(collector: RegistryEntry, benchmark: Benchmark) -> list[Metric]:
    return [_validate_metric(metric) for metric in collector.value(benchmark) or ()]


def _validate_metric(metric: object) -> Metric:
    """Returns a collector's metric with the plain types that a run file takes. Raises TypeError if it is no metric."""
    if not isinstance(metric, Metric) or not isinstance(metric.name, str) or not isinstance(metric.unit, str):
        raise TypeError(f"a collector must give perfboard.results.Metric objects, not {type(metric).__name__}")
    return Metric(
        name=metric.name,
        value=float(metric.value),
        unit=metric.unit,
        better=Better(metric.better),
        exact=bool(metric.exact),
        gates=bool(metric.gates),
        samples=tuple(map(float, metric.samples)),
    )
