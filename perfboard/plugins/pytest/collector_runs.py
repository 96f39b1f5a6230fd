"""Runs the plugins' collectors on a benchmark, each at the earliest moment at which it has what it asks for."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from perfboard.config import Config
from perfboard.plugins.collectors import Benchmark, CollectorError
from perfboard.plugins.registry import RegistryEntry, registry
from perfboard.results import Better, Metric, Result
from perfboard.runner.plugin_warnings import warn_once

VARIABLE = "PERFBOARD_COLLECTORS"

Call = Callable[[], object]
CallFactory = Callable[[], contextlib.AbstractContextManager[Call]]  # gives the timed call, set up for one collector


def chosen_collectors(config: Config) -> list[RegistryEntry]:
    """Those that the variable names, else those that the setting does, else all that are not optional."""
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
    """Stops a collector that wants what the test has not recorded yet. It is no Exception, which that might catch."""


class _NotYet(Mapping[str, Any]):
    def __getitem__(self, name: str) -> NoReturn:
        raise _TooEarly

    def __iter__(self) -> Iterator[str]:
        raise _TooEarly

    def __len__(self) -> NoReturn:
        raise _TooEarly


class CollectorRun:
    """The collectors' work on one benchmark. `describe` gives its result so far.

    A collector runs inside the test's own `benchmark` call, where the test's mocks hold, and before the timed rounds,
    whose number varies. One that looks at the metrics or artifacts is put off until after the rounds. If it does not
    repeat the call there, it runs once more after the test, should that have recorded more by then.
    """

    def __init__(self, collectors: Sequence[RegistryEntry], describe: Callable[[], Result]) -> None:
        self._collectors, self._describe = collectors, describe
        self._found: dict[str, list[Metric]] = {}  # by collector
        self._provisional: dict[str, Result] = {}  # by collector: what it was shown
        self._has_called = self._is_timed = False
        self.failures: list[str] = []

    def before_timing(self, make_call: CallFactory) -> None:
        result = self._describe()
        for collector in self._collectors:
            with contextlib.suppress(_TooEarly), self._guard(collector), self._prepared_call(make_call) as call:
                benchmark = Benchmark(result.benchmark, dict(result.params), _NotYet(), _NotYet(), call)
                self._found[collector.name] = _run(collector, benchmark)

    def after_timing(self, make_call: CallFactory, skipped_calls: int = 0) -> None:
        """`skipped_calls` is the number of calls that timing would have made, and that are due first."""
        result, self._is_timed = self._describe(), True
        for collector in (collector for collector in self._collectors if collector.name not in self._found):
            with self._guard(collector), self._prepared_call(make_call) as repeat:
                while skipped_calls:
                    repeat()
                    skipped_calls -= 1
                self._has_called = False
                try:
                    self._found[collector.name] = _run(collector, self._benchmark(collector, result, repeat))
                except Exception:  # it may miss an artifact that the test has yet to record
                    if self._has_called:
                        raise
                    continue
                if not self._has_called:
                    self._provisional[collector.name] = result

    def after_test(self) -> list[Metric]:
        """What the collectors add to a test that has passed. A name that the test has used stays the test's."""
        result = self._describe()
        if not (result.metrics or self._is_timed):  # a test that has measured nothing is not to pass for one that has
            return []
        for collector in self._collectors:
            if collector.name not in self._found or self._provisional.get(collector.name, result) != result:
                with self._guard(collector):
                    self._found[collector.name] = _run(collector, self._benchmark(collector, result, None))
        return list(self._metrics(result, None).values())[len(result.metrics) :]

    def _metrics(self, result: Result, until: RegistryEntry | None) -> dict[str, Metric]:
        """The test's own, and those of the collectors that come before `until`."""
        metrics = {metric.name: metric for metric in result.metrics}
        for collector in self._collectors[: self._collectors.index(until) if until else None]:
            metrics |= {m.name: m for m in self._found.get(collector.name, ()) if m.name not in metrics}
        return metrics

    def _benchmark(self, collector: RegistryEntry, result: Result, call: Call | None) -> Benchmark:
        metrics = self._metrics(result, collector)
        return Benchmark(result.benchmark, dict(result.params), metrics, dict(result.artifacts), call)

    @contextlib.contextmanager
    def _prepared_call(self, make_call: CallFactory) -> Iterator[Call]:
        """The timed call. If it or its set-up fails now, that is no fault of the test's or of the collector's."""

        def repeat() -> object:
            self._has_called = True
            try:
                return call()
            except Exception as error:
                raise CollectorError(f"the timed function raised {type(error).__name__} when called again") from error

        with contextlib.ExitStack() as stack:
            try:
                call = stack.enter_context(make_call())
            except Exception as error:
                raise CollectorError(f"the set-up raised {type(error).__name__} when called again") from error
            yield repeat

    @contextlib.contextmanager
    def _guard(self, collector: RegistryEntry) -> Iterator[None]:
        """A collector that fails gives nothing, and says so in a warning and in the result."""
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
    """In the plain types that a run file takes."""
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
