"""The pytest plugin, on tiny projects that are really run."""

import textwrap

import pytest

from perfboard.results.runfile import read_run
from perfboard.store import ResultStore
from tests.compiler.support import needs_triton
from tests.made import commit_files

QUICK = "--benchmark-max-time=0.005"


@pytest.fixture
def pytester(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:dash")  # Dash registers a plugin of its own, which imports all of it
    return pytester


@pytest.fixture
def record(pytester):
    def run(source, *arguments):
        pytester.makepyfile(test_a="import pytest\n" + textwrap.dedent(source))
        outcome = pytester.runpytest_subprocess("--perfboard-output=run.json", QUICK, *arguments)
        results = read_run(pytester.path / "run.json").results
        return outcome, {result.benchmark.removeprefix("test_a.py::"): result for result in results}

    return run


def values(result):
    return {metric.name: metric.value for metric in result.metrics}


def test_plain_benchmarks_are_recorded_with_no_edit(record):
    outcome, results = record("""
        import itertools
        def test_unit():
            pass
        def test_plain(benchmark):
            benchmark.extra_info.update(rows=3, time=1.5, label="text", flag=True, bad=float("nan"))
            assert benchmark(sum, [1, 2]) == 3
        ticks = itertools.count()
        def clock():
            return next(ticks) / 4
        @pytest.mark.benchmark(timer=clock)
        def test_pedantic(benchmark):
            calls = []
            benchmark.pedantic(calls.pop, setup=lambda: calls.append(clock()), rounds=7)
    """)
    assert (outcome.ret, list(results)) == (0, ["test_plain", "test_pedantic"])
    assert values(results["test_plain"]).keys() == {"time", "rows", "benchmark.time"}
    assert 0 < values(results["test_plain"])["time"] < 1e-3
    assert results["test_pedantic"].metrics[0].samples == (0.25,) * 7


def test_failures_and_skips_are_results(record, pytester):
    pytester.makepyfile(
        test_broken="import nowhere", test_absent="import pytest\npytest.importorskip('nowhere', reason='no')"
    )
    source = """
        @pytest.fixture
        def before():
            raise OSError("no disk")
        @pytest.fixture
        def after():
            yield
            raise OSError("no cleanup")
        def test_raises(benchmark): benchmark(lambda: 1 / 0)
        def test_wrong(benchmark): assert benchmark(int) == 1
        def test_setup(before, perf): pass
        def test_teardown(perf, after): perf(int)
        @pytest.mark.skip(reason="no GPU")
        def test_skipped(perf): pass
        @pytest.mark.xfail(reason="known")
        def test_xfail(perf): assert False
        def test_idle(perf): pass
        def test_expect(perf):
            perf.record("n", 2, exact=True)
            perf.expect({"m[x]": 1}, n=1)
        @pytest.mark.perf(version="2")
        def test_marker(perf): perf(int)
    """
    outcome, results = record(source, "--continue-on-collection-errors")
    assert outcome.ret == 1
    assert {name: f"{result.status}: {result.reason}" for name, result in results.items()} == {
        "test_broken.py": "failed: ModuleNotFoundError: No module named 'nowhere'",
        "test_absent.py": "skipped: no",
        "test_raises": "failed: ZeroDivisionError: division by zero",
        "test_wrong": "failed: " + results["test_wrong"].reason,
        "test_setup": "failed: OSError: no disk",
        "test_teardown": "failed: OSError: no cleanup",
        "test_skipped": "skipped: no GPU",
        "test_xfail": "skipped: expected to fail: known",
        "test_idle": "skipped: the test measured nothing",
        "test_expect": "failed: Failed: m[x] was not recorded; there are n; n is 2, expected 1",
        "test_marker": "failed: ValueError: the perf marker's version must be a whole number, not '2'",
    }
    assert "assert 0 == 1" in results["test_wrong"].reason


def test_record_and_artifact(record):
    source = """
        import numpy
        def test_it(perf):
            perf.record("queries", 12, unit="count", better="lower", exact=True)
            perf.record("rate", numpy.array([1.0, 5.0, 2.0]), unit="1/s", better="higher")
            perf.record("time", samples=(t for t in [0.5]), unit="s")
            perf.artifact("plan", "SCAN t")
            perf.expect(queries=12)
            for wrong in [("queries", 1), ("x", float("nan")), ("x", []), ("x",)]:
                pytest.raises(ValueError, perf.record, *wrong)
            pytest.raises(ValueError, perf.record, "x", 1, better="less")
            pytest.raises(ValueError, perf.record, "x", [1, 2], exact=True)
            pytest.raises(TypeError, perf.record, "x", "12")
            pytest.raises(TypeError, perf.artifact, "x", b"")
    """
    outcome, results = record(source, "-Werror")
    assert outcome.ret == 0
    assert [(m.name, m.value, m.better, m.exact, m.samples) for m in results["test_it"].metrics] == [
        ("queries", 12, "lower", True, ()),
        ("rate", 2, "higher", False, (1, 5, 2)),
        ("time", 0.5, "lower", False, (0.5,)),
    ]
    assert results["test_it"].artifacts == {"plan": "SCAN t"}


def test_names_versions_and_parameters_are_stable(record):
    outcome, results = record("""
        pytestmark = pytest.mark.perf(version=3)
        @pytest.mark.perf(id="sorting")
        @pytest.mark.parametrize("shape, how", [((2, 3), sorted)])
        def test_named(perf, shape, how): perf.record("n", 1)
        @pytest.mark.perf(version=4)
        @pytest.mark.parametrize("thing", [object(), object()], ids=repr)
        def test_objects(perf, thing): perf.record("n", 1)
        @pytest.mark.perf(id="twin")
        class TestTwins:
            def test_one(self, perf): perf.record("n", 1)
            def test_two(self, perf): perf.record("n", 1)
    """)
    assert {name: (result.version, result.params, result.status) for name, result in results.items()} == {
        "sorting[shape0-sorted]": (3, {"shape": [2, 3], "how": "sorted"}, "ok"),
        "test_objects[<object object>]#0": (4, {"thing": "<object>"}, "ok"),
        "test_objects[<object object>]#1": (4, {"thing": "<object>"}, "ok"),
        "twin": (3, {}, "ok"),
        "TestTwins::test_two": (3, {}, "failed"),
    }
    assert outcome.ret == 3


def test_a_fingerprint_is_blind_to_formatting_and_the_same_on_every_python(record):
    _, results = record('''
        def test_one(perf):
            perf.record(f"n{1:>{2}}", (lambda: 1)())
        def test_same(perf):
            """A docstring."""
            perf.record(
                f'n{1:>{2}}',  # a comment
                (lambda: 1)(),
            )
        def test_other(perf):
            perf.record(f"n{1:>{2}}", (lambda: 2)())
    ''')
    one, same, other = (result.fingerprint for result in results.values())
    assert one == same == "2fa043104283f840"
    assert other != one


def test_under_xdist_exact_metrics_are_recorded_and_timings_are_said_to_be_off(record):
    source = """
        def test_exact(perf): perf.record("n", 1, exact=True)
        def test_timed(benchmark): benchmark(int)
    """
    outcome, results = record(source, "-n2")
    assert (outcome.ret, values(results["test_exact"])) == (0, {"n": 1})
    assert (results["test_timed"].status, results["test_timed"].reason) == ("skipped", "timing is switched off")
    outcome.stdout.fnmatch_lines(["timings are off*"])


def test_measuring_nothing_fails(record):
    outcome, _ = record("def test_timed(benchmark): benchmark(int)", "--benchmark-disable")
    assert outcome.ret == 3
    outcome.stdout.fnmatch_lines(["nothing was measured*"])


def test_the_run_reaches_the_store_with_its_commit_and_leaves_the_tree_clean(pytester):
    head = commit_files(pytester.path, "add", test_a_py="def test_it(benchmark): benchmark(int)")
    assert pytester.runpytest_subprocess("--perfboard", QUICK).ret == 0
    with ResultStore(pytester.path / ".perfboard" / "results.db", create=False) as store:
        (run,) = store.each_run()
    assert (run.commit.sha, run.branch, run.dirty, run.measured) == (head, "main", False, 1)
    assert run.packages["pytest"] == pytest.__version__
    assert [read_run(path).id for path in pytester.path.glob(".perfboard/runs/*")] == [run.id]


def test_a_broken_store_loses_no_measurement(pytester):
    pytester.makepyfile(test_a="def test_it(benchmark): benchmark(int)")
    outcome = pytester.runpytest_subprocess("--perfboard-db=test_a.py", QUICK)
    assert outcome.ret == 2
    outcome.stdout.fnmatch_lines(["run file: *", "error: *not a database*The run is safe in *"])
    assert [read_run(path).measured for path in pytester.path.glob(".perfboard/runs/*")] == [1]


def test_a_path_that_moves_pytests_root_is_refused(pytester, tmp_path):
    pytester.makepyfile(test_a="def test_it(benchmark): benchmark(int)")
    (tmp_path / "run.json").touch()
    outcome = pytester.runpytest_subprocess("--perfboard-output", tmp_path / "run.json", "test_a.py")
    assert outcome.ret == pytest.ExitCode.USAGE_ERROR
    outcome.stderr.fnmatch_lines(["*write --perfboard-output=*"])


HEAVY = "torch pandas sqlalchemy alembic dash numpy pydantic typer rich"


def test_recording_needs_only_pytest_and_pytest_benchmark(pytester):
    pytester.makepyfile(lean=f"import sys\nsys.modules.update(dict.fromkeys({HEAVY!r}.split()))")
    is_not_rewritten = "'pytest' not in type(sys.modules[type(perf).__module__].__loader__).__module__"
    pytester.makepyfile(test_a=f"import sys\ndef test_it(perf):\n    perf(int)\n    assert {is_not_rewritten}")
    outcome = pytester.runpytest_subprocess("-p", "lean", "--perfboard", QUICK)
    assert outcome.ret == 0
    outcome.stdout.fnmatch_lines(["1 measured*", "not stored, because SQLAlchemy*"])


def test_a_session_that_does_not_use_perfboard_loads_almost_nothing(pytester):
    pytester.makepyfile(f"""
        import sys
        def test_it():
            assert not set({HEAVY!r}.split()) & set(sys.modules)
            assert sum(name.startswith("perfboard") for name in sys.modules) == 9  # three modules and their packages
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
    assert not (pytester.path / ".perfboard").exists()


@needs_triton
def test_compile_checks_records_and_times(record):
    _, results = record("""
        import torch
        def fork(x): return x[4:-4] + x[3:-5]
        def test_host(perf): assert perf.compile(fork, [torch.ones(36)])(torch.ones(36)).sum() == 56
        def test_gpu(perf): perf.compile(fork, [torch.ones(36)], target="sm_90")
        def test_meta(perf): perf.compile(fork, [torch.ones(1 << 40, device="meta")])
        def test_bf16(perf):
            perf.compile(lambda x: (x + 300) - 300, [torch.linspace(0, 1, 64, dtype=torch.bfloat16)])
        @pytest.mark.parametrize("target", ["host", "sm_90"])
        @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
        def test_wrong(perf, target, dtype):
            # What is traced is a subclass of Tensor, so the program and eager torch disagree.
            perf.compile(lambda x: x + (1 + (type(x) is torch.Tensor)), [torch.ones(8, dtype=dtype)], target)
    """)
    host, gpu = results.pop("test_host"), results.pop("test_gpu")
    assert (host.status, host.compiler, values(host)["dispatches"]) == ("ok", "perfboard", 1)
    assert host.target != "host"
    assert "time" in values(host)
    assert {"explain", "graph/input", "assembly"} <= host.artifacts.keys()
    assert (gpu.status, gpu.target, values(gpu)["vector_factor[x]"]) == ("ok", "sm_90", 1)
    assert {"triton", "ptx"} <= gpu.artifacts.keys()
    assert "time" not in values(results.pop("test_meta"))
    assert results.pop("test_bf16").status == "ok"
    assert len(results) == 4
    for result in results.values():
        assert (result.status, "not close" in result.reason, "time" in values(result)) == ("failed", True, False)


def test_the_check_against_eager_can_be_left_out(record, monkeypatch):
    monkeypatch.setenv("PERFBOARD_VERIFY", "0")
    _, results = record("""
        import torch
        from perfboard.compiler.cpu import jit
        def wrong():
            return lambda x: x + (1 + (type(x) is torch.Tensor))
        def test_timed(perf): perf.compile(wrong(), [torch.ones(8)])
        def test_never_run(perf, benchmark, monkeypatch):
            benchmark.disabled = True
            monkeypatch.setattr(jit, "load", None)
            perf.compile(wrong(), [torch.ones(8)])
            assert not perf.runs_programs
        def test_unclear(perf, monkeypatch):
            monkeypatch.setenv("PERFBOARD_VERIFY", "off")
            perf.compile(wrong(), [torch.ones(8)])
    """)
    assert [(result.status, result.reason) for result in results.values()] == [
        ("ok", "not checked: PERFBOARD_VERIFY is 0"),
        ("ok", "not checked or timed: PERFBOARD_VERIFY is 0"),
        ("failed", "ValueError: PERFBOARD_VERIFY must be 0 or 1, not 'off'"),
    ]
    timed, never_run = results["test_timed"], results["test_never_run"]
    assert values(timed) == values(never_run) | {"time": values(timed)["time"]}
    assert timed.artifacts == never_run.artifacts


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_odd_values_late_fixtures_and_subtests(record):
    outcome, results = record("""
        import numpy
        @pytest.mark.parametrize("span", [numpy.timedelta64(1, "s")])
        def test_odd(benchmark, span):
            benchmark.extra_info.update(huge=2**2000, span=span)
            benchmark(int)
        def test_late(request): request.getfixturevalue("benchmark")(int)
        def test_parts(perf, subtests):
            perf(int)
            with subtests.test("one"):
                pytest.skip()
    """)
    assert outcome.ret == 0
    assert [(result.status, list(values(result))) for result in results.values()] == [("ok", ["time"])] * 3


def test_an_interrupted_session_says_what_did_not_run(record):
    _, results = record("""
        def test_a(perf): perf(int)
        def test_b(perf): raise KeyboardInterrupt
        def test_c(perf): perf(int)
    """)
    assert [result.status for result in results.values()] == ["ok", "failed", "skipped"]


def test_a_name_does_not_depend_on_the_current_folder(pytester, monkeypatch):
    commit_files(pytester.path, "start", a_txt="")
    pytester.makepyfile(**{"bench/test_a": "def test_it(perf): perf(int)"})
    monkeypatch.chdir("bench")
    pytester.runpytest_subprocess("--perfboard-output=run.json", QUICK)
    assert read_run(pytester.path / "bench" / "run.json").results[0].benchmark == "bench/test_a.py::test_it"


def test_without_pytest_benchmark_nothing_is_recorded(pytester):
    outcome = pytester.runpytest_subprocess("--perfboard", "-p", "no:benchmark")
    assert outcome.ret == pytest.ExitCode.USAGE_ERROR
    outcome.stderr.fnmatch_lines(["*needs the pytest-benchmark plugin*"])


@pytest.mark.parametrize(
    ("arguments", "scope"),
    [
        ([], (".",)),
        (["test_a.py::test_b", "-m", "not slow"], ("test_a.py::test_b", "--markexpr=not slow")),
        (["-k", "test_b"], ()),
        (["-x"], ()),
    ],
)
def test_a_run_says_where_it_looked(record, pytester, arguments, scope):
    record("def test_a(perf): 1 / 0\ndef test_b(perf): perf.record('rows', 1)", *arguments)
    assert read_run(pytester.path / "run.json").scope.to_entries() == list(scope)


def test_a_failure_keeps_its_log_without_secrets(record, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "made-up-for-a-test")
    _, results = record("""
        import os
        def test_fails(perf):
            print("sent", os.environ["SERVICE_TOKEN"], "to https://me:word@example.org/", "." * 50_000, "the end")
            perf.artifact("log", "its own")
            1 / 0
        def test_passes(perf):
            print("quiet")
            perf.record("n", 1, unit="count", better="lower", exact=True)
    """)
    log = results["test_fails"].artifacts["log"]
    assert log.startswith("its own")
    assert all(part in log for part in ("1 / 0", "sent *** to https://***@example.org/", "left out]", "the end"))
    assert len(log) < 25_000
    assert results["test_passes"].artifacts == {}
