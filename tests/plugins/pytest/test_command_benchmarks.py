"""Benchmarks that are commands, and the files that they write."""

import json

import pytest

from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.plugins.importers.reading import read_results
from perfboard.results.runfile import RunFileError, read_run, to_document
from perfboard.runner.sessions.measure import measure
from perfboard.runner.sides.side import Side
from tests import made

COMMANDS = {
    "one": "cp one.json {output}",
    "many": "python many.py",
    "fails": "echo compiling; echo no such target $PERFBOARD_SLACK_URL >&2; exit 7",
    "silent": "true",
    "rubbish": "echo '{\"metrics\":' > {output}",
    "twice": "cp twice.json {output}",
    "located": """echo '{"results": [{"command": "'"$PWD"'/tool", "times": [6]}]}' > {output}""",
}
MANY = """import json, os
found = {"read": {"time": [1, 2, 4]}, "write": {"time": 3}}
json.dump({"benchmarks": found}, open(os.environ["PERFBOARD_OUTPUT"], "w"))
"""


def settings(*names):
    entry = "[[tool.perfboard.commands]]\nname = {}\nrun = {}\n"
    return "".join(entry.format(json.dumps(name), json.dumps(COMMANDS[name])) for name in names)


@pytest.fixture
def project(pytester):
    (pytester.path / "one.json").write_text('{"metrics": {"size": {"value": 5, "exact": true, "unit": "B"}}}')
    (pytester.path / "twice.json").write_text(json.dumps({"results": [{"command": "a", "times": [1]}] * 2}))
    (pytester.path / "many.py").write_text(MANY)
    (pytester.mkdir("bench") / "test_a.py").write_text("def test_a(perf):\n    perf.record('n', 1, exact=True)")
    return pytester.path


def test_commands_run_with_the_suites_and_one_that_fails_costs_only_itself(project, monkeypatch):
    monkeypatch.setenv("PERFBOARD_SLACK_URL", "a secret, which no reason may hold")
    (project / "pyproject.toml").write_text('[tool.perfboard]\nsuites = ["bench"]\n' + settings(*COMMANDS))
    run = measure(load_config(project), Side(project))
    assert {r.benchmark: r.reason or [m.value for m in r.metrics] for r in run.results} == {
        "bench/test_a.py::test_a": [1],
        "one": [5],
        "many::read": [2],
        "many::write": [3],
        "fails": "the command stopped with status 7: no such target\ncompiling\nno such target",
        "silent": "the command wrote no result file; it must write to {output}, which is also $PERFBOARD_OUTPUT",
        "rubbish": "the result file:2: not valid JSON: Expecting value",
        "twice": "the result file holds twice::a 2 times",
        "located::./tool": [6],
    }
    assert run.measured == 5


def test_pytest_finds_them_beside_its_testpaths_and_only_when_it_records(project, pytester):
    (project / "pyproject.toml").write_text(
        '[tool.pytest.ini_options]\ntestpaths = ["bench"]\n' + settings("one") + "version = 3\n"
    )
    (project / "bench" / "pyproject.toml").write_text(settings("fails"))
    pytester.runpytest().assert_outcomes(passed=1)
    pytester.runpytest("--perfboard-output=run.json", "--benchmark-only").assert_outcomes(passed=2)
    assert {r.benchmark: r.version for r in read_run(project / "run.json").results}["one"] == 3


def test_only_exact_metrics_are_kept_while_timing_is_off(project, pytester):
    (project / "pyproject.toml").write_text(settings("one", "many"))
    pytester.runpytest("--perfboard-output=run.json", "--benchmark-disable", "pyproject.toml")
    found = {r.benchmark: r.reason or len(r.metrics) for r in read_run(project / "run.json").results}
    assert found == {"one": 1, "many::read": "timing is switched off", "many::write": "timing is switched off"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[tool.perfboard]\ncommands = ["make"]', "start each with"),
        (settings("one", "one"), "command 2 needs a name of its own"),
        ('[[tool.perfboard.commands]]\nname = "a"', "command a needs run"),
        (settings("one") + 'output = "x"', "has no setting output"),
        (settings("one") + 'version = "2"', "version must be a whole number"),
        ('[tool.perfboard]\nsync = { folder = "a", branch = "b" }', "sync must be a table, either"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, cause):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(PerfboardError, match=cause):
        load_config(tmp_path)


@pytest.fixture
def read(tmp_path):
    def written(document, encoding="utf-8"):
        (tmp_path / "file").write_text(json.dumps(document, indent=1), encoding, newline="\r\n")
        results = read_results(tmp_path / "file", "own")
        return {r.benchmark: (r.status, r.reason or r.metrics[0].samples) for r in results}

    return written


def test_the_formats_of_other_tools(read):
    def row(name, time, **fields):
        return {"name": name, "real_time": time, "cpu_time": time, "time_unit": "ms"} | fields

    def aggregate(name, kind, time):
        return row(f"{name}_{kind}", time, run_name=name, run_type="aggregate", aggregate_name=kind)

    rows = [row("a/8", 1000), row("a/8", 2000), aggregate("a/8", "median", 9), aggregate("b", "median", 500)]
    rows += [aggregate("b", "stddev", 1), row("c", 0, error_occurred=True, error_message="no GPU\n")]
    rows += [row("d", 0, skipped=True, skip_message="later")]
    assert read({"context": {}, "benchmarks": rows}) == {
        "a/8": ("ok", (1, 2)),
        "b": ("ok", (0.5,)),
        "c": ("failed", "no GPU"),
        "d": ("skipped", "later"),
    }
    timed = [{"command": name, "times": [1, 2], "exit_codes": [0, code]} for name, code in (("a", 0), ("b", 2))]
    assert read({"results": timed}) == {"a": ("ok", (1, 2)), "b": ("failed", "the command stopped with status 2")}
    assert read(to_document(made.run(0, made.result(made.exact(1))))) == {"bench": ("ok", ())}
    assert (
        read({"metrics": {"time": 2}}, "utf-8-sig") == read({"metrics": {"time": 2}}, "utf-16") == {"own": ("ok", (2,))}
    )


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "in none of these formats"),
        ({"metrics": {}}, "own needs an object with its metrics"),
        ({"metrics": {"a": "12"}}, "metric a needs a number"),
        ({"metrics": {"a": float("nan")}}, "not a finite number"),
        ({"metrics": {"a": 10**400}}, "too large"),
        ({"metrics": {"a": {"value": 1, "units": "s"}}}, "has no field units"),
        ({"metrics": {"a": {"value": 1, "better": "less"}}}, "better is one of lower"),
        ({"metrics": {"a": {"value": [1, 2], "exact": True}}}, "needs one value"),
        ({"context": {}, "benchmarks": [{"name": "a"}]}, "Google Benchmark JSON: 'real_time' is missing"),
        ({"results": [{"command": "a", "times": []}]}, "hyperfine JSON: metric time has no samples"),
    ],
)
def test_a_wrong_file_is_explained(read, document, cause):
    with pytest.raises(RunFileError, match=cause):
        read(document)
