"""Runs the counting session for the collector `cpu_instructions`, and hands its counts to the recorded session.

The counting session runs the same benchmarks untimed, once, before the recorded session runs its first test. So the two
never hold a fixture's port or file at the same time, and valgrind starts only once. `plugins/instructions/` counts.
"""

import contextlib
import dataclasses
import functools
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from perfboard.errors import PerfboardError
from perfboard.plugins.collectors import Benchmark, CollectorError
from perfboard.plugins.instructions.collector import count_instructions, delegating_to, metric_name
from perfboard.plugins.instructions.perf_events import PerfEventCounter
from perfboard.plugins.instructions.valgrind import (
    ValgrindCounter,
    valgrind_command,
    valgrind_problem,
    valgrind_version,
)
from perfboard.plugins.pytest import collector_runs, identity
from perfboard.plugins.pytest.arguments import passed_on_flags, passed_on_paths
from perfboard.plugins.pytest.recorder import Recorder
from perfboard.results import Metric, Result, Status
from perfboard.results.json import canonical_json, to_jsonable
from perfboard.results.model import CPU_INSTRUCTIONS, without_method
from perfboard.runner.errors import Interrupted
from perfboard.runner.sessions.journal import parse_result
from perfboard.runner.sessions.measure import MeasureOptions, measure
from perfboard.runner.sides.side import Side

VALGRIND_VARIABLE = "PERFBOARD_VALGRIND"  # chooses valgrind even where the CPU has counters
VALGRIND_SLOWDOWN = 20  # the factor by which `timeout` is raised for a whole test under valgrind

_PLAN = "PERFBOARD_COUNTING"  # tells a counting session the metric's name, and valgrind's folder if it runs under that
_COUNTS = "perfboard_counts"  # the key under which an xdist worker is told of the file with the counts
# An idle thread of a numerical library spins for a time, and the size of its pool depends on the machine.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}


def register_counting(config: pytest.Config, recorder: Recorder | None) -> bool:
    """Makes the collector work, and returns whether this is a counting session. An xdist worker has no `recorder`."""
    cleanup = contextlib.ExitStack()
    config.add_cleanup(cleanup.close)
    if plan := json.loads(os.environ.pop(_PLAN, "{}")):  # a session that a benchmark starts must not see it
        counter = ValgrindCounter(Path(plan["valgrind"])) if plan["valgrind"] else PerfEventCounter()
        cleanup.enter_context(delegating_to(functools.partial(count_instructions, counter, plan["metric"])))
        return True
    if recorder:
        file = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="perfboard-")), "counts.json")
        config.pluginmanager.register(CountingPlugin(recorder, file), "perfboard-counting")
    else:
        file = Path(config.workerinput[_COUNTS])  # type: ignore[attr-defined]
    counts = _Counts(file)
    config.pluginmanager.register(counts, "perfboard-counts")
    cleanup.enter_context(delegating_to(counts.look_up))
    return False


@dataclasses.dataclass(frozen=True)
class _CountingSide(Side):
    """Runs pytest through a `launcher`, such as valgrind."""

    launcher: tuple[str, ...] = ()

    def pytest_command(self) -> list[str]:
        return [*self.launcher, *super().pytest_command()]


