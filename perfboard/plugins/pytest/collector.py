"""Turns each benchmark's outcome into a result, and attaches that to its last report, which also crosses xdist."""

import dataclasses
import math
import numbers
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from perfboard.plugins.pytest import identity
from perfboard.plugins.pytest.fixture import Perf
from perfboard.results import Better, Metric, Result, Status
from perfboard.results.runfile import plain

RESULT = "perfboard_result"
MAX_REASON = 2000

_OUTCOME = pytest.StashKey[tuple[Status, str]]()


def is_benchmark(item: pytest.Item) -> bool:
    return "benchmark" in getattr(item, "fixturenames", ())


class Collector:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        identity.marker_settings(item)  # a wrong marker fails its test

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not is_benchmark(item):
            return report
        if not report.passed and item.stash.get(_OUTCOME, (Status.OK,))[0] is not Status.FAILED:
            item.stash[_OUTCOME] = Status.FAILED if report.failed else Status.SKIPPED, reason_of(report, call)
        if report.when == "teardown":
            setattr(report, RESULT, plain(_result(item)))
        return report


def reason_of(report: pytest.TestReport | pytest.CollectReport, call: pytest.CallInfo[None] | None = None) -> str:
    if hasattr(report, "wasxfail"):
        text = f"expected to fail: {report.wasxfail}".removesuffix(": ")
    elif isinstance(report.longrepr, tuple):
        text = report.longrepr[2].removeprefix("Skipped: ")
    elif call is not None and call.excinfo is not None:
        text = call.excinfo.exconly(tryshort=True)
    else:
        text = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
    return text[:MAX_REASON]


def _result(item: pytest.Item) -> Result:
    fixtures = getattr(item, "funcargs", None) or {}
    benchmark, perf = fixtures.get("benchmark"), fixtures.get("perf")
    perf = perf if isinstance(perf, Perf) else Perf(benchmark)
    status, reason = item.stash.get(_OUTCOME, (Status.OK, perf.note))
    try:
        settings = identity.marker_settings(item)
    except ValueError:
        settings = {}
    metrics = dict(perf.metrics)
    for metric in _benchmark_metrics(benchmark):
        name = metric.name
        while name in metrics:
            name = f"benchmark.{name}"
        metrics[name] = dataclasses.replace(metric, name=name)
    if status is Status.OK and not metrics:
        off = getattr(benchmark, "disabled", False)
        status, reason = Status.SKIPPED, "timing is switched off" if off else "the test measured nothing"
    return Result(
        identity.benchmark_name(item, settings.get("id")),
        status,
        reason,
        identity.parameters(item),
        settings.get("version", 1),
        identity.fingerprint(item),
        perf.compiler,
        perf.target,
        perf.threads,
        tuple(metrics.values()),
        perf.artifacts,
    )


def _benchmark_metrics(benchmark: Any) -> Iterator[Metric]:
    """Read from the fixture, because pytest-benchmark's own hooks fire only when it saves."""
    if stats := getattr(benchmark, "stats", None):
        yield Metric.sampled("time", stats.stats.data, "s", Better.LOWER)
    # Nothing says which way these should move, so they are shown but never flagged.
    for name, value in getattr(benchmark, "extra_info", {}).items():
        if str(name) and isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value):
            yield Metric(str(name), float(value), "", Better.NEITHER, exact=False, gates=False)
