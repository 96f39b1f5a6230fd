"""Turns each benchmark's outcome into a result, and attaches that to the test's last report.

xdist sends reports from its workers to the controller, so the results reach the recorder there too.
"""

import dataclasses
import math
import numbers
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from perfboard.errors import PerfboardError
from perfboard.plugins.pytest import identity
from perfboard.plugins.pytest.collector_runs import CollectorRun, chosen_collectors
from perfboard.plugins.pytest.commands import CommandError, CommandItem, CommandsPlugin
from perfboard.plugins.pytest.fixture import Perf
from perfboard.plugins.pytest.project import project_config
from perfboard.plugins.pytest.timed_call import TimedCall
from perfboard.results import Better, Metric, Result, Status
from perfboard.results.json import to_jsonable
from perfboard.results.model import LOG, MEASURED_NOTHING, TIMING_IS_OFF
from perfboard.runner import plugin_warnings
from perfboard.runner.boot import benchmark_internals
from perfboard.runner.secrets import Secrets

# The attributes of a benchmark's teardown report. Other releases read them too, so they must not change.
RESULT = "perfboard_result"
MORE_RESULTS = "perfboard_more_results"  # a list of the other results, if a test gives several
BROKEN = "perfboard_broken"  # warnings about plugins, by their names
MAX_REASON = 2000  # characters
MAX_LOG_PART = 20_000  # characters, of a traceback and of each captured stream

_OUTCOME = pytest.StashKey[tuple[Status, str]]()
_LOG = pytest.StashKey[str]()
_SECRETS = pytest.StashKey[Secrets]()
_FIXTURES = pytest.StashKey[dict[str, Any]]()
_COLLECTOR_RUN = pytest.StashKey[CollectorRun]()
_COLLECTED = pytest.StashKey[list[Metric]]()


def is_benchmark(item: pytest.Item) -> bool:
    """Returns whether a test uses `perf` or `benchmark`, or has a `perf` marker of its own."""
    declared = "benchmark" in getattr(item, "fixturenames", ()) or any(m.name == "perf" for m in item.own_markers)
    return declared or _FIXTURES in item.stash


