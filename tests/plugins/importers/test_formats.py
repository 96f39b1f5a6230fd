"""What each tool's file gives, in the layouts of its several releases."""

import json
from datetime import UTC, datetime

import pytest

from perfboard.plugins.importers.dates import read_date
from perfboard.plugins.importers.units import in_base_unit, infer_direction, split_unit
from perfboard.results import Machine
from perfboard.results.runfile import RunFileError
from tests import made
from tests.plugins.importers import samples
from tests.plugins.importers.samples import action_entry, data_js, google_row, values


def test_google_benchmark(read):
    (run,) = read(samples.GOOGLE)
    assert values(run) == {
        "copy/8": {"time": 4.1e-6, "cpu_time": 4.1e-6, "bytes_per_second": 5e9, "tiles": 3},
        "fill": {"time": 2, "cpu_time": 2},
    }
    assert [(m.better, m.gates) for m in run.results[0].metrics] == [
        *[("lower", True), ("lower", False), ("higher", True), ("neither", False)]
    ]
    assert (run.commit, run.started) == (None, datetime(2026, 1, 2, 2, tzinfo=UTC))


def test_old_google_benchmark_marks_aggregates_only_by_name(read):
    rows = [google_row(name, time) for name, time in [("a", 1), ("a", 3), ("a_mean", 9), ("a_stddev", 9)]]
    rows += [google_row("b_mean", 5), google_row("b_stddev", 1), google_row("rolling_mean", 7)]
    rows += [
        {"name": "a_BigO", "big_o": "N"},
        google_row("nan", float("nan")),
        {"name": "c", "real_time": 8, "cpu_time": 8},
    ]
    (run,) = read({"context": {"date": "2015/03/17-18:40:25", "git_sha": "abcd123"}, "benchmarks": rows})
    found = {name: got if got == "skipped" else got["time"] for name, got in values(run).items()}
    assert found == {"a": 2e-6, "b": 5e-6, "rolling_mean": 7e-6, "nan": "skipped", "c": 8e-9}
    assert (run.commit, run.started) == ("abcd123", datetime(2015, 3, 17, 18, 40, 25, tzinfo=UTC))


def test_hyperfine(read):
    assert values(*read(samples.HYPERFINE)) == {"a": {"time": 2, "user_time": 0.5}}
    runs = [{"time_wall_clock": {"value": n, "unit": "second"}, "exit_code": 0} for n in (1, 3)]
    rows = [{"command": "x", "name": "a", "measurements": runs, "summary": {"time_user": {"median": 0.5}}}]
    rows += [{"command": "b", "measurements": [runs[0] | {"exit_code": None}]}, {"command": "c", "mean": 4}]
    assert values(*read({"results": rows})) == {"a": {"time": 2, "user_time": 0.5}, "b": "failed", "c": {"time": 4}}


def test_pytest_benchmark(read, write):
    (run,) = read(samples.PYTEST, ".benchmarks/Linux-CPython-3.12-64bit/0001.json")
    assert values(run) == {"t.py::test_a[f]": {"time": 2, "rows": 7}}
    assert (run.results[0].params, run.results[0].metrics[0].samples) == ({"f": "f"}, (1, 2, 6))
    assert (run.commit, run.date, run.branch, run.environment) == (made.sha(1), made.commit(1).date, "main", "")
    assert run.machine == Machine("a CPU (family 6, model 0)", 2, "x86_64", "Linux")
    cut = json.dumps(samples.PYTEST).replace("2, 6]", '"..."]')
    (run,) = read(cut, ".benchmarks/Linux-PyPy-3.10-64bit/0001.json")
    assert (run.results[0].metrics[0].value, run.results[0].metrics[0].samples) == (2, ())
    assert run.environment == "PyPy-3.10"


def test_pyperf(read):
    (run,) = read(samples.PYPERF)
    assert values(run) == {"a": {"time": 1.5}, "b": {"memory": 64}, "c": "skipped"}
    assert (run.commit, run.machine.cpu) == (made.sha(1), "a CPU")
    old = {"version": 5, "benchmarks": [{"common_metadata": {"name": "a"}, "runs": [{"samples": [3]}]}]}
    assert values(*read(old)) == {"a": {"time": 3}}


def test_nvbench(read):
    one, other = read(samples.NVBENCH)
    assert values(one) == {"copy[N=8]": {"time": 0.5, "throughput": 50, "tiles": 4}, "cast": "skipped"}
    assert (one.commit, one.machine.gpu, other.machine.gpu, other.results[0].params) == (
        None,
        "GPU A",
        "GPU B",
        {"N": 8},
    )
    time = {"hint": {"type": "string", "value": "duration"}, "value": {"type": "float64", "value": 0.5}}
    state = {"device": 0, "axis_values": {"T": {"value": "I8"}}, "summaries": {"Average GPU Time (Cold)": time}}
    old = {"devices": [{"id": 0, "name": "GPU A"}], "benchmarks": [{"name": "a", "states": {"T=I8": state}}]}
    assert values(*read(old)) == {"a[T=I8]": {"time": 0.5}}


