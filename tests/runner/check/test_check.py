"""`perfboard check` and `pytest --perfboard-check`, on real repositories."""

import dataclasses
import itertools
import json
from pathlib import Path

import pytest

from perfboard.exit_status import Exit
from perfboard.results import Machine
from perfboard.results.runfile import write_run
from tests import made
from tests.runner.conftest import CLOCKED, COUNTING, check_by_pytest, listing, moves, store_run

BASE = {"pkg.py": "CALLS = 1\n", "test_it.py": COUNTING}
WORSE = {"pkg.py": "CALLS = 2\n"}


def test_a_regression_fails_with_its_diff_and_leaves_the_checkout_alone(repo):
    repo.propose(BASE, {"README": "words"})
    repo.git("checkout", "main")
    repo.commit({"pkg.py": "CALLS = 5\n"}, "The target moves on")
    repo.git("checkout", "topic")
    repo.write(WORSE)
    before = repo.git("status", "--porcelain", "--ignored"), repo.git("reflog"), repo.git("for-each-ref")
    check = repo.check()
    assert (check.status, moves(check)) == (Exit.REGRESSION, [("test_calls", 1, 2, "worse")])
    assert (check.comparison.base.commit.subject, check.comparison.head.dirty, check.comparison.events) == (
        "The base",
        True,
        [],
    )
    assert "+call" in check.causes[0].difference.diffs[0].lines
    assert check.places == {"test_it.py::test_calls": ("test_it.py", 3)}
    assert (repo.git("status", "--porcelain", "--ignored"), repo.git("reflog"), repo.git("for-each-ref")) == before
    assert repo.is_tidy()


def test_what_came_went_changed_and_failed_is_listed(repo):
    def suite(**bodies):
        lines = (f"def test_{name}(perf):\n    {body}\n" for name, body in bodies.items())
        return "import pkg, pytest\n" + "".join(lines)

    one, five = "perf.record('n', 1, exact=True)", "perf.record('n', 5, exact=True)"
    base = suite(
        kept=one, gone=one, edited=one, bumped=one, crashing=f"pkg.work(); {one}", skipping=f"pkg.skip(); {one}"
    )
    head = suite(
        kept=one,
        edited=five,
        bumped=five,
        new=one,
        newer=f"pkg.NEW; {one}",
        crashing=f"pkg.work(); {one}",
        skipping=f"pkg.skip(); {one}",
    ).replace("def test_bumped", "@pytest.mark.perf(version=2)\ndef test_bumped")
    code = "import os, pytest\nNEW = 1\nwork = lambda: os._exit(1)\nskip = lambda: pytest.skip('later')"
    repo.propose({"pkg.py": "work = skip = int", "test_it.py": base}, {"pkg.py": code, "test_it.py": head})
    check = repo.check()
    assert listing(check) == {
        "test_crashing": "failing",
        "test_bumped": "changed",
        "test_edited": "changed",
        "test_new": "new",
        "test_newer": "not compared",
        "test_gone": "removed",
        "test_skipping": "skipped",
    }
    assert "may be what was test_it.py::test_gone" in next(
        entry.reason for entry in check.comparison.events if "newer" in entry.benchmark
    )
    assert (check.status, {word for *_, word in moves(check)}) == (Exit.FAILED, {"same"})


def test_an_edited_benchmark_gates_when_the_base_runs_its_own(repo):
    repo.propose(BASE, {"test_it.py": COUNTING.replace('"calls", pkg', '"calls", 2 * pkg')})
    check = repo.check(own_benchmarks=True)
    assert (moves(check), listing(check)) == ([("test_calls", 1, 2, "worse")], {"test_calls": "changed"})


def test_the_pull_request_that_adopts_perfboard_has_a_baseline(repo):
    settings = '[tool.perfboard]\nsuites = ["speed"]\n[tool.pytest.ini_options]\npython_files = "bench_*.py"\n'
    added = {"pyproject.toml": settings, "speed/bench_it.py": "import helper\n" + COUNTING, "speed/helper.py": ""}
    repo.propose({"pkg.py": "CALLS = 1\n"}, WORSE | added)
    check = repo.check()
    assert (moves(check), listing(check)) == ([("test_calls", 1, 2, "worse")], {"test_calls": "new"})


