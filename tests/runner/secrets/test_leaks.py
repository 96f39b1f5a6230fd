"""Secrets stay out of runs and checks, and the benchmarks that use them keep their identity. All are made up."""

import base64
import gzip
import os
import subprocess
import sys
from pathlib import Path

import pytest

from perfboard.config import load_config
from perfboard.results import Status
from perfboard.results.json import canonical_json, to_jsonable
from perfboard.results.runfile import read_run
from perfboard.runner.resume import ResumeFile
from perfboard.runner.sessions.measure import MeasureOptions, measure
from perfboard.runner.sides.side import Side
from tests.runner.conftest import moves

SECRETS = {
    "A_TOKEN": "tok_Zq81LmXw03RtYb57KcVn92HdGf64JpSa",
    "B_TOKEN": "tok_Ue15NoIy48EwQa26ZxMk70BvCl39TrDs",
    "DB_PASSWORD": "Vb7nQ4xLp2Ws",
    "DEPLOY_KEY": "Qm9vdHNhbmRDYXRz91\nT3RoZXJMaW5lSGVyZQ",
    "PERFBOARD_TOKEN": "Hk29SbQm47XcWz5u",
    "PERFBOARD_PUSH_TOKEN": "Fy63GdPj80NaRe1o",
}
CASES = """import os, pytest, pkg

E = os.environ
WITHHELD = open(os.path.join(E["TMPDIR"], "withheld")).read().split()  # as a project reads them from a file of its own
CASES = [E["A_TOKEN"], E["B_TOKEN"], f"postgresql://app:{E['DB_PASSWORD']}@db/shop", *WITHHELD, "ordinary"]

@pytest.mark.parametrize("to", CASES)
def test_send(perf, to):
    perf.record("calls", CASES.index(to) * pkg.CALLS + 1, unit="count", exact=True)
"""
NAMES = [
    "test_send[<secret>]#1",
    "test_send[<secret>]#2",
    "test_send[postgresql://app:<secret>@db/shop]",
    "test_send[<PERFBOARD_TOKEN>]",
    "test_send[<PERFBOARD_PUSH_TOKEN>]",
    "test_send[ordinary]",
]
TELLING = """import base64, os, pytest

E = os.environ
GONE = E.pop("B_TOKEN")

@pytest.fixture
def late(monkeypatch):
    monkeypatch.setenv("LATE_SECRET", E["A_TOKEN"][::-1])
    return E["LATE_SECRET"]

def test_passes(perf, late):
    for secret in GONE, late:
        perf.record(f"calls to {secret}", 1, unit=secret, exact=True)
        perf.artifact(secret, open(os.path.join(E["TMPDIR"], "withheld")).read() + secret)

@pytest.mark.parametrize("key", [E["DEPLOY_KEY"], E["DEPLOY_KEY"].encode()])
def test_fails(perf, key):
    print(base64.b64encode(b"app:" + E["DB_PASSWORD"].encode()))
    assert [E["A_TOKEN"], key] == [E["A_TOKEN"][:-1], ""]

def test_skips(perf):
    pytest.skip(f"{GONE} has expired")
"""
COMMANDS = """[[tool.perfboard.commands]]
name = "works"
run = '''echo '{"benchmarks": {"'$A_TOKEN'": {"n": 1}, "'$B_TOKEN'": {"n": 2}}}' > {output}'''

[[tool.perfboard.commands]]
name = "fails"
run = '''echo mysql://me:$(cat $TMPDIR/withheld | rev | tr -d ' \\n')@db; printf %01480d 0; exit 1'''
"""


def use(secrets, monkeypatch):
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    Path(os.environ["TMPDIR"], "withheld").write_text(f"{secrets['PERFBOARD_TOKEN']} {secrets['PERFBOARD_PUSH_TOKEN']}")


@pytest.fixture(autouse=True)
def secrets(repo, monkeypatch):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:dash")
    use(SECRETS, monkeypatch)


def leaks(text):
    encoded = base64.b64encode(f"app:{SECRETS['DB_PASSWORD']}".encode()).decode()[5:]
    every = [*SECRETS.values(), *(secret[::-1] for secret in SECRETS.values()), encoded]
    return {secret[at : at + 6] for secret in every for at in range(len(secret) - 5) if secret[at : at + 6] in text}


