"""`--executor dask://`, on a real scheduler with worker processes."""

import os
import socket
from pathlib import Path

import pytest

from perfboard.results.runfile import read_run
from perfboard.runner.machine import this_machine
from perfboard.store import ResultStore
from tests.cli.histories import as_json
from tests.made import git
from tests.waiting import wait_for_the_end_of

A, B, GPU = '{"name": "a"}', '{"name": "b"}', '{"name": "gpu", "gpu": 1}'
HEADER = """
import os, pathlib, signal, time, pytest, work
def note(*words):
    with open(os.environ["CALLS"], "a") as file: print(work.NUMBER, os.environ["WORKER"], *words, file=file)
def once(name):
    path = pathlib.Path(os.environ["CALLS"] + name)
    return not path.exists() and not path.touch()
def test_queries(perf):
    note("queries")
    perf.record("queries", work.QUERIES, exact=True)
"""
# The sessions of a worker that pretends to have other hardware must pretend too.
OTHER_CPU = """
import os, perfboard.runner.machine as environment
if "OTHER_CPU" in os.environ: environment._read_cpu_name = lambda: os.environ["OTHER_CPU"]
"""


def notes(history):
    return [line.split() for line in history.calls()]


def stored(history):
    with ResultStore(str(history.folder / ".perfboard/results.db")) as store:
        return [store.run(run) for run in store.runs("default")["run"]]


def test_untimed_commits_are_spread_and_the_checkouts_files_go_with_them(perfboard, cluster, history):
    cluster.have(A, B)
    history.add(2), history.add(QUERIES=2)
    (history.folder / "test_work.py").write_text(
        HEADER
        + f"""
def test_meet(perf):
    assert not pathlib.Path("secret.txt").exists() and not pathlib.Path(".git").read_text().count("{history.folder}")
    while len({{line.split()[1] for line in open(os.environ["CALLS"])}}) < 2: time.sleep(0.05)
    perf.record("met", 1, exact=True)
"""
    )
    (history.folder / "secret.txt").touch()
    arguments = "HEAD~2..HEAD", "--exact-only", "--current-benchmarks", "--timeout=100"
    found = as_json(perfboard, "run", *arguments, "--executor", cluster.url)
    assert sorted((run["commit"], run["measured"]) for run in found["runs"]) == sorted((s, 2) for s in history.shas[1:])
    assert [alert["commit"]["sha"] for alert in found["alerts"]] == history.shas[2:]
    run = read_run(next(Path(run["file"]) for run in found["runs"] if run["commit"] == history.shas[2]))
    assert (run.branch, [commit.sha for commit in run.ancestors]) == ("main", history.shas[1::-1])
    assert git(history.folder, "status", "--porcelain").splitlines() == ["M test_work.py", "?? secret.txt"]


TIMED = """
def test_slow(perf):
    note("begin", time.time())
    time.sleep(0.3)
    perf.record("seconds", 1.0)
    note("end", time.time())
@pytest.mark.gpu
def test_kernel(perf):
    note("kernel")
    perf.record("seconds", 1.0)
@pytest.mark.skipif(os.environ["WORKER"] != "gpu", reason="needs an accelerator")
def test_own_condition(perf): perf.record("seconds", 1.0)
@pytest.mark.skip(reason="not ported to CUDA")
def test_never(perf): pass
"""


@pytest.mark.slow
def test_times_are_taken_one_at_a_time_on_one_hardware_and_gpu_cases_on_a_gpu(perfboard, cluster, history):
    cluster.have(A, B, '{"name": "gpu", "gpu": 1, "cpu": "Far away"}', '{"name": "old", "version": "0.0.1"}')
    history.add(3, files={"test_work_py": HEADER + TIMED, "conftest_py": OTHER_CPU})
    here = f"{cluster.url}?machine={this_machine().key[:6]}"
    said = perfboard("run", "HEAD~2..HEAD", "--executor", here).stderr
    assert "only GPU cases may go to Far away" in said
    assert "has perfboard 0.0.1, and this command" in said
    made = notes(history)
    assert [note[2] for note in made if note[2] in ("begin", "end")] == ["begin", "end"] * 2
    assert {(note[1] == "gpu", note[2] == "kernel") for note in made} == {(True, True), (False, False)}
    by_cpu = [(run.machine.cpu, len(run.results), run.measured) for run in stored(history)]
    assert sorted(by_cpu) == sorted([("Far away", 2, 2), (this_machine().cpu, 3, 2)] * 2)


KILLING = """
def kill():
    note("kill", os.getpid())
    os.kill(int(os.environ["WORKER_PID"]), signal.SIGKILL)
    time.sleep(300)
def test_unlucky(perf):
    if once("unlucky"): kill()
    perf.record("rows", 1, exact=True)
@pytest.mark.parametrize("size", [3])
def test_killer(perf, size): kill()
@pytest.mark.gpu
def test_kernel(perf): perf.record("rows", 1, exact=True)
"""