@pytest.mark.parametrize("file", ["test_it.py", "conftest.py"])
def test_a_renamed_function_does_not_hide_a_regression(repo, file):
    base = BASE | {"conftest.py": ""}
    repo.propose(base, {"pkg.py": "CALLS = RENAMED = 2\n", file: "from pkg import RENAMED\n" + base[file]})
    check = repo.check()
    assert (moves(check), check.comparison.events) == ([("test_calls", 1, 2, "worse")], [])
    assert "The base ran its own" in check.notes[0]


def test_trailers_and_the_flag_accept_only_what_they_name(repo):
    three = COUNTING + "test_more = test_most = test_calls\n"
    repo.propose(BASE | {"test_it.py": three}, WORSE, "Add a call\n\nPerf-Accept: test_calls")
    repo.commit({}, "A later commit")
    done = repo.command("--base", "main", "--accept", "", "--accept", "*more", "--json", "report.json")
    assert (done.exit_code, done.stdout.count("accepted")) == (1, 4), done.stdout
    measures = json.loads(Path("report.json").read_text())["measures"]
    assert [measure["accepted"].partition(" in ")[0] for measure in measures] == [
        "",
        "Perf-Accept: test_calls",
        "--accept *more",
    ]


def test_a_stored_run_is_no_baseline_while_the_base_can_be_measured(repo):
    suite = COUNTING.replace("pkg.CALLS,", "pkg.CALLS * int(open('data/rows').read()),")
    repo.commit(BASE | {"test_it.py": suite, ".gitignore": "data", "data/rows": "100"})
    store_run(repo)
    repo.git("checkout", "-b", "topic")
    repo.commit(WORSE | {"data/rows": "50"})
    assert moves(repo.check()) == [("test_calls", 50, 100, "worse")]


def test_a_base_that_does_not_build_is_no_pass_but_the_store_can_show_a_regression(repo):
    repo.commit(BASE)
    store_run(repo)
    repo.propose({"broken": ""}, WORSE | {"broken": None})
    setup = "--setup", "if test -e broken; then echo no such compiler; exit 7; fi"
    done = repo.command("--base", "main", *setup)
    assert (done.exit_code, "1 before the merge base" in done.stdout) == (1, True), done.output
    repo.commit({"pkg.py": BASE["pkg.py"]})
    assert repo.command("--base", "main", "--accept", "*", *setup).exit_code == 0
    done = repo.command("--base", "main", *setup)
    assert done.exit_code == 3
    assert "status 7" in done.stdout
    assert "no such compiler" in done.stdout
    assert repo.is_tidy()


def test_a_base_where_pytest_does_not_start_is_no_pass(repo):
    repo.propose(BASE | {"conftest.py": "import pkg", "pkg.py": "import dropped_dependency"}, WORSE)
    check = repo.check()
    assert (check.status, "dropped_dependency" in check.comparison.problem) == (Exit.FAILED, True)


@pytest.mark.parametrize("repo", ["a [project]"], indirect=True)
def test_a_projects_own_ways_of_running_pytest(repo):
    options = "--ff --strict-config --benchmark-skip --junitxml=tests.xml --benchmark-json=times.json -s"
    suite = f"""{CLOCKED}
import glob, os, subprocess
@pytest.mark.parametrize("path", glob.glob(glob.escape(os.path.dirname(__file__)) + "/data/*"), ids=os.path.basename)
def test_path(perf, path, cache): perf.record("size", pkg.CALLS * os.path.getsize(path), exact=True)
@pytest.mark.parametrize("thing", [object(), object()], ids=repr)
def test_thing(benchmark, thing):
    subprocess.run(["cat"])
    benchmark(work, pkg.CALLS)
"""
    settings = f"[pytest]\naddopts = {options}\ncache_dir = .cache"
    repo.propose(BASE | {"test_it.py": suite, "pytest.ini": settings, ".gitignore": "data"}, WORSE)
    repo.write({"data/x": "abc"})
    check = repo.check()
    assert (sorted(word for *_, word in moves(check)), check.comparison.events) == (["slower", "slower", "worse"], [])
    assert repo.git("status", "--porcelain", "--ignored") == "!! data/"


