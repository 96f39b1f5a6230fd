"""`make gpu`: a rehearsal with only the packages that it may need, and its verdicts."""

import importlib
import os
import subprocess
import sys
import time

import pytest
import torch

from perfboard.results.runfile import read_run
from tests.compiler.support import needs_triton
from tests.paths import ROOT

ABSENT = "alembic dash flask pandas platformdirs plotly pydantic rich scipy sqlalchemy typer waitress xdist"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("gpu")


@needs_triton
@pytest.mark.skipif(torch.cuda.is_available(), reason="a rehearsal is for a machine with no GPU")
@pytest.mark.slow
def test_a_rehearsal_leaves_a_run_file(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT!r}.split()))")
    flags = "--rehearse", "--unlimited", "-k", "stencil and f32", "--output", tmp_path / "run.json"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT)))}
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "workloads", *flags]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, "| stencil f32 |" in done.stdout) == (0, True), done.stdout + done.stderr
    run = read_run(tmp_path / "run.json")
    timed = {result.params["subject"] for result in run.results if "time" in {metric.name for metric in result.metrics}}
    assert (run.variant, timed) == ("rehearsal", {"perfboard", "inductor", "eager", "copy", "autotuned"})


@pytest.mark.parametrize(
    ("says", "seconds", "verdict"),
    [
        ("echo '3 passed in 1.0s'; echo '========= ERROR SUMMARY: 0 errors'", 600, "no finding (3 passed"),
        (
            "echo '3 passed in 1.0s'; echo '========= ERROR SUMMARY: 2 errors'",
            600,
            "FAILED, compute-sanitizer reports 2",
        ),
        ("echo '3 passed in 1.0s'", 600, "FAILED, compute-sanitizer gave no summary"),
        (
            "echo '1 failed, 2 passed in 1.0s'; echo '=== ERROR SUMMARY: 0 errors'; exit 1",
            600,
            "FAILED, pytest stopped",
        ),
        ("echo '========= ERROR SUMMARY: 0 errors'; exit 5", 600, "FAILED, nothing passed"),
        ("echo '=== Error: Device not supported'; echo '=== ERROR SUMMARY: 1 error'; exit 1", 600, "NOT RUN"),
        ("exec sleep 600", 0.1, "FAILED, its time ran out"),
    ],
)
def test_the_sanitizers_verdict(script, tmp_path, monkeypatch, says, seconds, verdict):
    (tmp_path / "compute-sanitizer").write_text(f'#!/bin/sh\n[ "$PYTORCH_NO_CUDA_MEMORY_CACHING" = 1 ] || exit\n{says}')
    (tmp_path / "compute-sanitizer").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    session = script.Session("sanitizer", [], script.find_sanitizer())
    went_well, line = script.conclude("sanitizer", script.run_together([session], {}, time.monotonic() + seconds))
    assert line.startswith(f"sanitizer: {verdict}")
    assert went_well == ("FAILED" not in verdict)


def test_a_target_is_reached_only_if_all_was_measured(script, capsys):
    def results(case, **times):
        for subject, seconds in times.items():
            metrics = {"time": seconds, "launch_time": 5e-6, "tensor_bytes": 3e8}
            yield {
                "benchmark": f"test_workloads.py::test_workload[{case}]",
                "status": "ok" if seconds else "failed",
                "params": {"case": case, "dtype": "f32", "subject": subject},
                "metrics": [{"name": name, "value": value} for name, value in metrics.items()],
            }

    fork = list(results("fork", perfboard=1e-4, inductor=0.95e-4, copy=0.8e-4))
    script.print_report([*fork, *results("conv1d", perfboard=1e-4, inductor=2e-4, copy=0.1e-4)], False)
    printed = capsys.readouterr().out
    assert "| fork f32 | 100 (3,000) + 5.0 |" in printed
    endings = [line.partition(": ")[2].partition(": ")[2] for line in printed.splitlines()[-3:]]
    assert endings == ["NOT reached: fork f32 is 0.80", "reached, with 0.95", "reached, with 1.38"]
    script.print_report([*fork, *results("rope", perfboard=0, inductor=2e-4, copy=1e-4)], False)
    assert capsys.readouterr().out.count("is not measured") == 3
