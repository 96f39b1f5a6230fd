"""The nightlies' own scripts, run job by job in fresh clones, keep a history and raise its alerts."""

import re
import shutil
import subprocess

import pytest

from tests.cli.init.gitlab_model import event, pipeline
from tests.made import commit_files, git
from tests.plugins.notifiers.conftest import listener as listener
from tests.report.test_workflows import BENCHMARKS, FOLDER, GITLAB, REAL, bash, imported_dependencies, load

SETTINGS = '[tool.perfboard]\nproject = "p"\nbranch = "main"\nsuites = ["test_counts.py"]\n'
TRACED = {"PYTHONPROFILEIMPORTTIME": "1"}


@pytest.fixture
def origin(tmp_path):
    """A remote whose second commit is a regression."""
    (source := tmp_path / "source").mkdir()
    files = {"pyproject_toml": SETTINGS, "test_counts_py": BENCHMARKS}
    commit_files(source, "first", counts_py="ours = theirs = 1", **files)
    commit_files(source, "worse", counts_py="ours, theirs = 2, 1")
    git(tmp_path, "clone", "--bare", "source", "shop.git")
    return tmp_path / "shop.git"


def checkout(origin, name, can_push):
    git(origin.parent, "clone", origin.name, name)
    if not can_push:
        git(origin.parent / name, "remote", "set-url", "--push", "origin", str(origin.parent / "refused"))
    return origin.parent / name


def saved_runs(origin):
    return git(origin, "ls-tree", "-r", "--name-only", "perfboard-data", "runs").split()


def run_github_job(job, origin, name, variables, secrets):
    """Returns each script's outcome by its step's name. Installing is left out, and artifacts go through a folder."""
    folder, artifacts = checkout(origin, name, job["permissions"]["contents"] == "write"), origin.parent / "artifacts"
    (temporary := origin.parent / f"{name}-temp").mkdir()
    outcomes = {}
    for step in job["steps"]:
        path = step.get("with", {}).get("path", "").replace("${{ runner.temp }}", str(temporary))
        if "upload-artifact" in step.get("uses", ""):
            shutil.copytree(path, artifacts, dirs_exist_ok=True)
        elif "download-artifact" in step.get("uses", ""):
            shutil.copytree(artifacts, path)
        elif "run" in step and "pip install" not in step["run"]:
            given = {key: value for key, value in secrets.items() if key in step.get("env", {})}
            outcomes[step["name"]] = bash(step["run"], folder, REAL, RUNNER_TEMP=str(temporary), **variables, **given)
    return outcomes


@pytest.mark.parametrize(
    ("file", "jobs"),
    [
        ("perfboard-nightly.yml", {"nightly": [""]}),
        pytest.param(
            "perfboard-nightly-sharded.yml", {"shard": ["1/2", "2/2"], "conclude": [""]}, marks=pytest.mark.slow
        ),
    ],
)
def test_githubs_nightly_saves_what_jobs_that_cannot_push_have_measured(origin, listener, file, jobs):
    workflow = load(FOLDER / "github" / file)["jobs"]
    secrets = {"PERFBOARD_WEBHOOK_URL": listener.url}
    for name, shards in jobs.items():
        for shard in shards:
            variables = {"PERFBOARD_INIT": "yes", "SHARD": shard}
            outcomes = run_github_job(workflow[name], origin, f"{name}{shard[:1]}", variables, secrets)
            assert {step: done.stderr for step, done in outcomes.items() if done.returncode} == {}
    assert listener.taken == []

    outcomes = run_github_job(workflow["save"], origin, "save", {"PERFBOARD_INIT": "yes"} | TRACED, secrets)
    assert {step: done.returncode for step, done in outcomes.items() if done.returncode} == {
        "Fail while an alert is open": 1
    }
    assert len(saved_runs(origin)) == len(list((origin.parent / "artifacts").iterdir())) >= 2
    assert len(listener.taken) == 1
    (install,) = (step["run"] for step in workflow["save"]["steps"] if "pip install" in step.get("run", ""))
    assert imported_dependencies("".join(done.stderr for done in outcomes.values())) <= set(install.split())