class OutcomesPlugin:
    """Follows each benchmark through its set-up, call and teardown, runs the collectors, and builds its result."""

    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(CommandsPlugin(), "perfboard-commands")
        self.secrets = Secrets.in_environment()  # a module may take them out of the environment when it is imported
        try:
            self.collectors = chosen_collectors(project_config(config))
        except PerfboardError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Switches timing off in xdist's workers, where an older pytest-benchmark would time beside the others."""
        if hasattr(session.config, "workerinput"):
            benchmark_internals.disable_timing(session.config)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        identity.Siblings(report.result, self.secrets | Secrets.in_environment())
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        identity.marker_settings(item)  # a wrong marker fails its test
        benchmark_internals.restore_node_id(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        """Keeps a test's `benchmark` and `perf` fixtures, even if the test asks for them only while it runs."""
        value = yield
        if request.fixturename == "benchmark" or isinstance(value, Perf):
            request.node.stash.setdefault(_FIXTURES, {})["perf" if isinstance(value, Perf) else "benchmark"] = value
        if request.fixturename == "benchmark":
            timed, item = TimedCall.of(value), request.node
            if self.collectors:
                item.stash[_COLLECTOR_RUN] = CollectorRun(self.collectors, lambda: _result(item))
            if timed and self.collectors:
                timed.collectors = item.stash[_COLLECTOR_RUN]
        return value

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        yield
        if _COLLECTOR_RUN in item.stash:
            item.stash[_COLLECTED] = item.stash[_COLLECTOR_RUN].after_test()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Notes the first failure or skip of a benchmark, and attaches its masked results to the teardown report."""
        report = yield
        if not is_benchmark(item):
            return report
        # A fixture may put a secret in the environment, and take it out again before the result is made.
        secrets = (item.stash.get(_SECRETS, None) or identity.secrets_of(item)) | Secrets.in_environment()
        item.stash[_SECRETS] = secrets
        so_far = item.stash.get(_OUTCOME, (Status.OK,))[0]
        if report.passed and report.when == "call" and so_far is Status.SKIPPED:  # only a subtest was skipped
            del item.stash[_OUTCOME]
        elif not report.passed and so_far is not Status.FAILED:
            item.stash[_OUTCOME] = Status.FAILED if report.failed else Status.SKIPPED, reason_of(report, secrets, call)
            item.stash[_LOG] = _failure_log(report, secrets) if report.failed else ""
        if report.when == "teardown":
            results = item.results if isinstance(item, CommandItem) and item.results else _results(item)
            first, *more = map(secrets.mask_content, identity.siblings(item).secrets.mask_identities(results))
            setattr(report, RESULT, to_jsonable(first))
            if more:
                setattr(report, MORE_RESULTS, to_jsonable(more))
            if plugin_warnings.issued:
                setattr(report, BROKEN, dict(plugin_warnings.issued))
            item.stash[_FIXTURES] = {}
        return report


def reason_of(
    report: pytest.TestReport | pytest.CollectReport, secrets: Secrets, call: pytest.CallInfo[None] | None = None
) -> str:
    """Returns the reason of a failure or a skip, masked and shortened."""
    if hasattr(report, "wasxfail"):
        text = f"expected to fail: {report.wasxfail}".removesuffix(": ")
    elif isinstance(report.longrepr, tuple):
        text = report.longrepr[2].removeprefix("Skipped: ")
    elif call is not None and call.excinfo is not None and isinstance(call.excinfo.value, CommandError):
        text = str(call.excinfo.value)
    elif call is not None and call.excinfo is not None:
        text = call.excinfo.exconly(tryshort=True)
    else:
        text = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()
    return secrets.mask_log(text)[:MAX_REASON]  # masked first, since a cut can hide a credential's form


def empty_result(item: pytest.Item, status: Status, reason: str) -> Result:
    """Returns a result that identifies a test, and has no metrics yet."""
    name = identity.benchmark_name(item)
    params, version = to_jsonable(identity.parameters(item)), identity.usable_settings(item).get("version", 1)
    return Result(to_jsonable(name), status, reason, params, version, identity.fingerprint(item))


def _results(item: pytest.Item) -> list[Result]:
    """Returns the test's own result, and one for each configuration of its kernel. Those fail if the test does."""
    own, perf = _result(item), item.stash.get(_FIXTURES, {}).get("perf")
    results = [own]
    for part in perf._parts if perf else ():
        outcome = part if own.status is Status.OK else own
        changes = {"benchmark": f"{own.benchmark}::{part.benchmark}", "metrics": part.metrics}
        results.append(
            dataclasses.replace(own, status=outcome.status, reason=outcome.reason, artifacts=part.artifacts, **changes)
        )
    return results


def _result(item: pytest.Item) -> Result:
    """Returns the test's result so far, from its fixtures, its collectors and its outcome."""
    fixtures = item.stash.get(_FIXTURES, {})
    benchmark = fixtures.get("benchmark")
    perf = fixtures.get("perf") or Perf(benchmark)
    failures = item.stash[_COLLECTOR_RUN].failures if _COLLECTED in item.stash else []
    status, reason = item.stash.get(_OUTCOME, (Status.OK, "; ".join(filter(None, (perf.note, *failures)))))
    metrics = dict(perf.metrics)
    for metric in _benchmark_metrics(benchmark):
        name = metric.name
        while name in metrics:
            name = f"benchmark.{name}"
        metrics[name] = dataclasses.replace(metric, name=name)
    metrics |= {metric.name: metric for metric in item.stash.get(_COLLECTED, []) if metric.name not in metrics}
    if status is Status.OK and not metrics:
        off = getattr(benchmark, "disabled", False)
        status, reason = Status.SKIPPED, "; ".join([TIMING_IS_OFF if off else MEASURED_NOTHING, *failures])
    logs = [perf.artifacts.get(LOG), item.stash.get(_LOG, "")]  # the test may have kept a log of its own
    log = {LOG: "\n\n".join(filter(None, logs))} if logs[1] else {}
    return dataclasses.replace(
        empty_result(item, status, reason),
        compiler=perf.compiler,
        target=perf.target,
        threads=perf._threads,
        metrics=tuple(metrics.values()),
        artifacts=perf.artifacts | log,
    )


def _benchmark_metrics(benchmark: Any) -> Iterator[Metric]:
    """Yields the fixture's time and its numeric `extra_info`. pytest-benchmark's hooks fire only when it saves."""
    if stats := getattr(benchmark, "stats", None):
        yield Metric.sampled("time", stats.stats.data, "s", Better.LOWER)
    # Nothing says which way these should move, so they are shown but never flagged.
    for name, value in getattr(benchmark, "extra_info", {}).items():
        if str(name) and isinstance(value, numbers.Real) and not isinstance(value, bool) and _is_finite(value):
            yield Metric(str(name), float(value), "", Better.NEITHER, exact=False, gates=False)


def _is_finite(number: Any) -> bool:
    try:
        return math.isfinite(number)
    except (OverflowError, TypeError):  # a huge integer, or one of NumPy's time spans
        return False


def _failure_log(report: pytest.TestReport, secrets: Secrets) -> str:
    """Returns a failed test's traceback and captured output, masked and shortened."""
    parts = [report.longreprtext, *(f"---- {title} ----\n{text}" for title, text in report.sections)]
    return "\n\n".join(_shorten(secrets.mask_log(part.rstrip())) for part in parts if part.strip())


def _shorten(text: str) -> str:
    if len(text) <= MAX_LOG_PART:
        return text
    return (
        f"{text[: MAX_LOG_PART // 2]}\n[{len(text) - MAX_LOG_PART} characters left out]\n{text[-MAX_LOG_PART // 2 :]}"
    )
