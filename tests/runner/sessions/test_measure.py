"""`measure`, on tiny projects whose benchmarks crash, hang and get interrupted."""

import dataclasses
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from perfboard.config import load_config
from perfboard.errors import MeasurementError, PerfboardError
from perfboard.results.scope import PARTIAL_SCOPE, Scope, Shard
from perfboard.runner.errors import Interrupted
from perfboard.runner.git.checkout import Checkout
from perfboard.runner.processes import sigterm_as_interrupt
from perfboard.runner.sessions import pytest_session
from perfboard.runner.sessions.measure import MeasureOptions, measure
from perfboard.runner.sessions.shards import select_benchmarks
from perfboard.runner.sides.side import Side
from tests import made
from tests.waiting import wait_for, wait_for_the_end_of

FINE = "def test_{}(perf): perf.record('n', 1, exact=True)\n"
SLEEPER = """
import pathlib, subprocess, time
def test_sleeps(perf):
    pathlib.Path("draft").write_text(str(subprocess.Popen(["sleep", "300"]).pid))
    pathlib.Path("draft").rename("child")
    time.sleep(300)
"""


@pytest.fixture(autouse=True)
def few_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # which halves the time of a session
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p benchmark -p perfboard")


def project(folder, settings="", **modules):
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(f"[tool.perfboard]\nsuites = ['.']\n{settings}")
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source)
    return load_config(folder)


def outcomes(run):
    return {result.benchmark.rpartition("::")[2]: result.reason or result.status for result in run.results}


def wait_for_the_end_of_the_child(folder):
    wait_for_the_end_of((folder / "child").read_text())


def test_a_crash_costs_only_its_benchmark_or_its_module(tmp_path):
    source = "import ctypes, os\n" + FINE.format("a") + "def test_segfault(perf): ctypes.string_at(0)\n"
    source += FINE.format("segfault_not") + "import pytest\n"
    source += "@pytest.mark.parametrize('x', [f'<at 0x{os.getpid():012x}>'])\ndef test_exit(perf, x): os._exit(0)\n"
    config, progress = project(tmp_path, test_a="import os\nos._exit(9)", test_b=source), []
    run = measure(config, Side(tmp_path), options=MeasureOptions(on_progress=progress.append))
    assert outcomes(run) == {
        "test_a.py": "pytest stopped with status 9 while it was collected",
        "test_a": "ok",
        "test_segfault": "the session crashed or was stopped while it ran: pytest was killed by SIGSEGV",
        "test_segfault_not": "ok",
        "test_exit[<at >]#0": "the session crashed or was stopped while it ran: pytest stopped with status 0",
    }
    assert run.scope == Scope((".",), configured_suites=True)
    assert [(now.done, now.total) for now in progress] == [(0, 4), (1, 4), (2, 4), (3, 4)]


def test_a_crash_between_modules_is_blamed_on_none(tmp_path):
    conftest = "import os\ndef pytest_collection_modifyitems(): os._exit(7)"
    with pytest.raises(MeasurementError, match="pytest stopped with status 7 before it had found a benchmark"):
        measure(project(tmp_path, conftest=conftest, test_a=FINE.format("a")), Side(tmp_path))


def test_a_hang_is_ended_with_all_that_it_started(tmp_path, monkeypatch):
    real = pytest_session.PytestSession._idle_limit
    # Only the module that hangs meets a short limit, however slowly this machine starts pytest.
    monkeypatch.setattr(
        pytest_session.PytestSession, "_idle_limit", lambda it: 0.2 if "hangs" in (it.collecting or "") else real(it)
    )
    modules = {"test_a": SLEEPER + FINE.format("after"), "test_hangs": "import time\ntime.sleep(300)"}
    assert outcomes(measure(project(tmp_path, "timeout = 2", **modules), Side(tmp_path))) == {
        "test_hangs.py": "timed out after 0.2 s while it was collected",
        "test_sleeps": "timed out after 2 s",
        "test_after": "ok",
    }
    wait_for_the_end_of_the_child(tmp_path)