def test_a_head_that_crashes_only_when_it_is_timed_for_longer_fails(repo):
    code = "import os, sys\ndef run():\n    sys.modules['perfboard_boot.turns']._TURNS and os._exit(9)"
    repo.propose(
        {"pkg.py": "run = int", "test_it.py": "import pkg\ndef test_it(perf): perf(pkg.run)"}, {"pkg.py": code}
    )
    (entry,) = repo.check().comparison.events
    assert (entry.kind, entry.reason) == ("failing", "when timed again: pytest stopped with status 9")


def test_a_time_that_looks_much_worse_is_measured_past_the_budget_or_is_no_pass(repo, monkeypatch):
    suite = f"{CLOCKED}\ndef test_it(perf): perf(work, pkg.COST)\ndef test_other(perf): perf(work, pkg.CALLS)"
    repo.propose({"pkg.py": "COST = CALLS = 1", "test_it.py": suite}, {"pkg.py": "COST, CALLS = 1.1, 1.4"})
    done = repo.command("--base", "main", "--budget", "0")
    assert (done.exit_code, "1 slower, 1 undecided" in done.stdout) == (1, True), done.stdout
    monkeypatch.setattr("perfboard.analysis.check.trials.LEAST_OVERTIME", 0)
    done = repo.command("--base", "main", "--budget", "0")
    assert (done.exit_code, "test_other: time looks worse, but has no verdict" in done.stdout) == (3, True), done.stdout


def test_measuring_nothing_fails(repo):
    repo.propose({"test_it.py": "def test_time(benchmark):\n    benchmark(int)\ndef test_plain(): pass"}, {"a": ""})
    check = repo.check(exact_only=True)
    assert (check.status, check.comparison.problem) == (Exit.FAILED, "nothing was measured: timing is switched off")
    repo.write({"test_it.py": "def test_rate(perf):\n    perf.record('rate', 2.5)"})
    assert repo.check(exact_only=True).comparison.problem == "nothing was measured: there is no exact metric"


def test_times_are_compared_in_fresh_processes_that_take_turns(repo, tmp_path):
    suite = f"""{CLOCKED}
import os
def note():
    work(1.0)
    with open({str(tmp_path / "turns")!r}, "a") as file:
        print(pkg.COST, os.getpid(), file=file)
def test_same(benchmark): benchmark(note)
def test_slower(perf): perf(work, pkg.COST)
def test_faster(benchmark): benchmark.pedantic(work, setup=lambda: ((1 / pkg.COST,), {{}}), rounds=3)
def test_rate(perf): perf.record("rate", [100 / pkg.COST] * 3, unit="1/s", better="higher")
"""
    repo.propose({"pkg.py": "COST = 1.0", "test_it.py": suite}, {"pkg.py": "COST = 1.25"})
    check = repo.check()
    found = {m.benchmark.partition("::")[2]: (m.word, round(m.ratio.value, 3), m.pairs) for m in check.comparison.rows}
    assert found == {
        "test_slower": ("slower", 1.25, 4),
        "test_faster": ("faster", 0.8, 4),
        "test_rate": ("worse", 0.8, 4),
        "test_same": ("same", 1, 4),
    }
    calls = [line.split() for line in (tmp_path / "turns").read_text().splitlines()]
    processes = list(dict.fromkeys(process for _, process in calls))[2:]
    paired = [call for call in calls if call[1] in processes]
    assert len(processes) == 8
    assert sum(one != other for one, other in itertools.pairwise(paired)) >= 4 * 3 + 3
    assert (
        sorted(next(cost for cost, p in paired if p == first) for first in processes[::2]) == ["1.0"] * 2 + ["1.25"] * 2
    )


