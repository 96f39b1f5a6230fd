"""The shipped workflow files are valid, call only what perfboard has, and do what their comments say."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest
import typer.main
from ruamel.yaml import YAML

from perfboard.cli.main import app
from perfboard.report.delivery import deliver
from tests.made import commit_files, git
from tests.paths import ROOT
from tests.report.checks import typical

FOLDER = ROOT / "perfboard" / "workflows"
GITHUB = sorted(FOLDER.glob("github/*.yml"))
GITLAB = FOLDER / "gitlab" / "perfboard.gitlab-ci.yml"
TOOLS = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ["PATH"]])
REAL = f'exec {shlex.quote(sys.executable)} -m perfboard "$@"'
BENCHMARKS = """
import counts, pytest

@pytest.mark.parametrize("name", ["ours", "theirs"])
def test_count(perf, name):
    perf.record("queries", getattr(counts, name), unit="count", better="lower", exact=True)
"""

each_of_githubs = pytest.mark.parametrize("path", GITHUB, ids=lambda path: path.stem)


def load(path):
    return YAML(typ="safe").load(path)


def steps(path):
    return [step for job in load(path)["jobs"].values() for step in job["steps"]]


def scripts(path):
    if path == GITLAB:
        parts = (part for job in load(path).values() for part in job.get("before_script", []) + job.get("script", []))
        return [line for part in parts for line in (part if isinstance(part, list) else [part])]
    return [step["run"] for step in steps(path) if "run" in step]


def bash(script, tmp_path, stand_in, **variables):
    """With a shell script in place of the command `perfboard`."""
    (tmp_path / "bin").mkdir(exist_ok=True)
    (tmp_path / "bin" / "perfboard").write_text(f"#!/bin/sh\n{stand_in}\n")
    (tmp_path / "bin" / "perfboard").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"} | variables
    return subprocess.run(["bash", "-ec", script], env=environment, cwd=tmp_path, capture_output=True, text=True)


def imported_dependencies(trace):
    """Returns perfboard's dependencies in a trace of imports. A job that leaves most of them out must name these."""
    imported = set(re.findall(r"^import time:.*\| +(\w+)$", trace, re.MULTILINE))
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    modules = {"pyyaml": "yaml", "python-dateutil": "dateutil"}
    names = (re.match(r"[\w-]+", line)[0] for line in declared)
    return {name for name in names if modules.get(name, name.replace("-", "_")) in imported}