@pytest.mark.parametrize("file", ["perfboard-nightly.yml", "perfboard-nightly-sharded.yml"])
def test_git_signs_in_to_github_alone_with_the_steps_token(file, tmp_path):
    settings = load(FOLDER / "github" / file)["env"]
    variables = {name: value for name, value in settings.items() if name.startswith("GIT_")}
    variables["GIT_CONFIG_KEY_0"] = variables["GIT_CONFIG_KEY_0"].replace(
        "${{ github.server_url }}", "https://hub.test"
    )
    variables |= {"GITHUB_TOKEN": "the-token", "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "false"}
    for host, expected in ("hub.test", ["the-token"]), ("other.test", []):
        done = bash(f"echo url=https://{host}/team/shop | git credential fill", tmp_path, "", **variables)
        assert re.findall("password=(.*)", done.stdout) == expected


@pytest.mark.parametrize(("status", "init", "expected"), [(3, "yes", 0), (3, "", 1), (2, "yes", 1), (0, "", 0)])
def test_nothing_is_measured_without_the_history_unless_it_is_to_be_started(status, init, expected, tmp_path):
    github = load(FOLDER / "github" / "perfboard-nightly.yml")["jobs"]["nightly"]["steps"]
    fetch = next(step["run"] for step in github if step.get("name") == "Fetch the history")
    for script in fetch, load(GITLAB)["perfboard-nightly"]["script"][0]:
        assert bash(script, tmp_path, f"exit {status}", PERFBOARD_INIT=init).returncode == expected


def gitlab_scripts(variables):
    """Returns each job's whole script in the pipeline of the schedule's branch, less the lines that install."""
    files = {".gitlab/perfboard.gitlab-ci.yml": GITLAB.read_text()}
    files[".gitlab-ci.yml"] = (GITLAB.parent / "schedule.gitlab-ci.yml").read_text()
    jobs = pipeline(files, variables)
    lines = {name: job["before_script"] + job["script"] for name, job in jobs.items()}
    return {name: "\n".join(line for line in its if "pip install" not in line) for name, its in lines.items()}


@pytest.mark.slow
def test_gitlabs_nightly_measures_the_tracked_branch_and_its_second_job_saves(origin, listener):
    variables = event("schedule", "perfboard-nightly", PERFBOARD_INIT="yes", PERFBOARD_BRANCH="main")
    scripts = gitlab_scripts(variables)
    variables |= {"CI_SERVER_PROTOCOL": "https", "CI_SERVER_HOST": "lab.test", "CI_SERVER_PORT": "443"}
    variables |= {"CI_SERVER_URL": "https://lab.test", "CI_REPOSITORY_URL": "https://a:b@lab.test/team/shop.git"}
    variables |= {"GIT_ALLOW_PROTOCOL": "file"}
    measuring, saving = (checkout(origin, name, can_push=False) for name in ("measuring", "saving"))
    for folder in measuring, saving:
        git(folder, "switch", "--orphan", "perfboard-nightly")
        git(folder, "branch", "--delete", "--force", "main")
    done = bash(scripts["perfboard-nightly"], measuring, REAL, **variables)
    assert done.returncode == 0, done.stderr

    shutil.copytree(measuring / ".perfboard" / "runs", saving / ".perfboard" / "runs")
    git(saving, "config", f"url.{origin}.insteadOf", "https://oauth2:secret@lab.test:443/team/shop.git")
    secrets = {"PERFBOARD_PUSH_TOKEN": "secret", "PERFBOARD_WEBHOOK_URL": listener.url}
    done = bash(scripts["perfboard-save"], saving, REAL, **variables, **secrets, **TRACED)
    assert (done.returncode, "1 open" in done.stdout) == (1, True), done.stdout
    assert (len(saved_runs(origin)), len(listener.taken)) == (2, 1)
    assert imported_dependencies(done.stderr) <= set(
        load(GITLAB)[".perfboard-scripts"]["install-perfboard-alone"][-1].split()
    )


@pytest.mark.parametrize("job", ["perfboard-check", "perfboard-nightly"])
@pytest.mark.parametrize("secret", ["PERFBOARD_PUSH_TOKEN", "PERFBOARD_SLACK_URL_GPU", "PERFBOARD_WEBHOOK_URL"])
def test_gitlabs_measuring_jobs_stop_at_once_if_they_are_given_a_secret(job, secret):
    script = load(GITLAB)[job]["before_script"][0] + "echo installing"
    command, path = ["bash", "-eo", "pipefail", "-c", script], {"PATH": "/usr/bin:/bin"}
    assert subprocess.run(command, env=path, capture_output=True, text=True).stdout == "installing\n"
    done = subprocess.run(command, env=path | {secret: "hidden"}, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[0]) == (2, secret)
    assert not re.search("hidden|installing", done.stdout)
