"""Defines the pytest plugin that times benchmarks in *turns* of a millisecond.

Two versions of the project (the *sides*) each run in a process, and take turns so that both meet the same noise. This
plugin replaces pytest-benchmark's timing loop, and each turn gives one sample. `sessions/interleaving.py` hands out the
turns, and describes the protocol. Without the variable PERFBOARD_TURNS, each benchmark is timed for a single turn.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import json
import os
import random
import re
import statistics
import sys
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from . import benchmark_internals
from .benchmark_internals import FixtureInternals, Runner, RunnerFactory

pytest_plugins = [f"{__package__}.session_defaults"]

TURN = 1e-3  # seconds
LEAST_SAMPLE = 5e-5  # seconds. Beside a sample this long, reading the clock costs next to nothing
# freezegun replaces every module-level name of the clock, but does not look inside a partial.
perf_counter = functools.partial(time.perf_counter)


class TurnsPlugin:
    """Runs the planned benchmarks in order, and waits for the runner before each benchmark and each turn.

    It takes over the standard input and output for its messages. `plan` has the pytest ids to run, and a pattern for
    the memory addresses to ignore in them. `at` is the current benchmark's *slot*, its position among those ids.
    """

    def __init__(self, plan: dict[str, Any]) -> None:
        self.address, self.end = re.compile(plan["address"]), len(plan["ids"])
        self.slots = {self.address.sub("", nodeid): slot for slot, nodeid in enumerate(plan["ids"])}
        self.files = {Path(nodeid.partition("::")[0]).resolve() for nodeid in plan["ids"]}
        self.messages, self.commands = os.fdopen(os.dup(1), "w"), os.fdopen(os.dup(0))
        os.dup2(2, 1)
        _redirect_to_null(0)
        if sys.platform != "win32":  # a child that outlives this process must not keep the pipe open
            os.register_at_fork(after_in_child=lambda: _redirect_to_null(self.messages.fileno()))
        self.at, self.padding = -1, list[bytes]()
        self.core: Callable[[], int] = ctypes.CDLL(None).sched_getcpu if sys.platform == "linux" else lambda: -1
        self.shuffle_heap()

    def shuffle_heap(self) -> None:
        """Allocates random padding. Where data lands moves times by some percent, which must not favour one side."""
        generator = random.Random()
        self.padding += [bytes(generator.randrange(512)) for _ in range(generator.randrange(256))]
        self.padding.append(bytes(generator.randrange(512, 8192)))

    def send(self, **message: Any) -> None:
        print(f"\nperfboard {json.dumps(message)}", file=self.messages, flush=True)

    def wait(self) -> bool:
        """Pauses until the runner gives this side its next turn. Returns whether another sample is wanted."""
        self.send(at=self.at, core=self.core())
        command, core = (self.commands.readline() or "quit -1").split()
        if command == "quit":
            _redirect_to_null(self.commands.fileno())  # no other command will come, so a later wait must not block
            pytest.exit("perfboard needs no more")
        if sys.platform == "linux" and int(core) not in (-1, self.core()):
            # Cores differ in speed, so this moves to the other side's. Staying pinned would pin new threads too.
            with contextlib.suppress(OSError):
                allowed = os.sched_getaffinity(0)
                os.sched_setaffinity(0, allowed & {int(core)})
                os.sched_setaffinity(0, allowed)
        return command == "more"

    def slot(self, item: pytest.Item) -> int:
        """Returns a test's position in the plan, or -1 if it is not to run."""
        return self.slots.get(self.address.sub("", f"{item.path}::{item.nodeid.partition('::')[2]}"), -1)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return (collection_path.is_file() and collection_path.resolve() not in self.files) or None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        session.items[:] = sorted((item for item in session.items if self.slot(item) >= 0), key=self.slot)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self.at = self.slot(item)
        self.wait()
        self.shuffle_heap()
        return (yield)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if first := getattr(report, "perfboard_result", None):
            results = first, *getattr(report, "perfboard_more_results", ())
            self.send(results=[result | {"artifacts": {}} for result in results])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        benchmark_internals.discard_results(session.config)  # or a project's --benchmark-autosave would keep them
        self.at = self.end
        with contextlib.suppress(pytest.exit.Exception):
            self.wait()  # exiting takes CPU time too, so it waits until the other side is done


