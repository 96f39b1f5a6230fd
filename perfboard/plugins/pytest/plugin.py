"""What pytest loads in every session: the flags, the marker and the fixture. The rest is imported when used."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from perfboard.plugins.pytest.fixture import Perf


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("perfboard")
    group.addoption("--perfboard", action="store_true", help="Record benchmarks in a run file and in the store.")
    group.addoption("--perfboard-output", metavar="PATH", help="Write the run file here, and leave the store alone.")
    group.addoption("--perfboard-db", metavar="DB", help="The store: a path or an SQLAlchemy URL.")
    group.addoption("--perfboard-variant", metavar="LABEL", default="", help="Keep this run's series apart, as LABEL.")
    group.addoption("--perfboard-journal", help=argparse.SUPPRESS)  # how `perfboard run` follows its session


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "perf(version=1, id=None): a benchmark's version, and a name for it other than its pytest id."
    )
    if any(config.getoption(flag) for flag in ("--perfboard", "--perfboard-output", "--perfboard-db")):
        from perfboard.plugins.pytest.collector import Collector
        from perfboard.plugins.pytest.recorder import Recorder

        config.pluginmanager.register(Collector(), "perfboard-collector")
        if not hasattr(config, "workerinput"):  # under xdist, workers collect and only the controller records
            config.pluginmanager.register(Recorder(config), "perfboard-recorder")


@pytest.fixture
def perf(benchmark: Any) -> Iterator[Perf]:
    """Records metrics, artifacts and time for this test."""
    from perfboard.plugins.pytest.fixture import Perf

    recorder = Perf(benchmark)
    yield recorder
    if recorder.metrics:
        benchmark.skipped = True  # or pytest-benchmark would warn that a test with only exact metrics timed nothing