@pytest.mark.slow
def test_benchmarks_that_cannot_be_alive_twice_are_timed_apart(repo, tmp_path):
    suite = f"""{CLOCKED}
import fcntl
@pytest.fixture(scope="session")
def port():
    with open({str(tmp_path / "port")!r}, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
def test_server(benchmark, port): benchmark(work, pkg.COST)
"""
    repo.propose({"pkg.py": "COST = 1.0", "test_it.py": suite}, {"pkg.py": "COST = 1.5"})
    check = repo.check()
    assert (moves(check), check.comparison.events) == ([("test_server", 1, pytest.approx(1.5), "slower")], [])


def test_the_pytest_flag_gates_with_the_sessions_own_options(repo):
    conftest = "def pytest_addoption(parser):\n    parser.addoption('--distance', type=float)"
    suite = f"""{CLOCKED}
def test_time(benchmark, request): benchmark.pedantic(work, [request.config.option.distance * pkg.CALLS])
"""
    repo.propose(BASE | {"conftest.py": conftest, "test_time.py": suite}, WORSE)
    done = check_by_pytest(
        "--distance", "3", "test_time.py", "--perfboard-junit=report.xml", "--benchmark-json", "own.json"
    )
    assert done.returncode == 1, done.stdout
    assert all(text in done.stdout for text in ("1 passed", "slower", "3 s", "6 s"))
    assert "<failure" in Path("report.xml").read_text()
    assert len(json.loads(Path("own.json").read_text())["benchmarks"]) == 1


@pytest.mark.slow
def test_the_pytest_flag_times_each_result_of_a_command(repo):
    settings = '[[tool.perfboard.commands]]\nname = "tool"\nrun = "cp result.json {output}"'
    results = [json.dumps({"benchmarks": {"read": {"time": 1}, "write": {"time": time}}}) for time in (1, 2)]
    repo.propose({"pyproject.toml": settings, "result.json": results[0]}, {"result.json": results[1]})
    done = check_by_pytest("--perfboard-json=report.json")
    words = {m["benchmark"]: m["word"] for m in json.loads(Path("report.json").read_text())["measures"]}
    assert (done.returncode, words) == (1, {"tool::read": "same", "tool::write": "worse"}), done.stdout


def test_under_xdist_the_check_still_compares_times(repo):
    repo.propose(BASE | {"test_time.py": f"{CLOCKED}\ndef test_time(benchmark): benchmark(work, pkg.CALLS)"}, WORSE)
    done = check_by_pytest("-n", "1")
    assert (done.returncode, "1 worse, 1 slower" in done.stdout) == (1, True), done.stdout
    repo.git("branch", "-D", "main")
    done = check_by_pytest()
    assert (done.returncode, "git knows no 'main'" in done.stderr) == (2, True)


def test_two_run_files_need_no_repository_and_times_stay_on_their_hardware(repo):
    first, second = made.commit(1), dataclasses.replace(made.commit(2), accepts=("accepted",))
    write_run(
        made.run(first, made.result(made.timed(1)), made.result(made.exact(1), name="accepted")), Path("base.json")
    )
    head = made.run(second, made.result(made.timed(3)), made.result(made.exact(2), name="accepted"))
    write_run(head, Path("head.json"))
    write_run(dataclasses.replace(head, machine=Machine("other", 2, "x86_64", "Linux")), Path("other.json"))
    done = repo.command("--base-run", "base.json", "--head-run", "head.json")
    assert (done.exit_code, "slower" in done.stdout, "accepted" in done.stdout) == (1, True, True)
    done = repo.command("--base-run", "base.json", "--head-run", "other.json")
    assert (done.exit_code, "undecided" in done.stdout, "different hardware" in done.stdout) == (3, True, True)
    assert repo.command("--base-run", "base.json", "--head-run", "other.json", "--exact-only").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "say what to compare with"),
        (["--base-run", "a.json"], "give both"),
        (["--base", "main", "absent"], "there is no suite at"),
        (["--base", "main", "--base-python", "absent"], "there is no Python at absent"),
        (["--base=--all"], "git knows no '--all'"),
    ],
)
def test_wrong_usage(repo, arguments, message):
    repo.commit(BASE)
    done = repo.command(*arguments)
    assert (done.exit_code, message in done.stderr, repo.is_tidy()) == (2, True, True)