def _redirect_to_null(descriptor: int) -> None:
    with open(os.devnull, "r+") as nothing:
        os.dup2(nothing.fileno(), descriptor)


# The plugin is made on import, since pytest captures the standard streams right afterwards.
_TURNS = None
if "PERFBOARD_TURNS" in os.environ:
    _TURNS = TurnsPlugin(json.loads(Path(os.environ.pop("PERFBOARD_TURNS")).read_text()))


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    """Registers the plugin, and overrides the project's options that would record, skip or parallelise benchmarks."""
    if _TURNS:
        plugin = importlib.import_module("perfboard.plugins.pytest.plugin")  # the side's own, of any release
        config.pluginmanager.register(_TURNS)
        plugin.attach_results(config)
        config.option.perfboard = config.option.perfboard_output = config.option.perfboard_db = None
        config.option.benchmark_skip = False
        if hasattr(config.option, "numprocesses"):
            config.option.numprocesses = 0
    return (yield)


def current_slot() -> int:
    """Returns the position of the running test in the plan."""
    return _TURNS.at if _TURNS else -1


def _run_calibrated_in_turns(fixture: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Replaces the rounds of `benchmark(...)` by turns, with the same timer and garbage collection."""
    result = function(*args, **kwargs)  # not timed, since a first call may compile
    if not fixture.enabled:
        return result
    internals = FixtureInternals(fixture)
    runner, add_sample = internals.make_runner(function, args, kwargs), internals.start_samples()
    least_sample, loops, has_sample = max(internals.min_time, LEAST_SAMPLE), 1, False
    with _pause_tracing():
        warmup_end = perf_counter() + min(internals.max_time, 0.1)
        for _ in range(internals.warmup_calls):
            runner(range(1))
            if perf_counter() > warmup_end:
                break
        while (_TURNS and _TURNS.wait()) or not has_sample:
            loops, samples = _run_turn(runner, loops, least_sample)
            add_sample(statistics.median(samples[1:] or samples))  # the first ran with the other side's data in cache
            has_sample = True
    return result


@contextlib.contextmanager
def _pause_tracing() -> Iterator[None]:
    """Pauses coverage and profilers, as pytest-benchmark does while it times."""
    tracer, profiler = sys.gettrace(), sys.getprofile()
    sys.settrace(None)
    sys.setprofile(None)
    try:
        yield
    finally:
        sys.settrace(tracer)
        sys.setprofile(profiler)


def _run_turn(runner: Callable[[range], float], loops: int, least: float) -> tuple[int, list[float]]:
    """Takes samples for one turn, each of `loops` calls. Returns the number of loops, and each sample's time per call.

    The number of loops doubles until a sample takes `least` seconds.
    """
    samples, began = list[float](), perf_counter()
    while True:
        start = perf_counter()
        duration, end = runner(range(loops)), perf_counter()
        if end - start < least or (duration <= 0 and end - start < 0.05):  # a coarse timer may not have ticked
            loops *= 2
            continue
        samples.append(duration / loops)
        if end - began > TURN and (len(samples) > 1 or end - start > 2 * TURN):
            return loops, samples


def _run_pedantic_in_turns(fixture: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs the rounds that `benchmark.pedantic(...)` asks for, and pauses between them whenever a turn is used up."""

    def wait() -> float:
        if _TURNS:
            _TURNS.wait()
        return perf_counter()

    began = wait()

    def make_waiting_runner(make_runner: RunnerFactory, *call: Any) -> Runner:
        runner = make_runner(*call)

        def run(loops: Any) -> Any:
            nonlocal began
            outcome = runner(loops)
            if perf_counter() - began > TURN:
                began = wait()
            return outcome

        return run

    with FixtureInternals(fixture).wrap_runners(make_waiting_runner):
        return _original_pedantic(fixture, *args, **kwargs)


_original_pedantic = benchmark_internals.install_turn_timing(_run_calibrated_in_turns, _run_pedantic_in_turns)
