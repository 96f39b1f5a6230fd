"""`--compiler` on every command, with a plugin's compiler that needs no torch."""

import json
import os

import pytest
import torch

from tests.cli.conftest import perfboard  # noqa: F401
from tests.made import commit_files, git
from tests.plugins.compilers.support import measured
from tests.plugins.conftest import install, site  # noqa: F401

PLUGIN = """
from perfboard.plugins.compilers import Build
from perfboard.results import Better, Metric

def build(job):
    return Build(None, "any", [Metric("dispatches", len(job.subject), "count", Better.LOWER, True)])
"""
TEST = "from model import TEXT\ndef test_it(perf):\n    perf.compile(TEXT)\n"


@pytest.fixture
def project(tmp_path, install):  # noqa: F811
    install("letters", PLUGIN, compilers='[Offer("letters", build)]')
    models = (f"TEXT = {text!r}  # {number}\n" for number, text in enumerate(["a", "ab", "ab"]))
    return [commit_files(tmp_path, "a change", test_a_py=TEST, model_py=model) for model in models]


def test_a_run_is_a_variant_whose_alert_is_bisected_with_the_same_compiler(perfboard, project):  # noqa: F811
    assert "there is no compiler gcc; there are " in perfboard("run", "--compiler", "gcc", status=2).output
    perfboard("run", "--compiler", "letters", project[0], project[2])
    rows = json.loads(perfboard("export", "--format", "json").stdout)
    assert [(row["compiler"], row["variant"], row["value"]) for row in rows] == [
        ("letters", "letters", n) for n in (1, 2)
    ]
    assert f"names {project[1][:8]}" in perfboard("bisect", "1").stdout


def test_a_check_uses_it_on_both_sides(perfboard, project, tmp_path, pytester):  # noqa: F811
    os.chdir(tmp_path)
    git(tmp_path, "branch", "base", project[0])
    assert (
        "dispatches" in perfboard("check", "--base", "base", "--exact-only", "--compiler", "letters", status=1).stdout
    )
    outcome = pytester.runpytest_subprocess(
        "--perfboard-check=base", "--perfboard-compiler", "letters", "--benchmark-disable"
    )
    assert outcome.ret == 1 and "1 benchmark regressed" in str(outcome.stdout)


def test_perfboards_own_compile_is_timed_only_when_it_is_named():
    subject = lambda x: x + 1, [torch.ones(8)]
    assert "compile_time" not in measured(*subject, timed=True).values
    named = measured(*subject, timed=True, compiler="perfboard", chosen="xla")
    assert named.compiler == "perfboard" and named.values["compile_time"] > 0