class CountingPlugin:
    """Runs the counting session before the first test, and writes its results, or why there are none, to a file."""

    def __init__(self, recorder: Recorder, file: Path) -> None:
        self._recorder, self._file = recorder, file
        self._environment = dict(os.environ)  # before a test module changes it
        self._modules: set[Path] = set()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_COUNTS] = str(self._file)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self._modules.add(collector.path)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        option = session.config.option
        if option.collectonly or (session.testsfailed and not option.continue_on_collection_errors):
            return
        # Command benchmarks have no call to count. Under xdist only the workers collect, so nothing is known here.
        tests = [i for i in session.items if isinstance(i, pytest.Function) and i.nodeid in self._recorder.benchmarks]
        is_distributed = session.config.pluginmanager.has_plugin("dsession")
        try:
            found = {"results": self._count(None if is_distributed else tests) if tests or is_distributed else []}
        except Interrupted:
            raise KeyboardInterrupt from None
        except (CollectorError, PerfboardError) as error:
            self._file.write_text(json.dumps({"problem": " ".join(str(error).split())}))
        else:
            self._file.write_text(json.dumps(to_jsonable(found)))

    def _count(self, tests: list[pytest.Function] | None) -> list[Result]:
        """Returns the counting session's results for these tests, or for all benchmarks."""
        recorder, folder = self._recorder, self._file.parent
        config, side = recorder.config, _CountingSide(recorder.config.root)
        wants_valgrind = self._environment.get(VALGRIND_VARIABLE, "") not in ("", "0")
        if not (no_counters := f"{VALGRIND_VARIABLE} is set" if wants_valgrind else PerfEventCounter().problem()):
            plan = {"metric": metric_name("cpu"), "valgrind": ""}
        elif not (no_valgrind := valgrind_problem()):
            plan = {"metric": metric_name("valgrind", valgrind_version()), "valgrind": str(folder)}
            config = dataclasses.replace(config, timeout=config.timeout * VALGRIND_SLOWDOWN)
            side = dataclasses.replace(side, launcher=tuple(valgrind_command(folder)))
        else:
            raise CollectorError(f"it can use neither the CPU's counters ({no_counters}) nor valgrind ({no_valgrind})")
        environment = _ONE_THREAD | self._environment
        environment |= {_PLAN: json.dumps(plan), collector_runs.VARIABLE: CPU_INSTRUCTIONS}
        environment |= {"PERFBOARD_VERIFY": "0", "PYTEST_TIMEOUT": "0"}  # the recorded session sees to both
        environment.pop("PERFBOARD_USAGE", None)  # the log's audit hook would be counted
        # Collecting is slow under valgrind, so the modules without a selected benchmark are left out.
        ignored = self._modules - {test.path for test in tests or ()}
        options = MeasureOptions(
            only=None if tests is None else set(map(identity.benchmark_name, tests)),
            ignored=list(map(str, ignored)),
            on_poll=recorder.journal.keep_alive,
        )
        flags = [*passed_on_flags(recorder), "-p", "perfboard_boot.untimed", f"--benchmark-storage={folder}"]
        side = dataclasses.replace(side, environment=environment)
        return list(measure(config, side, passed_on_paths(recorder), flags, options, timed=False).results)


class _Counts:
    """Looks benchmarks up in the file that `CountingPlugin` writes."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._results: dict[tuple[str, str], Result] | None = None
        self._problem = "the counting session did not run it"

    def pytest_runtest_logstart(self) -> None:
        """Reads the file before the first test, which may mock the file system."""
        if self._results is None:
            found = json.loads(self._file.read_text()) if self._file.exists() else {}
            self._results = {_key(r.benchmark, r.params): r for r in map(parse_result, found.get("results", ()))}
            self._problem = found.get("problem", self._problem)

    def look_up(self, benchmark: Benchmark) -> Iterator[Metric]:
        result = (self._results or {}).get(_key(benchmark.name, benchmark.params))
        counts = [m for m in result.metrics if without_method(m.name) == CPU_INSTRUCTIONS] if result else []
        if counts or benchmark.call is None:
            return iter(counts)
        if result is None:
            raise CollectorError(self._problem)
        outcome = "it failed" if result.status is Status.FAILED else "it gave no count"
        raise CollectorError(f"in the counting session {outcome}: {result.reason}".removesuffix(": "))


def _key(name: str, params: Any) -> tuple[str, str]:
    """Returns what a benchmark is known by in both sessions. A case's parameters may hold a process's own values."""
    return name, "" if "[" in name else canonical_json(params)
