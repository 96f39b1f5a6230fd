"""The commands, as a user runs them."""

import csv
import io
import json
import socket
import subprocess
import sys

import pytest

from perfboard.results import Status
from perfboard.results.runfile import write_run
from perfboard.runner.git.checkout import read_checkout
from perfboard.store import ResultStore
from tests import made
from tests.compiler.support import needs_triton
from tests.paths import ROOT

FORK = ROOT / "examples" / "fork.graph"
SUITE = """
import work
def test_unit():
    assert False
def test_queries(perf):
    perf.record("queries", work.QUERIES, unit="count", exact=True)
"""
STOPPING = """
import os, pytest
def test_a(perf): perf(int)
def test_b(perf): {}
def test_c(perf): perf(int)
"""
SETTINGS = (
    '[tool.perfboard]\nsuites = ["test_work.py"]\n[tool.pytest.ini_options]\naddopts = "-x -n2 --benchmark-disable"'
)


def test_run_compare_and_export_on_a_real_repository(perfboard, tmp_path):
    first = made.commit_files(tmp_path, "one", pyproject_toml=SETTINGS, test_work_py=SUITE, work_py="QUERIES = 1")
    assert "1 measured, 0 failed" in perfboard("run").stdout
    second = made.commit_files(tmp_path, "two", work_py="QUERIES = 12")
    assert "has no run" in perfboard("compare", "HEAD~1", "HEAD", status=2).stderr
    assert json.loads(perfboard("run", "--format", "json").stdout)["commit"] == second
    assert made.git(tmp_path, "status", "--porcelain") == ""

    assert "✗ worse test_work.py::test_queries queries 1 12 +1,100%" in " ".join(
        perfboard("compare", "HEAD~1", "HEAD", status=1).stdout.split()
    )
    (row,) = json.loads(perfboard("compare", "main", first[:7], "--format", "json").stdout)["rows"]
    assert (row["metric"], row["base"], row["head"], row["verdict"]) == ("queries", 12, 1, "better")
    rows = csv.DictReader(io.StringIO(perfboard("export").stdout))
    assert [(r["commit"], r["value"], r["unit"], r["status"]) for r in rows] == [
        (first, "1", "count", "ok"),
        (second, "12", "count", "ok"),
    ]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def test_a(benchmark): 1 / 0\ndef test_b(benchmark): benchmark(int)", "1 measured, 1 failed"),
        ("def test_a(): pass", "nothing was measured"),
        ("import os\nos._exit(9)", "pytest stopped with status 9"),
        (STOPPING.format("os._exit(0)"), "2 measured, 1 failed, 0 skipped"),
        (
            STOPPING.format("pytest.exit('device lost', 0)"),
            "failed: test_a.py::test_b: the session crashed or was stopped",
        ),
    ],
)
def test_a_run_that_fails_exits_with_3(perfboard, tmp_path, source, said):
    (tmp_path / "test_a.py").write_text(source)
    assert said in perfboard("run", "test_a.py", "--pytest=--benchmark-max-time=0.01", status=3).output


def test_with_no_suites_configured_the_built_in_ones_run(perfboard):
    perfboard("run", "-k", "offsets_4_3 and host")
    records = json.loads(perfboard("export", "--format", "json").stdout)
    assert {record["benchmark"] for record in records} == {"test_resize_forks.py::test_fork[host-offsets_4_3]"}
    assert {"time", "dispatches", "vector_factor[x]"} <= {record["metric"] for record in records}


def test_users_text_stays_text(perfboard):
    names = ["=SUM(A1)", "[red]x[/red]\x1b[2J", 'a,"b"\nc']
    with ResultStore("db") as store:
        for number in range(2):
            results = [made.result(made.exact(-number), name=name) for name in names]
            failed = made.result(name="f", status=Status.FAILED, reason="@cmd")
            store.add(made.run(made.commit(number, subject="[/bold] :smile:"), *results, failed))
    shown = perfboard("compare", made.sha(0), made.sha(1), "--db", "db", status=3).stdout
    assert "[red]x[/red]\\x1b[2J" in shown
    assert "[/bold] :smile:" in shown
    perfboard("export", "--db", "db", "-o", "out.csv")
    with open("out.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[4:]
    assert [row["benchmark"] for row in rows] == ["'=SUM(A1)", *names[1:], "f"]
    assert [(row["value"], row["reason"]) for row in rows[2:]] == [("-1", ""), ("", "'@cmd")]


def test_import_goes_on_past_a_bad_file(perfboard, tmp_path):
    write_run(made.run(0, made.result(made.exact(1))), tmp_path / "good.json")
    (tmp_path / "bad.json").write_text("{")
    outcome = perfboard("import", "bad.json", "good.json", "good.json", status=2)
    assert outcome.stdout.split("\n")[:3] == ["bad.json: refused", "good.json: stored", "good.json: already stored"]
    assert "bad.json:1: not valid JSON" in outcome.stderr
    assert (tmp_path / ".perfboard" / ".gitignore").read_text() == "*\n"
    assert "is the store itself" in perfboard("export", "-o", ".perfboard/results.db", status=2).stderr


@needs_triton
def test_explain(perfboard):
    text = " ".join(perfboard("explain", FORK, "--target", "sm_90", "--show", "ptx").stdout.split())
    assert text.startswith("1 dispatch on sm_90")
    assert "load x[i0 + 3] factor 1 emitted 4 B offset 3 is not a multiple of 2" in text
    assert "ld.global.v4.b32" in text
    assert json.loads(perfboard("explain", FORK, "--format", "json").stdout)["metrics"]["vector_factor[x]"] == 1


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["explain", "bad.graph"], "bad.graph:2: z is not defined"),
        (["explain", "missing"], "missing: cannot be read"),
        (["explain", FORK, "--target", "tpu"], "unknown target 'tpu'"),
        (["explain", FORK, "--show", "ptx"], "there is no listing ptx"),
        (["run", "missing"], "there is no suite at missing"),
        (["compare", "a", "b"], "there is no store at"),
        (["export", "--db", "bad.graph"], "file is not a database"),
        (["serve"], "there is no store at"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(perfboard, tmp_path, arguments, said):
    (tmp_path / "bad.graph").write_text("input x: f32[4]\ny = neg(z)\n")
    (line,) = perfboard(*arguments, status=2).stderr.splitlines()
    assert said in line


def test_a_port_in_use(perfboard):
    with ResultStore("db"), socket.create_server(("127.0.0.1", 0)) as taken:
        assert "it is in use" in perfboard("serve", "--db", "db", "--port", taken.getsockname()[1], status=2).stderr


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "perfboard", "--help"], capture_output=True, text=True
    )
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "compare" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"torch", "pandas", "sqlalchemy", "dash", "numpy"}


def test_a_base_without_a_run_gives_way_to_its_nearest_measured_ancestor(perfboard, tmp_path):
    with ResultStore(str(tmp_path / "results.db")) as store:
        for number in range(5):
            made.commit_files(tmp_path, f"commit {number}", a_txt=str(number))
            if number in (1, 4):
                store.add(made.run(read_checkout(tmp_path).commit, made.result(made.exact(number))))
    done = perfboard("compare", "HEAD~1", "HEAD", "--db", "results.db", status=1)
    assert f"the base is {made.git(tmp_path, 'rev-parse', 'HEAD~3')[:8]}, 2 commits before it" in done.stderr
    for base, head in ("HEAD~4", "HEAD"), ("HEAD~1", "HEAD~3"):
        assert "has no run" in perfboard("compare", base, head, "--db", "results.db", status=2).stderr
