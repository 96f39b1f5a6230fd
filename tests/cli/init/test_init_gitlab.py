"""On GitLab, adding perfboard changes nothing that a project's own jobs do or gate."""

import pytest

from tests.cli.init.gitlab_model import event, pipeline
from tests.cli.init.test_init import GITLAB, contents, write
from tests.cli.init.test_init import repository as repository
from tests.made import git

MAIN, CHECK = ".gitlab-ci.yml", "perfboard-check"
FOR_REQUESTS = '{if: $CI_PIPELINE_SOURCE == "merge_request_event"}'
UNIT = "unit: {script: pytest}\n"
DEPLOY = "deploy: {stage: deploy, script: ship, only: [main]}\n"
SWITCH = f"""workflow:
  rules:
    - {FOR_REQUESTS}
    - {{if: $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS, when: never}}
    - if: $CI_COMMIT_BRANCH
"""
PROJECTS = {
    "no rules": {MAIN: UNIT + DEPLOY},
    "workflow switches": {MAIN: SWITCH + UNIT + DEPLOY},
    "workflow for pushes": {MAIN: 'workflow: {rules: [if: $CI_PIPELINE_SOURCE == "push"]}\n' + UNIT},
    "job rules": {MAIN: f"unit: {{script: pytest, rules: [{FOR_REQUESTS}]}}\n" + DEPLOY},
    "mixed": {MAIN: "lint: {script: ruff, only: [merge_requests]}\n" + UNIT},
    "except": {MAIN: "unit: {script: pytest, except: [tags, schedules]}\nsweep: {script: rm, only: [schedules]}\n"},
    "only refs": {MAIN: "unit: {script: pytest, only: {refs: [/^feat/, main], variables: [$CI_COMMIT_BRANCH]}}\n"},
    "changes": {MAIN: f"docs: {{script: make, rules: [{FOR_REQUESTS[:-1]}, changes: [docs/*]}}]}}\n" + UNIT},
    "only deploys": {MAIN: DEPLOY},
    "own stages": {
        MAIN: "stages: [lint, ship]\nlint: {stage: lint, script: ruff}\nship: {stage: ship, script: ship}\n"
        "undo: {stage: .post, script: undo, when: on_failure}\n"
    },
    "edge stages only": {MAIN: f"title: {{stage: .pre, script: look, rules: [{FOR_REQUESTS}]}}\n" + UNIT},
    "defaults": {MAIN: "default: {cache: {paths: [.venv]}, after_script: [tell], tags: [big]}\n" + UNIT},
    "old defaults": {MAIN: "cache: {paths: [.venv]}\nbefore_script: [login]\n" + UNIT},
    "extends": {
        MAIN: "include:\n  - ci/base.yml\nunit: {extends: .middle, script: pytest}\n",
        "ci/base.yml": f".base: {{rules: [{FOR_REQUESTS}]}}\n.middle: {{extends: [.base]}}\n",
    },
    "reference": {
        MAIN: ".when: {rules: [if: $CI_COMMIT_BRANCH]}\nunit:\n  script: pytest\n  rules: [!reference [.when, rules]]\n"
    },
    "all in another project": {
        MAIN: "include:\n  - {project: team/ci, file: /elsewhere/all.yml}\n",
        "elsewhere/all.yml": SWITCH + "stages: [verify]\nunit: {stage: verify, script: pytest}\n",
    },
    "template": {
        MAIN: "include:\n  - template: Scan.yml\n" + UNIT,
        "Scan.yml": "scan: {script: scan, rules: [if: $CI_COMMIT_BRANCH]}\n",
    },
    "conditional include": {
        MAIN: 'include:\n  - {local: ci/a.yml, rules: [if: $CI_PIPELINE_SOURCE == "push"]}\n',
        "ci/a.yml": UNIT,
    },
    "wildcard": {MAIN: "include: .gitlab/*.yml\n", ".gitlab/unit.yml": UNIT + DEPLOY},
    "header": {MAIN: "spec: {inputs: {}}\n---\n" + UNIT},
}
BEFORE_MERGING = {
    "request": event("merge_request_event"),
    "first push": event("push", "feature"),
    "later push": event("push", "feature", has_request=True),
    "by hand": event("web", "feature", has_request=True),
    "protected source": event("push", "feature", is_protected=True, has_request=True),
}
OTHERS = {
    "main": event("push", "main", is_protected=True),
    "unprotected main": event("push", "main"),
    "release": event("push", "release", is_protected=True),
    "tag": event("push", tag="v1"),
    "own schedule": event("schedule", "main", is_protected=True),
    "own schedule elsewhere": event("schedule", "feature"),
}


