"""The demo and the built-in suites, really run."""

import json
from collections import Counter
from itertools import pairwise

import pytest

from perfboard.analysis.compare.before_after import before_and_after
from perfboard.analysis.compare.sides import find_side
from perfboard.analysis.project import Project
from perfboard.cli import demo
from perfboard.config import load_config
from perfboard.errors import PerfboardError
from perfboard.results import Status
from perfboard.results.blame import CallChange
from perfboard.runner.sessions.measure import run_suites
from perfboard.store import ResultStore
from tests.compiler.support import needs_triton
from tests.made import git


@needs_triton
def test_the_demo_flags_exactly_the_harmful_commits(demo_folder):
    report = json.loads((demo_folder / "report.json").read_text())
    # Times are left out: they are the machine's to decide.
    found = {
        regression["commit"]["subject"]: metrics
        for regression in report["regressions"]
        if (metrics := {c["metric"] for c in regression["changes"] if c["exact"] and c["target"] == "sm_90"})
    }
    assert found == {
        "Smooth with the previous sample": {"vector_factor", "vector_factor[x]", "narrow_bytes"},
        "Switch fusion off to debug the head": {"dispatches", "bytes_moved", "temp_bytes"},
        "Trim the hidden size to 500": {"padded_packs"},
    }
    flagged = [alert for alert in report["alerts"] if any(finding.get("exact") for finding in alert["findings"])]
    assert sorted(alert["commit"]["subject"] for alert in flagged) == sorted(found)  # on this CPU too
    assert git(report["repository"], "rev-list", "--count", "HEAD") == "12"


@needs_triton
def test_the_demo_names_the_function_that_slows_its_cart(demo_folder):
    """The commit makes the benchmark about twenty times as slow, which no machine's noise can hide."""
    with ResultStore(demo_folder / ".perfboard" / "results.db") as store:
        project = Project(store, demo.PROJECT)
        base, head = next(pair for pair in pairwise(project.trend) if pair[1].subject == "Tidy up the cart")
        series = next(s for s in project.series.values() if s.benchmark == demo.PLAIN_BENCHMARK)
        found = before_and_after(project, find_side(project, base.sha), find_side(project, head.sha), series)
    culprit = found.difference.blames[0].culprits[0]
    assert (culprit.function, culprit.file, culprit.hunk.line) == ("total", "cart.py", 15)
    assert culprit.calls[0] == CallChange("load_prices", 1, 200)


def test_the_demo_replaces_only_its_own_folder(tmp_path):
    for _ in range(2):
        assert len(list(demo.make_commits(tmp_path / "demo"))) == 12
    with pytest.raises(PerfboardError, match="is in the way"):
        next(demo.make_commits(tmp_path))
    assert (tmp_path / "demo" / "model.py").exists()


@pytest.mark.slow
def test_a_project_without_benchmarks_runs_the_built_in_suites(tmp_path):
    """With every result on this CPU compared against eager torch. `make check-suites` also has a GPU's."""
    progress, arguments = [], ["--benchmark-disable", "-k", "host"]
    run, _ = run_suites(load_config(tmp_path), pytest_arguments=arguments, on_progress=progress.append)
    assert [(result.benchmark, result.reason) for result in run.results if result.status is not Status.OK] == []
    assert [step.done for step in progress] == list(range(len(run.results)))
    cases = Counter(result.benchmark.partition("::")[0] for result in run.results)
    assert len(cases) == 6
    assert min(cases.values()) >= 12
