"""A little of the stress test. It forks, and so has a process of its own."""

import subprocess
import sys

import pytest

from tests.paths import ROOT


@pytest.mark.slow
def test_kills_and_writers_at_once_lose_nothing():
    options = "--kills", "6", "--writers", "4", "--turns", "3", "--databases", "sqlite"
    command = [sys.executable, "-m", "benchmarks.stress", "kills", "writers", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" kills, ") == done.stdout.count("fails as it should") == 3
    assert done.stdout.count("; 0 faults") == 2
