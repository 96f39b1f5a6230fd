"""The manual's kernel loses its vector loads, and fails the check."""

import re
import subprocess
import sys
from pathlib import Path

from perfboard.results.runfile import read_run
from tests.compiler.support import needs_triton
from tests.paths import ROOT

PAGE = (ROOT / "docs" / "reference" / "other-compilers.md").read_text(encoding="utf-8")
FILES = {name: text for text, name in re.findall(r"^```python\n(# (\S+)\n.*?)^```", PAGE, re.S | re.M)}
TUNED = """
def test_tuned(perf):
    configs = [triton.Config({"BLOCK": size}) for size in (128, 1024)]
    x = torch.empty(4096, device="meta")
    perf.triton(triton.autotune(configs, ["n"])(scale), (4,), x, x, 4096, 0.5, target="sm_80")
"""
WITHOUT_TRITON = """
import pytest, torch
from perfboard.compiler import parse

GRAPH = parse("input x: f32[64]\\ny = neg(x)\\noutput y")

@pytest.mark.parametrize("target", ["host", "sm_90", "gfx942"])
def test_compiled(perf, target):
    perf.compile(GRAPH, [torch.ones(64)], target)

def test_own(perf):
    perf.triton(None, (1,), target="sm_80")
"""


@needs_triton
def test_the_manuals_edit_fails_the_check_with_default_settings(repo):
    before, after = re.search(r"^```diff\n-(.*)\n\+(.*)\n", PAGE, re.M).groups()
    base = FILES | {"test_kernels.py": FILES["test_kernels.py"] + TUNED}
    repo.propose(base, {"kernels.py": FILES["kernels.py"].replace(before, after)})
    outcome = repo.command("--base", "main")
    said = " ".join(outcome.stdout.split())
    assert outcome.exit_code == 1, outcome.output
    for line in re.search(r"^```text\n(.*?)^```", PAGE, re.S | re.M)[1].splitlines():
        assert " ".join(line.split()) in said, outcome.stdout
    assert "test_tuned::BLOCK=1024,num_warps=4,num_stages=3" in said


def test_without_triton_gpu_benchmarks_are_skipped_and_the_rest_are_measured(repo):
    hide = "import sys\nsys.modules['triton'] = None\n"
    repo.commit(FILES | {"conftest.py": hide, "test_it.py": WITHOUT_TRITON})
    plugins = ["-p", "perfboard.plugins.pytest.plugin", "-p", "pytest_benchmark.plugin", "--benchmark-disable"]
    subprocess.run([sys.executable, "-m", "pytest", *plugins, "--perfboard-output=run.json"], check=True)
    results = {result.benchmark.rpartition("::")[2]: result for result in read_run(Path("run.json")).results}
    assert results.pop("test_compiled[host]").status == "ok"
    assert {result.status for result in results.values()} == {"skipped"}
    assert "triton" in results.pop("test_kernels.py").reason
    assert ["needs Triton, which is not installed" in result.reason for result in results.values()] == [True] * 3
