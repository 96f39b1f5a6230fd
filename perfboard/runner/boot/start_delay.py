"""Defines a pytest plugin that pauses before the first benchmarks, for a cluster's job that has lost a worker.

The pause lets the message that a benchmark has started reach the client, before that benchmark can kill the worker.
"""

from __future__ import annotations

import itertools
import time

import pytest

PAUSE = 1.0  # seconds
# How many benchmarks get a pause. Finished ones are not run again, so the one that kills workers is among the first.
_FIRST = 10
_started = itertools.count()


@pytest.hookimpl(trylast=True)
def pytest_runtest_logstart() -> None:
    if next(_started) < _FIRST:
        time.sleep(PAUSE)