def texts(folder):
    return {name: data.decode() for name, data in contents(folder).items()}


@pytest.mark.parametrize("files", PROJECTS.values(), ids=list(PROJECTS))
def test_the_check_joins_what_gates_a_merge_and_nothing_else_changes(perfboard, tmp_path, files):
    write(tmp_path, files)
    perfboard("init")
    now = texts(tmp_path)
    for name, variables in (BEFORE_MERGING | OTHERS).items():
        for changed in ["shop.py"], ["docs/a.md"]:
            before, after = pipeline(files, variables, changed), pipeline(now, variables, changed)
            check = after.pop(CHECK, None)
            assert after == before, name
            assert bool(check) == (bool(before) and name in BEFORE_MERGING), name
            assert not check or not (check["waits_for"] or check.keys() & {"cache", "after_script"})


@pytest.mark.parametrize("files", [{MAIN: UNIT}, PROJECTS["changes"]])
def test_the_model_shows_a_job_in_an_ordinary_stage_displacing_the_tests(files):
    ours = f"ours: {{script: check, rules: [{FOR_REQUESTS}]}}\n"
    assert pipeline(files, BEFORE_MERGING["request"]) == {}
    assert list(pipeline({MAIN: files[MAIN] + ours}, BEFORE_MERGING["request"])) == ["ours"]


@pytest.mark.parametrize("files", [{}, {MAIN: "# nothing yet\n"}, {MAIN: f"include:\n  - local: {GITLAB}\n"}])
def test_a_project_without_jobs_gets_a_pipeline_that_its_later_tests_join(perfboard, tmp_path, files):
    write(tmp_path, files)
    assert ("Auto DevOps" in perfboard("init", "--ci", "gitlab").stdout) == (not files)
    now = texts(tmp_path)
    assert list(pipeline(now, BEFORE_MERGING["request"])) == [CHECK]
    assert [name for name, variables in OTHERS.items() if pipeline(now, variables)] == []
    assert pipeline(now | {MAIN: now[MAIN] + UNIT}, BEFORE_MERGING["request"]).keys() == {CHECK, "unit"}
    perfboard("init")
    assert texts(tmp_path) == now


@pytest.mark.parametrize("folder", ["", "shop"])
def test_the_nightlys_schedule_runs_only_the_nightly(perfboard, tmp_path, monkeypatch, folder):
    write(tmp_path, {MAIN: SWITCH + UNIT + DEPLOY, f"./{folder}/pyproject.toml": ""})
    monkeypatch.chdir(tmp_path / folder)
    suffix = folder and f"-{folder}"
    branch, save = f"perfboard-nightly{suffix}", f"perfboard-save{suffix}"
    assert f"would add the branch {branch}" in perfboard("init", "--dry-run").stdout
    assert git(tmp_path, "for-each-ref") == ""
    assert f"`git push origin {branch}`" in perfboard("init").stdout
    assert git(tmp_path, "ls-tree", "--name-only", branch) == MAIN
    assert git(tmp_path, "branch", "--show-current") == "main"

    files = texts(tmp_path) | {"its own": git(tmp_path, "show", f"{branch}:{MAIN}")}
    jobs = pipeline(files, event("schedule", branch, is_protected=True), main="its own")
    assert {name: job["waits_for"] for name, job in jobs.items()} == {branch: set(), save: {branch}}
    assert (jobs[save]["when"], jobs[save]["environment"]["name"]) == ("always", "perfboard")
    assert "environment" not in jobs[branch]
    assert jobs[branch]["artifacts"]["paths"] == [f"{folder}/.perfboard/runs".lstrip("/")]
    assert pipeline(files, event("push", branch), main="its own") == {}
    assert branch not in perfboard("init").stdout


def test_an_unsafe_file_is_not_switched_on(perfboard, tmp_path):
    old = "nightly:\n  script: ['token=\"${PERFBOARD_PUSH_TOKEN:?}\"', perfboard run --new]\n"
    write(tmp_path, {MAIN: UNIT, GITLAB: old})
    assert f"Delete {GITLAB}, and run this again" in perfboard("init").stdout
    assert (texts(tmp_path)[MAIN], git(tmp_path, "for-each-ref")) == (UNIT, "")
    (tmp_path / GITLAB).unlink()
    assert "Delete" not in perfboard("init").stdout + perfboard("init").stdout
    assert pipeline(texts(tmp_path), BEFORE_MERGING["first push"]).keys() == {"unit", CHECK}