@pytest.mark.slow
def test_a_lost_job_is_run_again_and_a_benchmark_that_kills_every_worker_fails(perfboard, cluster, history):
    cluster.have(A)
    history.add(files={"test_work_py": HEADER + KILLING})
    (summary,) = as_json(perfboard, "run", "HEAD", "--exact-only", "--executor", cluster.url, status=3)["runs"]
    assert summary["failed"] == [{"benchmark": "test_work.py::test_killer[3]", "reason": "it kills the workers"}]
    assert summary["skipped"][0]["reason"] == "it is marked as needing a GPU"
    (run,) = stored(history)
    assert (run.measured, run.results[2].params) == (2, {"size": 3})
    killed = [note[3] for note in notes(history) if note[2] == "kill"]
    assert len(killed) == 4
    for pid in killed:
        wait_for_the_end_of(pid, seconds=30)


def test_an_interruption_ends_the_workers_processes_and_the_run_resumes(perfboard, cluster, history):
    cluster.have(A)
    stopping = f"""
def test_stop(perf):
    if once("stop"):
        note("stop", os.getpid())
        resume = pathlib.Path("{history.folder}/.perfboard/resume")
        while not any(resume.iterdir()): time.sleep(0.05)
        os.kill({os.getpid()}, signal.SIGTERM)
        time.sleep(300)
    perf.record("rows", 1, exact=True)
"""
    history.add(files={"test_work_py": HEADER + stopping})
    arguments = "run", "HEAD", "--exact-only", "--executor", cluster.url
    assert perfboard(*arguments, status=130).stderr.splitlines()[-1].startswith("Interrupted.")
    wait_for_the_end_of(notes(history)[1][3], seconds=30)
    assert as_json(perfboard, *arguments)["measured"] == 2
    assert notes(history) == []


@pytest.mark.slow
def test_a_bisection_of_times_stays_on_one_worker(perfboard, cluster, history):
    cluster.have(A, B)
    suite = HEADER + 'def test_time(perf): note("time"), perf.record("bytes", [work.ROWS, work.ROWS + 0.01])\n'
    history.add(files={"test_work_py": suite}), history.add(ROWS=50)
    found = as_json(perfboard, "bisect", "test_work.py::test_time", *history.shas, "--executor", cluster.url)
    assert found["commit"] == history.shas[1]
    made = notes(history)
    assert ({note[0] for note in made}, len({note[1] for note in made})) == ({"0", "1"}, 1)


@pytest.mark.slow
def test_a_bisection_moves_to_other_hardware_if_the_benchmark_needs_its_gpu(perfboard, cluster, history):
    cluster.have(A, '{"name": "gpu", "gpu": 1, "cpu": "Far away"}')
    suite = HEADER + '@pytest.mark.gpu\ndef test_rows(perf): note("rows"), perf.record("rows", work.ROWS, exact=True)\n'
    history.add(files={"test_work_py": suite, "conftest_py": OTHER_CPU}), history.add(ROWS=50)
    here = f"{cluster.url}?machine={this_machine().key[:6]}"
    found = as_json(perfboard, "bisect", "test_work.py::test_rows", *history.shas, "--executor", here)
    assert found["commit"] == history.shas[1]
    assert {(note[0], note[1]) for note in notes(history) if note[2] == "rows"} == {("0", "gpu"), ("1", "gpu")}


def test_a_cluster_that_cannot_work_is_one_line(perfboard, cluster, history, monkeypatch):
    history.add()

    def said(url, status):
        (line,) = perfboard("run", "HEAD", "--executor", url, status=status).stderr.splitlines()
        return line

    cluster.have()
    assert "has had no worker for 0 s" in said(f"{cluster.url}?wait=0", 3)
    cluster.have('{"name": "old", "version": "0.0.1"}')
    assert "has perfboard 0.0.1, and this command" in said(cluster.url, 2)
    monkeypatch.setattr("distributed.__version__", "1.0")
    assert "and this command 1.0; install the same version" in said(cluster.url, 2)
    monkeypatch.setattr("perfboard.plugins.dask.connection.CONNECT_TIMEOUT", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "no Dask scheduler answers at" in said(f"dask://127.0.0.1:{deaf.getsockname()[1]}", 2)
    monkeypatch.setattr("perfboard.plugins.registry._is_installed", lambda module: module != "distributed")
    assert "pip install 'perfboard[dask]'" in said(cluster.url, 2)


@pytest.mark.slow
def test_a_worker_profiles_a_bisections_culprit(perfboard, cluster, history, monkeypatch):
    monkeypatch.setenv("PERFBOARD_COLLECTORS", "python_calls")
    monkeypatch.setenv("PERFBOARD_PROFILE_SECONDS", "0.1")
    cluster.have(A)
    suite = HEADER + "def test_calls(perf): perf(lambda: [abs(row) for row in range(work.ROWS)])\n"
    history.add(files={"test_work_py": suite}), history.add(ROWS=500)
    found = as_json(perfboard, "bisect", "test_work.py::test_calls", *history.shas, "--executor", cluster.url)
    (blame,) = found["difference"]["blames"]
    assert (blame["problem"], blame["culprits"][0]["definition"].rpartition(".")[2]) == ("", "ROWS")