@pytest.mark.skipif(not shutil.which("actionlint", path=TOOLS), reason="actionlint is not on the PATH or in .tools/bin")
def test_actionlint_passes():
    assert len(GITHUB) == 4
    linted = subprocess.run(["actionlint", *GITHUB], env=os.environ | {"PATH": TOOLS}, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_gitlabs_schema_passes():
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.gitlab-ci"]
    checked = subprocess.run([*command, *GITLAB.parent.iterdir()], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("path", [*GITHUB, GITLAB], ids=lambda path: path.stem)
def test_every_command_and_flag_exists(path):
    commands = typer.main.get_command(app).commands
    calls = [call for script in scripts(path) for call in re.findall(r"\bperfboard (\w+)(.*)", script)]
    assert calls
    for name, arguments in calls:
        known = {flag for parameter in commands[name].params for flag in parameter.opts + parameter.secondary_opts}
        assert set(re.findall(r"--[\w-]+", arguments)) - known == set(), name


@pytest.mark.parametrize("path", [*GITHUB, GITLAB], ids=lambda path: path.stem)
def test_perfboard_is_never_installed_by_name(path):
    installs = [shlex.split(line) for script in scripts(path) for line in script.splitlines() if "pip install" in line]
    assert any(words[-1].startswith("${PERFBOARD_SOURCE:?") for words in installs)
    assert not any(word.startswith("perfboard") for words in installs for word in words)


@each_of_githubs
def test_no_expression_is_pasted_into_a_script_and_no_permission_is_inherited(path):
    assert [script for script in scripts(path) if "${{" in script] == []
    assert load(path)["permissions"] == {}
    assert "pull_request_target" not in load(path)["on"]


@each_of_githubs
def test_a_job_that_runs_the_project_can_only_read_and_has_no_secret(path):
    workflow = load(path)
    assert not re.search(r"secrets\.|github\.token", json.dumps(workflow["env"]))
    for job in workflow["jobs"].values():
        text = json.dumps(job)
        if re.search(r"--editable|perfboard (run|check) ", text):
            assert job["permissions"] == {"contents": "read"}
            assert "secrets." not in text
        for step in job["steps"]:
            if "checkout" in step.get("uses", ""):
                assert step["with"]["persist-credentials"] is False
            if "run" in step and re.search(r"secrets\.|github\.token", json.dumps([job.get("env"), step])):
                assert re.search(r"perfboard (sync|comment)\b", step["run"])


def test_the_check_workflow_blames_only_the_pull_request_on_githubs_merge_commit(job, hub, tmp_path):
    counts = "ours = {}\n\n\ntheirs = {}\n"
    commit_files(tmp_path, "first", counts_py=counts.format(1, 1), test_counts_py=BENCHMARKS)
    git(tmp_path, "checkout", "--detach")
    head = commit_files(tmp_path, "ours", counts_py=counts.format(2, 1))
    git(tmp_path, "checkout", "--detach", "main")
    base = commit_files(tmp_path, "theirs", counts_py=counts.format(1, 9))
    git(tmp_path, "update-ref", "refs/remotes/origin/main", base)
    git(tmp_path, "merge", "--no-ff", head, "-m", f"Merge {head} into {base}")
    hub.add_pull(7, head)
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": 7, "head": {"sha": head}}}))

    variables = {"GITHUB_BASE_REF": "main", "RUNNER_TEMP": str(tmp_path), "PERFBOARD_COMMENT_KEY": "k", "ACCEPT": ""}
    done = bash(scripts(FOLDER / "github" / "perfboard-check.yml")[-1], tmp_path, REAL, **job, **variables)
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.findall(r"^::error file=test_counts.py,line=5,.*\[(\w+)]", done.stderr, re.MULTILINE) == ["ours"]
    summary = (tmp_path / "summary.md").read_text()
    assert re.search(rf"Head {head[:8]} \(merged as \w+\) against base {base[:8]}", summary)
    assert hub.comments == []
    assert json.loads((tmp_path / "perfboard" / "k.json").read_text())["status"] == 1


def test_the_comment_workflow_posts_what_the_check_workflow_saved(second_job, hub, tmp_path):
    first, second = FOLDER / "github" / "perfboard-check.yml", FOLDER / "github" / "perfboard-comment.yml"
    assert load(second)["on"]["workflow_run"]["workflows"] == [load(first)["name"]]
    assert steps(first)[-1]["with"]["name"].startswith(steps(second)[-2]["with"]["pattern"].removesuffix("*"))
    assert "head_repository" not in load(second)["jobs"]["comment"]["if"]  # the check comments on none itself
    assert not {"ref", "repository"} & set(steps(second)[0]["with"])
    deliver(typical(), {"json": tmp_path / "reports" / "-linux $(x).json"}, environ={})

    done = bash(scripts(second)[-1], tmp_path, REAL, RUNNER_TEMP=str(tmp_path), PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0, done.stderr[-1000:]
    assert "perfboard (`-linux $(x)`): 2 benchmarks regressed" in hub.comments[0]["body"]

    assert "pydantic" in imported_dependencies(done.stderr) <= set(scripts(second)[0].splitlines()[-1].split())


@pytest.mark.parametrize(
    ("labels", "target", "expected"),
    [("", "", "forked||"), ("a,perf-accept", "tip", "tip|*|"), ("no-perf-accept,$(exit 1)", "", "forked||")],
)
def test_gitlabs_check_takes_its_base_and_label_from_the_merge_request(labels, target, expected, tmp_path):
    facts = {"LABELS": labels, "TARGET_BRANCH_SHA": target, "DIFF_BASE_SHA": "forked"}
    variables = {f"CI_MERGE_REQUEST_{name}": value for name, value in facts.items()}
    done = bash("\n".join(load(GITLAB)["perfboard-check"]["script"]), tmp_path, 'printf "%s|" "$3" "$5"', **variables)
    assert done.stdout == expected


def test_gitlabs_check_in_a_branch_pipeline_compares_with_the_tracked_branch(tmp_path):
    script = "\n".join(load(GITLAB)["perfboard-check"]["script"])
    assert bash(script, tmp_path, 'printf "%s|" "$3" "$5"', PERFBOARD_BRANCH="trunk").stdout == "origin/trunk||"