def test_another_side_and_only_some_benchmarks(tmp_path):
    source = "import os, pytest\ndef test_a(perf): 1 / 0\n@pytest.mark.perf(id='named')\n" + FINE.format("b")
    source += "assert 'PERFBOARD_CONTROL' not in os.environ"
    project(tmp_path / "old", "project = 'other'", test_a=source, test_broken="import nowhere")
    config = dataclasses.replace(project(tmp_path / "new"), suites=("test_a.py", "test_broken.py", "later"))
    side, node_ids = Side(tmp_path / "old", checkout=Checkout(made.commit(1), (made.commit(0),), "main")), {}
    run = measure(config, side, options=MeasureOptions(only=["named"], node_ids=node_ids))
    assert (outcomes(run), run.scope) == ({"named": "ok"}, PARTIAL_SCOPE)
    assert (run.project, run.commit, run.branch) == ("default", made.commit(1), "main")
    assert node_ids == {"named": f"{tmp_path}/new/test_a.py::test_b"}
    assert measure(dataclasses.replace(config, suites=("later",)), side).results == ()
    with pytest.raises(PerfboardError, match="there is no suite at typo"):
        measure(config, side, ["typo"])


def test_xdist_is_switched_off_where_a_side_has_it(tmp_path):
    config = project(tmp_path, test_a="def test_a(perf, worker_id): perf.record(worker_id, 1)")
    (result,) = measure(config, Side(tmp_path, arguments=("-p", "xdist", "-n2"))).results
    assert result.metrics[0].name == "master"


@pytest.mark.parametrize(("has_extra", "is_loaded"), [(False, 0), (True, 1)])
def test_dashs_plugin_is_loaded_only_where_it_can_be_used(tmp_path, monkeypatch, has_extra, is_loaded):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.delenv("PYTEST_ADDOPTS")
    # It comes first on the path, and so stands in for Dash's own, which would take a second.
    (tmp_path / "standin-1.dist-info").mkdir()
    (tmp_path / "standin-1.dist-info/METADATA").write_text("Name: standin\nVersion: 1\n")
    (tmp_path / "standin-1.dist-info/entry_points.txt").write_text("[pytest11]\ndash = standin\n")
    source = "import sys\ndef test_a(perf): perf.record('n', len({'standin', 'dash'} & sys.modules.keys()))"
    config = project(tmp_path, test_a=source, standin="", **({"dash_testing_stub": ""} if has_extra else {}))
    (result,) = measure(config, Side(tmp_path)).results
    assert result.metrics[0].value == is_loaded


def test_stopping_another_thread_keeps_what_it_measured(tmp_path):
    config, stop = project(tmp_path, test_a=FINE.format("a") + SLEEPER + FINE.format("z")), threading.Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(measure, config, Side(tmp_path), options=MeasureOptions(stop=stop))
        wait_for((tmp_path / "child").exists)
        stop.set()
    interruption = future.exception()
    assert isinstance(interruption, Interrupted)
    assert [result.status for result in interruption.run.results] == ["ok", "failed", "skipped"]
    assert interruption.run.scope == PARTIAL_SCOPE
    wait_for_the_end_of_the_child(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_perfboard(tmp_path, number):
    if number == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux ends a process when a pipe closes")
    project(tmp_path, test_a=SLEEPER)
    script = "from perfboard.runner.sessions.measure import *\n"
    script += "from perfboard.config import load_config as c; run_suites(c())"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as it:
        wait_for((tmp_path / "child").exists)
        it.send_signal(number)
    wait_for_the_end_of_the_child(tmp_path)
    assert len(list(Path(tmp_path).glob(".perfboard/runs/*"))) == (number == signal.SIGTERM)


@pytest.mark.parametrize("size", [3, 4, 200])
def test_shards_cover_a_suite_once_and_leave_no_job_idle(size):
    names = [f"test_{number}" for number in range(size)]
    parts = [select_benchmarks(Shard(number, 3), names) for number in (1, 2, 3)]
    assert all(parts)
    assert sorted(name for part in parts for name in part) == sorted(names)


def test_a_benchmark_stays_in_its_shard():
    names = [f"test_{number}" for number in range(100)]
    assert select_benchmarks(Shard(2, 4), names[1:]) == select_benchmarks(Shard(2, 4), names) - {"test_0"}


def test_sigterm_interrupts_whatever_handler_a_library_has_left():
    def handler(number, frame):
        raise AssertionError("the library's handler ran")

    before = signal.signal(signal.SIGTERM, handler)
    try:
        with pytest.raises(KeyboardInterrupt), sigterm_as_interrupt():
            signal.raise_signal(signal.SIGTERM)
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)