def test_asv(read, write):
    write("results/benchmarks.json", samples.ASV_BENCHMARKS)
    (run,) = read(samples.ASV, "results/host/a.json")
    assert values(run) == {
        "m.time_a[1, 'x']": {"time": 2},
        "m.time_a[1, None]": "failed",
        "m.time_a[10, 'x']": "skipped",
        "m.time_a[10, None]": {"time": 4},
        "m.time_b[1]": "failed",
        "m.time_b[2]": "failed",
        "m.track_c": {"time": 0.0125},
    }
    first, last = run.results[0], run.results[-1]
    assert (first.params, first.metrics[0].samples) == ({"n": 1, "key": "x"}, (1, 2, 9))
    assert (first.version, first.fingerprint, last.version) == (1, "ab" * 8, 3)
    assert (run.variant, run.date, str(run.machine)) == ("venv-py3.12", made.START, "a CPU, 2 cores")


def test_asv_format_1(read):
    results = {"time_a": 1.5, "time_b": None, "peakmem_c": {"result": [5, 6], "params": [["1", "2"]], "stats": None}}
    (run,) = read(
        {"version": 1, "commit_hash": made.sha(1), "date": samples.EPOCH, "python": "2.7", "results": results}
    )
    assert values(run) == {
        "time_a": {"time": 1.5},
        "time_b": "failed",
        "peakmem_c[1]": {"peak_memory": 5},
        "peakmem_c[2]": {"peak_memory": 6},
    }
    with pytest.raises(RunFileError, match="has 1 values for 2 combinations"):
        read({"commit_hash": "abcd", "results": {"a": {"result": [5], "params": [["1", "2"]]}}})


def test_github_action_benchmark(read):
    whole = "ns/op\t 64 B/op\t 2 allocs/op"
    old = action_entry(0, ("A", 10, whole), ("A", 30, whole), tool="go")
    parts = ("A - ns/op", 20, "ns/op"), ("A - B/op", 64, "B/op"), ("A - allocs/op", 2, "allocs/op")
    new = action_entry(1, ("A", 20, whole), *parts, tool="go", url="https://forge.invalid/pull/1/commits/a")
    others = [
        action_entry(0, ("a", 2, "ops/ms"), tool="jmh"),
        action_entry(0, ("a", 2, "ms"), tool="customBiggerIsBetter"),
    ]
    first, second, *rest = read(data_js(Go=[old, new], Other=others) + ";\n")
    assert values(first) == values(second) == {"A": {"time": 2e-8, "bytes": 64, "allocs/op": 2}}
    assert [len(run.results[0].metrics[0].samples) for run in (first, second)] == [2, 0]
    assert (first.variant, first.subject, first.date, second.date) == ("Go", "change 0", made.START, None)
    assert [(m.value, m.unit, m.better) for run in rest for m in run.results[0].metrics] == [
        *[(2000, "ops/s", "higher"), (0.002, "s", "higher")]
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Time [µs]", ("Time", 2e-6, "s", "lower")),
        ("rss_KiB", ("rss_KiB", 2048, "B", "lower")),
        ("copy (GB/s)", ("copy", 2e9, "B/s", "higher")),
        ("link (Mb/s)", ("link", 2, "Mb/s", "higher")),
        ("requests_per_minute", ("requests_per_minute", 2 / 60, "requests/s", "higher")),
        ("Triton (Time (ms))", ("Triton (Time (ms))", 0.002, "s", "lower")),
        ("Triton (FP16)", ("Triton (FP16)", 2, "", None)),
        ("latency_min", ("latency_min", 2, "", "lower")),
        ("copy_4_mb", ("copy_4_mb", 2, "", None)),
        ("cacheHits", ("cacheHits", 2, "", "higher")),
    ],
)
def test_units_and_directions(name, expected):
    name, unit = split_unit(name)
    base, convert = in_base_unit(unit)
    assert (name, pytest.approx(convert(2)), base, infer_direction(name, base)) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("2026-01-31T12:00:00Z", "2026.01.31 13:00:00 +0100", "31.01.2026 12:00", "1/31/2026 12:00 PM", "46053.5"),
        *(
            "Sat Jan 31 17:30:00 2026 +0530",
            "31 Jan 2026 13:00 GMT+1",
            "2026-01-31 04:00 PST",
            1769860800,
            1769860800000,
        ),
    ],
)
def test_spellings_of_one_time(text):
    assert read_date(text) == datetime(2026, 1, 31, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2026", "--day-first"),
        ("March", "not a whole date"),
        ("2026-01-31 04:00 IST", "IST"),
        ("soon", "not a date"),
    ],
)
def test_a_date_is_never_guessed(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_date(text)
