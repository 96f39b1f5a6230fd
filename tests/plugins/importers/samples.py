"""A small file of each format, made for the tests."""

import json

from tests import made

DAY = 86_400_000
EPOCH = 1_767_225_600_000  # 2026-01-01


def values(run):
    """By benchmark: its metrics' values, or its status if it is not ok."""
    return {r.benchmark: {m.name: m.value for m in r.metrics} if r.status == "ok" else r.status for r in run.results}


def google_row(name, time, **fields):
    return {"name": name, "iterations": 9, "real_time": time, "cpu_time": time, "time_unit": "us"} | fields


def action_entry(number, *benches, tool="cargo", **commit):
    about = {"id": made.sha(number), "message": f"change {number}\n\nbody", "author": {"name": "tester"}}
    about |= {"timestamp": made.commit(number).date.isoformat(), **commit}
    listed = [{"name": name, "value": value, "unit": unit} for name, value, unit in benches]
    return {"commit": about, "date": EPOCH + number * DAY + 60_000, "tool": tool, "benches": listed}


def data_js(**suites):
    return "window.BENCHMARK_DATA = " + json.dumps({"lastUpdate": 1, "entries": suites}, indent=1)


def nvbench_state(device, size, seconds):
    def summary(tag, value, hint="duration", **more):
        return {"tag": tag, "hint": hint, "data": [{"name": "value", "type": "float64", "value": str(value)}], **more}

    summaries = [summary("nv/cold/time/gpu/mean", seconds), summary("nv/cold/walltime", 9, hide="yes")]
    summaries += [summary("nv/cold/bw/item_rate", 50, "item_rate"), summary("tiles", 4, "")]
    return {
        "device": device,
        "axis_values": [{"name": "N", "type": "int64", "value": str(size)}],
        "summaries": summaries,
    }


GOOGLE = {
    "context": {"date": "2026-01-02T03:00:00+01:00", "num_cpus": 4, "caches": [{"level": 3, "size": 1 << 20}]},
    "benchmarks": [google_row("copy/8", 4.1, bytes_per_second=5e9, tiles=3), google_row("fill", 2, time_unit="s")],
}
HYPERFINE = {"results": [{"command": "a", "times": [1, 2, 4], "user": 0.5, "parameters": {"n": "1"}}]}
PYTEST = {
    "machine_info": {"machine": "x86_64", "system": "Linux", "cpu": {"brand_raw": "a CPU", "count": 2, "family": 6}},
    "commit_info": {"id": made.sha(1), "time": "2026-01-02T01:00:00+01:00", "dirty": False, "branch": "main"},
    "datetime": "2026-01-03T00:00:00.25",
    "benchmarks": [
        {
            "fullname": "t.py::test_a[f]",
            "params": {"f": "UNSERIALIZABLE[<function Case.f at 0x7f00aa00bb00>]"},
            "extra_info": {"rows": 7, "label": "x"},
            "stats": {"median": 2, "mean": 3, "rounds": 3, "data": [1, 2, 6]},
        }
    ],
}
PYPERF = {
    "version": "1.0",
    "metadata": {"cpu_model_name": "a CPU", "cpu_count": 2, "commit_id": made.sha(1), "date": "2026-01-02 00:00:00"},
    "benchmarks": [
        {"metadata": {"name": "a"}, "runs": [{"warmups": [[1, 9]]}, {"values": [1, 2], "warmups": [[1, 9]]}]},
        {"metadata": {"name": "b", "unit": "byte"}, "runs": [{"values": [64]}]},
        {"metadata": {"name": "c"}, "runs": [{"warmups": [[1, 9]]}]},
    ],
}
NVBENCH = {
    "meta": {"version": {"nvbench": {"git_sha": made.sha(1)}}},
    "devices": [{"id": 0, "name": "GPU A"}, {"id": 1, "name": "GPU B"}],
    "benchmarks": [
        {"name": "copy", "states": [nvbench_state(0, 8, 0.5), nvbench_state(1, 8, 0.25)]},
        {"name": "cast", "states": [{"device": 0, "summaries": None, "is_skipped": True, "skip_reason": "same"}]},
    ],
}
ASV = {
    "version": 2,
    "commit_hash": made.sha(1),
    "date": EPOCH,
    "env_name": "venv-py3.12",
    "params": {"machine": "host", "cpu": "a CPU", "num_cpu": "2"},
    "result_columns": ["result", "params", "version", "started_at", "samples"],
    "results": {
        "m.time_a": [[2, None, float("nan"), 4], [["1", "10"], ["'x'", "None"]], "ab" * 32, EPOCH, [[1, 2, 9]]],
        "m.time_b": [None, [["1", "2"]], "3", EPOCH + 1],
        "m.track_c": [[12.5], [], "3", EPOCH + 2],
    },
}
ASV_BENCHMARKS = {
    "version": 2,
    "m.time_a": {"param_names": ["n", "key"]},
    "m.track_c": {"param_names": [], "unit": "ms"},
}
LONG = """commit,date,benchmark,metric,value,unit
aaaa111,2026-01-05 10:00:00,parse,time,1212.5,ms
aaaa111,2026-01-05 10:00:00,parse,rate,3.25,MB/s
bbbb222,2026-01-25 10:00:00,parse,time,13.5,ms
"""
WIDE = """time,commit,latency_ms,score
2026.01.01 3:00:00 +0100,aaa0,1500,10.5
2026.01.02 3:00:00 +0100,aaa1,1600,9.25
"""
FILES = {
    **{
        f"{name}.json": json.dumps(d, indent=1)
        for name, d in [("google", GOOGLE), ("hyperfine", HYPERFINE), ("asv", ASV)]
    },
    **{
        f"{name}.json": json.dumps(d, indent=1) for name, d in [("pytest", PYTEST), ("pyperf", PYPERF), ("nv", NVBENCH)]
    },
    "plain.json": '{"metrics": {"size": {"value": 5, "exact": true}}}',
    "data.js": data_js(Linux=[action_entry(n, ("a", 10 + n, "ns/iter")) for n in range(2)]),
    "long.csv": LONG,
    "wide.csv": WIDE,
    "triton.csv": "M,N,Triton (TFLOPS),Torch (TFLOPS)\n256.000000,64.000000,4.1,5.0\n512.000000,64.000000,8.5,9.0\n",
}