def measured(repo, *paths, **options):
    return measure(load_config(repo.folder), Side(repo.folder), paths or ["."], options=MeasureOptions(**options))


def in_process(*arguments):
    return subprocess.run([sys.executable, "-m", "pytest", *arguments], capture_output=True, text=True, check=False)


def calls(run):
    return {result.benchmark.removeprefix("test_a.py::"): result.metrics[0].value for result in run.results}


def test_nothing_in_a_run_has_a_secret(repo):
    broken = "import os\nraise KeyError(os.environ['A_TOKEN'])"
    repo.commit({"pyproject.toml": COMMANDS, "test_a.py": TELLING, "test_b.py": broken})
    run = measured(repo, "test_a.py", "test_b.py")
    assert not leaks(canonical_json(to_jsonable(run)))
    passed, first, second, skipped = (result for result in run.results if "test_a.py" in result.benchmark)
    assert [metric.name for metric in passed.metrics] == ["calls to <secret>#1", "calls to <secret>#2"]
    assert passed.artifacts == dict.fromkeys(["<secret>#1", "<secret>#2"], "*** ******")
    assert first.benchmark != second.benchmark and "AssertionError" in first.artifacts["log"]
    assert skipped.reason == "*** has expired"

    commands = {result.benchmark: result for result in measured(repo, "pyproject.toml").results}
    assert not leaks(canonical_json(to_jsonable(commands)))
    assert [commands[f"works::<secret>#{n}"].metrics[0].value for n in (1, 2)] == [1, 2]
    assert "***@db" in commands["fails"].reason


def test_masked_benchmarks_stay_apart_and_keep_their_names(repo, monkeypatch, tmp_path):
    repo.commit({"pkg.py": "CALLS = 1", "test_a.py": CASES})
    finished = {}
    run = measured(repo, on_result=finished.__setitem__)
    assert calls(run) == {name: place + 1 for place, name in enumerate(NAMES)}
    for nodeid, result in finished.items():
        ResumeFile(tmp_path / "resume").add(nodeid, result)
    assert list(ResumeFile(tmp_path / "resume").results) == ["test_a.py::test_send[ordinary]"]
    assert calls(measured(repo, only=[f"test_a.py::{NAMES[1]}"])) == {NAMES[1]: 2}

    in_process("--perfboard-output=alone.json.gz", f"test_a.py::test_send[{SECRETS['B_TOKEN']}]")
    assert calls(read_run(Path("alone.json.gz"))) == {NAMES[1]: 2}
    assert not leaks(gzip.decompress(Path("alone.json.gz").read_bytes()).decode())

    use({name: f"Rot8{value[::-1]}" for name, value in SECRETS.items()}, monkeypatch)
    repo.write({"pkg.py": "CALLS = 10"})
    resumed = measured(repo, earlier=dict(list(finished.items())[:2]))
    assert [result.identity for result in resumed.results] == [result.identity for result in run.results]
    assert list(calls(resumed).values()) == [1, 2, 21, 31, 41, 51]


def test_a_check_compares_each_masked_benchmark_with_itself(repo):
    timed = "    perf.record('wait', [pkg.CALLS * (CASES.index(to) + 1)] * 3, unit='s')\n"
    repo.propose({"pkg.py": "CALLS = 1", "test_a.py": CASES + timed}, {"pkg.py": "CALLS = 3"})
    check = repo.check()
    found = {(name, round(base), round(head)) for name, base, head, _ in moves(check)}
    assert not check.comparison.problem
    assert found >= {(name, n + 1, 3 * n + 1) for n, name in enumerate(NAMES) if n}
    assert found >= {(name, n + 1, 3 * n + 3) for n, name in enumerate(NAMES)}
    assert not check.comparison.events and not leaks(canonical_json(to_jsonable(check)))


def test_tests_that_share_a_declared_name_fail_without_their_secrets(repo):
    module = """import os, pytest

@pytest.mark.perf(id="same")
@pytest.mark.parametrize("to", [os.environ["{}_TOKEN"]])
def test_send(perf, to):
    perf.record("n", 1)
"""
    repo.commit({"test_a.py": module.format("A"), "test_b.py": module.format("B")})
    run = measured(repo)
    assert [result.status for result in run.results] == [Status.OK, Status.FAILED]
    assert not leaks(canonical_json(to_jsonable(run)))
