"""A pytest plugin for a job that has lost a worker: the news of a benchmark's start gets out before it can do harm."""

from __future__ import annotations

import itertools
import time

import pytest

PAUSE = 1.0  # seconds
_FIRST = 10  # benchmarks. Those that were heard to finish are not run again, so the culprit comes early
_started = itertools.count()


@pytest.hookimpl(trylast=True)
def pytest_runtest_logstart() -> None:
    if next(_started) < _FIRST:
        time.sleep(PAUSE)
