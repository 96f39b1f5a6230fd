"""Defines what pytest loads in every session: the flags, the markers and the `perf` fixture.

The rest is imported and registered only if a flag asks for it. `outcomes.py` then turns each benchmark into a result,
`recorder.py` makes a run of the results, `time_limit.py` stops a hung benchmark, and `check.py` runs a check
afterwards.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

from perfboard.report.formats import FORMATS, file_flag_help
from perfboard.runner.boot import pytest_internals

if TYPE_CHECKING:
    from perfboard.plugins.pytest.fixture import Perf
    from perfboard.plugins.pytest.recorder import Recorder

IS_COUNTING = pytest.StashKey[bool]()  # whether this is the session in which instructions are counted


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    pytest_internals.skip_assert_rewriting(pluginmanager, "perfboard")
    group = parser.getgroup("perfboard")
    group.addoption("--perfboard", action="store_true", help="Record benchmarks in a run file and in the store.")
    group.addoption("--perfboard-output", metavar="PATH", help="Write the run file here, and leave the store alone.")
    group.addoption("--perfboard-db", metavar="DB", help="The store: a path or an SQLAlchemy URL.")
    group.addoption("--perfboard-variant", metavar="LABEL", default="", help="Keep this run's series apart, as LABEL.")
    group.addoption(
        "--perfboard-compiler", metavar="NAME", default="", help="For `perf.compile`, if a test names none."
    )
    group.addoption("--perfboard-check", metavar="REF", help="Record, and fail if worse than the merge base with REF.")
    for flag, settings, purpose in (
        ("accept", {"metavar": "PATTERN", "action": "append", "default": []}, "Accept these benchmarks' regressions."),
        ("budget", {"metavar": "SECONDS", "type": float}, "The time for comparing times."),
        ("own-benchmarks", {"action": "store_true"}, "Let the base run its own benchmarks, not the head's."),
        ("base-python", {"metavar": "PATH"}, "A Python that has the base installed."),
        ("no-comment", {"action": "store_true"}, "In GitHub Actions, do not comment on the pull request."),
    ):
        group.addoption(f"--perfboard-{flag}", help=purpose, **settings)
    for name in FORMATS:
        group.addoption(f"--perfboard-{name}", metavar="PATH", help=file_flag_help(name))
    group.addoption("--perfboard-journal", help=argparse.SUPPRESS)  # how `perfboard run` follows its session


def pytest_configure(config: pytest.Config) -> None:
    """Registers the markers, and the parts of the plugin that the flags ask for."""
    config.addinivalue_line(
        "markers", "perf(version=1, id=None): a benchmark's version, and a name for it other than its pytest id."
    )
    config.addinivalue_line("markers", "gpu: on a cluster, the benchmark goes to a worker that declares a GPU.")
    if config.option.perfboard_compiler:
        _choose_compiler(config.option)
    # A session is *driven* if perfboard's runner has started it. Such a session may get `--perfboard-check` from the
    # project's addopts, and must not start a check of its own.
    is_driven = config.pluginmanager.has_plugin("perfboard_side") or config.getoption("--perfboard-journal")
    is_checking = config.getoption("--perfboard-check") is not None and not is_driven
    if is_checking or any(config.getoption(flag) for flag in ("--perfboard", "--perfboard-output", "--perfboard-db")):
        from perfboard.plugins.pytest.recorder import Recorder

        attach_results(config)
        if not is_driven:  # the runner watches its own sessions from outside
            from perfboard.plugins.pytest.time_limit import TimeLimit

            config.pluginmanager.register(TimeLimit(config), "perfboard-time-limit")
        recorder = None
        if not hasattr(config, "workerinput"):  # under xdist, workers make results and only the controller records
            recorder = Recorder(config)
            config.pluginmanager.register(recorder, "perfboard-recorder")
            if is_checking:
                from perfboard.plugins.pytest.check import CheckPlugin

                config.pluginmanager.register(CheckPlugin(recorder), "perfboard-gate")
        _count_instructions_if_asked(config, recorder)


def attach_results(config: pytest.Config) -> None:
    """Makes each benchmark's report carry its result.

    Other releases of perfboard call this when they measure a commit that has this release installed, so its name and
    place must not change.
    """
    from perfboard.plugins.pytest.outcomes import OutcomesPlugin

    config.pluginmanager.register(OutcomesPlugin(), "perfboard-outcomes")


def _count_instructions_if_asked(config: pytest.Config, recorder: Recorder | None) -> None:
    from perfboard.results.model import CPU_INSTRUCTIONS

    outcomes: Any = config.pluginmanager.get_plugin("perfboard-outcomes")
    if any(collector.name == CPU_INSTRUCTIONS for collector in outcomes.collectors):
        from perfboard.plugins.pytest.counting import register_counting

        config.stash[IS_COUNTING] = register_counting(config, recorder)


def _choose_compiler(option: argparse.Namespace) -> None:
    from perfboard.errors import PerfboardError
    from perfboard.plugins.compilers.lookup import variant_for

    try:
        option.perfboard_variant = variant_for(option.perfboard_compiler, option.perfboard_variant)
    except PerfboardError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.fixture
def perf(benchmark: Any, pytestconfig: pytest.Config) -> Iterator[Perf]:
    """Records metrics, artifacts and time for this test."""
    from perfboard.plugins.pytest.fixture import Perf

    recorder = Perf(benchmark, pytestconfig.option.perfboard_compiler)
    recorder._is_counted = pytestconfig.stash.get(IS_COUNTING, False)
    yield recorder
    if recorder.metrics:
        benchmark.skipped = True  # or pytest-benchmark would warn that a test with only exact metrics timed nothing
